"""ipoib-fwd's start and stop, and the kinds of port that it takes."""

import socket

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import Dot1Q, Ether
from scapy.utils import rdpcap, wrpcap

from harness import ROOT, DpdkProcess, Namespace, Router, TapHost, built, run
from harness.fabric import Fabric
from harness.opensm import OpenSm
from harness.router import attach_to_tap

NULL_PORT = '[[port]]\nname = "null"\ndevice = "net_null0,no-rx=1"\n'
MAC = "02:00:00:00:01:01"


def test_check_prints_a_configuration_or_one_line_on_what_is_wrong(lab):
    printed = run([built("ipoib-fwd"), "check", ROOT / "app/ipoib-fwd/examples/lab.toml"]).check()
    assert 'via = "198.18.1.2"\nport = "eth0"' in printed
    bad = lab.write("bad.toml", NULL_PORT + "mtu = 9")
    for arguments in ["check", bad], ["--no-huge", "--", "--config", bad]:
        outcome = run([built("ipoib-fwd"), *arguments])
        assert (outcome.status, outcome.output) == (
            1,
            f"ipoib-fwd: {bad}:4: mtu cannot be 9; use 68 to 16000\n",
        )


def test_a_missing_device_or_router_is_named(lab):
    config = lab.write("bad.toml", NULL_PORT + '[[port]]\nname = "x"\ndevice = "net_nothing0"')
    outcome = DpdkProcess(lab, "router", built("ipoib-fwd"), ["--config", config]).wait()
    assert outcome.status == 1 and 'port "x": cannot open the device "net_nothing0"' in outcome.output
    outcome = run([built("ipoib-fwd"), "show", "ports", "--socket", lab.path("nobody")])
    assert outcome.status == 1 and "cannot reach the router" in outcome.output


