"""The RDMA CM against rdma-core's programs and Linux's own CM: on a cable, and on verbs: devices."""

import re

import pytest

from harness import DpdkProcess, Guest, Namespace, af_packet, built, run, wait_until
from harness.fabric import Fabric
from harness.siw import siw_module

SLOW = 180  # Seconds, for an emulated guest on a busy machine.
OURS = {4: "198.18.0.1", 6: "2001:db8::1"}
LINUX = {4: "198.18.0.2", 6: "2001:db8::2"}
GROUP = {4: "233.252.0.1", 6: "ff05::db8:1"}
OUR_ADDRESSES = ["--ip", f"{OURS[4]}/24", "--ip", f"{OURS[6]}/64"]
GUEST_EAL = "-l0 --no-huge -m64 --no-pci --no-telemetry --no-shconf"
PINGS = "-V -C3 -S5000"

both_families = pytest.mark.parametrize("family", [4, 6])


def on_adapter(program, device):
    """The start of a guest's command that runs a program of ours on a kernel device."""
    return f"{built(program)} {GUEST_EAL} -- --link verbs:{device}/1"


class Cable:
    """A Linux guest with OpenSM, and a cable for one program of ours at a time."""

    def __init__(self, lab):
        self.lab = lab
        self.namespace = Namespace(lab, "cable")
        self.linux = Guest(
            lab, [self.namespace.add_cable_tap("cable0")], eth=f"dgram:{lab.path('a')},{lab.path('b')}"
        )
        self.linux.start("opensm", "echo $$ >/tmp/opensm.pid; exec opensm --sweep 1")
        self.linux.run(
            f"""
            sysctl -qw net.ipv6.conf.ib0.accept_dad=0
            ip link set ib0 up
            ip address add {LINUX[4]}/24 dev ib0
            ip address add {LINUX[6]}/64 dev ib0"""
        )

    def start(self, program, arguments):
        link = ["--link", "cable:net_af_packet0", "--guid", "0x00005eef100000a0", *OUR_ADDRESSES]
        settings = {"vdevs": [af_packet("cable0")], "namespace": self.namespace, "lcores": 1}
        return DpdkProcess(self.lab, program, built(program), [*link, *arguments], **settings)

    def wait_for_ib0(self):
        self.linux.until("ip link show ib0 | grep -q LOWER_UP", SLOW)


class Peer:
    """cm_peer, taking commands."""

    def __init__(self, process):
        self.process = process
        process.wait_for("^up$", SLOW)

    def start(self, command):
        self.command, self.since = command, self.process.mark()
        self.process.write(command + "\n")

    def serve(self, command):
        self.start(command)
        self.process.wait_for("^ready$", SLOW, self.since)

    def finish(self):
        return self.process.wait_for(rf"^{re.escape(self.command)}: (.*)\n", SLOW, self.since)[1]

    def do(self, command):
        self.start(command)
        return self.finish()


def check_mckey(linux, peer, family):
    mckey = f"mckey -m {GROUP[family]} -b {LINUX[family]}"
    receiver = linux.start("mckey", mckey)
    receiver.wait_for("joined", SLOW)
    assert peer.do(f"mckey-sender {GROUP[family]}") == "ok"
    assert "data transfers complete" in receiver.wait(SLOW).check()

    peer.serve(f"mckey-receiver {GROUP[family]}")
    linux.run(f"{mckey} -s", SLOW)
    assert peer.finish() == "ok"


@pytest.fixture(scope="module")
def cable(linux_peer, module_lab):
    return Cable(module_lab)


class TestRpingOnACable:
    def test_it_serves_linux(self, cable):
        server = cable.start("ipath-rping", ["-s", "-P", "-v", "-a", "::"])
        try:
            server.wait_for("listening at", SLOW)
            cable.wait_for_ib0()
            for address in OURS.values():
                assert cable.linux.run(f"rping -c -a {address} -v {PINGS}", SLOW).count("ping data") == 3
        finally:
            outcome = server.stop()
        assert outcome.check().count("server ping data: rdma-ping-2: ") == 2

    @pytest.mark.parametrize("family, flags", [(4, []), (6, ["-q"])])
    def test_it_pings_linux(self, cable, family, flags):
        server = cable.linux.serve(f"rping -s -a {LINUX[family]} {PINGS}")
        client = cable.start("ipath-rping", ["-c", "-a", LINUX[family], "-v", *PINGS.split(), *flags])
        assert client.wait(SLOW).check().count("ping data") == 3
        server.wait(SLOW).check()


