"""Linux's own IPoIB and OpenSM, in a guest at the end of a cable, as the judges of our subnet."""

import hashlib
import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import Guest, Lab, Namespace, Router, TapHost, af_packet
from harness.fabric import Fabric
from harness.router import attach_to_tap

CHILD = 0x8001
ETHERNET_MTU = 4400  # More than IPoIB's, so that the router has to fragment or refuse.
ETHERNET_HOST = {4: "198.18.9.2", 6: "2001:db8:9::2"}


@dataclass(frozen=True)
class Partition:
    """An IP network on one P_Key. The router is its host 1, Linux its host 2 and testpmd its host 3."""

    network: int
    interface: str
    ib_mtu: int
    pkey: int | None = None

    @property
    def mtu(self):
        return self.ib_mtu - 4

    def address(self, family, host):
        return f"198.18.{self.network}.{host}" if family == 4 else f"2001:db8:{self.network}::{host}"

    def addresses(self, host):
        return [f"{self.address(4, host)}/24", f"{self.address(6, host)}/64"]

    def for_opensm(self):
        code = {2048: 4, 4096: 5}[self.ib_mtu]
        return f"net{self.network}={(self.pkey or 0xffff) & 0x7fff:#x},ipoib,mtu={code}:ALL=full;"

    def for_router(self, link):
        pkey = f"pkey = {self.pkey:#x}" if self.pkey else ""
        return f'[[port]]\nname = "{self.interface}"\n{link}\n{pkey}\naddresses = {self.addresses(1)}\n'

    def bring_up(self, guest):
        if self.pkey:
            guest.run(f"ip link add link ib0 name {self.interface} type ipoib pkey {self.pkey:#x}")
        guest.run(f"ip link set {self.interface} up")
        guest.until(f"grep -qx 1 /sys/class/net/{self.interface}/carrier")
        v4, v6 = self.addresses(2)
        guest.run(f"ip address add {v4} dev {self.interface}; ip address add {v6} dev {self.interface} nodad")


class Site:
    """guest - cable - [switch - shm] - router - tap - host, all in one namespace.

    The switch has a second cable, `trunk`, with nothing at its other end.
    """

    def __init__(self, lab, partitions, *, switched, opensm):
        self.lab = lab
        self.partitions = partitions
        self.host = Namespace(lab, "ethernet-host")
        self.guest = Guest(lab, [self.host.add_cable_tap("cable0")])
        self.trunk = f"net_memif0,socket={lab.path('trunk.sock')},socket-abstract=no"
        cables = [af_packet("cable0"), f"{self.trunk},role=server"]
        self.fabric = Fabric(lab, cables, sm=not opensm, namespace=self.host) if switched else None
        link = f'link = "{self.fabric.link}"' if switched else 'link = "cable:net_af_packet0"'
        config = "".join(partition.for_router(link) for partition in partitions)
        config += f'[[port]]\nname = "eth0"\ndevice = "net_tap0,iface=eth0"\nmtu = {ETHERNET_MTU}\n'
        config += 'addresses = ["198.18.9.1/24", "2001:db8:9::1/64"]\n'
        self.router = Router(
            lab, config, namespace=self.host, vdevs=[] if switched else [af_packet("cable0")]
        )
        addresses = [f"{ETHERNET_HOST[4]}/24", f"{ETHERNET_HOST[6]}/64"]
        attach_to_tap(self.host, "eth0", addresses, ["198.18.9.1", "2001:db8:9::1"])
        self.host.run("sysctl -w net.ipv4.ping_group_range='0 0'")
        if opensm:
            rules = "\n".join(partition.for_opensm() for partition in partitions)
            self.guest.run(f"echo '{rules}' >/tmp/partitions.conf")
            self.guest.start("opensm", "opensm -P /tmp/partitions.conf -f /tmp/opensm.log -d2 -t 2000")
        for partition in partitions:
            partition.bring_up(self.guest)

    def route_by(self, partition):
        for family, host in ETHERNET_HOST.items():
            self.guest.run(f"ip route replace {host} via {partition.address(family, 1)}")
            self.guest.wait_reachable(host)


def member_of(group, interface):
    """A command that keeps its host in a group, so that it answers pings to it."""
    if ":" in group:
        return f"socat -u UDP6-RECV:5006,ipv6-join-group=[{group}]:{interface} /dev/null"
    return f"socat -u UDP4-RECV:5004,ip-add-membership={group}:{interface} /dev/null"


def site_fixture(partitions, **layout):
    @pytest.fixture(scope="class")
    def site(self, linux_peer):
        with Lab() as lab:
            yield Site(lab, partitions, **layout)

    return site


