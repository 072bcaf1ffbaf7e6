"""Measurements that have no peer and no trials, and so are not rows. Each gives its own text."""

from harness import built, run
from harness.dpdk import cpu


def output_of(program: str, *options: str) -> str:
    eal = [
        f"--lcores=0@{cpu(0)},1@{cpu(1)}",
        "--in-memory",
        "--no-pci",
        "--no-telemetry",
        "--log-level=*:warning",
    ]
    lines = run([built(program), *eal, *options], timeout=300).check().splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("EAL:"))


def rdma_cm() -> str:
    return output_of("bench_rdma_cm")
