"""A row of the table, and how it is measured."""

import contextlib
import signal
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from bench.machine import core_distance
from harness import Lab

# Given a trial's length in seconds, returns its figure, which may be a Detailed.
Meter = Callable[[float], float]

WARM_UP = 0.03
ONE_DIE, TWO_DIES, MOVED = "one die", "two dies", "moved"


class Detailed(float):
    """A figure that comes with others, by name."""

    details: dict[str, float]

    def __new__(cls, figure: float, details: dict[str, float]) -> "Detailed":
        self = super().__new__(cls, figure)
        self.details = details
        return self


@dataclass(frozen=True)
class Side:
    name: str
    start: Callable[[Lab], Meter]  # Returns once traffic flows.
    zero_copy: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    ours: Side
    peers: Sequence[Side] = ()  # One peer in several settings, of which the best counts.
    unit: str = "Mpps"
    lower_is_better: bool = False
    # For sides that other rows share: from their figures to this row's unit.
    scales: Mapping[Side, float] = field(default_factory=dict)
    note: str = ""

    @property
    def sides(self) -> list[Side]:
        return [self.ours, *self.peers]


@dataclass(frozen=True)
class Trial:
    figure: float
    distance_before: float
    distance_after: float
    details: dict[str, float] = field(default_factory=dict)

    def placement(self, die_threshold: float) -> str:
        far = {distance > die_threshold for distance in (self.distance_before, self.distance_after)}
        return MOVED if len(far) == 2 else TWO_DIES if far.pop() else ONE_DIE


Trials = dict[Side, list[Trial]]


@dataclass(frozen=True)
class Plan:
    rounds: int
    seconds: float
    die_threshold: float
    # After the rounds, go on for up to `patience` seconds until each side has this many trials on one die.
    one_die: int = 0
    patience: float = 0

    def lacking(self, trials: Trials) -> list[Side]:
        """The sides that are short of trials on one die, the shortest first."""
        counts = {
            side: sum(trial.placement(self.die_threshold) == ONE_DIE for trial in its)
            for side, its in trials.items()
        }
        return sorted((side for side in counts if counts[side] < self.one_die), key=lambda side: counts[side])


def heats(rows: Iterable[Row]) -> list[list[Row]]:
    """Rows that have a side in common run together, and share its trials."""
    found: list[list[Row]] = []
    for row in rows:
        related = [heat for heat in found if any(set(row.sides) & set(other.sides) for other in heat)]
        if not related:
            found.append([row])
            continue
        for heat in related[1:]:
            related[0] += heat
            found.remove(heat)
        related[0].append(row)
    return found


def signal_all(lab: Lab, number: int) -> None:
    for process in lab.processes:
        process.signal(number)


def take_turn(lab: Lab, meter: Meter, seconds: float, distance_before: float) -> Trial:
    signal_all(lab, signal.SIGCONT)
    time.sleep(WARM_UP)
    figure = meter(seconds)
    signal_all(lab, signal.SIGSTOP)
    details = figure.details if isinstance(figure, Detailed) else {}
    return Trial(float(figure), distance_before, core_distance(), details)


def measure(heat: Sequence[Row], plan: Plan, progress: Callable[[str], None]) -> tuple[Trials, float]:
    """Each side is set up once and frozen between its turns, so that turns follow each other closely.

    Also says how much patience it took.
    """
    trials: Trials = {side: [] for row in heat for side in row.sides}
    with contextlib.ExitStack() as labs:
        contenders = {}
        for side in trials:
            progress(f"starting {side.name}")
            lab = labs.enter_context(Lab())
            contenders[side] = (lab, side.start(lab))
            signal_all(lab, signal.SIGSTOP)

        def turn(side: Side, distance: float) -> float:
            trials[side].append(take_turn(*contenders[side], plan.seconds, distance))
            return trials[side][-1].distance_after

        distance = core_distance()
        for number in range(1, plan.rounds + 1):
            progress(f"round {number} of {plan.rounds}")
            for side in trials:
                distance = turn(side, distance)

        start = time.monotonic()
        while (lacking := plan.lacking(trials)) and (left := start + plan.patience - time.monotonic()) > 0:
            progress(f"{len(lacking)} sides need trials on one die; giving up in {left:.0f} s")
            if distance <= plan.die_threshold:
                distance = turn(lacking[0], distance)
            else:
                time.sleep(WARM_UP)  # A host places a core anew when it wakes.
                distance = core_distance()
        waited = time.monotonic() - start
    return trials, waited
