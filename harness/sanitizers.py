"""What the programs of a sanitized build need, and what they report."""

import os
import re
from functools import cache
from pathlib import Path

from harness.paths import ROOT, built
from harness.process import run

OPTIONS: dict[str, list[str]] = {
    "ASAN_OPTIONS": [f"suppressions='{ROOT}/test/builds/address.suppressions'"],
    "LSAN_OPTIONS": [f"suppressions='{ROOT}/test/builds/leaks.suppressions'", "print_suppressions=0"],
    "UBSAN_OPTIONS": ["print_stacktrace=1"],
    "TSAN_OPTIONS": [],
}


@cache
def preload() -> tuple[str, ...]:
    """A prefix for a command, since a sanitizer has to come before a stock program's own libraries."""
    libraries = re.findall(r"/.*/libclang_rt\.\S+\.so", run(["ldd", built("libipath.so")]).check())
    if any(".tsan" in library for library in libraries):
        libraries.insert(0, str(built("libdpdk_order.so")))
    return ("env", f"LD_PRELOAD={':'.join(libraries)}") if libraries else ()


class Reports:
    """Has every descendant write its reports into `folder`, where they are seen whatever its exit status."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        for variable, options in OPTIONS.items():
            destination = f"log_path='{folder}/report':log_exe_name=1"
            os.environ[variable] = ":".join([destination, *options, os.environ.get(variable, "")])

    def take(self) -> str:
        """Those that have been written since the last call."""
        text = ""
        for path in sorted(self._folder.iterdir()):
            text += f"--- {path.name}\n{path.read_text(errors='replace')}"
            path.unlink()
        return text
