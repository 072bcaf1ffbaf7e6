"""Connected mode against Linux's, in guests."""

import hashlib
import ipaddress
import json
import random
import re
import signal
import time

import pytest

from harness import Guest, Lab, Namespace, Router, TapHost, Testpmd, af_packet, built, ipoib, run
from harness.fabric import Fabric
from harness.router import attach_to_tap

SIZES = "56 1400 2100 8900 20000 65000"
ETHERNET_MTUS = {1: 1500, 2: 9000}  # By network. Network 0 is InfiniBand.
# Hosts on network 0.
ROUTER, LINUX, DATAGRAM_LINUX, TESTPMD, DATAGRAM_ONLY = 1, 2, 3, 4, 5
REQ, REP = "0x0010", "0x0013"
SLOW = 180  # Seconds, for an emulated guest on a busy machine.
families = pytest.mark.parametrize("family", [4, 6])


def address(family, network, host):
    return f"198.18.{network}.{host}" if family == 4 else f"2001:db8:{network}::{host}"


def addresses(network, host):
    return [f"{address(4, network, host)}/24", f"{address(6, network, host)}/64"]


def gateways(network):
    return [address(family, network, ROUTER) for family in (4, 6)]


def bring_up(interface, host, mode):
    v4, v6 = addresses(0, host)
    return f"""
        echo {mode} >/sys/class/net/{interface}/mode
        ip link set {interface} mtu {65520 if mode == "connected" else 2044} up
        until grep -qx 1 /sys/class/net/{interface}/carrier; do sleep 0.2; done
        ip address add {v4} dev {interface}
        ip address add {v6} dev {interface} nodad
        for gateway in {" ".join(gateways(0))}; do ip route add default via $gateway; done"""


def bridge(name, *ports):
    """Joins a router's tap to a wire. net_af_packet would reassemble the fragments that these tests send."""
    return f"""
        ip link add {name} up type bridge mcast_snooping 0
        for port in {" ".join(ports)}; do ip link set $port up master {name}; done"""


def ping_every_size(host, target, prefix=""):
    """The first try at a size may be what teaches either end the path's MTU."""
    ping = f"{prefix} ping -n -q -c1 -s$size {target}"
    host.run(f"for size in {SIZES}; do {ping} -W2 || {ping} -W2 || {ping} -W20; done", SLOW)


def assert_refused(host, target):
    refusal = host.attempt(f"ping -n -c1 -W20 -Mdo -s8000 {target}").output
    assert re.search(r"mtu ?= ?2044\b", refusal), refusal


def echo_over_tcp(lab, guest, server_host, family, target):
    data = random.randbytes(1 << 20)
    sent, received = lab.path("sent"), lab.path("received")
    sent.write_bytes(data)
    listen = f"TCP{family}-LISTEN:5001,reuseaddr"
    server = server_host.start("server", ["socat", "-t60", listen, f"OPEN:{sent}!!CREATE:{received}"])
    server_host.wait_listening(5001)
    guest.run(f"exec 3<>/dev/tcp/{target}/5001; cat <&3 >/tmp/data; cat /tmp/data >&3", SLOW)
    server.wait().check()
    assert hashlib.sha256(received.read_bytes()).digest() == hashlib.sha256(data).digest()


def fields(capture, display_filter, *names):
    command = ["tshark", "-n", "--disable-protocol", "infiniband_sdp", "-r", capture, "-Y", display_filter]
    output = run([*command, "-T", "fields", *(f"-e{name}" for name in names)]).output
    return [tuple(line.split("\t")) for line in output.splitlines() if line[:1].isdigit()]


def to_or_from(lid):
    return f"(infiniband.lrh.slid == {lid} || infiniband.lrh.dlid == {lid})"


def assert_echoes_went_over_rc(capture, linux_lid):
    """Both ways, in one packet and in many. Nothing but ARP and ND may be a unicast datagram."""
    sends = set(fields(capture, "infiniband.bth.opcode <= 4", "infiniband.lrh.slid", "infiniband.bth.opcode"))
    assert {(lid == linux_lid, opcode) for lid, opcode in sends} == {
        (from_linux, opcode) for from_linux in (True, False) for opcode in ("0", "1", "2", "4")
    }
    datagrams = f"infiniband.bth.opcode == 100 && {to_or_from(linux_lid)}"
    assert fields(capture, f"{datagrams} && arp", "frame.number")
    assert not fields(capture, f"{datagrams} && (icmp || tcp || icmpv6.type in {{128, 129}})", "frame.number")


