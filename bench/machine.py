"""The machine under the benchmark: its hugepages, and how far apart its two cores are."""

import contextlib
import platform
import re
from collections.abc import Iterator
from pathlib import Path

from harness import Failure, built, run
from harness.dpdk import cpu

HUGEPAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB")


def pages(name: str) -> int:
    return int((HUGEPAGES / name).read_text())


@contextlib.contextmanager
def free_hugepages(wanted: int) -> Iterator[None]:
    """Reserves what is lacking of `wanted` free 2 MiB pages, and gives that back."""
    before = pages("nr_hugepages")
    lacking = wanted - pages("free_hugepages")
    with contextlib.ExitStack() as undo:
        if lacking > 0:
            undo.callback((HUGEPAGES / "nr_hugepages").write_text, str(before))
            (HUGEPAGES / "nr_hugepages").write_text(str(before + lacking))
        if pages("free_hugepages") < wanted:
            raise Failure(f"cannot reserve {2 * wanted} MiB of hugepages: free some memory")
        yield


def core_distance() -> float:
    """A cache line's round trip in ns. A hypervisor may move the cores at any time, so ask often."""
    return float(run([built("core_distance"), str(cpu(0)), str(cpu(1))]).check())


def description() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    dpdk = run(["pkg-config", "--modversion", "libdpdk"]).check().strip()
    processor = model[1] if model else platform.machine()
    return f"{processor}, CPUs {cpu(0)} and {cpu(1)}, Linux {platform.release()}, DPDK {dpdk}"