class TestWithLinuxOnACable:
    @pytest.fixture(scope="class")
    def peer(self, cable):
        process = cable.start("cm_peer", ["--capture", cable.lab.folder / "cm.pcap"])
        peer = Peer(process)
        cable.wait_for_ib0()
        yield peer
        process.stop()

    @both_families
    @pytest.mark.parametrize(
        "name, command", [("ucmatose", "ucmatose -c4"), ("udaddy", "udaddy -c4"), ("rdma", "rdma_client")]
    )
    def test_its_client_passes(self, cable, peer, family, name, command):
        peer.serve(f"{name}-server {OURS[family]}")
        cable.linux.run(f"{command} -s {OURS[family]}", SLOW)
        assert peer.finish() == "ok"

    @both_families
    @pytest.mark.parametrize(
        "name, command",
        [("ucmatose", "ucmatose -c4 -b"), ("udaddy", "udaddy -c4 -b"), ("rdma", "rdma_server -s")],
    )
    def test_its_server_passes(self, cable, peer, family, name, command):
        server = cable.linux.serve(f"{command} {LINUX[family]}")
        assert peer.do(f"{name}-client {LINUX[family]}") == "ok"
        server.wait(SLOW).check()

    @both_families
    def test_mckey_passes_in_both_roles(self, cable, peer, family):
        check_mckey(cable.linux, peer, family)

    def test_failures_are_the_same_from_our_cm_and_from_linuxs(self, cable, peer):
        def commands(server):
            return [f"try {server} 9", f"try {server} 10", f"try {server} 9 57", "try 198.18.0.99 9"]

        def gist(answer):
            return re.fullmatch(r"RDMA_CM_EVENT_(\w+), status (-?\d+).*?(?: \[(.*)\])?", answer).groups("")

        def from_linux(*commands):
            output = cable.linux.run(" ".join([kernel_peer, *map(repr, commands)]), SLOW)
            return [gist(re.search(rf"^{each}: (.*)", output, re.M)[1]) for each in commands]

        expected = [
            ("REJECTED", "8", ""),
            ("REJECTED", "28", "busy"),
            ("CONNECT_ERROR", "-22", ""),
            ("ADDR_ERROR", "-110", ""),
        ]
        kernel_peer = on_adapter("cm_peer", "lab0")
        refuser = cable.linux.serve(f"{kernel_peer} 'refuse {LINUX[4]} 10'")
        assert [gist(peer.do(command)) for command in commands(LINUX[4])] == expected
        refuser.wait(SLOW).check()
        peer.serve(f"refuse {OURS[4]} 10")
        assert from_linux(*commands(OURS[4])) == expected
        assert peer.finish() == "ok"

        # Paths are cached by service, so these are for a new port.
        cable.linux.run("kill -STOP $(cat /tmp/opensm.pid)")
        try:
            peer.start(f"try {LINUX[4]} 11")
            assert from_linux(f"try {OURS[4]} 11") == [gist(peer.finish())] == [("ROUTE_ERROR", "-110", "")]
        finally:
            cable.linux.run("kill -CONT $(cat /tmp/opensm.pid)")

    def test_tshark_decodes_our_sdp_hello(self, cable, peer):
        assert "REJECTED, status 8" in peer.do(f"try-sdp {LINUX[4]} 5001")
        peer.process.stop()
        fields = [f"-einfiniband_sdp.hh.{name}" for name in ("majv", "ipv", "src_ip", "dst_ip")]
        decoded = run(
            ["tshark", "-r", cable.lab.folder / "cm.pcap", "-Yinfiniband_sdp.hh", "-Tfields", *fields]
        )
        assert re.search(rf"^(0x0)?2\t(0x0)?4\t::{OURS[4]}\t::{LINUX[4]}$", decoded.check(), re.M)


