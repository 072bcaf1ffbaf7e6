"""Sides that have one application at each end of a link."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from bench.peers import MEMIF_PAIR_SETTINGS, Memif
from bench.tester import Received, Tester, rate_and_cycles, round_trips, zero_loss
from bench.trials import Meter, Side
from harness import Lab, ipoib
from harness.flows import LINK_HOST, LINK_ROUTER, LONGEST_SEGMENT, End, receive, send
from harness.perf import PerfFlow, start_perf
from harness.traffic import Traffic

JUMBO = 16384
# Memory grows on demand from here.
SETTINGS: dict[str, Any] = {"hugepages": True, "memory": 32}


@dataclass(frozen=True)
class Link:
    name: str
    ends: Callable[[Lab], tuple[End, End]]  # In the order in which they must start.
    source_first: bool = False
    zero_copy: bool = False

    def side(self, start: Callable[..., Meter], *arguments: Any, **settings: Any) -> Side:
        return Side(
            self.name, lambda lab: start(lab, self, *arguments, **SETTINGS | settings), self.zero_copy
        )


def shm_link(**arguments: object) -> Link:
    def ends(lab: Lab) -> tuple[End, End]:
        port = partial(ipoib, lab.shm_link(), 0, **arguments)
        return End([port(ip=f"{LINK_ROUTER[4]}/24")]), End([port(ip=f"{LINK_HOST[4]}/24")])

    return Link(" ".join(["net_ipoib", *(f"{key}={value}" for key, value in arguments.items())]), ends)


def cable_link(memif: Memif) -> Link:
    def ends(lab: Lab) -> tuple[End, End]:
        server, client = memif.ends(lab)
        port = partial(ipoib, "cable:net_memif0")
        return (
            End([*server.vdevs, port(ip=f"{LINK_ROUTER[4]}/24", guid="0x11", sm="on")]),
            End([*client.vdevs, port(ip=f"{LINK_HOST[4]}/24", guid="0x12")], client.eal),
        )

    return Link("net_ipoib on cable:", ends)


def memif_link(memif: Memif) -> Link:
    return Link(f"net_memif {memif}", memif.ends, memif.sink_is_client, memif.zero_copy)


def outward(sizes: Sequence[int] = (64,)) -> Traffic:
    return Traffic(LINK_HOST[4], [LINK_ROUTER[4]], sizes)


def testpmd_rate(lab: Lab, link: Link, sizes: Sequence[int], **settings: Any) -> Meter:
    """testpmd -> link -> testpmd."""
    first, second = link.ends(lab)
    options = []
    if max(sizes) > 2048:
        # Mbufs to suit the frames, and no more memory in them than usual.
        options = [f"--mbuf-size={min(max(sizes), LONGEST_SEGMENT) + 256}"]
        settings["mbufs"] = 2048
    if link.source_first:
        send(lab, first, outward(sizes), options, **settings)
        return receive(lab, second, options, **settings).established().mpps
    flow = receive(lab, first, options, **settings)
    send(lab, second, outward(sizes), options, **settings)
    return flow.established().mpps


def shm(sizes: Sequence[int], **arguments: object) -> Side:
    return shm_link(**arguments).side(testpmd_rate, sizes)


@cache
def memif_pairs(*sizes: int) -> list[Side]:
    """The same sides for the same sizes, so that rows share their trials."""
    return [memif_link(memif).side(testpmd_rate, sizes) for memif in MEMIF_PAIR_SETTINGS]


@cache
def memif_bulk() -> dict[Side, float]:
    """At each size that may move the most bytes, with the gigabits in a million frames.

    It reports a largest frame of 1518 bytes, but carries whatever fits its buffers.
    """
    sides = dict.fromkeys(memif_pairs(1500), gigabits(1500))
    for memif in MEMIF_PAIR_SETTINGS:
        if memif.ring_bits == Memif().ring_bits:
            jumbo = replace(memif, ring_bits=8, buffer=JUMBO)
            sides[memif_link(jumbo).side(testpmd_rate, [JUMBO])] = gigabits(JUMBO)
    return sides


def testers(
    lab: Lab, link: Link, for_source: Sequence[str], for_sink: Sequence[str], **settings: Any
) -> tuple[Tester, Tester]:
    first, second = link.ends(lab)
    source = partial(Tester, lab, "source", options=for_source, core=0, **settings)
    sink = partial(Tester, lab, "sink", options=for_sink, core=1, **settings)
    if link.source_first:
        return source(first), sink(second)
    started = sink(first)
    return source(second), started


def tester_rate(lab: Lab, link: Link, traffic: Traffic, *options: str, **settings: Any) -> Meter:
    frames = f"--frames={traffic.capture(lab)}"
    source, sink = testers(lab, link, [frames, "--send", *options], ["--receive", *options], **settings)
    return rate_and_cycles([Received(sink)], source, sink)


def duplex_rate(lab: Lab, link: Link, sizes: Sequence[int], **settings: Any) -> Meter:
    there, back = (
        [f"--frames={traffic.capture(lab)}", "--send", "--receive"]
        for traffic in (outward(sizes), Traffic(LINK_ROUTER[4], [LINK_HOST[4]], sizes))
    )
    ends = testers(lab, link, there, back, **settings)
    return rate_and_cycles([Received(end) for end in ends], *ends)


def round_trip(lab: Lab, link: Link, **settings: Any) -> Meter:
    pinger, _ = testers(lab, link, [f"--frames={outward().capture(lab)}"], ["--echo"], **settings)
    return round_trips(pinger)


def lossless_rate(lab: Lab, link: Link, **settings: Any) -> Meter:
    source, sink = testers(lab, link, [f"--frames={outward().capture(lab)}"], ["--receive"], **settings)
    return zero_loss(source, Received(sink))


def verbs(operation: str, size: int, roce: Memif | None = None) -> Side:
    """ipath-perf on shm or RoCE. Its figure is millions of operations a second."""

    def start(lab: Lab) -> Meter:
        test = ["--op", operation, "--size", str(size), "--seconds", "86400"]
        _, client = start_perf(lab, test, roce.ends(lab) if roce else None, **SETTINGS)
        client.until(lambda: "/ipath/perf" in client.telemetry("/"), "its telemetry")
        return PerfFlow(client, 0, "completed").established().mpps

    return Side(f"ipath-perf {operation}", start)


def gigabits(size: int) -> float:
    """In a million messages."""
    return size * 8 / 1000


def bit_rate(side: Side, size: int) -> Side:
    def start(lab: Lab) -> Meter:
        meter = side.start(lab)
        return lambda seconds: meter(seconds) * gigabits(size)

    return Side(side.name, start)
