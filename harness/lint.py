"""lint.py [FILE...]: runs each linter on the files that are its business."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path

from harness import tidy
from harness.process import Command, run


def project_files(paths: list[str]) -> list[Path]:
    listing = run(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *paths]).check()
    return [path for path in map(Path, listing.split("\0")) if path.is_file()]


def is_shell_script(path: Path) -> bool:
    return path.read_bytes().startswith((b"#!/bin/bash", b"#!/bin/sh", b"#!/usr/bin/env bash"))


def commands(files: list[Path]) -> list[Command]:
    cpp = [path for path in files if path.suffix in (".cpp", ".hpp", ".c", ".h")]
    python = [path for path in files if path.suffix == ".py"]
    linters = [
        ("clang-format-19 --dry-run --Werror", cpp),
        ("shellcheck", list(filter(is_shell_script, files))),
        (f"{sys.executable} -m black --quiet --check --diff", python),
        (f"{sys.executable} -m flake8", python),
        (f"{sys.executable} -m mypy", [path for path in python if path.parts[0] != "test"]),
    ]
    return [[*linter.split(), *paths] for linter, paths in linters if paths]


def main() -> None:
    files = project_files(sys.argv[1:])
    if not files:
        sys.exit(f"lint: no such files in the project: {' '.join(sys.argv[1:])}")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        quick = pool.map(lambda command: run(command, timeout=1800), commands(files))
        slow = pool.map(tidy.check, tidy.batches(files))
        failures = 0
        for outcome in chain(quick, chain.from_iterable(slow)):
            if outcome.status != 0:
                failures += 1
                print(outcome.output, flush=True)
    print(f"lint: {len(files)} files, {failures} checks failed")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
