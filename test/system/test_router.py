"""ipoib-fwd between a Linux host on InfiniBand and another on Ethernet."""

import json
import re
import signal
import stat
from ipaddress import ip_address

import pytest

from harness import Namespace, Router, TapHost, built, run, wait_until
from harness.router import attach_to_tap

pytestmark = pytest.mark.root

CONFIG = """
[metrics]
port = 9464

[[port]]
name = "ib0"
link = "{link}"
addresses = ["198.18.0.1/24", "2001:db8:0::1/64"]

[[port]]
name = 'e"th\\0'
device = "net_tap0,iface=gw0"
mtu = 1400
addresses = ["198.18.1.1/24", "2001:db8:1::1/64"]
"""
ETHERNET = 'e"th\\0'  # It must come through JSON and metric labels as it is.


class Gateway:
    def __init__(self, lab):
        self.lab = lab
        link = lab.shm_link()
        self.config = CONFIG.format(link=link)
        self.ethernet = Namespace(lab, "ethernet")
        self.router = Router(lab, self.config, namespace=self.ethernet)
        attach_to_tap(
            self.ethernet, "gw0", ["198.18.1.2/24", "2001:db8:1::2/64"], ["198.18.1.1", "2001:db8:1::1"]
        )
        self.ethernet.run("ip address add 198.19.0.1/32 dev lo")
        self.ib = TapHost(lab, link, ["198.18.0.2/24", "2001:db8:0::2/64"], ["198.18.0.1", "2001:db8:0::1"])
        self.ib.wait_reachable("198.18.1.2")
        self.ib.wait_reachable("2001:db8:1::2")

    def counter(self, port, name):
        rows = self.router.show("counters")
        return sum(row["count"] for row in rows if (row["port"], row["counter"]) == (port, name))

    def reload(self, config, outcome="reloaded"):
        since = self.router.mark()
        self.router.write_config(config)
        self.router.signal(signal.SIGHUP)
        return self.router.wait_for(f"{outcome}.*", since=since)[0]

    def ping(self, arguments):
        return self.ib.attempt(f"ping -n -c1 -W20 {arguments}").output


@pytest.fixture(scope="module")
def shared(module_lab):
    gateway = Gateway(module_lab)
    yield gateway
    gateway.router.stop_cleanly()


@pytest.fixture
def gateway(shared):
    yield shared
    shared.router.check_accounts()


@pytest.mark.parametrize("near,far", [("198.18.0.1", "198.18.1.2"), ("2001:db8::1", "2001:db8:1::2")])
def test_linux_pings_and_traces_through_it_and_to_it(gateway, near, far):
    assert "ttl=63" in gateway.ping(far)
    assert "1 received" in gateway.ping(near)
    for target, hops in (far, [near, far]), (near, [near]):
        trace = gateway.ib.run(f"traceroute -n -q1 -N1 -w20 -m4 {target}")
        assert re.findall(r"^ *\d+ +(\S+)", trace, re.M) == hops


def test_it_shows_infiniband_paths_and_groups(gateway):
    [host] = [
        row["link_address"] for row in gateway.router.show("neighbors") if row["address"] == "198.18.0.2"
    ]
    [path] = gateway.router.show("paths")
    assert f"{path['qpn'][2:]}{ip_address(path['gid']).packed.hex()}" == host.replace(":", "")[2:]
    assert path["state"] == "resolved" and path["lid"] > 0
    joined = {row["group"]: row["mgid"] for row in gateway.router.show("groups") if row["mlid"]}
    assert joined["255.255.255.255"] == "ff12:401b:ffff::ffff:ffff"
    assert joined["ff02::2"] == "ff12:601b:ffff::2"


def test_it_fragments_or_reports_the_mtu(gateway):
    assert "1 received" in gateway.ping("-M dont -s 1450 198.18.1.2")
    assert gateway.counter(ETHERNET, "fragmented") == 1
    assert "mtu = 1400" in gateway.ping("-M do -s 1450 198.18.1.2")
    assert "mtu=1400" in gateway.ping("-M do -s 1450 2001:db8:1::2")


def test_it_reports_what_is_unreachable(gateway):
    assert "Net Unreachable" in gateway.ping("198.19.9.9")
    assert "No route" in gateway.ping("2001:db8:9::9")
    assert "Host Unreachable" in gateway.ping("198.18.1.99")
    drops = {(row["port"], row["stage"], row["reason"]) for row in gateway.router.show("drops")}
    assert {("ib0", "router", "no_route"), (ETHERNET, "tx", "neighbor_unreachable")} <= drops


def test_tcp_crosses_with_its_mss_clamped(gateway):
    gateway.reload(gateway.config + "clamp_mss = true\n")
    gateway.ib.run("ip route flush cache")
    too_big = gateway.counter(ETHERNET, "drop_packet_too_big")
    sent = gateway.lab.write("sent", "".join(f"{number}\n" for number in range(200_000)))
    received = gateway.lab.path("received")
    server = gateway.ethernet.start("socat", ["socat", "-u", "TCP-LISTEN:5001", f"CREATE:{received}"])
    gateway.ethernet.wait_listening(5001)
    gateway.ib.run(f"socat -u OPEN:{sent} TCP:198.18.1.2:5001")
    server.wait().check()
    assert received.read_text() == sent.read_text()
    assert gateway.counter(ETHERNET, "mss_clamped") > 0
    assert gateway.counter(ETHERNET, "drop_packet_too_big") == too_big
    gateway.reload(gateway.config)


