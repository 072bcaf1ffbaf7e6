"""Measurements that have no peer and no trials, and so are not rows. Each gives its own text."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from bench.links import SETTINGS, outward, shm_link
from bench.routes import NEXT_HOP_SUBNET, Routes, neighbors_toml
from bench.tester import Tester
from harness import Lab, Router, built, run, wait_until
from harness.dpdk import cpu
from harness.flows import SINK, router_config

# Listing or rereading more than this takes longer than a sweep should.
MOST_FOR_COMMANDS = 100_000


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


def google_benchmark(selection: str) -> str:
    output = output_of("bench_kernels", f"--benchmark_filter={selection}", "--benchmark_min_time=0.05")
    return output[output.index("\nBenchmark") + 1 :]


def rdma_cm() -> str:
    return output_of("bench_rdma_cm")


def kernels() -> str:
    return google_benchmark("-scale")


def scaling() -> str:
    return google_benchmark("scale") + output_of("bench_rdma_cm", "--", "scale")


def milliseconds(action: Callable[[], object]) -> str:
    start = time.perf_counter()
    action()
    return f"{1000 * (time.perf_counter() - start):.0f} ms"


def router_figures(routes: Routes) -> list[str]:
    with Lab() as lab:
        config = router_config(lab.shm_link(), SINK, ethernet_extras=[NEXT_HOP_SUBNET[4]])
        config += neighbors_toml(4, count=min(routes.count, 4096)) + routes.toml
        started: list[Router] = []
        figures = [milliseconds(lambda: started.append(Router(lab, config, **SETTINGS)))]
        [router] = started
        status = Path(f"/proc/{router.pid}/status").read_text()
        for name in ("VmRSS", "VmHWM"):
            [kibibytes] = re.findall(rf"{name}:\s*(\d+)", status)
            figures.append(f"{int(kibibytes) >> 10} MiB")
        commands: list[Callable[[], object]] = [lambda: router.command("show", "ports").check()]
        if routes.count <= MOST_FOR_COMMANDS:
            commands += [
                lambda: router.command("show", "routes").check(),
                lambda: run([built("ipoib-fwd"), "check", router.config]).check(),
                lambda: router.command("reload").check(),
            ]
        return figures + [milliseconds(command) for command in commands]


def router_commands() -> str:
    table = [["routes", "start", "resident", "at most", "show ports", "show routes", "check", "reload"]]
    table += [[f"{count:,}", *router_figures(Routes(4, count))] for count in (10, 10_000, 100_000, 1_000_000)]
    return "\n".join("".join(f"{cell:>13}" for cell in line) for line in table)


def start_up() -> str:
    with Lab() as lab:
        for_sink, for_source = shm_link().ends(lab)
        sink = Tester(lab, "sink", for_sink, ["--receive"], core=1, **SETTINGS)
        options = [f"--frames={outward().capture(lab)}", "--send"]
        running = milliseconds(lambda: Tester(lab, "source", for_source, options, **SETTINGS))
        first = milliseconds(
            lambda: wait_until(lambda: sink.ask("counters")["rx_packets"], "a packet", interval=0.001)
        )
        return f"{running} from exec to a started port, with EAL's start; {first} more to a first packet"