class Site:
    """A guest's two ports and the router on one switch, with an Ethernet host behind each of two taps."""

    def __init__(self, lab):
        self.lab = lab
        self.namespace = Namespace(lab, "site")
        self.guest = Guest(lab, [self.namespace.add_cable_tap(f"cable{number}") for number in (0, 1)])
        cables = [af_packet(f"cable{number}", number) for number in (0, 1)]
        self.fabric = Fabric(lab, cables, namespace=self.namespace)
        self.capture = lab.path("router.pcap")
        self.router = Router(lab, self.config("connected"), namespace=self.namespace)
        self.ethernet = {network: self.add_ethernet_host(network) for network in ETHERNET_MTUS}

        self.guest.run("ip netns add datagram; ip link set ib1 netns datagram")
        self.guest.run(bring_up("ib0", LINUX, "connected"))
        self.guest.run(f"ip netns exec datagram bash -ec '{bring_up('ib1', DATAGRAM_LINUX, 'datagram')}'")
        self.linux_lid = str(int(self.guest.run("cat /sys/class/infiniband/lab0/ports/1/lid"), 16))
        gid = self.guest.run("cat /sys/class/infiniband/lab1/ports/1/gids/0")
        self.datagram_gid = str(ipaddress.ip_address(gid.strip()))

    def config(self, mode):
        text = f'[[port]]\nname = "ib0"\nlink = "{self.fabric.link}"\nmode = "{mode}"\n'
        text += f'capture = "{self.capture}"\naddresses = {addresses(0, ROUTER)}\n'
        for network, mtu in ETHERNET_MTUS.items():
            text += f'[[port]]\nname = "eth{network}"\ndevice = "net_tap{network},iface=eth{network}"\n'
            text += f"mtu = {mtu}\naddresses = {addresses(network, ROUTER)}\n"
        return text

    def add_ethernet_host(self, network):
        host = Namespace(self.lab, f"ethernet{network}")
        self.namespace.run(
            f"ip link add veth{network} mtu 9000 type veth peer eth0 mtu 9000 netns {host.name}"
        )
        attach_to_tap(self.namespace, f"eth{network}", [], [])
        self.namespace.run(bridge(f"bridge{network}", f"veth{network}", f"eth{network}"))
        host.run(f"ip link set eth0 mtu {ETHERNET_MTUS[network]}; ethtool -K eth0 tx off")
        host.configure("eth0", addresses(network, 2), gateways(network))
        return host

    def command(self, *words):
        run([built("ipoib-fwd"), *words, "--socket", self.router.socket]).check()

    def connections(self):
        """The router's with the connected-mode Linux."""
        shown = [each for each in self.router.show("connections") if each["peer_gid"] != self.datagram_gid]
        return sorted((each["direction"], each["state"]) for each in shown)

    def switch_to(self, mode):
        """Waits until Linux has heard of it."""
        self.router.write_config(self.config(mode))
        self.command("reload")
        flags = {"connected": "80", "datagram": "00"}[mode]
        self.guest.until(f"ip neighbor show {address(4, 0, ROUTER)} | grep -q 'lladdr {flags}:'")

    def disconnect(self):
        """Leaves each side with the other's address and path, but no connection."""
        self.guest.wait_reachable(address(4, 1, 2))
        self.switch_to("datagram")
        self.router.until(lambda: not self.connections(), "the connections to close")
        self.guest.wait_reachable(address(4, 1, 2))
        # A neighbour in use would be connected to as soon as the mode changes.
        known = {each["address"]: each["link_address"] for each in self.router.show("neighbors")}
        linux = known[address(4, 0, LINUX)]
        for neighbor in [each for each in known if known[each] == linux]:
            self.command("neighbor", "delete", neighbor, "--port", "ib0")
        self.command("neighbor", "add", address(4, 0, LINUX), linux)
        self.switch_to("connected")


@pytest.fixture(scope="class")
def site(linux_peer):
    with Lab() as lab:
        yield Site(lab)


