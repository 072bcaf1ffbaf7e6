"""A row of the table, and how it is measured."""

import contextlib
import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from bench.machine import core_distance
from harness import Lab

# Given a trial's length in seconds, returns its figure.
Meter = Callable[[float], float]

WARM_UP = 0.05


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[Lab], Meter]  # Returns once traffic flows.


@dataclass(frozen=True)
class Row:
    name: str
    ours: Side
    peers: Sequence[Side]  # One peer in several settings, of which the best counts.
    unit: str = "Mpps"
    lower_is_better: bool = False


@dataclass(frozen=True)
class Trial:
    side: str
    figure: float
    distance_before: float
    distance_after: float


def signal_all(lab: Lab, number: int) -> None:
    for process in lab.processes:
        process.signal(number)


def measure(row: Row, rounds: int, seconds: float, progress: Callable[[str], None]) -> list[Trial]:
    """Each side is set up once and frozen between its turns, so that turns follow each other closely."""
    trials = []
    with contextlib.ExitStack() as labs:
        contenders = []
        for side in (row.ours, *row.peers):
            progress(f"starting {side.name}")
            lab = labs.enter_context(Lab())
            contenders.append((side, lab, side.start(lab)))
            signal_all(lab, signal.SIGSTOP)
        distance = core_distance()
        for number in range(1, rounds + 1):
            progress(f"round {number} of {rounds}")
            for side, lab, meter in contenders:
                signal_all(lab, signal.SIGCONT)
                time.sleep(WARM_UP)
                figure = meter(seconds)
                signal_all(lab, signal.SIGSTOP)
                before, distance = distance, core_distance()
                trials.append(Trial(side.name, figure, before, distance))
    return trials
