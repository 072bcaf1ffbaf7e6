"""./dev bench --sweep: every feature once, on inputs that the table leaves out. It is for finding gaps."""

import random
from collections.abc import Callable, Iterator
from typing import Any

from bench import links, sections
from bench.links import SETTINGS, bit_rate, memif_link, outward, shm_link, tester_rate, verbs
from bench.peers import Memif
from bench.tester import Received, Tester, rate_and_cycles
from bench.trials import Meter, Row, Side
from harness import Lab, ipoib
from harness.fabric import Fabric
from harness.flows import LINK_HOST, LINK_ROUTER, End
from harness.traffic import IMIX, Traffic

ALL_HOSTS = "224.0.0.1"
ALL_SIZES = random.Random(0).choices(range(64, 1515), k=8192)
MANY_FLOWS = Traffic(LINK_HOST[4], [LINK_ROUTER[4]], flows=256)


def row(
    name: str, start: Callable[..., Meter], *arguments: Any, mode: str = "datagram", **settings: Any
) -> Row:
    ours, peer = (
        link.side(start, *arguments, **settings) for link in (shm_link(mode=mode), memif_link(Memif()))
    )
    return Row(name, ours, [peer])


def link_rows(mode: str, bursts: list[int]) -> Iterator[Row]:
    for burst in bursts:
        yield row(f"{mode}, bursts of {burst}", tester_rate, outward(), f"--burst={burst}", mode=mode)
    yield row(f"{mode}, all sizes", tester_rate, outward(ALL_SIZES), mode=mode)
    yield row(f"{mode}, 1500 B in 4 mbufs", tester_rate, outward([1500]), "--segments=4", mode=mode)
    yield row(f"{mode}, 4 queues", tester_rate, MANY_FLOWS, "--queues=4", mode=mode)
    yield row(f"{mode}, both ways", links.duplex_rate, [64], mode=mode)


def through_switch(destination: str, sinks: int, size: int) -> Row:
    def start(lab: Lab) -> Meter:
        link = Fabric(lab, core=1, **SETTINGS).link
        hosts = [LINK_HOST[4], *(f"198.18.0.{10 + index}" for index in range(sinks))]
        # Without GUIDs of their own they would share a port, and never reach the switch.
        ports = [ipoib(link, index, ip=f"{host}/24", guid=hex(1 + index)) for index, host in enumerate(hosts)]
        frames = f"--frames={Traffic(LINK_HOST[4], [destination], [size]).capture(lab)}"
        tester = Tester(lab, "hosts", End(ports), [frames, "--send", "--receive"], core=0, **SETTINGS)
        return rate_and_cycles([Received(tester)], tester, tester)

    name = f"switch, {size} B" + f", multicast to {sinks}" * (sinks > 1)
    note = "three pollers on two cores: one lcore is both source and sink. Each copy received counts."
    return Row(name, Side("ipath-fabric", start), note=note)


def verbs_rows() -> Iterator[Row]:
    for operation in ("send", "write", "read"):
        yield Row(f"RC {operation}, 64 B", verbs(operation, 64))
        yield Row(f"RC {operation}, 1 MiB", bit_rate(verbs(operation, 1 << 20), 1 << 20), unit="Gbit/s")
    yield Row("RC fetch-add", verbs("fetch-add", 8))


ROWS = [
    *link_rows("datagram", [1, 4, 32, 256]),
    row("datagram, IMIX", tester_rate, outward(IMIX)),
    row("datagram, no hugepages", tester_rate, outward(), hugepages=False, memory=256),
    *link_rows("connected", [1, 256]),
    *(through_switch("198.18.0.10", 1, size) for size in (64, 1500)),
    through_switch(ALL_HOSTS, 4, 64),
    *verbs_rows(),
]

SECTIONS = {
    "Kernels, with both ends on one core": sections.kernels,
    "Scaling of neighbours, groups and connections": sections.scaling,
    "Scaling of routes, and the router's commands": sections.router_commands,
    "Start-up": sections.start_up,
}
