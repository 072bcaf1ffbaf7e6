"""The programs of a soak. A member outlives its processes, and knows the faults that can befall it."""

import json
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

from harness.dpdk import DpdkProcess
from harness.lab import Lab
from harness.process import Failure, Process
from harness.router import Router

# Long enough to sit out a machine that stalls.
PATIENCE = 120.0

# It lasts from entering the context to leaving it.
Fault = Callable[[], AbstractContextManager[None]]
P = TypeVar("P", bound=Process)


class Member(Generic[P]):
    """One that is not `mortal` keeps its first process to the end, so that growth can show."""

    process: P

    def __init__(self, name: str, launch: Callable[[Lab], P], *, mortal: bool) -> None:
        self.name = name
        self.mortal = mortal
        self.alive = False
        self._launch = launch
        self._life = ExitStack()

    def join(self, lab: Lab, logs: Path) -> None:
        """Starts it. The output of all its processes gathers in a file in `logs`."""
        self._log = lab.enter_context((logs / f"{self.name}.log").open("w", buffering=1))
        lab.enter_context(self._life)
        self._begin()

    def _begin(self) -> None:
        with ExitStack() as life:
            self.process = self._launch(life.enter_context(Lab()))
            self._life.push(life.pop_all())
        self._read = 0
        self.alive = True

    def note(self, line: str) -> None:
        print(f"{time.monotonic():.2f} {line}", file=self._log)

    def hear(self, line: str) -> None:
        self.note(line)

    def _listen(self) -> None:
        for line in self.process.output(self._read).split("\n")[:-1]:
            self._read += len(line.encode()) + 1
            self.hear(line)

    def check(self) -> None:
        """Fails if it has crashed or has seen a bad packet."""
        if not self.alive:
            return
        crashed = not self.process.running
        self._listen()
        if crashed:
            raise Failure(f"{self.name} crashed with status {self.process.wait().status}")

    def end(self, gently: bool) -> None:
        self.check()
        self.alive = False
        if gently:
            self.stop_cleanly()
        else:
            self.process.kill()
        self._listen()
        self._life.close()

    def stop_cleanly(self) -> None:
        if status := self.process.stop(PATIENCE).status:
            raise Failure(f"{self.name} ended with status {status} when asked to stop")

    def faults(self) -> dict[str, Fault]:
        faults: dict[str, Fault] = {"freeze": self._frozen}
        if self.mortal:
            faults["kill"] = partial(self._absent, gently=False)
        # OpenSM can take as long as it likes to stop.
        if self.mortal and isinstance(self.process, DpdkProcess):
            faults["terminate"] = partial(self._absent, gently=True)
        return faults

    @contextmanager
    def _frozen(self) -> Iterator[None]:
        os.killpg(self.process.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(self.process.pid, signal.SIGCONT)

    @contextmanager
    def _absent(self, gently: bool) -> Iterator[None]:
        self.end(gently)
        yield
        self._begin()


class Peer(Member[DpdkProcess]):
    """A soak_peer that should receive the flows `expected`. One that is `steady` never stops its port."""

    def __init__(
        self, name: str, launch: Callable[[Lab], DpdkProcess], expected: list[str], mortal: bool, steady: bool
    ) -> None:
        super().__init__(name, launch, mortal=mortal)
        self.report: dict[str, Any] = {}
        self.verified: Counter[str] = Counter()
        self._expected = expected
        self._steady = steady

    def _begin(self) -> None:
        self.report = {"packets": 0, "bytes": 0, "flows": {}}
        super()._begin()
        self.process.wait_for("^report: ", PATIENCE)

    def hear(self, line: str) -> None:
        if line.startswith("report: "):
            before, self.report = self.report, json.loads(line.removeprefix("report: "))
            self.verified.update({key: self.report[key] - before[key] for key in ("packets", "bytes")})
            return
        self.note(line)
        if line.startswith("fault: "):
            raise Failure(f"{self.name}: {line.removeprefix('fault: ')}")

    def tell(self, command: str) -> None:
        self.process.write(command + "\n")

    def silent_flows(self, since: float) -> list[str]:
        """Those that have not run without loss after that time.monotonic()."""
        return [flow for flow in self._expected if self.report["flows"].get(flow, 0) < since * 1e6]

    def faults(self) -> dict[str, Fault]:
        faults = super().faults() | {"flood": partial(self._told, "flood", "send")}
        if not self._steady:
            faults["stop port"] = partial(self._told, "stop", "start")
            faults["unplug port"] = partial(self._told, "unplug", "start")
        return faults

    @contextmanager
    def _told(self, first: str, last: str) -> Iterator[None]:
        self.tell(first)
        yield
        self.tell(last)


class Gateway(Member[Router]):
    """ipoib-fwd with `config`, which is reloaded with each of the `variants` for a while."""

    def __init__(
        self, name: str, config: str, variants: dict[str, str], mortal: bool, **settings: Any
    ) -> None:
        super().__init__(name, lambda lab: Router(lab, config, name=name, **settings), mortal=mortal)
        self._config = config
        self._variants = variants

    def stop_cleanly(self) -> None:
        self.process.stop_cleanly(PATIENCE)

    def faults(self) -> dict[str, Fault]:
        faults = super().faults() | {"reload a bad file": self._refusing}
        return faults | {f"reload {how}": partial(self._reloaded, how) for how in self._variants}

    def _reload(self, config: str) -> str:
        self.process.write_config(config)
        return self.process.command("reload").check()

    @contextmanager
    def _reloaded(self, how: str) -> Iterator[None]:
        self._reload(self._variants[how])
        yield
        self._reload(self._config)

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        # It finds this out only after closing the ports that the file lacks.
        self.process.write_config('[[port]]\nname = "absent"\ndevice = "net_absent0"')
        if self.process.command("reload").status == 0:
            raise Failure(f"{self.name} accepted a device that does not exist")
        yield
        self._reload(self._config)