def test_routes_and_neighbours_are_added_and_deleted(gateway):
    router = gateway.router
    router.command("route", "add", "198.19.0.0/24", "--via", "198.18.1.7").check()
    router.command("neighbor", "add", "198.18.1.7", "02:E0:00:00:00:02").check()
    assert "1 received" in gateway.ping("198.19.0.1")
    assert router.command("show", "routes", "198.19.0.1").check().split() == [
        *("to", "origin", "type", "via", "ports", "state"),
        *("198.19.0.0/24", "manual", "unicast", "198.18.1.7", ETHERNET, "active"),
    ]
    neighbors = {row["address"]: row for row in router.show("neighbors")}
    assert neighbors["198.18.1.7"]["state"] == "permanent"
    assert len(neighbors["198.18.0.2"]["link_address"].split(":")) == 20

    router.command("route", "delete", "198.19.0.0/24").check()
    router.command("neighbor", "delete", "198.18.1.7").check()
    assert "Net Unreachable" in gateway.ping("198.19.0.1")
    assert not [row for row in router.show("neighbors") if row["state"] == "permanent"]
    refused = router.command("route", "add", "198.19.0.0/24", "--via", "198.18.7.7")
    assert refused.status == 1 and "use an address in 198.18.0.0/24 or 198.18.1.0/24" in refused.output


def test_reloads_lose_nothing_and_a_bad_file_changes_nothing(gateway):
    more = """
        [[port]]
        name = "spare"
        device = "net_null0,no-rx=1"
        addresses = ["198.18.2.1/24"]
        [[route]]
        to = "198.19.0.0/24"
        via = "198.18.1.2"
    """
    steady = gateway.ib.start("ping", ["ping", "-n", "-i0.002", "-w120", "198.18.1.2"])
    steady.wait_for("icmp_seq=5 ")
    gateway.reload(gateway.config + more)
    assert "1 received" in gateway.ping("198.19.0.1")
    assert 'toml:15: "colour" is not a key' in gateway.reload(
        gateway.config + "colour = 1", "keeping the old"
    )
    gateway.router.write_config(gateway.config + more + '[[port]]\nname = "x"\ndevice = "net_nothing0"')
    assert 'port "x": cannot open the device' in gateway.router.command("reload").output
    assert [port["port"] for port in gateway.router.show("ports")] == ["ib0", ETHERNET, "spare"]
    gateway.reload(gateway.config)
    assert "Net Unreachable" in gateway.ping("198.19.0.1")

    steady.wait_for(r"(icmp_seq=.*\n.*){20}", since=steady.mark())
    answered = [int(number) for number in re.findall(r"icmp_seq=(\d+) ttl", steady.stop().output)]
    assert answered == list(range(1, len(answered) + 1))


def test_a_capture_has_what_its_filter_matches_in_both_directions(gateway):
    file = gateway.lab.path("ib0.pcap")
    gateway.router.command("capture", "start", "ib0", file, "--filter", "icmp and len = 128").check()
    for arguments in "198.18.1.2", "-s100 198.18.1.2", "-s80 2001:db8:1::2":
        assert "1 received" in gateway.ping(arguments)
    [summary] = json.loads(gateway.router.command("capture", "stop", "ib0", "--json").check())
    assert (summary["packets"], summary["missed"]) == (2, 0)
    fields = run(["tshark", "-r", file, "-Tfields", "-eip.src", "-eicmp.type"]).check()
    assert re.findall(r"^(198\S+)\t(\d+)", fields, re.M) == [("198.18.0.2", "8"), ("198.18.1.2", "0")]


def test_metrics_are_served_on_loopback_with_names_escaped(gateway):
    gateway.reload(gateway.config.replace("[metrics]", '[metrics]\naddress = "127.0.0.2"'))
    assert "127.0.0.2:9464" in gateway.ethernet.run("ss -Hltn sport = :9464")
    gateway.reload(gateway.config.replace("[metrics]", '[metrics]\naddress = "198.19.9.9"'), "cannot serve")
    gateway.reload(gateway.config)
    assert "127.0.0.1:9464" in gateway.ethernet.run("ss -Hltn sport = :9464")
    before = gateway.router.show("accounts")[0]["forwarded"]
    text = gateway.ethernet.run(r"printf 'GET /metrics HTTP/1.0\r\n\r\n' | socat -t20 - TCP:127.0.0.1:9464")
    samples = dict(line.rsplit(" ", 1) for line in text.splitlines() if line.startswith("ipoib_fwd"))
    assert samples[r'ipoib_fwd_port_up{port="e\"th\\0"}'] == "1"
    assert samples['ipoib_fwd_routes{origin="connected"}'] == "4"
    assert float(samples["ipoib_fwd_packets_forwarded_total"]) >= before > 0


def test_watch_shows_rates(gateway):
    assert stat.S_IMODE(gateway.router.socket.stat().st_mode) == 0o600
    show = [built("ipoib-fwd"), "show", "workers", "--socket", gateway.router.socket]
    watch = gateway.lab.start("watch", [*show, "--json", "--watch", "--interval", "0.2"])

    def resting():
        [worker] = json.loads(watch.wait_for(r"^.*\n", since=watch.mark())[0])
        return worker["packets/s"] == 0 and worker["sleeps/s"] > 0

    wait_until(resting, "an idle worker that sleeps")
    watch.stop()
