"""Measures each row against its peer in short alternating trials, and prints medians and their ratio."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from bench import machine, report
from bench.table import ROWS
from bench.trials import measure
from harness import BUILD, Failure, built, run
from harness.dpdk import cpu
from harness.lab import run_main

# Enough for all the sides of a row at once.
HUGEPAGES = 1024
# It has no peer, and so is not a row.
CM_SECTION = "RDMA CM"


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("./dev bench", description=__doc__)
    add = parser.add_argument
    add(
        "rows",
        nargs="?",
        default="",
        help="only rows with this text in their name",
    )
    add("--list", action="store_true", help="print the rows' names and stop")
    add("--rounds", type=int, default=9, help="trials for each side (%(default)s)")
    add("--seconds", type=float, default=0.3, help="the length of a trial (%(default)s)")
    add(
        "--json",
        type=Path,
        default=BUILD / "bench.json",
        metavar="FILE",
        help="every trial (build/bench.json)",
    )
    add(
        "--die-threshold",
        type=float,
        default=200,
        metavar="NS",
        help="a cache line's round trip above which the cores are on two dies (%(default)s)",
    )
    options = parser.parse_args()
    if options.rounds < 1 or options.seconds <= 0:
        parser.error("--rounds and --seconds must be positive")
    return options


def show_progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)


def measure_cm() -> str:
    eal = [
        f"--lcores=0@{cpu(0)},1@{cpu(1)}",
        "--in-memory",
        "--no-pci",
        "--no-telemetry",
        "--log-level=*:warning",
    ]
    lines = run([built("bench_rdma_cm"), *eal]).check().splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("EAL:"))


def main() -> None:
    options = arguments()
    rows = [row for row in ROWS if options.rows in row.name]
    with_cm = options.rows in CM_SECTION
    if not rows and not with_cm:
        raise Failure(f"no row matches {options.rows!r}: see --list")
    if options.list:
        print("\n".join([row.name for row in rows] + [CM_SECTION] * with_cm))
        return

    description = machine.description()
    print(f"{description}\nShared memory, one core a side; no CRCs but in the crc and cable rows.\n")
    if rows:
        print(report.HEADING, flush=True)
    results = []
    with machine.free_hugepages(HUGEPAGES):
        for number, row in enumerate(rows, 1):
            place = f"[{number}/{len(rows)}] {row.name}"
            trials = measure(
                row, options.rounds, options.seconds, lambda step: show_progress(f"{place}: {step}")
            )
            comparisons = report.compare(row, trials, options.die_threshold)
            show_progress("")
            print(report.text(row, comparisons), flush=True)
            results.append(
                {
                    "name": row.name,
                    "unit": row.unit,
                    "comparisons": [asdict(each) for each in comparisons],
                    "trials": [asdict(each) for each in trials],
                }
            )
            options.json.write_text(json.dumps({"machine": description, "rows": results}, indent=1) + "\n")
        if with_cm:
            show_progress(CM_SECTION)
            figures = measure_cm()
            show_progress("")
            print(f"\n{CM_SECTION}\n{figures}", end="")


if __name__ == "__main__":
    run_main(main)
