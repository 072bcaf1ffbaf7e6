"""Rounds of overlapping faults. After each, every flow must resume and nothing may have grown."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.lab import Lab
from harness.process import Failure
from harness.soak import growth
from harness.soak.members import PATIENCE, Fault, Member, Peer

FAULTS_PER_SECOND = 2.5
SHORTEST_FAULT = 0.03
LONGEST_FLOOD = 0.3
# In seconds. The long ones outlast the time-outs of neighbours, hold queues and the SA client.
ROUNDS = [1, 2, 2, 4, 4, 4, 8, 16]


@dataclass(frozen=True)
class Blow:
    victim: str
    kind: str
    start: float
    end: float


def plan_round(dice: random.Random, kinds: dict[str, list[str]], seconds: float) -> list[Blow]:
    """A victim suffers one fault at a time."""
    blows: list[Blow] = []
    start = 0.0
    while start < seconds:
        victim = dice.choice(list(kinds))
        kind = dice.choice(kinds[victim])
        longest = LONGEST_FLOOD if kind == "flood" else 2 * seconds
        length = math.exp(dice.uniform(math.log(SHORTEST_FAULT), math.log(longest)))
        if all(blow.end < start for blow in blows if blow.victim == victim):
            blows.append(Blow(victim, kind, start, min(start + length, seconds + SHORTEST_FAULT)))
        start += dice.expovariate(FAULTS_PER_SECOND)
    return blows


class Soak:
    """Starts the members and waits for their flows. `logs` gets a file for each, and one of the faults."""

    def __init__(
        self,
        lab: Lab,
        members: list[Member[Any]],
        wire: dict[str, Fault],
        logs: Path,
        patience: float = PATIENCE,
    ) -> None:
        self.members = members
        self.patience = patience
        self.peers = [member for member in members if isinstance(member, Peer)]
        self.injected: Counter[tuple[str, str]] = Counter()
        self.recoveries: list[float] = []
        logs.mkdir(parents=True, exist_ok=True)
        self._journal = lab.enter_context((logs / "faults.log").open("w", buffering=1))
        for member in members:
            member.join(lab, logs)
        self._faults = {member.name: member.faults() for member in members} | {"wire": wire}
        self.await_flows()
        self.first = self.last = self._measure()
        for held in self.first.values():
            held["mbufs"] = 0

    def _note(self, line: str) -> None:
        print(f"{time.monotonic():.2f} {line}", file=self._journal)

    def _check_members(self) -> None:
        for member in self.members:
            member.check()

    def _await(self, complaints: Callable[[], list[str]], what: str, patience: float) -> None:
        """Watches the members until there is no complaint."""
        began = noted = time.monotonic()
        while True:
            self._check_members()
            if not (left := complaints()):
                return
            if time.monotonic() > began + patience:
                raise Failure(f"{what} after {patience:g} s:\n  " + "\n  ".join(left))
            if time.monotonic() > noted + 2:
                noted = time.monotonic()
                self._note(f"{what}: {', '.join(left)}")
            time.sleep(0.05)

    def _sleep_until(self, moment: float) -> None:
        while (left := moment - time.monotonic()) > 0:
            self._check_members()
            time.sleep(min(left, 0.05))

    def await_flows(self) -> float:
        """Returns how long they took to resume."""
        since = time.monotonic()

        def silent() -> list[str]:
            return [
                f"{flow} at {peer.name}" for peer in self.peers for flow in peer.silent_flows(since + 0.2)
            ]

        self._await(silent, "flows have not resumed", self.patience)
        return time.monotonic() - since

    @contextmanager
    def _hushed(self) -> Iterator[None]:
        """With no packets on their way, an mbuf that is in use has leaked."""
        for peer in self.peers:
            peer.tell("hush")
        yield
        for peer in self.peers:
            peer.tell("send")

    def _measure(self) -> dict[str, growth.Holdings]:
        return {member.name: growth.holdings(member.process) for member in self.members if not member.mortal}

    def check_growth(self) -> None:
        def grown() -> list[str]:
            self.last = self._measure()
            excesses = {name: growth.excess(self.first[name], held) for name, held in self.last.items()}
            return [f"{name}: {each}" for name, excess in excesses.items() for each in excess]

        with self._hushed():
            self._await(grown, "growth remains", self.patience)
        self._note(f"holdings {self.last}")

    def strike(self, blows: list[Blow]) -> None:
        began = time.monotonic()
        active: dict[Blow, AbstractContextManager[None]] = {}
        moments = [(moment, blow) for blow in blows for moment in (blow.start, blow.end)]
        for moment, blow in sorted(moments, key=lambda each: each[0]):
            self._sleep_until(began + moment)
            self._note(f"{blow.victim}: {blow.kind} {'ends' if blow in active else 'begins'}")
            if blow in active:
                active.pop(blow).__exit__(None, None, None)
            else:
                active[blow] = self._faults[blow.victim][blow.kind]()
                active[blow].__enter__()
                self.injected[blow.kind, blow.victim] += 1

    def run(self, seconds: float, seed: int) -> None:
        """The seed fixes the faults and their times. How they meet the traffic is up to the scheduler."""
        dice = random.Random(seed)
        kinds = {victim: list(faults) for victim, faults in self._faults.items()}
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            blows = plan_round(dice, kinds, dice.choice(ROUNDS))
            cut_short = (Blow(each.victim, each.kind, each.start, min(each.end, left)) for each in blows)
            self.strike([blow for blow in cut_short if blow.start < left])
            self.recoveries.append(self.await_flows())
            self._note(f"round {len(self.recoveries)}: all flows resumed in {self.recoveries[-1]:.1f} s")
            self.check_growth()

    def finish(self) -> None:
        """Each must end cleanly, with its mbufs back."""
        for member in reversed(self.members):
            member.end(gently="terminate" in member.faults() or not member.mortal)

    def summary(self) -> str:
        verified = sum((peer.verified for peer in self.peers), Counter[str]())
        lines = [f"{verified['packets']:,} packets of {verified['bytes'] / 1e9:.1f} GB verified"]
        lines += [f"{self.injected.total()} faults in {len(self.recoveries)} rounds"]
        for kind in sorted({kind for kind, _ in self.injected}):
            counts = {
                victim: count for (each, victim), count in sorted(self.injected.items()) if each == kind
            }
            victims = ", ".join(f"{victim} {count}" for victim, count in counts.items())
            lines += [f"  {sum(counts.values()):4} {kind}: {victims}"]
        times = sorted(self.recoveries)
        lines += [f"all flows resumed in {times[len(times) // 2]:.1f} s (median), {times[-1]:.1f} s at worst"]
        lines += ["held at the start and at the end, with memory in KiB"]
        for name, first in self.first.items():
            changes = (f"{kind} {first[kind]} -> {self.last[name][kind]}" for kind in first)
            lines += [f"  {name}: {', '.join(changes)}"]
        return "\n".join(lines)
