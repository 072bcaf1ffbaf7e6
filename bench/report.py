"""The table as text and as Markdown."""

from collections.abc import Iterator, Sequence

from bench.results import Record
from bench.trials import ONE_DIE, TWO_DIES

COLUMNS = "{:34}{:9}{:>8}{:>8}{:>6}{:>9}{:>6} {:7}{:>6}  {}"
HEADING = COLUMNS.format(
    "", "cores", "ours", "best", "ratio", "copying", "ratio", "", "trials", "the peer's best setting"
)
PEERS = (("best", "ratio"), ("best_copying", "copying_ratio"))
SIDES = ("ours", "best", "best_copying")


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def figure(median: Record | None, detail: str = "") -> str:
    if not median:
        return ""
    return number(median["details"].get(detail) if detail else median["figure"])


def lines(row: Record, each: Record) -> Iterator[str]:
    peers = [cell for peer, ratio in PEERS for cell in (figure(each[peer]), number(each[ratio]))]
    trials = "+".join(str(each[side]["trials"]) for side in ("ours", "best") if each[side])
    setting = each["best"]["side"] if each["best"] else ""
    yield COLUMNS.format(
        row["name"], each["cores"], figure(each["ours"]), *peers, row["unit"], trials, setting
    )
    for detail in each["ours"]["details"]:
        ours, best, copying = (figure(each[side], detail) for side in SIDES)
        yield COLUMNS.format(f"  {detail}", "", ours, best, "", copying, *[""] * 4)


def text(row: Record) -> str:
    found = [line.rstrip() for each in row["comparisons"] for line in lines(row, each)]
    return "\n".join(found) or f"{row['name']:34}the cores moved too often to compare: see --one-die"


def notes(rows: Sequence[Record]) -> list[str]:
    names: dict[str, list[str]] = {}
    for row in rows:
        names.setdefault(row["note"], []).append(row["name"])
    return [f"{'; '.join(its)}: {note}" for note, its in names.items() if note]


def cells(each: Record | None, detail: str = "") -> Iterator[str]:
    """Ours, the peer's best, and its best that copies."""
    for side, ratio in (("ours", ""), *PEERS):
        cell = figure(each[side], detail) if each else ""
        if each and each.get(ratio) and not detail:
            cell = f"**{number(each[ratio])}** ({cell})"
        yield cell or "–"


def markdown(rows: Sequence[Record]) -> str:
    sides = ["Against the best", "Against the best that copies"]
    table = [["Path", "One die: ours", *sides, "Two dies: ours", *sides], ["---"] * 7]
    for row in rows:
        placed = {each["cores"]: each for each in row["comparisons"]}
        details: Record = next((each["ours"]["details"] for each in placed.values()), {})
        for detail in ("", *details):
            name = f"&emsp;{detail}" if detail else f"{row['name']}, {row['unit']}"
            figures = [cell for cores in (ONE_DIE, TWO_DIES) for cell in cells(placed.get(cores), detail)]
            table.append([name, *figures])
    text_lines = [f"| {' | '.join(line)} |" for line in table]
    return "\n".join([*text_lines, "", *(f"- {note}" for note in notes(rows)), ""])
