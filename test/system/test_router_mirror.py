"""ipoib-fwd's ports as taps in the kernel, under ip, FRR and keepalived with the example configurations."""

import re
import shutil
import signal
import time
from datetime import datetime

import pytest
from scapy.layers.inet import ICMP, IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import wrpcap

from harness import ROOT, Guest, Lab, Namespace, Router, TapHost, af_packet, run, wait_until
from harness.fabric import Fabric
from harness.traffic import PCAP_MAC

pytestmark = pytest.mark.root

EXAMPLES = ROOT / "app/ipoib-fwd/examples/pair"
IB_HOST = ["198.18.0.2", "2001:db8::2"]
LAN_HOST = ["198.18.1.2", "2001:db8:1::2"]
VIRTUAL = {"198.18.0.1/24", "2001:db8::1/64", "198.18.1.1/24", "2001:db8:1::1/64"}


def with_lengths(addresses):
    return [f"{addresses[0]}/24", f"{addresses[1]}/64"]


class Gateway(Namespace):
    """The example gateway with the host number `number`. Its wires end in `lan` as ethNUMBER and ibNUMBER."""

    def __init__(self, lan, number):
        super().__init__(lan.lab, f"gateway{number}")
        self.number = number
        for wire, mtu in ("eth", 1500), ("ib", 4200):
            lan.run(
                f"ip link add {wire}{number} mtu {mtu} up type veth peer {wire} mtu {mtu} netns {self.name}"
            )
            # The kernel sees what af_packet does, and must not take it in a second time.
            self.run(f"sysctl -w net.ipv4.conf.{wire}.rp_filter=1 net.ipv6.conf.{wire}.disable_ipv6=1")
            self.run(f"ip link set {wire} up")
        lan.run(f"ip link set eth{number} master lan")

    def example(self, name):
        return re.sub(r"(?<=[.:])11\b", str(self.number), (EXAMPLES / name).read_text())

    def start_router(self, link):
        self.config = self.example("gateway.toml").replace('"verbs:mlx5_0/1"', link)
        self.config = self.config.replace("0000:3b:00.0", "net_af_packet1,iface=eth")
        self.router = Router(self.lab, self.config, name=f"router{self.number}", namespace=self)

    def reload(self, config):
        self.router.write_config(config)
        return self.router.command("reload")

    def addresses(self):
        return {address for port in self.router.show("ports") for address in port["addresses"]}

    def kernel_routes(self):
        rows = [row for row in self.router.show("routes") if row["origin"] == "kernel"]
        return {row["to"]: row["via"] or row["type"] for row in rows}

    def wait_route(self, prefix, expected):
        self.router.until(lambda: self.kernel_routes().get(prefix) == expected, f"{prefix}: {expected}")


def make_lan(lab, gateways=None):
    lan = Namespace(lab, "lan")
    lan.run("ip link add lan type bridge mcast_snooping 0\nethtool -K lan tx off")
    lan.run("ip link set lan address 02:e0:00:00:00:02")
    lan.configure("lan", with_lengths(LAN_HOST), gateways)
    return lan


class Frr:
    def __init__(self, host, config):
        host.lab.folder.chmod(0o711)  # The daemons run as the user frr.
        self.folder = host.lab.path("frr")
        self.folder.mkdir()
        shutil.chown(self.folder, "frr")
        for name in "zebra", "ospfd", "bgpd":
            files = ["-z", self.folder / "api", "-i", self.folder / name, "--vty_socket", self.folder]
            daemon = host.start(name, [f"/usr/lib/frr/{name}", *files, "-f/dev/null", "-P0", "--log=stdout"])
            daemon.until((self.folder / f"{name}.vty").exists, "its socket")
        self.configure(config)

    def configure(self, text):
        (self.folder / "frr.conf").write_text(text)
        run(["vtysh", "--vty_socket", self.folder, "-f", self.folder / "frr.conf"]).check()


CORE_ROUTER = """
frr defaults datacenter
interface lan
 ip ospf dead-interval 4
 ip ospf hello-interval 1
 ip ospf retransmit-interval 1
 ip ospf area 0
interface lo
 ip ospf area 0
router ospf
 timers throttle lsa all 200
 timers lsa min-arrival 100
 ospf router-id 198.18.1.2
router bgp 64513
 bgp router-id 198.18.1.2
 no bgp default ipv4-unicast
 neighbor 2001:db8:1::11 remote-as 64512
 neighbor 2001:db8:1::12 remote-as 64512
 neighbor 2001:db8:1::11 timers connect 1
 neighbor 2001:db8:1::12 timers connect 1
 address-family ipv6 unicast
  redistribute connected
  neighbor 2001:db8:1::11 activate
  neighbor 2001:db8:1::12 activate
"""


