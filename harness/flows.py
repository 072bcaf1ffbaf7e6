"""Packets flowing at full speed between two cores, for the demo and the benchmark.

The link's network is 198.18.0.0/24 and 2001:db8::/64, with testpmd as host 2 and its far end as host 1.
Beyond a router lies 198.18.1.0/24 and 2001:db8:1::/64, with host 2 again.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.dpdk import DpdkProcess, Testpmd, ipoib
from harness.lab import Lab
from harness.router import Router
from harness.traffic import Traffic

LINK_HOST = {4: "198.18.0.2", 6: "2001:db8::2"}
LINK_ROUTER = {4: "198.18.0.1", 6: "2001:db8::1"}
ETHERNET_HOST = {4: "198.18.1.2", 6: "2001:db8:1::2"}
ETHERNET_ROUTER = {4: "198.18.1.1", 6: "2001:db8:1::1"}
SINK = "net_null0,no-rx=1"
# net_null answers neither ARP nor ND.
ETHERNET_NEIGHBORS = "".join(
    f'[[neighbor]]\naddress = "{address}"\nmac = "02:00:00:00:00:02"\n' for address in ETHERNET_HOST.values()
)
LONGEST_SEGMENT = 32768  # Longer frames are chains.


def with_lengths(addresses: dict[int, str]) -> list[str]:
    return [f"{addresses[4]}/24", f"{addresses[6]}/64"]


@dataclass(frozen=True)
class Flow:
    """Where packets are counted: a statistic of one port."""

    process: DpdkProcess
    port: int
    counter: str

    def count(self) -> int:
        return self.process.stats(self.port)[self.counter]

    def established(self) -> "Flow":
        # More than ARP, ND or what waited for them could account for.
        self.process.until(lambda: self.count() > 10_000, "packets")
        return self

    def mpps(self, seconds: float) -> float:
        before, start = self.count(), time.perf_counter()
        time.sleep(seconds)
        return (self.count() - before) / (time.perf_counter() - start) / 1e6


@dataclass(frozen=True)
class End:
    """One end of a link, as a DPDK application is given it. The last vdev is the port that it sees."""

    vdevs: Sequence[str]
    eal: Sequence[str] = ()


def send(lab: Lab, end: End, traffic: Traffic, options: Sequence[str] = (), **settings: Any) -> None:
    """Starts testpmd as a source, on core 0."""
    if traffic.suits_txonly:
        whole, rest = divmod(traffic.sizes[0], LONGEST_SEGMENT)
        segments = [LONGEST_SEGMENT] * whole + [rest] * (rest > 0)
        options = [
            *options,
            f"--txpkts={','.join(map(str, segments))}",
            f"--tx-ip={traffic.source},{traffic.destinations[0]}",
        ]
        testpmd = Testpmd(lab, "source", end.vdevs, options, forward="txonly", eal=end.eal, **settings)
    else:
        testpmd = Testpmd(
            lab,
            "source",
            [*end.vdevs, traffic.replay(lab)],
            [*options, "--no-flush-rx"],
            eal=end.eal,
            **settings,
        )
    testpmd.command("start")


def receive(lab: Lab, end: End, options: Sequence[str] = (), **settings: Any) -> Flow:
    """Starts testpmd as a sink, on core 1."""
    testpmd = Testpmd(lab, "sink", end.vdevs, options, forward="rxonly", core=1, eal=end.eal, **settings)
    testpmd.command("start")
    return Flow(testpmd, testpmd.ports()[0], "ipackets")


def host_on(link: str, **arguments: Any) -> End:
    return End([ipoib(link, ip=with_lengths(LINK_HOST), gateway=list(LINK_ROUTER.values()), **arguments)])


def router_config(
    link: str, ethernet_device: str, link_extras: Sequence[str] = (), ethernet_extras: Sequence[str] = ()
) -> str:
    """The extras are further addresses of each port."""
    return f"""
[[port]]
name = "ib0"
link = "{link}"
addresses = {[*with_lengths(LINK_ROUTER), *link_extras]}

[[port]]
name = "eth0"
device = "{ethernet_device}"
addresses = {[*with_lengths(ETHERNET_ROUTER), *ethernet_extras]}
"""


def route_to_ethernet(lab: Lab, traffic: Traffic, more_config: str = "", **settings: Any) -> Flow:
    """testpmd -> shm -> ipoib-fwd -> net_null."""
    link = lab.shm_link()
    router = Router(lab, router_config(link, SINK) + ETHERNET_NEIGHBORS + more_config, core=1, **settings)
    send(lab, host_on(link), traffic, **settings)
    return Flow(router, router.port_id("net_null0"), "opackets").established()


def route_to_infiniband(lab: Lab, traffic: Traffic, more_config: str = "", **settings: Any) -> Flow:
    """net_pcap -> ipoib-fwd -> shm -> testpmd."""
    link = lab.shm_link()
    flow = receive(lab, host_on(link), **settings)
    Router(lab, router_config(link, traffic.replay(lab)) + more_config, core=0, **settings)
    return flow.established()
