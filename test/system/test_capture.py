"""Wireshark's reading of our capture= files."""

import pytest

from harness import run
from harness.flows import ETHERNET_HOST
from harness.gateway import Gateway


def frames_matching(capture, display_filter):
    command = ["tshark", "-n", "-r", capture, "-Y", display_filter, "-T", "fields", "-e", "frame.number"]
    return [line for line in run(command).check().splitlines() if line.isdigit()]


@pytest.mark.root
def test_tshark_finds_nothing_malformed(lab):
    capture = lab.path("ib.pcap")
    host = Gateway(lab, capture=capture).ib_host
    for address in ETHERNET_HOST.values():
        # Each amount of padding, and fragments.
        host.run(f"for size in 56 57 58 59 3000; do ping -c1 -W10 -s $size {address}; done")
    assert host.testpmd.quit().status == 0

    assert frames_matching(capture, "_ws.malformed || _ws.expert.severity == error || !infiniband") == []
    for expected in (
        "infiniband.smpdirected",
        "infiniband.mcmemberrecord.mgid",
        "infiniband.pathrecord.dgid",
        "arp.hw.type == 32",
        "icmpv6.nd.ns.target_address",
        "icmp.type == 0",
        "icmpv6.type == 129",
    ):
        assert frames_matching(capture, expected), expected