class TestRouting:
    """host - switch - two gateways - lan"""

    class Site:
        def __init__(self, lab):
            self.lan = make_lan(lab)
            fabric = Fabric(lab)
            self.gateways = [Gateway(self.lan, number) for number in (11, 12)]
            for gateway in self.gateways:
                gateway.start_router(f'"{fabric.link}"\nguid = {gateway.number}')
            self.host = TapHost(lab, fabric.link, with_lengths(IB_HOST), ["198.18.0.11", "2001:db8::11"])
            self.host.wait_reachable("198.18.0.11")

        def ping(self, arguments):
            return self.host.attempt(f"ping -n -c1 -W20 {arguments}").output

    @pytest.fixture(scope="class")
    def site(self):
        with Lab() as lab:
            site = self.Site(lab)
            yield site
            for gateway in site.gateways:
                gateway.router.stop_cleanly()

    @pytest.fixture
    def gateway(self, site):
        yield site.gateways[0]
        for gateway in site.gateways:
            gateway.router.check_accounts()

    def test_the_kernel_is_a_host_on_both_links(self, site, gateway):
        gateway.until("ip link show gw-ib | grep -q 'LOWER_UP> mtu 2044'")
        for address in IB_HOST + LAN_HOST:
            gateway.wait_reachable(address)
        site.host.run("ip route add 198.18.0.11 dev ib0 mtu 600")
        assert "1 received" in site.ping("-s1400 198.18.0.11")  # Only the kernel reassembles.
        gateway.start("server", ["socat", "TCP6-LISTEN:5001,fork", "SYSTEM:seq 50000"])
        gateway.wait_listening(5001)
        for address in "198.18.0.11", "[2001:db8::11]":
            assert site.host.run(f"socat -u TCP:{address}:5001 - | wc -l") == "50000\n"

    @pytest.mark.parametrize("address", ["198.18.0.77/24", "2001:db8::77/64"])
    def test_an_address_is_answered_for_while_the_kernel_has_it(self, site, gateway, address):
        host = address.partition("/")[0]
        gateway.run(f"ip address add {address} dev gw-ib")
        site.host.wait_reachable(host)
        gateway.run(f"ip address delete {address} dev gw-ib")
        gateway.router.until(lambda: address not in gateway.addresses(), "the address to go")
        site.host.run(f"ip neighbor flush {host}")
        assert not site.host.succeeds(f"ping -c1 -W0.5 {host}")
        assert "lladdr" not in site.host.run(f"ip neighbor show {host}")

    def test_routes_follow_the_kernel_however_it_changes_them(self, gateway):
        v4, v6 = "198.19.1.0/24", "2001:db8:a::/48"
        two, three, inside = "198.18.1.2", "198.18.1.3", "198.18.0.2"
        for command, prefix, expected in [
            (f"route add {v4} via {two} metric 9", v4, [two]),
            (f"route add {v4} metric 5 nexthop via {three} nexthop via {inside}", v4, [inside, three]),
            (f"route replace blackhole {v4} metric 5", v4, "blackhole"),
            (f"route delete {v4} metric 5", v4, [two]),
            (f"route prepend {v4} via {three} metric 9", v4, [three]),
            (f"route delete {v4} via {three}", v4, [two]),
            (f"route replace {v4} via inet6 fe80::2 dev gw-eth metric 9", v4, ["fe80::2"]),
            (f"route replace {v4} dev lo metric 9", v4, None),
            (f"nexthop add id 1 via {two} dev gw-eth; ip route add {v4} nhid 1", v4, [two]),
            (f"nexthop replace id 1 via {three} dev gw-eth", v4, [three]),
            (f"nexthop add id 2 via {two} dev gw-eth; ip nexthop add id 3 group 1/2", v4, [three]),
            (f"route replace {v4} nhid 3", v4, [two, three]),
            ("nexthop delete id 1", v4, [two]),
            ("nexthop delete id 2", v4, None),
            (f"route add {v6} via fe80::2 dev gw-eth", v6, ["fe80::2"]),
            (f"route append {v6} via fe80::3 dev gw-eth", v6, ["fe80::2", "fe80::3"]),
            (f"route delete {v6} via fe80::2 dev gw-eth", v6, ["fe80::3"]),
            ("link set gw-eth down; ip link set gw-eth up", v6, None),
        ]:
            gateway.run(f"ip {command}")
            gateway.wait_route(prefix, expected)
        gateway.wait_reachable(LAN_HOST[1])  # The tap has been given its addresses again.

    def test_it_catches_up_after_missing_changes(self, gateway):
        gateway.run("ip route add 198.19.2.0/24 via 198.18.1.2")
        gateway.wait_route("198.19.2.0/24", ["198.18.1.2"])
        prefixes = [f"198.19.{128 + (number >> 8)}.{number & 255}/32" for number in range(1000)]
        changes = [f"route replace {to} via 198.18.1.{via}\n" for via in range(101, 181) for to in prefixes]
        batch = gateway.lab.write("batch", "".join(changes) + "route delete 198.19.2.0/24\n")
        gateway.router.signal(signal.SIGSTOP)
        gateway.run(f"ip -batch {batch}")
        gateway.router.signal(signal.SIGCONT)
        gateway.router.wait_for("reading them all again")
        expected = dict.fromkeys(prefixes, ["198.18.1.180"])
        gateway.router.until(lambda: gateway.kernel_routes() == expected, "the last state")
        gateway.run("ip link set gw-eth down; ip link set gw-eth up")  # The kernel reports no route's end.
        gateway.router.until(lambda: not gateway.kernel_routes(), "the routes to go")

    def test_reloads_change_taps_or_are_refused_whole(self, gateway):
        gateway.run("ip route add 198.19.3.0/24 via 198.18.0.2\nip address add 198.18.0.78/24 dev gw-ib")
        gateway.reload(gateway.config.replace("198.18.0.11/", "198.18.0.13/")).check()
        assert set(re.findall(r"198\S+", gateway.run("ip -4 -br address show gw-ib"))) == {
            "198.18.0.13/24",
            "198.18.0.78/24",
        }
        gateway.wait_route("198.19.3.0/24", ["198.18.0.2"])
        assert 'cannot make the tap "eth"' in gateway.reload(gateway.config.replace("gw-eth", "eth")).output
        gateway.wait_reachable(LAN_HOST[0])

        gateway.reload(re.sub("tap = .*", "", gateway.config)).check()
        assert "gw-" not in gateway.run("ip link")
        assert not gateway.kernel_routes() and "198.18.0.78/24" not in gateway.addresses()
        gateway.reload(gateway.config).check()

    def test_frr_s_routes_forward_until_they_are_withdrawn(self, site, gateway):
        far = {"198.19.9.1/32": "Net Unreachable", "2001:db8:9::1/128": "No route"}
        for prefix, refusal in far.items():
            assert refusal in site.ping(prefix.partition("/")[0])
            site.lan.run(f"ip address add {prefix} dev lo")
        for each in site.gateways:
            Frr(each, each.example("frr.conf"))
        Frr(site.lan, CORE_ROUTER)
        for subnet in "-4 route show 198.18.0.0/24", "-6 route show 2001:db8::/64":
            site.lan.until(f"[ $(ip {subnet} | grep -c 'nexthop via') = 2 ]")
        for prefix in far:
            site.host.wait_reachable(prefix.partition("/")[0])
        assert "nhid" in gateway.run("ip route show 198.19.9.1")

        def forwarded():
            return [each.router.show("accounts")[0]["forwarded"] for each in site.gateways]

        before = forwarded()
        site.lan.run("sysctl -w net.ipv4.fib_multipath_hash_policy=1")
        site.host.start("sink", ["socat", "-u", "UDP-RECV:5002", "/dev/null"])
        site.host.wait_listening(5002)
        site.lan.run(f"for flow in {{1..200}}; do echo >/dev/udp/{IB_HOST[0]}/5002; done")
        wait_until(lambda: all(now > then + 20 for now, then in zip(forwarded(), before)), "a share for each")

        for prefix, refusal in far.items():
            site.lan.run(f"ip address delete {prefix} dev lo")
            gateway.wait_route(prefix, None)
            assert refusal in site.ping(prefix.partition("/")[0])


