"""A pair of ipath-perf processes."""

from typing import Any

from harness.dpdk import DpdkProcess
from harness.flows import Flow
from harness.lab import Lab
from harness.paths import built
from harness.process import Command


class PerfFlow(Flow):
    """The operations that a client completes."""

    def count(self) -> int:
        return int(self.process.telemetry("/ipath/perf")[self.counter])


def start_perf(lab: Lab, test: Command, **settings: Any) -> tuple[DpdkProcess, DpdkProcess]:
    """A server and a client that runs `test`, on a fresh shm link and a core each."""
    link = ["--link", lab.shm_link()]

    def start(name: str, core: int, arguments: Command) -> DpdkProcess:
        return DpdkProcess(lab, name, built("ipath-perf"), [*link, *arguments], core=core, **settings)

    server = start("perf-server", 0, ["--listen", "127.0.0.1:0"])
    port = server.wait_for(r"on port (\d+)")[1]
    return server, start("perf-client", 1, ["--connect", f"127.0.0.1:{port}", *test])
