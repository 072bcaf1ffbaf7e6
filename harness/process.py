"""Child processes that are awaited with deadlines and never left behind."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

# Generous, because a deadline is reached only when something is wrong.
TIMEOUT = 60.0

Command = Sequence[str | Path]
T = TypeVar("T")


class Failure(Exception):
    """A program failed, or something did not happen in time."""


def wait_until(
    condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT, interval: float = 0.02
) -> T:
    """Polls `condition` and returns its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise Failure(f"waited {timeout:g} s for {what}")
        time.sleep(interval)
    return value


@dataclass(frozen=True)
class Outcome:
    command: str
    status: int
    output: str  # Standard output and standard error.

    def check(self) -> str:
        """The output, if the command succeeded."""
        if self.status != 0:
            raise Failure(f"status {self.status} from {self.command}\n{self.output}")
        return self.output


def run(command: Command, timeout: float = TIMEOUT) -> Outcome:
    """Runs a command to its end."""
    text = shlex.join(map(str, command))
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, process_group=0
    ) as child:
        try:
            output = child.communicate(timeout=timeout)[0]
        except subprocess.TimeoutExpired as late:
            raise Failure(f"waited {timeout:g} s for {text}\n{(late.output or b'').decode()}") from None
        finally:
            # Cut short by the deadline or a signal, it must not leave its own children running.
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
    return Outcome(text, child.returncode, output.decode(errors="replace"))


class Process:
    """A program in the background, with its output in the file `log`. Lab.start makes these."""

    def __init__(self, name: str, command: Command, log: Path) -> None:
        self.name = name
        self.command_line = shlex.join(map(str, command))
        self.log = log
        with log.open("wb") as output:
            # In a session of its own it misses the terminal's Ctrl-C, so that we stop things in order. The
            # kernel ends it if we are killed first.
            self._child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                bufsize=0,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def mark(self) -> int:
        """The present end of the output, to pass as `since`."""
        return self.log.stat().st_size

    def output(self, since: int = 0) -> str:
        with self.log.open("rb") as log:
            log.seek(since)
            return log.read().decode(errors="replace")

    def until(self, condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
        """Like wait_until, but fails at once if the process ends first."""

        def attempt() -> T | None:
            ended = not self.running
            if not (value := condition()) and ended:
                raise Failure(f"{self.name} ended with status {self._child.returncode} before {what}")
            return value

        return wait_until(attempt, f"{what} ({self.name})", timeout)

    def wait_for(self, pattern: str, timeout: float = TIMEOUT, since: int = 0) -> re.Match[str]:
        """Waits for output that matches a regular expression."""
        return self.until(lambda: re.search(pattern, self.output(since), re.M), repr(pattern), timeout)

    def write(self, text: str) -> None:
        assert self._child.stdin
        try:
            self._child.stdin.write(text.encode())
        except BrokenPipeError:
            raise Failure(f"{self.name} has ended") from None

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = TIMEOUT) -> Outcome:
        self.until(lambda: not self.running, "its end", timeout)
        return Outcome(self.command_line, self._child.returncode, self.output())

    def stop(self, timeout: float = 15) -> Outcome:
        """Asks the process to end, and kills it if it does not."""
        # In this order: a late SIGCONT can cancel the stop that LeakSanitizer's check at exit waits for.
        self.signal(signal.SIGCONT)
        self.signal(signal.SIGTERM)
        assert self._child.stdin
        self._child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(timeout)
        return self.kill()

    def kill(self) -> Outcome:
        """kill -9, of the process and its children."""
        if self.running:
            os.killpg(self.pid, signal.SIGKILL)
        return self.wait()