class TestFailover:
    """Linux guest - cable - switch - cables - two gateways with keepalived - lan"""

    class Site:
        def __init__(self, lab):
            self.lab = lab
            self.lan = make_lan(lab, ["198.18.1.1", "2001:db8:1::1"])
            self.guest = Guest(lab, [self.lan.add_cable_tap("guest")])
            self.first, self.second = self.gateways = [Gateway(self.lan, number) for number in (11, 12)]
            Fabric(
                lab,
                [af_packet(*each) for each in zip(["guest", "ib11", "ib12"], range(3))],
                namespace=self.lan,
            )
            for gateway, priority in zip(self.gateways, ["150", "100"]):
                gateway.start_router(
                    f'"cable:net_af_packet0"\ndevice = "{af_packet("ib")}"\nguid = {gateway.number}'
                )
                config = lab.write(
                    "keepalived.conf", gateway.example("keepalived.conf").replace("150", priority)
                )
                files = ["-f", config, "-p", lab.path("pid"), "-r", lab.path("pid")]
                gateway.keepalived = gateway.start("keepalived", ["keepalived", "-nlGP", *files])
            self.changes = self.second.start("monitor", ["ip", "-tshort", "-oneline", "monitor", "address"])
            self.guest.run(
                "ip link set ib0 up\n"
                "until grep -qx 1 /sys/class/net/ib0/carrier; do sleep 0.2; done\n"
                f"ip address add {IB_HOST[0]}/24 dev ib0; ip address add {IB_HOST[1]}/64 dev ib0 nodad\n"
                "ip route add default via 198.18.0.1; ip route add default via fe80::1 dev ib0"
            )

        def settle(self):
            wait_until(
                lambda: VIRTUAL <= self.first.addresses() and not VIRTUAL & self.second.addresses(),
                "the first gateway to be the active one",
            )
            for address in IB_HOST:
                self.lan.wait_reachable(address)

        def hand_over(self, fault):
            """Seconds from keepalived's first address on the second gateway to answers in both families."""
            self.settle()
            pings = [self.lan.start("ping", ["ping", "-nD", "-i0.02", "-w120", each]) for each in IB_HOST]
            for ping in pings:
                ping.wait_for("bytes from")
            since = self.changes.mark()
            fault()
            stamp = self.changes.wait_for(r"^\[(\S+)\] \d+: gw-(ib|eth)", since=since)[1]
            switched = datetime.fromisoformat(stamp).timestamp()

            def first_answer(ping):
                answers = re.findall(r"^\[(\S+)\].* time=(\S+) ms", ping.output(), re.M)
                return next(
                    (float(at) for at, took in answers if float(at) - float(took) / 1000 > switched), None
                )

            restored = max(wait_until(lambda: first_answer(ping), "an answer") for ping in pings)
            for ping in pings:
                ping.stop()
            [link_address] = [
                port["link_address"] for port in self.second.router.show("ports") if port["pkey"]
            ]
            assert (
                self.guest.run("ip neighbor show 198.18.0.1; ip neighbor show fe80::1").count(link_address)
                == 2
            )
            return restored - switched

        def flood(self):
            """Gives each gateway a port that receives all that it can take, and a port to forward it to."""
            kinds = [
                IP(dst="198.18.7.1") / ICMP(),
                IP(dst="198.18.7.1") / UDP(),
                IP(dst="198.18.8.9") / UDP(),
            ]
            kinds += [IP(dst="198.18.8.2", ttl=1) / UDP(), IP(dst="198.18.8.2") / UDP()]
            for packet in kinds:
                packet.src = LAN_HOST[0]  # So the answers share a port with VRRP.
            frames = self.lab.path("flood.pcap")
            wrpcap(
                str(frames),
                [Ether(src="02:00:00:00:00:09", dst=PCAP_MAC.hex(":")) / each for each in kinds] * 64,
            )
            ports = f"""
                [[port]]
                name = "flood"
                device = "net_pcap0,rx_pcap={frames},infinite_rx=1"
                tap = "gw-flood"
                addresses = ["198.18.7.1/24"]
                [[port]]
                name = "sink"
                device = "net_null0,no-rx=1"
                addresses = ["198.18.8.1/24"]
                [[neighbor]]
                address = "198.18.8.2"
                mac = "02:00:00:00:00:02"
            """
            for gateway in self.gateways:
                gateway.reload(gateway.config + ports).check()

    @pytest.fixture(scope="class")
    def site(self, linux_peer):
        with Lab() as lab:
            site = self.Site(lab)
            yield site
            site.second.router.stop_cleanly()

    @pytest.mark.parametrize("wire", ["eth11", "ib11"])
    def test_losing_either_link_hands_over(self, site, wire):
        assert site.hand_over(lambda: site.lan.run(f"ip link set {wire} down")) < 1
        site.first.router.until(lambda: not VIRTUAL & site.first.addresses(), "it to let go")
        site.lan.run(f"ip link set {wire} up")
        for gateway in site.gateways:
            gateway.router.check_accounts()

    def test_floods_do_not_starve_vrrp(self, site):
        site.settle()
        marks = [gateway.keepalived.mark() for gateway in site.gateways]
        site.flood()
        time.sleep(4)  # The second gateway would take over after 1.8 s without an advertisement.
        for gateway, since in zip(site.gateways, marks):
            assert "Entering" in gateway.keepalived.output()
            assert "Entering" not in gateway.keepalived.output(since)
            assert "local_queue_full" in {row["reason"] for row in gateway.router.show("drops")}
            assert {row["event"]: row["packets"] for row in gateway.router.show("icmp")}["echoes_limited"] > 0
            gateway.reload(gateway.config).check()
            gateway.router.check_accounts()

    def test_killing_the_active_gateway_under_load_hands_over(self, site):
        site.flood()
        assert site.hand_over(site.first.router.kill) < 1