class ReachesEthernet:
    """What holds on any subnet."""

    @pytest.fixture(params=[0, 1], ids=["default", "child"])
    def partition(self, request, site):
        partition = site.partitions[request.param]
        site.route_by(partition)
        return partition

    @pytest.mark.parametrize("family", [4, 6])
    def test_ping_at_every_size(self, site, partition, family):
        assert site.guest.run(f"cat /sys/class/net/{partition.interface}/mtu").strip() == str(partition.mtu)
        linux = partition.address(family, 2)
        fits = partition.mtu - {4: 28, 6: 48}[family]
        site.host.run(f"ping -c1 -W20 -Mdo -s{fits} {linux}")
        refusal = site.host.attempt(f"ping -c1 -W20 -Mdo -s{fits + 1} {linux}").output
        assert re.search(rf"mtu ?= ?{partition.mtu}\b", refusal), refusal

        site.host.run(
            f"/usr/bin/python3 {Path(__file__).with_name('ping_sweep.py')} {linux} {fits + 100}", 180
        )
        sizes = f"0 {fits} {fits + 1} 20000"
        site.guest.run(f"for size in {sizes}; do ping -c1 -W20 -s$size {ETHERNET_HOST[family]}; done")

    @pytest.mark.parametrize("family", [4, 6])
    def test_tcp_carries_data_intact_both_ways(self, site, partition, family):
        data = random.randbytes(1 << 20)
        sent, received = site.lab.path("sent"), site.lab.path("received")
        sent.write_bytes(data)
        server = site.host.start(
            "server",
            ["socat", "-t60", f"TCP{family}-LISTEN:5001,reuseaddr", f"OPEN:{sent}!!CREATE:{received}"],
        )
        site.host.wait_listening(5001)
        digest = site.guest.run(
            f"exec 3<>/dev/tcp/{ETHERNET_HOST[family]}/5001; "
            "cat <&3 >/tmp/data; cat /tmp/data >&3; sha256sum </tmp/data"
        )
        server.wait().check()
        assert digest.split()[0] == hashlib.sha256(data).hexdigest()
        assert hashlib.sha256(received.read_bytes()).hexdigest() == digest.split()[0]

    def test_linux_found_no_fault_in_our_packets(self, site):
        faults = site.guest.run("cd /sys/class/infiniband/lab0/ports/1/hw_counters; grep . link_bad_*")
        assert {line.partition(":")[2] for line in faults.split()} == {"0"}, faults

    def test_opensm_logged_no_error(self, site):
        log = site.guest.run("cat /tmp/opensm.log")
        assert "SUBNET UP" in log
        assert not [line for line in log.splitlines() if "ERR" in line]


class TestSwitchUnderOpensm(ReachesEthernet):
    site = site_fixture(
        [Partition(1, "ib0", 2048), Partition(2, "child", 4096, CHILD)], switched=True, opensm=True
    )

    def test_the_switch_and_its_ports_are_discovered_and_active(self, site):
        topology = site.guest.run("ibnetdiscover")
        assert len(re.findall(r"^Switch\t63 ", topology, re.M)) == 1, topology
        assert len(re.findall(r"^Ca\t1 ", topology, re.M)) == 2, topology
        assert len(re.findall(r"Active/ *LinkUp", site.guest.run("iblinkinfo"))) == 4
        lid = re.search(r"^Switch.* lid (\d+)", topology, re.M)[1]
        assert re.search(r"PortRcvPkts:\.+[1-9]", site.guest.run(f"perfquery {lid} 1"))
        assert "3 valid lids" in site.guest.run(f"ibroute {lid}")

    def test_multicast_both_ways_with_net_ipoib_behind_a_second_switch(self, site):
        partition = site.partitions[1]
        with Lab() as lab:
            second = Fabric(lab, [site.trunk], sm=False)
            ours = TapHost(lab, second.link, partition.addresses(3), pkey=hex(CHILD))
            ours.wait_reachable(partition.address(4, 2))
            for host in (ours, site.guest):
                host.run("sysctl -w net.ipv4.icmp_echo_ignore_broadcasts=0")
            for group in ("239.1.1.1", "ff05::1:7"):
                ours.start("member", member_of(group, "ib0").split())
                site.guest.until(f"ping -c1 -W2 -L -I {partition.interface} {group}")
            for group in ("239.1.1.2", "ff05::2:7"):
                site.guest.start("member", member_of(group, partition.interface))
                ours.until(f"ping -c1 -W2 -L -I ib0 {group}")
            self.test_opensm_logged_no_error(site)


class TestCableUnderOpensm(ReachesEthernet):
    site = site_fixture(
        [Partition(1, "ib0", 4096), Partition(2, "child", 2048, CHILD)], switched=False, opensm=True
    )


def test_linux_comes_up_under_our_subnet_manager(lab, linux_peer):
    partition = Partition(1, "ib0", 2048)
    site = Site(lab, [partition], switched=True, opensm=False)
    site.route_by(partition)
    assert "ACTIVE" in site.guest.run("cat /sys/class/infiniband/lab0/ports/1/state")
    assert [port["state"] for port in site.fabric.switch_ports().values()] == ["active", "down", "active"]