class TestOnTheSoftwareHca:
    @families
    @pytest.mark.parametrize("network", ETHERNET_MTUS)
    def test_pings_and_tcp_cross_the_router(self, site, network, family):
        ethernet, target = site.ethernet[network], address(family, network, 2)
        site.guest.wait_reachable(target)
        ping_every_size(site.guest, target)
        ping_every_size(ethernet, address(family, 0, LINUX))
        echo_over_tcp(site.lab, site.guest, ethernet, family, target)
        ethernet.run(f"ping -n -c1 -W20 -Mdo -s{ETHERNET_MTUS[network] - 48} {address(family, 0, LINUX)}")

    @families
    def test_the_router_answers_the_largest_ping(self, site, family):
        size = 65520 - {4: 28, 6: 48}[family]
        site.guest.run(f"ping -n -c1 -W20 -Mdo -s{size} {address(family, 0, ROUTER)}")

    def test_the_capture_shows_rc(self, site):
        assert_echoes_went_over_rc(site.capture, site.linux_lid)

    @families
    def test_a_datagram_mode_linux_works_beside_it(self, site, family):
        """It accepts our connection, as Linux does in either mode, and answers in datagrams."""
        ping_every_size(site.ethernet[2], address(family, 0, DATAGRAM_LINUX))
        directions = {
            each["direction"]
            for each in site.router.show("connections")
            if each["peer_gid"] == site.datagram_gid
        }
        assert directions == {"send"}

    def test_a_peer_with_no_connections_has_the_datagram_mtu(self, site, lab):
        """Each first packet waits for its neighbour, and only then proves too long."""
        fragmented = address(4, 0, DATAGRAM_ONLY + 1)
        host = TapHost(lab, site.fabric.link, [*addresses(0, DATAGRAM_ONLY), f"{fragmented}/24"], gateways(0))
        host.testpmd.wait_link_up()
        ethernet = site.ethernet[2]
        for family in 4, 6:
            assert_refused(ethernet, address(family, 0, DATAGRAM_ONLY))
        ethernet.attempt(f"ping -n -c1 -W1 -Mdont -s8000 {fragmented}")
        assert {"event": "fragments", "packets": 4} in site.router.show("icmp")
        ethernet.run(f"ping -n -c1 -W20 -Mdo -s8000 {address(4, 0, LINUX)}")

    @pytest.mark.parametrize("first", ["linux", "router", "both"])
    def test_whoever_connects_first(self, site, first):
        site.disconnect()
        start = time.time()
        ethernet = site.ethernet[2]
        ping = "ping -n -c1 -W30 -Mdo -s8000"
        if first == "linux":
            site.guest.run(f"{ping} {address(4, 2, 2)}")
        elif first == "router":
            ethernet.run(f"{ping} {address(4, 0, LINUX)}")
        else:
            site.fabric.signal(signal.SIGSTOP)
            try:
                theirs = site.guest.start("ping", f"{ping} {address(4, 2, 2)}")
                theirs.wait_for("PING")
                ours = ethernet.start("ping", f"{ping} {address(4, 0, LINUX)}".split())
                site.router.until(site.connections, "our request")
            finally:
                site.fabric.signal(signal.SIGCONT)
            theirs.wait().check()
            ours.wait().check()
        assert site.connections() == [("receive", "established"), ("send", "established")]

        exchange = f"(infiniband.cm.req || infiniband.cm.rep) && {to_or_from(site.linux_lid)}"
        found = fields(
            site.capture,
            f"{exchange} && frame.time_epoch > {start}",
            "infiniband.lrh.slid",
            "infiniband.mad.attributeid",
        )
        messages = [("linux" if lid == site.linux_lid else "router", kind) for lid, kind in found]
        assert (
            list(dict.fromkeys(messages))[:2]
            == {
                "linux": [("linux", REQ), ("router", REP)],
                "router": [("router", REQ), ("linux", REP)],
                "both": [("router", REQ), ("linux", REQ)],
            }[first]
        )

    def test_a_host_behind_net_ipoib(self, site, lab):
        """af_packet carries these sizes under stock testpmd, which net_tap does not."""
        host = Namespace(lab, "ib-host")
        mac, capture = "02:1b:00:00:00:04", lab.path("testpmd.pcap")
        host.run(
            f"""
            ip link add ib0 address {mac} mtu 65100 type veth peer wire mtu 65100
            ip link set wire addrgenmode none arp off up
            ethtool -K ib0 tx off"""
        )
        vdevs = [
            ipoib(site.fabric.link, mode="connected", mac=mac, capture=capture),
            "net_af_packet0,iface=wire,blocksz=1044480,framesz=65280,framecnt=128",
        ]
        options = ["--mbuf-size=65535", "--mbcache=16"]
        testpmd = Testpmd(lab, "testpmd", vdevs, options, mbufs=1025, core=1, namespace=host)
        testpmd.command("start")
        host.configure("ib0", addresses(0, TESTPMD))

        for family in 4, 6:
            linux, ours = address(family, 0, LINUX), address(family, 0, TESTPMD)
            host.wait_reachable(linux)
            host.run(f"for size in {SIZES}; do ping -n -c1 -W20 -Mdo -s$size {linux}; done")
            site.guest.run(f"for size in {SIZES}; do ping -n -c1 -W20 -Mdo -s$size {ours}; done")
            echo_over_tcp(lab, site.guest, host, family, ours)
        site.guest.wait_reachable(address(4, 0, ROUTER))
        site.switch_to("datagram")
        for family in 4, 6:
            assert_refused(host, address(family, 0, ROUTER))
        site.switch_to("connected")
        assert testpmd.quit().status == 0
        assert_echoes_went_over_rc(capture, site.linux_lid)

    def test_linux_found_no_fault(self, site):
        faults = site.guest.run("cd /sys/class/infiniband/lab0/ports/1/hw_counters; grep . link_bad_*")
        assert {line.partition(":")[2] for line in faults.split()} == {"0"}, faults


