"""From trials to medians and ratios, with the cores on one cache die and on two kept apart."""

from dataclasses import dataclass
from statistics import median

from bench.trials import Row, Trial

HEADING = f"{'':24}{'cores':10}{'ours':>8}{'peer':>8}{'':6}{'ratio':>6}{'trials':>8}  peer's best setting"


@dataclass(frozen=True)
class Comparison:
    cores: str
    ours: float
    peer: float
    ratio: float
    peer_name: str
    our_trials: int
    peer_trials: int


def placement(trial: Trial, die_threshold: float) -> str:
    far = {distance > die_threshold for distance in (trial.distance_before, trial.distance_after)}
    return "moved" if len(far) == 2 else "two dies" if far.pop() else "one die"


def compare(row: Row, trials: list[Trial], die_threshold: float) -> list[Comparison]:
    """A placement is reported only if every side was tried in it: else the peer's best might be missing."""
    comparisons = []
    for cores in ("one die", "two dies"):
        figures: dict[str, list[float]] = {side.name: [] for side in (row.ours, *row.peers)}
        for trial in trials:
            if placement(trial, die_threshold) == cores:
                figures[trial.side].append(trial.figure)
        if not all(figures.values()):
            continue
        ours = figures.pop(row.ours.name)
        name = (min if row.lower_is_better else max)(figures, key=lambda side: median(figures[side]))
        our_figure, peer_figure = median(ours), median(figures[name])
        comparisons.append(
            Comparison(
                cores, our_figure, peer_figure, our_figure / peer_figure, name, len(ours), len(figures[name])
            )
        )
    return comparisons


def text(row: Row, comparisons: list[Comparison]) -> str:
    lines = [
        f"{row.name:24}{each.cores:10}{each.ours:8.2f}{each.peer:8.2f} {row.unit:5}{each.ratio:6.2f}"
        f"{f'{each.our_trials}+{each.peer_trials}':>8}  {each.peer_name}"
        for each in comparisons
    ]
    return "\n".join(lines) or f"{row.name:24}the cores moved too often to compare: use more --rounds"
