"""The benchmark's arithmetic, and the traffic that it replays."""

import pytest
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether

from bench.report import compare
from bench.trials import Row, Side, Trial
from harness.traffic import udp_frame

NEAR, FAR = 80, 380
ROW = Row("row", Side("ours", None), [Side("small ring", None), Side("large ring", None)])


def trials(side, distance, *figures):
    return [Trial(side, figure, distance, distance) for figure in figures]


def test_each_placement_is_compared_with_the_peers_best_median_there():
    near = trials("ours", NEAR, 90, 100, 5) + trials("small ring", NEAR, 45) + trials("large ring", NEAR, 30)
    far = trials("ours", FAR, 60) + trials("small ring", FAR, 10) + trials("large ring", FAR, 20)
    moved = [Trial("ours", 1000, NEAR, FAR)]
    found = [(each.cores, each.ratio, each.peer_name) for each in compare(ROW, near + far + moved, 200)]
    assert found == [("one die", 2, "small ring"), ("two dies", 3, "large ring")]


def test_a_placement_that_one_setting_missed_is_not_reported():
    assert compare(ROW, trials("ours", NEAR, 90) + trials("small ring", NEAR, 45), 200) == []


@pytest.mark.parametrize(
    "source, destination", [("198.18.0.2", "198.18.1.2"), ("2001:db8::2", "2001:db8:1::2")]
)
@pytest.mark.parametrize("size", [64, 1514])
def test_scapy_computes_the_same_lengths_and_checksums(source, destination, size):
    ours = udp_frame(source, destination, size)
    frame = Ether(ours)
    for layer in (frame.payload, frame[UDP]):
        for field in {"len", "plen", "chksum"} & layer.fields.keys():
            delattr(layer, field)
    assert (len(ours), frame.payload.dst, bytes(frame)) == (size, destination, ours)
