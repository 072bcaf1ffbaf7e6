"""The roce: link against Soft-RoCE in Debian's stock kernel, with rdma-core's programs unmodified."""

import re
import sys
from pathlib import Path

import pytest
from test_rdma_cm import GUEST_EAL, LINUX, OUR_ADDRESSES, OURS, PINGS, SLOW, Peer, both_families, check_mckey
from test_transport import ROUNDS

from harness import DpdkProcess, Namespace, af_packet, built
from harness.flows import End
from harness.perf import start_perf
from harness.rxe import RxeGuest

pytestmark = pytest.mark.root

LINK = "roce:net_af_packet0"
LENGTH = {4: 24, 6: 64}


class Wire:
    """The guest, and an Ethernet to it for one program of ours at a time. Traffic class 0x20 is lossy."""

    def __init__(self, lab):
        self.lab = lab
        self.host = Namespace(lab, "roce")
        self.host.run("ip link add ours type veth peer name relay")
        for interface in ("ours", "relay"):
            self.host.run(f"ip link set {interface} addrgenmode none; ip link set {interface} up")
        sockets = lab.path("guest.sock"), lab.path("relay.sock")
        script = Path(__file__).with_name("lossy_cable.py")
        self.relay = self.host.start("relay", [sys.executable, script, "relay", *sockets])
        self.relay.wait_for("relaying")
        self.linux = RxeGuest(lab, *sockets, [f"{LINUX[family]}/{LENGTH[family]}" for family in LINUX])

    def launch(self, program, arguments):
        settings = {"vdevs": [af_packet("ours")], "namespace": self.host, "lcores": 1}
        return DpdkProcess(self.lab, program, built(program), arguments, **settings)

    def start(self, program, arguments):
        return self.launch(program, ["--link", LINK, *OUR_ADDRESSES, *arguments])


@pytest.fixture(scope="module")
def wire(module_lab):
    return Wire(module_lab)


class TestRping:
    def test_it_serves_linux(self, wire):
        server = wire.start("ipath-rping", ["-s", "-P", "-v", "-a", "::"])
        try:
            server.wait_for("listening at", SLOW)
            for address in OURS.values():
                assert wire.linux.run(f"rping -c -a {address} -v {PINGS}", SLOW).count("ping data") == 3
        finally:
            outcome = server.stop()
        assert outcome.check().count("server ping data: rdma-ping-2: ") == 2

    @both_families
    def test_it_pings_linux(self, wire, family):
        server = wire.linux.serve(f"rping -s -a {LINUX[family]} {PINGS}")
        client = wire.start("ipath-rping", ["-c", "-a", LINUX[family], "-v", *PINGS.split()])
        assert client.wait(SLOW).check().count("ping data") == 3
        server.wait(SLOW).check()


class TestExamples:
    @pytest.fixture(scope="class")
    def peer(self, wire):
        process = wire.start("cm_peer", [])
        yield Peer(process)
        process.stop()

    @both_families
    @pytest.mark.parametrize("name", ["ucmatose", "udaddy"])
    def test_linuxs_client_passes(self, wire, peer, family, name):
        peer.serve(f"{name}-server {OURS[family]}")
        wire.linux.run(f"{name} -c4 -s {OURS[family]}", SLOW)
        assert peer.finish() == "ok"

    @both_families
    @pytest.mark.parametrize("name", ["ucmatose", "udaddy"])
    def test_linuxs_server_passes(self, wire, peer, family, name):
        server = wire.linux.serve(f"{name} -c4 -b {LINUX[family]}")
        assert peer.do(f"{name}-client {LINUX[family]}") == "ok"
        server.wait(SLOW).check()

    def test_mckey_passes_in_both_roles(self, wire, peer):
        check_mckey(wire.linux, peer, 4)


@both_families
def test_every_operation_works_both_ways_with_linux(wire, family):
    folder = wire.lab.path("cards")
    folder.mkdir()
    since = wire.relay.mark()
    program = f"{built('transport_peer')} {GUEST_EAL} --"
    length = LENGTH[family]
    theirs = wire.linux.start(
        "peer", f"{program} verbs:rxe0/1 off {folder} linux ours {LINUX[family]}/{length}"
    )
    ours = wire.launch("transport_peer", [LINK, "off", folder, "ours", "linux", f"{OURS[family]}/{length}"])

    outcomes = ours.wait(300), theirs.wait(120)
    for outcome in outcomes:
        assert re.findall("^passed (.*)", outcome.output, re.M) == ROUNDS, [each.output for each in outcomes]
        outcome.check()
    for side in ("host", "guest"):
        assert f"dropped one from the {side}" in wire.relay.output(since)


def test_perf_takes_the_link(lab):
    host = Namespace(lab, "perf")
    host.run("ip link add one type veth peer name two; ip link set one up; ip link set two up")

    ends = End([af_packet("one")]), End([af_packet("two")])
    test = ["--op", "write", "--depth", "16", "--seconds", "0.1"]
    server, client = start_perf(lab, test, ends, namespace=host)
    assert int(re.search(r"(\d+) operations", client.wait().check())[1]) > 0
    server.wait().check()