def test_the_router_on_a_verbs_device(linux_peer, lab):
    ethernet = Namespace(lab, "ethernet")
    ethernet.run("ip tuntap add eth0 mode tap")
    ends = lab.path("end"), lab.path("end")
    options = ["--guid=00005eef10000010", "--modules=ib_umad"]
    adapter = Guest(
        lab, [f"dgram:{ends[0]},{ends[1]}"], options, name="adapter", eth=f"tap:{ethernet.name}/eth0"
    )
    peer = Guest(lab, [f"dgram:{ends[1]},{ends[0]}"], ["--guid=00005eef10000020"], name="peer")
    config = lab.write(
        "router.toml",
        f'[control]\nsocket = "/tmp/router.sock"\n'
        f'[[port]]\nname = "ib"\nlink = "verbs:lab0/1"\nmode = "connected"\n'
        f"addresses = {addresses(0, ROUTER)}\n"
        f'[[port]]\nname = "eth"\ndevice = "net_tap0,iface=tap0"\naddresses = {addresses(1, ROUTER)}\n',
    )
    eal = "--lcores='(0-1)@0' --no-huge -m192 --no-pci --no-telemetry"
    command = f"{built('ipoib-fwd')} {eal} -- --config {config}"

    adapter.run("ip link set eth0 addrgenmode none up; modprobe -a tun bridge ib_cm")
    refusal = adapter.attempt(command, SLOW)
    assert refusal.status == 1 and "unload the kernel's ib_cm" in refusal.output, refusal.output
    adapter.run("modprobe -r ib_cm")

    router = adapter.start("router", command)
    router.wait_for("ready: ")
    adapter.run(f"ip link set tap0 down address 02:e0:00:00:00:02 {bridge('bridge', 'eth0', 'tap0')}")
    ethernet.configure("eth0", addresses(1, 2), gateways(1))
    peer.start("opensm", "opensm --sweep 2")
    peer.run(bring_up("ib0", LINUX, "connected"), SLOW)
    for family in 4, 6:
        peer.wait_reachable(address(family, 1, 2), SLOW)
        ping_every_size(peer, address(family, 1, 2))
        ping_every_size(ethernet, address(family, 0, LINUX))
        # No datagram is this long, so both went on connections.
        peer.run(f"ping -n -c1 -W20 -Mdo -s65000 {address(family, 0, ROUTER)}")
    shown = json.loads(adapter.run(f"{built('ipoib-fwd')} show connections --json --socket /tmp/router.sock"))
    assert {(each["direction"], each["mtu"]) for each in shown} == {("send", 65520), ("receive", 65520)}
    assert router.stop().status == 0
