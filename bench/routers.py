"""Sides that have a router between a link and Ethernet: ipoib-fwd on shm, or l3fwd on net_memif."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bench.links import SETTINGS
from bench.peers import ETHERNET_PORT, LINK_PORT, Memif, l3fwd
from bench.routes import NEXT_HOP_SUBNET, Routes, neighbors_toml
from bench.tester import Received, Tester, rate_and_cycles, zero_loss
from bench.trials import Meter, Side
from harness import Lab, Router
from harness.dpdk import plug_in
from harness.flows import (
    ETHERNET_HOST,
    ETHERNET_NEIGHBORS,
    LINK_HOST,
    SINK,
    End,
    Flow,
    host_on,
    receive,
    route_to_ethernet,
    route_to_infiniband,
    router_config,
    send,
)
from harness.traffic import Traffic

UNSPECIFIED = {4: "0.0.0.0", 6: "::"}


@dataclass(frozen=True)
class L3fwd:
    memif: Memif
    lookup: str = "lpm"

    def side(self, start: Callable[..., Meter], *arguments: Any) -> Side:
        name = f"l3fwd {self.lookup} {self.memif}"
        return Side(name, lambda lab: start(lab, self, *arguments, **SETTINGS), self.memif.zero_copy)


def our_side(start: Callable[..., Meter], *arguments: Any) -> Side:
    """`start` takes an L3fwd, or None for ipoib-fwd."""
    return Side("ipoib-fwd", lambda lab: start(lab, None, *arguments, **SETTINGS))


def testpmd_to_ethernet(lab: Lab, peer: L3fwd | None, version: int, **settings: Any) -> Meter:
    """testpmd -> link -> router -> net_null."""
    traffic = Traffic(LINK_HOST[version], [ETHERNET_HOST[version]])
    if not peer:
        return route_to_ethernet(lab, traffic, **settings).mpps
    server, client = peer.memif.ends(lab)
    send(lab, server, traffic, **settings)
    router = l3fwd(lab, [client, End([SINK])], lookup=peer.lookup, core=1, **settings)
    return Flow(router, ETHERNET_PORT, "opackets").established().mpps


def ethernet_to_testpmd(lab: Lab, peer: L3fwd | None, version: int, **settings: Any) -> Meter:
    """net_pcap -> router -> link -> testpmd."""
    traffic = Traffic(ETHERNET_HOST[version], [LINK_HOST[version]])
    if not peer:
        return route_to_infiniband(lab, traffic, **settings).mpps
    server, client = peer.memif.ends(lab)
    flow = receive(lab, server, **settings)
    l3fwd(lab, [client, End([traffic.replay(lab)])], lookup=peer.lookup, core=0, **settings)
    return flow.established().mpps


def frames_for(lab: Lab, source: str, destination: str, routes: Routes | None) -> list[str]:
    """A generator's arguments: for one destination or, given routes, for all of theirs."""
    if not routes:
        return [f"frames={Traffic(source, [destination]).capture(lab)}"]
    destinations = lab.path("destinations")
    destinations.write_bytes(routes.destinations)
    return [*frames_for(lab, source, UNSPECIFIED[routes.version], None), f"destinations={destinations}"]


def tester_and_router(
    lab: Lab, peer: L3fwd | None, version: int, routes: Routes | None, *options: str, **settings: Any
) -> tuple[Tester, Flow]:
    """bench_traffic -> link -> router -> net_null."""
    frames = frames_for(lab, LINK_HOST[version], ETHERNET_HOST[version], routes)
    options += tuple(f"--{each}" for each in frames)
    if peer:
        server, client = peer.memif.ends(lab)
        source = Tester(lab, "source", server, options, **settings)
        router = l3fwd(lab, [client, End([SINK])], routes, ETHERNET_PORT, peer.lookup, core=1, **settings)
        return source, Flow(router, ETHERNET_PORT, "opackets")
    link = lab.shm_link()
    config = router_config(link, SINK, ethernet_extras=[NEXT_HOP_SUBNET[version]]) + ETHERNET_NEIGHBORS
    if routes:
        config += neighbors_toml(version) + routes.toml
    router = Router(lab, config, core=1, **settings)
    source = Tester(lab, "source", host_on(link), options, **settings)
    return source, Flow(router, router.port_id("net_null0"), "opackets")


def tester_to_ethernet(
    lab: Lab, peer: L3fwd | None, version: int, routes: Routes | None, **settings: Any
) -> Meter:
    source, flow = tester_and_router(lab, peer, version, routes, "--send", **settings)
    return rate_and_cycles([flow], source, None)


def lossless_to_ethernet(lab: Lab, peer: L3fwd | None, **settings: Any) -> Meter:
    return zero_loss(*tester_and_router(lab, peer, 4, None, **settings))


def link_address_of_host(link: str, **settings: Any) -> str:
    """As ARP gives it to a router that lives only to ask."""
    with Lab() as lab:
        default_route = f'[[route]]\nto = "0.0.0.0/0"\nvia = "{LINK_HOST[4]}"\n'
        router = Router(lab, router_config(link, SINK) + default_route, core=0, **settings)

        def answer() -> str | None:
            entries = router.show("neighbors")
            return next((each["link_address"] for each in entries if each["address"] == LINK_HOST[4]), None)

        return router.until(answer, "the host's link address")


def ethernet_to_tester(
    lab: Lab, peer: L3fwd | None, version: int, routes: Routes | None, **settings: Any
) -> Meter:
    """net_generator -> router -> link -> bench_traffic."""
    frames = frames_for(lab, ETHERNET_HOST[version], LINK_HOST[version], routes)
    device = ",".join(["net_generator0", *frames])
    driver = ["-d", str(plug_in(lab, "librte_net_generator.so"))]
    link = lab.shm_link()
    host, client = peer.memif.ends(lab) if peer else (host_on(link), End([]))
    sink = Tester(lab, "sink", host, ["--receive"], core=1, **settings)
    if peer:
        l3fwd(lab, [client, End([device], driver)], routes, LINK_PORT, peer.lookup, core=0, **settings)
    else:
        config = router_config(link, device, link_extras=[NEXT_HOP_SUBNET[version]])
        if routes:
            config += neighbors_toml(version, link_address_of_host(link, **settings)) + routes.toml
        Router(lab, config, core=0, eal=driver, **settings)
    return rate_and_cycles([Received(sink)], None, sink)
