"""The rows of the benchmark. To add one, append a Row whose sides start traffic in a lab and meter it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from bench.peers import MEMIF_SETTINGS, Memif, l3fwd_to_ethernet, l3fwd_to_memif
from bench.trials import Meter, Row, Side
from harness import Lab, ipoib
from harness.flows import (
    ETHERNET_HOST,
    LINK_HOST,
    LINK_ROUTER,
    LONGEST_SEGMENT,
    End,
    Flow,
    receive,
    route_to_ethernet,
    route_to_infiniband,
    send,
)
from harness.perf import PerfFlow, start_perf
from harness.traffic import IMIX, Traffic

LARGEST_FRAME = 65520 + 14

# Memory grows on demand from here.
SETTINGS: dict[str, Any] = {"hugepages": True, "memory": 32}


def packet_rate(name: str, flow: Callable[..., Flow], **arguments: Any) -> Side:
    return Side(name, lambda lab: flow(lab, **arguments, **SETTINGS).mpps)


def pair(
    lab: Lab,
    ends: Callable[[Lab], tuple[End, End]],
    sizes: Sequence[int],
    first_sends: bool = False,
    **settings: Any,
) -> Flow:
    """testpmd -> link -> testpmd, with the ends started in order."""
    first, second = ends(lab)
    traffic = Traffic(LINK_HOST[4], [LINK_ROUTER[4]], sizes)
    options = []
    if max(sizes) > 2048:
        # Mbufs to suit the frames, and no more memory in them than usual.
        options = [f"--mbuf-size={min(max(sizes), LONGEST_SEGMENT) + 256}"]
        settings["mbufs"] = 2048
    if first_sends:
        send(lab, first, traffic, options, **settings)
        return receive(lab, second, options, **settings).established()
    flow = receive(lab, first, options, **settings)
    send(lab, second, traffic, options, **settings)
    return flow.established()


def shm(sizes: Sequence[int], **arguments: str) -> Side:
    def ends(lab: Lab) -> tuple[End, End]:
        link = lab.shm_link()
        sink, source = (
            End([ipoib(link, 0, ip=f"{host[4]}/24", **arguments)]) for host in (LINK_ROUTER, LINK_HOST)
        )
        return sink, source

    name = " ".join(["net_ipoib", *(f"{key}={value}" for key, value in arguments.items())])
    return packet_rate(name, pair, ends=ends, sizes=sizes)


def cable(memif: Memif) -> Side:
    def ends(lab: Lab) -> tuple[End, End]:
        server, client = memif.ends(lab)
        port = partial(ipoib, "cable:net_memif0")
        return (
            End([*server.vdevs, port(ip=f"{LINK_ROUTER[4]}/24", guid="0x11", sm="on")]),
            End([*client.vdevs, port(ip=f"{LINK_HOST[4]}/24", guid="0x12")], client.eal),
        )

    return packet_rate("net_ipoib on cable:", pair, ends=ends, sizes=[64])


def memif_pairs(sizes: Sequence[int]) -> list[Side]:
    sides = [
        packet_rate(f"net_memif {memif}", pair, ends=memif.ends, sizes=sizes) for memif in MEMIF_SETTINGS
    ]
    # There the source is the client, which alone can do without copying. Let the sink try that too.
    memif = Memif(zero_copy=True)
    return [
        *sides,
        packet_rate(f"net_memif {memif} sink", pair, ends=memif.ends, sizes=sizes, first_sends=True),
    ]


def router_rows() -> Iterator[Row]:
    for direction, ours, theirs, source, destination in (
        ("ib-to-eth", route_to_ethernet, l3fwd_to_ethernet, LINK_HOST, ETHERNET_HOST),
        ("eth-to-ib", route_to_infiniband, l3fwd_to_memif, ETHERNET_HOST, LINK_HOST),
    ):
        for version in (4, 6):
            traffic = Traffic(source[version], [destination[version]])
            yield Row(
                f"router {direction} IPv{version}",
                packet_rate("ipoib-fwd", ours, traffic=traffic),
                [
                    packet_rate(f"l3fwd {memif}", theirs, memif=memif, traffic=traffic)
                    for memif in MEMIF_SETTINGS
                ],
            )


def verbs(operation: str, size: int, per_million: float = 1, roce: Memif | None = None) -> Side:
    """ipath-perf on shm or RoCE. Its figure is millions of operations a second, times `per_million`."""

    def start(lab: Lab) -> Meter:
        test = ["--op", operation, "--size", str(size), "--seconds", "86400"]
        _, client = start_perf(lab, test, roce.ends(lab) if roce else None, **SETTINGS)
        client.until(lambda: "/ipath/perf" in client.telemetry("/"), "its telemetry")
        return scaled(PerfFlow(client, 0, "completed").established().mpps, per_million)

    return Side(f"ipath-perf {operation}", start)


def scaled(meter: Meter, factor: float) -> Meter:
    return lambda seconds: meter(seconds) * factor


def gigabits(size: int) -> float:
    """In a million messages."""
    return size * 8 / 1000


def bit_rate(side: Side, size: int) -> Side:
    return Side(side.name, lambda lab: scaled(side.start(lab), gigabits(size)))


ROWS = [
    *(Row(f"link {size} B", shm([size]), memif_pairs([size])) for size in (64, 512, 1500)),
    Row("link IMIX", shm(IMIX), memif_pairs(IMIX)),
    *router_rows(),
    Row("connected 64 B", shm([64], mode="connected"), memif_pairs([64])),
    Row(
        "connected 65520 B",
        bit_rate(shm([LARGEST_FRAME], mode="connected"), LARGEST_FRAME),
        [bit_rate(side, 1500) for side in memif_pairs([1500])],
        unit="Gbit/s",
    ),
    Row("RC send 64 B", verbs("send", 64), memif_pairs([64])),
    Row(
        "RDMA write 64 KiB",
        verbs("write", 65536, gigabits(65536)),
        [bit_rate(side, 1500) for side in memif_pairs([1500])],
        unit="Gbit/s",
    ),
    *(Row(f"crc {size} B", shm([size], crc="on"), [shm([size], crc="off")]) for size in (64, 2048)),
    Row("cable 64 B", cable(Memif()), memif_pairs([64])),
    Row("roce 64 B", verbs("send", 64, roce=Memif()), memif_pairs([64])),
]
