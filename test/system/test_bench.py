"""The benchmark's arithmetic, its reports, and the traffic that it makes."""

from ipaddress import ip_address, ip_network
from xml.etree import ElementTree

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether
from scapy.utils import PcapReader

from bench import chart, links, report, routers
from bench.peers import Memif
from bench.results import compare, record
from bench.routes import Routes
from bench.tester import Tester, highest_without_loss
from bench.trials import Plan, Row, Side, Trial, heats
from harness.flows import End
from harness.traffic import udp_frame

NEAR, FAR, THRESHOLD = 80, 380, 200
OURS, SMALL, LARGE = Side("ours", None), Side("small ring", None), Side("large ring", None, zero_copy=True)
ROW = Row("a <row>", OURS, [SMALL, LARGE], note="a note.")


def at(distance, *figures):
    return [Trial(figure, distance, distance, {"cycles": 2 * figure}) for figure in figures]


TRIALS = {
    OURS: at(NEAR, 90, 100, 5) + at(FAR, 60) + [Trial(1000, NEAR, FAR)],
    SMALL: at(NEAR, 45) + at(FAR, 10),
    LARGE: at(NEAR, 30) + at(FAR, 20),
}


def ratios(row):
    return [
        (each.cores, each.ratio, each.best.side, each.copying_ratio)
        for each in compare(row, TRIALS, THRESHOLD)
    ]


def test_each_placement_is_compared_with_the_peers_best_median_there():
    assert ratios(ROW) == [("one die", 2, "small ring", 2), ("two dies", 3, "large ring", 6)]


def test_the_best_time_is_the_shortest():
    row = Row("time", OURS, [SMALL, LARGE], lower_is_better=True)
    assert ratios(row) == [("one die", 3, "large ring", 2), ("two dies", 6, "small ring", 6)]


def test_a_placement_that_one_setting_missed_is_not_reported():
    assert compare(ROW, {OURS: at(NEAR, 90), SMALL: at(NEAR, 45), LARGE: []}, THRESHOLD) == []


def test_only_sides_that_lack_trials_on_one_die_get_more():
    assert Plan(1, 1, THRESHOLD, one_die=3).lacking(TRIALS) == [SMALL, LARGE]


def test_rows_with_a_side_in_common_run_together():
    first, second, apart = Row("1", OURS), Row("2", SMALL), Row("3", LARGE)
    both = Row("4", OURS, [SMALL])
    assert heats([first, apart, second, both]) == [[first, second, both], [apart]]


def test_every_report_has_both_ratios():
    rows = [record(ROW, TRIALS, THRESHOLD), record(Row("alone", OURS), TRIALS, THRESHOLD)]
    assert "two dies 60.0 20.0 3.00 10.0 6.00 Mpps" in " ".join(report.text(rows[0]).split())
    markdown = report.markdown(rows)
    assert "| 60.0 | **3.00** (20.0) | **6.00** (10.0) |\n| &emsp;cycles | 180 | 90.0 |" in markdown
    assert "| alone, Mpps | 90.0 | – | – | 60.0 | – | – |" in markdown
    words = set(ElementTree.fromstring(chart.svg(rows)).itertext())
    assert {"a <row>", "2.00", "3.00", "(6.00)"} <= words and "alone" not in words


@pytest.mark.parametrize("lossless", [0, 13, 99, 100])
def test_the_zero_loss_search_ends_just_below_the_limit(lossless):
    found = highest_without_loss(lambda rate: (min(rate, 100), int(min(rate, 100) > lossless)))
    assert lossless - 1 < found <= lossless


def recomputed(frame, *layers):
    for layer in layers:
        for field in {"len", "plen", "chksum"} & layer.fields.keys():
            delattr(layer, field)
    return bytes(frame)


@pytest.mark.parametrize(
    "source, destination", [("198.18.0.2", "198.18.1.2"), ("2001:db8::2", "2001:db8:1::2")]
)
@pytest.mark.parametrize("size", [64, 1514])
def test_scapy_computes_the_same_lengths_and_checksums(source, destination, size):
    ours = udp_frame(source, destination, size)
    frame = Ether(ours)
    assert (len(ours), frame.payload.dst) == (size, destination)
    assert recomputed(frame, frame.payload, frame[UDP]) == ours


@pytest.mark.parametrize("version, source", [(4, "198.18.0.2"), (6, "2001:db8::2")])
def test_generated_frames_go_to_every_destination_in_turn(lab, version, source):
    routes, capture = Routes(version, 8), lab.path("sent.pcap")
    options = [f"--{each}" for each in routers.frames_for(lab, source, "", routes)]
    tester = Tester(lab, "source", End([f"net_pcap0,tx_pcap={capture}"]), options)
    tester.until(lambda: tester.ask("offer", 0.001, 1e6) and tester.stats()["opackets"] >= 128, "packets")
    with PcapReader(str(capture)) as reader:
        frames = reader.read_all(128)
    destinations = [ip_address(frame.payload.dst) for frame in frames]
    assert b"".join(each.packed for each in destinations) == 2 * routes.destinations
    assert all(any(each in ip_network(to) for to in routes.texts) for each in destinations)
    assert all(bytes(frame) == recomputed(frame, frame.payload) for frame in frames)


@pytest.mark.parametrize("link", [links.shm_link(), links.memif_link(Memif())], ids=["shm", "memif"])
def test_the_tester_times_bursts(lab, link):
    meter = links.tester_rate(lab, link, links.outward([1500]), "--touch")
    figure = lab.processes[0].until(
        lambda: (got := meter(0.1)) and all(got.details.values()) and got, "cycles"
    )
    assert list(figure.details) == ["cycles a packet in tx_burst", "cycles a packet in rx_burst"]


def test_the_tester_times_round_trips(lab):
    median = links.round_trip(lab, links.shm_link())(0.05)
    assert 0 < median <= median.details["99th percentile"] <= median.details["99.9th percentile"]


def test_what_a_full_link_refuses_is_counted(lab):
    frames = f"--frames={links.outward().capture(lab)}"
    source, _ = links.testers(lab, links.shm_link(), [frames], [])  # A sink that never receives.
    source.until(lambda: source.ask("offer", 0.01, 1e7)["sent"], "the link")
    source.until(
        lambda: (load := source.ask("offer", 0.01, 1e7))["refused"] and not load["sent"], "a full link"
    )


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("start", [routers.tester_to_ethernet, routers.ethernet_to_tester])
def test_the_router_has_a_route_and_a_neighbor_for_all_traffic(lab, start, version):
    start(lab, None, version, Routes(version, 5000))
    [router] = (process for process in lab.processes if process.name == "router")
    # A generator does not wait for the link, or for the path.
    allowed = ("egress_", "hold_")
    assert [drop for drop in router.show("drops") if not drop["reason"].startswith(allowed)] == []