class TestOnAdapters:
    """Both ends are in the guest, on one device. These replace its InfiniBand device, so they come last."""

    @pytest.fixture(scope="class", params=["lab0", "rxe0", "siw0"])
    def device(self, request, cable):
        name, linux = request.param, cable.linux
        if name == "lab0":
            peer = cable.start("cm_peer", [])  # Without another end, the port has no link.
            cable.wait_for_ib0()
            yield name, LINUX[4]
            peer.stop()
            return
        linux.run("ip link set eth0 up; ip address replace 198.18.1.2/24 dev eth0; ip link set lo up")
        if name == "rxe0":
            linux.run("kill $(cat /tmp/opensm.pid); rmmod iblab; modprobe rdma_rxe", SLOW)
        else:
            linux.run(f"modprobe libcrc32c; insmod {siw_module(cable.lab)}", SLOW)
        linux.run(f"rdma link add {name} type {name[:-1]} netdev eth0")
        yield name, "198.18.1.2"
        linux.attempt(f"rdma link delete {name}")

    def test_rping_passes_in_both_roles(self, cable, device):
        name, address = device
        ours = on_adapter("ipath-rping", name)
        pairs = [(ours, "rping"), ("rping", f"{ours} --ip {address}/24")]
        # A QP that its caller manages takes other steps on iWARP.
        for server, client in pairs + [(f"{ours} -q",) * 2] * (name == "siw0"):
            job = cable.linux.serve(f"{server} -s -a {address} {PINGS}")
            assert cable.linux.run(f"{client} -c -a {address} -v {PINGS}", SLOW).count("ping data") == 3
            job.wait(SLOW).check()

    def test_what_each_kind_adds(self, cable, device):
        name, address = device
        ours = on_adapter("cm_peer", name)
        if name == "lab0":
            job = cable.linux.serve(f"udaddy -c4 -b {address}")
            commands = [f"udaddy-client {address}", f"mckey-sender {GROUP[4]}"]
            cable.linux.run("ip route add 224.0.0.0/4 dev ib0")
            assert cable.linux.run(" ".join([ours, *map(repr, commands)]), SLOW).count(": ok") == 2
            job.wait(SLOW).check()
        elif name == "rxe0":
            wrong = cable.linux.attempt(f"{ours} --ip 198.18.1.3/24", SLOW)
            assert wrong.status == 1 and "198.18.1.3 is not an address of verbs:rxe0/1" in wrong.output
        else:
            job = cable.linux.serve(f"{ours} 'try {address} 9' 'await-removal {address} 10'")
            cable.linux.run(f"rdma link delete {name}", SLOW)
            output = job.wait(SLOW).check()
            # siw makes its TCP connection inside rdma_connect, so the call itself fails.
            assert "CONNECT_ERROR, status -111: connect: " in output
            assert f"await-removal {address} 10: ok" in output


def test_rping_pings_itself_through_the_switch(lab):
    def start(core, *arguments):
        device = ["--link", link, "--ip", f"198.18.0.{core + 1}/24"]
        return DpdkProcess(lab, "rping", built("ipath-rping"), [*device, "-V", *arguments], core=core)

    link = Fabric(lab).link
    server = start(0, "-s")
    server.wait_for("listening")
    assert start(1, "-c", "-a", "198.18.0.1", "-C", "5", "-v").wait().check().count("rdma-ping-") == 5
    server.wait().check()


def test_the_echo_example(lab):
    def start(*arguments):
        return DpdkProcess(lab, "echo", built("rdma-echo"), [link, *arguments], lcores=1)

    link = lab.shm_link()
    server = start("2001:db8::1/64")

    def ask():
        """The server listens only once its link is up, so a client can be too quick for it."""
        outcome = start("2001:db8::2/64", "2001:db8::1", "hello").wait()
        return "nothing listens" not in outcome.output and outcome.check()

    assert "\nhello\n" in wait_until(ask, "the server to listen")
    server.wait().check()


@pytest.mark.parametrize(
    "arguments, complaint",
    [
        ("--link shm:x -s", "has no IP address; give it one"),
        ("--link shm:x --ip 198.18.0.1/24 -c", "-c requires -a"),
        ("--link shm:x --ip 198.18.0.1/24 -s -S 10", "not in range"),
    ],
)
def test_rping_explains_a_mistake_without_starting_dpdk(arguments, complaint):
    outcome = run([built("ipath-rping"), *arguments.split()])
    assert outcome.status != 0 and complaint in outcome.output and "EAL" not in outcome.output
