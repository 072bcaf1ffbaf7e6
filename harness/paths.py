"""Where the checkout, the build and the outside test data are."""

import os
from functools import cache
from pathlib import Path

from harness.process import Failure

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("IPATH_BUILD", ROOT / "build")).resolve()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ipath-dpdk"
SHARED = Path(os.environ.get("IPATH_SHARED", ROOT.parent / "shared")).resolve()


@cache
def built(name: str) -> Path:
    """The program or library of that name in the build."""
    for path in sorted(BUILD.rglob(name)):
        if path.is_file():
            return path
    raise Failure(f"{name} is not in {BUILD}: run ./dev build")
