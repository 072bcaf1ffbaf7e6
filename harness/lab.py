"""The owner of everything that a test, the demo or a benchmark trial sets up."""

import contextlib
import itertools
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar, Literal

from harness.process import Command, Failure, Process

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ignores Ctrl-C for a while. The commands that clean up inherit that."""
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in INTERRUPTS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class Lab(contextlib.ExitStack):
    """A temporary folder, processes and namespaces, undone in reverse order when its `with` block ends."""

    open_labs: ClassVar[list["Lab"]] = []

    def __init__(self) -> None:
        super().__init__()
        # Short, because a unix socket's path has at most 107 bytes.
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ipath.")))
        self.processes: list[Process] = []
        self._serial = itertools.count()
        Lab.open_labs.append(self)
        self.callback(Lab.open_labs.remove, self)

    def __exit__(self, *details: object) -> Literal[False]:
        if isinstance(details[1], Failure):
            details[1].add_note(self.logs())
        with uninterrupted():
            super().__exit__(None, None, None)
        return False

    def path(self, name: str) -> Path:
        """A fresh path in the lab's folder."""
        return self.folder / f"{next(self._serial)}-{name}"

    def write(self, name: str, text: str) -> Path:
        path = self.path(name)
        path.write_text(text)
        return path

    def shm_link(self) -> str:
        """A fresh value for link=."""
        return f"shm:{self.path('link.sock')}"

    def start(self, name: str, command: Command) -> Process:
        process = Process(name, command, self.path(f"{name}.log"))
        self.adopt(process)
        return process

    def adopt(self, process: Process) -> None:
        self.processes.append(process)
        self.callback(process.stop)

    def logs(self, lines: int = 40) -> str:
        """The end of each process's output."""
        return "\n".join(
            f"--- {process.name}: {process.command_line}\n"
            + "\n".join(process.output().splitlines()[-lines:])
            for process in self.processes
        )


def run_main(main: Callable[[], None]) -> None:
    """Runs a program's main so that a signal unwinds its labs, and a Failure is a message."""
    for number in INTERRUPTS:
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    try:
        main()
    except Failure as failure:
        sys.exit("\n".join([*getattr(failure, "__notes__", []), f"failed: {failure}"]))
