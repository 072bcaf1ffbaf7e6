"""Measures each row against its peer in short alternating trials, and prints medians and their ratios."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench import chart, machine, report, sweep, table
from bench.results import Record, record
from bench.trials import Plan, Row, heats, measure
from harness import BUILD, Failure
from harness.lab import run_main

# Enough for all the sides of a heat at once.
HUGEPAGES = 1280


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", default=[""], help="only rows with one of these texts in their name")
    add("--list", action="store_true", help="print the rows' names and stop")
    add("--sweep", action="store_true", help="every feature briefly, instead of the table")
    add("--only-ours", action="store_true", help="leave the peers out")
    add("--rounds", type=int, help="trials for each side (7, or 2 in a sweep)")
    add("--seconds", type=float, help="the length of a trial (0.2, or 0.1 in a sweep)")
    add("--one-die", type=int, default=0, metavar="N", help="go on until each side has N trials on one die")
    add("--patience", type=float, default=120, metavar="S", help="the most that may add in all (%(default)s)")
    add(
        "--die-threshold",
        type=float,
        default=200,
        metavar="NS",
        help="a cache line's round trip above which the cores are on two dies (%(default)s)",
    )
    add(
        "--json",
        type=Path,
        metavar="FILE",
        help="every trial, with a .md table and a .svg chart beside it (build/bench.json or sweep.json)",
    )
    add("--update", action="store_true", help="keep that file's other rows")
    rounds, seconds, name = (2, 0.1, "sweep") if parser.parse_args().sweep else (7, 0.2, "bench")
    parser.set_defaults(rounds=rounds, seconds=seconds, json=BUILD / f"{name}.json")
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return options


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


class Files:
    """The JSON file, the Markdown table and the chart, rewritten as results come."""

    def __init__(self, path: Path, order: Sequence[Row], update: bool) -> None:
        earlier = json.loads(path.read_text()) if update and path.exists() else {}
        self.path = path
        self.order = [row.name for row in order]
        self.machine = machine.description()
        self.rows: dict[str, Record] = {row["name"]: row for row in earlier.get("rows", [])}
        self.sections: dict[str, str] = earlier.get("sections", {})

    def write(self) -> None:
        rows = [self.rows[name] for name in self.order if name in self.rows]
        whole = {"machine": self.machine, "rows": rows, "sections": self.sections}
        self.path.write_text(json.dumps(whole, indent=1) + "\n")
        self.path.with_suffix(".md").write_text(report.markdown(rows))
        self.path.with_suffix(".svg").write_text(chart.svg(rows))


def run_rows(rows: Sequence[Row], plan: Plan, files: Files) -> None:
    print(report.HEADING, flush=True)
    all_heats = heats(rows)
    for done, heat in enumerate(all_heats):
        place = f"[{done + 1}/{len(all_heats)}] {heat[0].name}"
        # The cores stay apart for long spells, so one heat may have several shares of what is left.
        share = plan.patience / max((len(all_heats) - done) / 3, 1)
        trials, waited = measure(
            heat, replace(plan, patience=share), lambda step: show_progress(f"{place}: {step}")
        )
        plan = replace(plan, patience=plan.patience - waited)
        show_progress("")
        for row in heat:
            files.rows[row.name] = record(row, trials, plan.die_threshold)
            print(report.text(files.rows[row.name]), flush=True)
        files.write()
    for note in report.notes([files.rows[row.name] for row in rows]):
        print(f"\n{note}")


def run_section(name: str, section: Callable[[], str], files: Files) -> None:
    show_progress(name)
    files.sections[name] = section()
    show_progress("")
    print(f"\n{name}\n{files.sections[name].rstrip()}", flush=True)
    files.write()


def main() -> None:
    options = arguments()
    group = sweep if options.sweep else table

    def wanted(name: str) -> bool:
        return any(text in name for text in options.rows)

    rows = [replace(row, peers=[]) if options.only_ours else row for row in group.ROWS if wanted(row.name)]
    chosen = {name: section for name, section in group.SECTIONS.items() if wanted(name)}
    if not rows and not chosen:
        raise Failure(f"no row matches {' or '.join(map(repr, options.rows))}: see --list")
    if options.list:
        print("\n".join([*(row.name for row in rows), *chosen]))
        return

    files = Files(options.json, group.ROWS, options.update)
    print(f"{files.machine}\nShared memory, one core a side; no CRCs but in the crc, cable and roce rows.\n")
    plan = Plan(options.rounds, options.seconds, options.die_threshold, options.one_die, options.patience)
    with machine.free_hugepages(HUGEPAGES):
        if rows:
            run_rows(rows, plan, files)
        for name, section in chosen.items():
            run_section(name, section, files)


if __name__ == "__main__":
    run_main(main)
