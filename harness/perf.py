"""A pair of ipath-perf processes."""

from typing import Any

from harness.dpdk import DpdkProcess
from harness.flows import End, Flow
from harness.lab import Lab
from harness.paths import built
from harness.process import Command


class PerfFlow(Flow):
    """The operations that a client completes."""

    def count(self) -> int:
        return int(self.process.telemetry("/ipath/perf")[self.counter])


def start_perf(
    lab: Lab, test: Command, roce: tuple[End, End] | None = None, **settings: Any
) -> tuple[DpdkProcess, DpdkProcess]:
    """A server and a client that runs `test`, with a core each: on a fresh shm link, or on RoCE's ports."""
    shm = lab.shm_link()

    def start(name: str, core: int, arguments: Command) -> DpdkProcess:
        link = ["--link", shm]
        ports: dict[str, Any] = {}
        if roce:
            end = roce[core]
            link = ["--link", f"roce:{end.vdevs[0].partition(',')[0]}", "--ip", f"198.18.0.{core + 1}/24"]
            ports = {"vdevs": end.vdevs, "eal": end.eal}
        program = built("ipath-perf")
        return DpdkProcess(lab, name, program, [*link, *arguments], core=core, **ports, **settings)

    server = start("perf-server", 0, ["--listen", "127.0.0.1:0"])
    port = server.wait_for(r"on port (\d+)")[1]
    return server, start("perf-client", 1, ["--connect", f"127.0.0.1:{port}", *test])
