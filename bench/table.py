"""The rows of the benchmark. To add one, append a Row whose sides start traffic in a lab and meter it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bench import links, routers, sections
from bench.links import bit_rate, memif_bulk, memif_link, memif_pairs, shm, shm_link, verbs
from bench.peers import MEMIF_DEEP_SETTINGS, MEMIF_PAIR_SETTINGS, MEMIF_SETTINGS, Memif
from bench.routers import L3fwd
from bench.routes import NEIGHBORS, Routes
from bench.trials import Meter, Row, Side
from harness.traffic import IMIX

LARGEST_FRAME = 65520 + 14

LPM_SETTINGS = [L3fwd(memif) for memif in MEMIF_SETTINGS]
FIB_SETTINGS = [L3fwd(memif, "fib") for memif in (Memif(12), Memif(zero_copy=True))]
L3FWD_SETTINGS = {4: LPM_SETTINGS, 6: LPM_SETTINGS + FIB_SETTINGS}
# Fewer, since each holds a table of its own. rte_lpm6 has less than half of rte_fib6's speed here.
L3FWD_TABLE_SETTINGS = {4: [*LPM_SETTINGS[2:], FIB_SETTINGS[1]], 6: FIB_SETTINGS}
FULL_TABLES = {"1M": Routes(4, 1_000_000), "200k": Routes(6, 200_000)}

FULL_TABLE_NOTE = (
    f"random destinations, through {NEIGHBORS:,} permanent neighbours. On Ethernet each has its own MAC; on "
    "InfiniBand all have the one sink's address. l3fwd has no neighbours: a route gives it only a port."
)
ZERO_LOSS_NOTE = (
    "RFC 2544's search, with trials of a tenth of --seconds and not its 60 s. What tx_burst refuses is lost."
)


def link_row(
    name: str, memifs: Sequence[Memif], start: Callable[..., Meter], *arguments: Any, **row: Any
) -> Row:
    peers = [memif_link(memif).side(start, *arguments) for memif in memifs]
    return Row(name, shm_link().side(start, *arguments), peers, **row)


def router_row(
    name: str, settings: Sequence[L3fwd], start: Callable[..., Meter], *arguments: Any, **row: Any
) -> Row:
    peers = [peer.side(start, *arguments) for peer in settings]
    return Row(name, routers.our_side(start, *arguments), peers, **row)


def bulk_row(name: str, ours: Side, size: int) -> Row:
    note = f"against net_memif with frames of 1500 bytes, and of {links.JUMBO:,} in buffers to match."
    return Row(name, bit_rate(ours, size), list(memif_bulk()), "Gbit/s", scales=memif_bulk(), note=note)


def four_kib(crc: str) -> Side:
    """IP packets that fill one InfiniBand packet of the largest size."""
    return shm([4092 + 14], mode="connected", mtu=4092, crc=crc)


def router_rows() -> Iterator[Row]:
    directions = {
        "ib-to-eth": (routers.testpmd_to_ethernet, routers.tester_to_ethernet),
        "eth-to-ib": (routers.ethernet_to_testpmd, routers.ethernet_to_tester),
    }
    for way, (stock, _) in directions.items():
        for version in (4, 6):
            yield router_row(f"router {way} IPv{version}", L3FWD_SETTINGS[version], stock, version)
    for size, routes in FULL_TABLES.items():
        for way, (_, start) in directions.items():
            name = f"router {size} routes {way} IPv{routes.version}"
            yield router_row(
                name,
                L3FWD_TABLE_SETTINGS[routes.version],
                start,
                routes.version,
                routes,
                note=FULL_TABLE_NOTE,
            )
    for way, (_, start) in directions.items():
        yield router_row(f"generator, router {way}", L3FWD_SETTINGS[4], start, 4, None)


def generator_rows() -> Iterator[Row]:
    touched = "the source writes every byte, and the sink reads every byte."
    variants: list[tuple[str, list[str], str]] = [("", [], ""), (", bytes used", ["--touch"], touched)]
    for words, options, note in variants:
        for size in (64, 1500):
            name, traffic = f"generator {size} B{words}", links.outward([size])
            yield link_row(name, MEMIF_PAIR_SETTINGS, links.tester_rate, traffic, *options, note=note)


LINK_64 = shm([64])

ROWS = [
    Row("link 64 B", LINK_64, memif_pairs(64)),
    *(Row(f"link {size} B", shm([size]), memif_pairs(size)) for size in (512, 1500)),
    Row("link IMIX", shm(IMIX), memif_pairs(*IMIX)),
    *generator_rows(),
    *router_rows(),
    Row("connected 64 B", shm([64], mode="connected"), memif_pairs(64)),
    bulk_row("connected 65520 B", shm([LARGEST_FRAME], mode="connected"), LARGEST_FRAME),
    Row("RC send 64 B", verbs("send", 64), memif_pairs(64)),
    bulk_row("RDMA write 64 KiB", verbs("write", 65536), 65536),
    Row("crc 64 B", shm([64], crc="on"), [LINK_64]),
    Row(
        "crc 4 KiB",
        four_kib(crc="on"),
        [four_kib(crc="off")],
        note="in connected mode with mtu=4092, since the embedded subnet manager's datagrams end at 2044.",
    ),
    Row("cable 64 B", links.cable_link(Memif()).side(links.testpmd_rate, [64]), memif_pairs(64)),
    Row("roce 64 B", verbs("send", 64, roce=Memif()), memif_pairs(64)),
    link_row("round trip 64 B", MEMIF_SETTINGS, links.round_trip, unit="ns", lower_is_better=True),
    link_row("zero loss, link", MEMIF_DEEP_SETTINGS, links.lossless_rate, note=ZERO_LOSS_NOTE),
    router_row(
        "zero loss, router",
        [L3fwd(memif) for memif in MEMIF_DEEP_SETTINGS],
        routers.lossless_to_ethernet,
        note=ZERO_LOSS_NOTE,
    ),
]

SECTIONS = {"RDMA CM": sections.rdma_cm}
