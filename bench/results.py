"""From trials to medians and ratios, with the cores on one cache die and on two kept apart."""

from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from bench.trials import ONE_DIE, TWO_DIES, Row, Side, Trial, Trials

# A row, or a part of one, as the JSON file has it. Every report is made from that form.
Record = dict[str, Any]


@dataclass(frozen=True)
class Median:
    side: str
    figure: float
    trials: int
    details: dict[str, float]

    @staticmethod
    def of(side: Side, trials: list[Trial], scale: float = 1) -> "Median":
        details = {name: median(trial.details[name] for trial in trials) for name in trials[0].details}
        return Median(side.name, scale * median(trial.figure for trial in trials), len(trials), details)


@dataclass(frozen=True)
class Comparison:
    cores: str
    ours: Median
    best: Median | None
    best_copying: Median | None
    ratio: float | None
    copying_ratio: float | None


def compare(row: Row, trials: Trials, die_threshold: float) -> list[Comparison]:
    """A placement is reported only if every side was tried in it: else the peer's best might be missing."""
    comparisons = []
    for cores in (ONE_DIE, TWO_DIES):
        placed = {
            side: [trial for trial in trials[side] if trial.placement(die_threshold) == cores]
            for side in row.sides
        }
        if not all(placed.values()):
            continue
        ours = Median.of(row.ours, placed[row.ours])
        peers = {side: Median.of(side, placed[side], row.scales.get(side, 1)) for side in row.peers}
        ranked = sorted(peers, key=lambda side: peers[side].figure, reverse=not row.lower_is_better)
        best = next((peers[side] for side in ranked), None)
        copying = next((peers[side] for side in ranked if not side.zero_copy), None)
        comparisons.append(Comparison(cores, ours, best, copying, ratio(ours, best), ratio(ours, copying)))
    return comparisons


def ratio(ours: Median, peer: Median | None) -> float | None:
    return ours.figure / peer.figure if peer and peer.figure else None


def record(row: Row, trials: Trials, die_threshold: float) -> Record:
    return {
        "name": row.name,
        "unit": row.unit,
        "lower_is_better": row.lower_is_better,
        "note": row.note,
        "comparisons": [asdict(each) for each in compare(row, trials, die_threshold)],
        "trials": [
            {"side": side.name, **asdict(trial), "figure": trial.figure * row.scales.get(side, 1)}
            for side in row.sides
            for trial in trials[side]
        ],
    }
