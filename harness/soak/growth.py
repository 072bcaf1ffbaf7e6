"""What a process holds, and how much more of it counts as growth."""

import re
from pathlib import Path

from harness.dpdk import DpdkProcess, plug_in
from harness.lab import Lab

Holdings = dict[str, int]

# Memory is in KiB. Closed connections linger in the heaps, and pages stay resident after a busy moment.
ALLOWANCES = {"heap": 512, "DPDK_heap": 256, "resident": 16384, "shared": 0, "descriptors": 0, "mbufs": 0}


def gauge(lab: Lab) -> list[str | Path]:
    """The EAL options of a process that is to be measured."""
    return ["-d", plug_in(lab, "libsoak_gauge.so")]


def holdings(process: DpdkProcess) -> Holdings:
    held: Holdings = process.telemetry("/soak/holdings")
    proc = Path(f"/proc/{process.pid}")
    shared = re.findall(r"^(\w+)-(\w+) ...s ", (proc / "maps").read_text(), re.M)
    return held | {
        "resident": int(re.findall(r"RssAnon:\s*(\d+)", (proc / "status").read_text())[0]),
        "shared": sum(int(end, 16) - int(start, 16) for start, end in shared) // 1024,
        "descriptors": len(list((proc / "fd").iterdir())),
    }


def excess(first: Holdings, last: Holdings) -> list[str]:
    grown = [kind for kind in first if last[kind] > first[kind] + ALLOWANCES[kind]]
    return [f"{kind} grew from {first[kind]} to {last[kind]}" for kind in grown]