def test_it_keeps_systemd_informed_and_takes_its_socket_back_after_a_crash(lab, monkeypatch):
    crashed = Router(lab, NULL_PORT)
    crashed.kill()
    systemd = lab.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    systemd.bind(str(lab.path("notify")))
    systemd.settimeout(60)
    monkeypatch.setenv("NOTIFY_SOCKET", systemd.getsockname())
    monkeypatch.setenv("WATCHDOG_USEC", "400000")
    router = DpdkProcess(lab, "again", built("ipoib-fwd"), ["--config", crashed.config])
    assert [systemd.recv(64) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    assert crashed.show("ports")[0]["port"] == "null"
    router.stop().check()
    assert b"STOPPING=1" in iter(lambda: systemd.recv(64), None)
    assert not crashed.socket.exists()


@pytest.mark.parametrize("lcores", [1, 4])
def test_vlans_meet_only_by_a_route_on_any_number_of_lcores(lab, lcores):
    def frame(vlan, source, destination, mac=MAC):
        return (
            Ether(src="02:00:00:00:00:09", dst=mac)
            / Dot1Q(vlan=vlan)
            / IP(src=source, dst=destination)
            / UDP()
        )

    arriving, leaving = lab.path("in.pcap"), lab.path("out.pcap")
    strays = [
        frame(30, "198.18.10.2", "198.18.20.2"),
        frame(10, "198.18.10.2", "198.18.20.2", mac="ff:ff:ff:ff:ff:ff"),
        frame(10, "198.18.10.2", "198.18.20.255"),
    ]
    wrpcap(str(arriving), strays + [frame(10, "198.18.10.2", "198.18.20.2")] * 50)
    config = f"""
        [[port]]
        name = "trunk"
        device = "net_pcap0,rx_pcap={arriving},tx_pcap={leaving}"
        mac = "{MAC}"
        [[port]]
        name = "ten"
        parent = "trunk"
        vlan = 10
        addresses = ["198.18.10.1/24"]
        [[port]]
        name = "twenty"
        parent = "trunk"
        vlan = 20
        addresses = ["198.18.20.1/24"]
        [[neighbor]]
        address = "198.18.20.2"
        mac = "02:00:00:00:00:20"
    """
    router = Router(lab, config, lcores=lcores)
    router.until(lambda: router.show("accounts")[0]["forwarded"] == 50, "the packets")
    drops = {(row["port"], row["reason"]): row["packets"] for row in router.show("drops")}
    assert (
        sum(drops.values()) == 3 and drops["ten", "link_broadcast"] == drops["ten", "directed_broadcast"] == 1
    )
    router.stop_cleanly()
    sent = [(each.dst, each[Dot1Q].vlan, each[IP].ttl) for each in rdpcap(str(leaving)) if UDP in each]
    assert sent == [("02:00:00:00:00:20", 20, 63)] * 50


@pytest.mark.root
def test_two_routers_agree_on_an_lacp_bond(lab):
    host, beyond = Namespace(lab, "host"), Namespace(lab, "beyond")
    for member in "m0", "m1":
        host.run(f"ip link add {member} up type veth peer {member} netns {beyond.name}")
        beyond.run(f"ip link set {member} up")
    bond = """
        [[port]]
        name = "bond"
        bond = ["net_af_packet0,iface=m0", "net_af_packet1,iface=m1"]
    """
    far_rest = 'addresses = ["198.18.1.2/24"]\n[[route]]\nto = "0.0.0.0/0"\nvia = "198.18.1.1"'
    near_rest = """addresses = ["198.18.1.1/24"]
        [[port]]
        name = "tap"
        device = "net_tap0,iface=gw0"
        addresses = ["198.18.0.1/24"]
    """
    far = Router(lab, bond + far_rest, name="far", namespace=beyond)
    near = Router(lab, bond + near_rest, name="near", namespace=host)
    attach_to_tap(host, "gw0", ["198.18.0.2/24"], ["198.18.0.1"])
    host.wait_reachable("198.18.1.2")  # A member carries nothing until LACP has agreed on it.
    near.stop_cleanly()
    far.stop_cleanly()


@pytest.mark.root
def test_floods_starve_neither_forwarding_nor_arp(lab):
    flood = lab.path("flood.pcap")
    kinds = [IP(dst="198.18.1.2", ttl=1) / UDP(), IP(dst="198.18.1.1") / ICMP()]
    kinds += [IP(dst=f"198.18.{subnet}.{host}") / UDP() for subnet in (0, 1) for host in range(10, 250)]
    for packet in kinds:
        packet.src = "198.18.2.2"
    wrpcap(str(flood), [Ether(src="02:00:00:00:00:09", dst=MAC) / each for each in kinds[:2] * 200 + kinds])
    link = lab.shm_link()
    config = f"""
        [[port]]
        name = "ib0"
        link = "{link}"
        addresses = ["198.18.0.1/24"]
        [[port]]
        name = "eth0"
        device = "net_tap0,iface=gw0"
        addresses = ["198.18.1.1/24"]
        [[port]]
        name = "flood"
        device = "net_pcap0,rx_pcap={flood},infinite_rx=1"
        mac = "{MAC}"
        addresses = ["198.18.2.1/24"]
    """
    ethernet = Namespace(lab, "ethernet")
    router = Router(lab, config, namespace=ethernet)
    attach_to_tap(ethernet, "gw0", ["198.18.1.2/24"], ["198.18.1.1"])
    # The subnet comes up, and both hosts are resolved, while the flood runs.
    ib = TapHost(lab, link, ["198.18.0.2/24"], ["198.18.0.1"])
    ib.wait_reachable("198.18.1.2")
    assert " 0% packet loss" in ib.run("ping -n -q -c50 -i0.02 -W20 198.18.1.2")
    reasons = {row["reason"] for row in router.show("drops") if row["packets"] > 10_000}
    assert {"ttl_expired", "local_queue_full", "hold_full"} <= reasons
    router.stop_cleanly()


@pytest.mark.root
def test_hosts_hear_of_its_new_link_address_after_a_restart(lab):
    link = lab.shm_link()
    config = f'[[port]]\nname = "ib0"\nlink = "{link}"\naddresses = ["198.18.0.1/24", "2001:db8::1/64"]\n'
    router = Router(lab, config)
    host = TapHost(lab, link, ["198.18.0.2/24", "2001:db8::2/64"])
    host.run("sysctl net.ipv{4,6}.neigh.ib0.delay_first_probe_time=600")
    addresses = ["198.18.0.1", "2001:db8::1"]
    for address in addresses:
        host.wait_reachable(address)
    old = host.run("ip -brief neighbour show 198.18.0.1 dev ib0").split()[1]
    router.stop_cleanly()

    router = Router(lab, config + "guid = 0x0002c90300000077")
    for address in addresses:  # The host sends nothing meanwhile, so it cannot have asked.
        host.until(f"ip neighbour show {address} dev ib0 | grep lladdr | grep -qv {old}")
    for address in addresses:
        host.run(f"ping -n -c1 -W20 {address}")
    router.stop_cleanly()


@pytest.mark.root
def test_partitions_of_one_port_meet_only_by_a_route(lab):
    link = Fabric(lab, sm=False).link
    OpenSm(lab, link, "Default=0x7fff,ipoib:ALL=full;\nA=0xa1,ipoib:ALL=full;\nB=0xb2,ipoib:ALL=full;")
    config = ""
    hosts = []
    for subnet, pkey in enumerate(["0x80a1", "0x80b2"]):
        config += f'[[port]]\nname = "{pkey}"\nlink = "{link}"\npkey = {pkey}\n'
        config += f'addresses = ["198.18.{subnet}.1/24"]\n'
        addresses = [f"198.18.{subnet}.2/24", f"198.19.0.{subnet + 1}/24"]
        hosts.append(TapHost(lab, link, addresses, [f"198.18.{subnet}.1"], pkey=pkey))
    router = Router(lab, config)
    hosts[0].wait_reachable("198.18.1.2")
    assert "ttl=63" in hosts[0].run("ping -n -c1 -W20 198.18.1.2")
    # Both hosts think that they share this subnet, but not even their ARP crosses.
    assert "Host Unreachable" in hosts[0].attempt("ping -n -c1 -W20 198.19.0.2").output
    ports = router.show("ports")
    assert [port["pkey"] for port in ports] == ["0x80a1", "0x80b2"]
    assert ports[0]["link_local"] == ports[1]["link_local"]  # Both come from the one port's GUID.
    router.stop_cleanly()
