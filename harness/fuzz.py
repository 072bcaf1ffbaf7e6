"""Runs the libFuzzer targets of test/fuzz, one after another, from the sanitized build in $IPATH_BUILD."""

import argparse
import os
import re
import sys
import tempfile
from pathlib import Path

from harness.paths import BUILD
from harness.process import run

PROGRAM = BUILD / "test/fuzz/fuzz"

# The inputs that each target runs in about two seconds.
QUICK_RUNS = {
    "cm": 1200,
    "control": 200,
    "ethdev": 500,
    "ethernet": 4000,
    "mads": 600,
    "packets": 20000,
    "ring": 800,
    "router": 250,
    "settings": 10000,
    "shm": 500,
    "stack": 160,
    "transport": 3000,
}

OPTIONS = [
    "-max_len=4400",
    "-timeout=120",
    "-report_slow_units=120",
    # Leaks are still reported at the end. Looking after each input would take most of the time.
    "-detect_leaks=0",
]


def fuzz(target: str, corpus: Path, options: list[str], timeout: float) -> bool:
    """Adds the seeds to the corpus and runs from it. An input that fails is kept in the build."""
    failures = BUILD / "fuzz" / target
    for folder in (corpus, failures):
        folder.mkdir(parents=True, exist_ok=True)
    program = [str(PROGRAM), f"--target={target}"]
    outcome = run(
        [*program, f"--seed-into={corpus}", f"-artifact_prefix={failures}/", *OPTIONS, *options, corpus],
        timeout,
    )
    done = re.search(r"^#(\d+)\s+DONE\s+cov: (\d+)", outcome.output, re.M)
    if outcome.status == 0 and done:
        print(f"{target}: {done[1]} inputs, {done[2]} edges, no fault", flush=True)
        return True
    print(re.sub(r"^#\d+\t.*\n", "", outcome.output, flags=re.M))
    print(f"{target}: FAILED; to see it again, run {' '.join(program)} {failures}/FILE", flush=True)
    return False


def main() -> None:
    if not PROGRAM.exists():
        sys.exit(f"fuzz: there is no {PROGRAM}; run ./dev fuzz")
    targets = run([PROGRAM, "--list"]).check().split()
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("target", nargs="?", choices=targets, help="by default, all")
    length = parser.add_mutually_exclusive_group()
    length.add_argument(
        "--seconds", type=int, default=600, metavar="N", help="for each target (default: 600)"
    )
    length.add_argument(
        "--quick", action="store_true", help="CI's run: a fixed number of inputs, from the seeds alone"
    )
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")
    os.environ.setdefault("UBSAN_OPTIONS", "print_stacktrace=1")

    passed = True
    for target in [arguments.target] if arguments.target else targets:
        if arguments.quick:
            with tempfile.TemporaryDirectory() as corpus:
                passed &= fuzz(target, Path(corpus), ["-seed=1", f"-runs={QUICK_RUNS[target]}"], 600)
        else:
            options = [f"-max_total_time={arguments.seconds}", "-entropic_scale_per_exec_time=1"]
            passed &= fuzz(target, BUILD / "fuzz" / target / "corpus", options, arguments.seconds + 600)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
