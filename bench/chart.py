"""The table's ratios as an SVG bar chart."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from bench.results import Record
from bench.trials import ONE_DIE, TWO_DIES

COLOURS = {ONE_DIE: "#1f5fa8", TWO_DIES: "#9cc3e6"}
MARK_COLOUR = "#d9730d"
LEFT, TOP, PLOT, RIGHT, ROW, BAR, NUMBER_WIDTH = 220, 64, 520, 70, 26, 10, 30
MOST = 4  # Longer bars are cut, and keep their number.


def speed_up(row: Record, ratio: float) -> float:
    return 1 / ratio if row["lower_is_better"] else ratio


def label(x: float, y: float, words: str, anchor: str = "start", size: int = 12) -> str:
    return f'<text x="{x:.1f}" y="{y}" text-anchor="{anchor}" font-size="{size}">{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def legend() -> Iterator[str]:
    yield label(LEFT, 18, "Times as fast as the peer at its best setting, over shared memory", size=14)
    for x, (cores, colour) in zip((LEFT, LEFT + 90), COLOURS.items()):
        yield box(x, 30, BAR, BAR, colour) + label(x + 15, 39, cores)
    yield box(LEFT + 190, 30, 2, BAR, MARK_COLOUR) + label(
        LEFT + 198, 39, "against its best setting that copies"
    )


def bars(row: Record, y: int, scale: float) -> Iterator[str]:
    yield label(LEFT - 8, y + BAR + 4, row["name"], "end")
    for each in row["comparisons"]:
        if not each["ratio"]:
            continue
        top = y + BAR * (each["cores"] == TWO_DIES)
        best, copying = (speed_up(row, each[key] or each["ratio"]) for key in ("ratio", "copying_ratio"))
        end, mark = (LEFT + min(times, MOST) * scale for times in (best, copying))
        yield box(LEFT, top, end - LEFT, BAR - 1, COLOURS[each["cores"]])
        labels = {end: f"{best:.2f}"}
        if copying != best:
            yield box(mark - 1, top, 2, BAR - 1, MARK_COLOUR)
            crowded = mark - end < NUMBER_WIDTH
            labels = {mark: f"{best:.2f} ({copying:.2f})"} if crowded else labels | {mark: f"({copying:.2f})"}
        for x, words in labels.items():
            yield label(x + 4, top + BAR - 2, words, size=9)


def svg(rows: Sequence[Record]) -> str:
    ratios = [(row, each["copying_ratio"] or each["ratio"]) for row in rows for each in row["comparisons"]]
    rows = [row for row in rows if any(each["ratio"] for each in row["comparisons"])]
    most = min(MOST, math.ceil(max([1, *(speed_up(row, ratio) for row, ratio in ratios if ratio)])))
    width, height = LEFT + PLOT + RIGHT, TOP + ROW * len(rows) + 4
    parts = [box(0, 0, width, height, "white"), *legend()]
    for times in range(most + 1):
        x = LEFT + times * PLOT / most
        parts.append(box(x, TOP - 4, 1, height - TOP, "#444" if times == 1 else "#ddd"))
        parts.append(label(x, TOP - 8, f"{times}×", "middle"))
    for index, row in enumerate(rows):
        parts += bars(row, TOP + ROW * index, PLOT / most)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])
