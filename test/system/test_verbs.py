"""link=verbs: on a kernel verbs device with an InfiniBand link layer, in guests, under OpenSM."""

import json
import re

import pytest

from harness import Guest, Namespace, built, ipoib, wait_until
from harness.dpdk import plug_in

EAL = "--lcores='(0-1)@0' --no-huge -m128 --no-pci --no-telemetry"
ADAPTER_GUID = "00005eef10000010"
BROADCAST = "ff12:401b:ffff::ffff:ffff"
SOCKET = "/tmp/router.sock"
PINGS = 5
SLOW = 180  # Seconds, for an emulated guest on a busy machine.

ROUTER = f"""
[control]
socket = "{SOCKET}"

[[port]]
name = "ib"
link = "verbs:lab0/1"
addresses = ["198.18.0.1/24", "2001:db8::1/64"]

[[port]]
name = "eth"
device = "net_af_packet0,iface=eth0"
addresses = ["198.18.1.1/24", "2001:db8:1::1/64"]
"""


def cable(lab):
    """The two ends of one cable."""
    ends = lab.path("end"), lab.path("end")
    return f"dgram:{ends[0]},{ends[1]}", f"dgram:{ends[1]},{ends[0]}"


def ping_without_loss(host, arguments):
    # One at a time: once ping has had an answer, it waits only two round trips for the last.
    host.run(f"for _ in $(seq {PINGS}); do ping -n -c1 -W20 {arguments}; done")


def router_command(lab, link="verbs:lab0/1"):
    config = lab.write("router.toml", ROUTER.replace("verbs:lab0/1", link))
    return f"{built('ipoib-fwd')} {EAL} -- --config {config}"


class Site:
    """An Ethernet host, the guest whose adapter we use, and a peer with the kernel's ib0 and OpenSM."""

    def __init__(self, lab):
        self.lab = lab
        self.ethernet = Namespace(lab, "ethernet")
        self.ethernet.run("ip tuntap add eth0 mode tap")
        near, far = cable(lab)
        eth = f"tap:{self.ethernet.name}/eth0"
        self.adapter = Guest(lab, [near], [f"--guid={ADAPTER_GUID}"], name="adapter", eth=eth)
        self.peer = Guest(lab, [far], ["--guid=00005eef10000020"], name="peer")
        self.adapter.run("ip link set eth0 addrgenmode none up")
        self.ethernet.configure(
            "eth0", ["198.18.1.2/24", "2001:db8:1::2/64"], ["198.18.1.1", "2001:db8:1::1"]
        )
        self.start_opensm()
        self.peer.run(
            """
            sysctl -qw net.ipv6.conf.ib0.accept_dad=0
            ip link set ib0 up
            ip address add 198.18.0.2/24 dev ib0
            ip address add 2001:db8::2/64 dev ib0
            ip route add 198.18.1.0/24 via 198.18.0.1
            ip route add 2001:db8:1::/64 via 2001:db8::1"""
        )

    def start_opensm(self):
        self.opensm = self.peer.start("opensm", "opensm --sweep 2")

    def routes(self):
        """Waits until both families pass, with the peer resolving the router afresh."""
        self.peer.run("ip neighbor flush dev ib0")
        for address in "198.18.1.2", "2001:db8:1::2":
            self.peer.wait_reachable(address, SLOW)

    def show(self, what):
        return json.loads(self.adapter.run(f"{built('ipoib-fwd')} show {what} --json --socket {SOCKET}"))

    def in_broadcast_group(self):
        """What the SA says. The cable delivers a multicast to members and others alike."""
        records = self.peer.run(f"saquery --smkey 1 --mgid {BROADCAST} MCMR")
        assert "5eef:1000:20" in records
        return "5eef:1000:10" in records

    def kernel_joins(self):
        return self.adapter.run("rdma resource show cm_id").count("ps IPoIB")


@pytest.fixture(scope="module")
def site(linux_peer, module_lab):
    return Site(module_lab)


@pytest.fixture
def router(site):
    job = site.adapter.start("router", router_command(site.lab))
    try:
        site.routes()
        yield job
    finally:
        outcome = job.stop()
        print(outcome.output)
    assert outcome.status == 0


def test_the_router_forwards_through_an_sm_restart_and_a_cable_pull(site, router):
    for address in "198.18.0.2", "2001:db8::2":
        for size in 56, 1400:
            ping_without_loss(site.ethernet, f"-s{size} {address}")
    # The largest datagram, which the router answers itself.
    ping_without_loss(site.peer, "-Mdo -s2016 198.18.0.1")

    site.opensm.stop()
    site.start_opensm()
    site.peer.until(f"saquery --smkey 1 --mgid {BROADCAST} MCMR | grep -q 5eef:1000:10", SLOW)
    site.routes()

    site.adapter.run("ip link set cable0 down")
    router.wait_for("verbs:lab0/1 has no link; check the cable", SLOW)
    assert not site.ethernet.succeeds("ping -n -c1 -W1 198.18.0.2")
    site.adapter.run("ip link set cable0 up")
    site.routes()


def test_neither_the_kernels_leave_nor_ours_silences_the_other(site, router):
    def bring_up_ib0():
        site.adapter.run("ip link set ib0 up; ip address replace 198.18.0.3/24 dev ib0")
        site.peer.wait_reachable("198.18.0.3", SLOW)

    def stays_in_broadcast_group():
        return all(site.in_broadcast_group() for _ in range(5))

    bring_up_ib0()
    wait_until(lambda: site.kernel_joins() >= 3, "joins through the kernel", SLOW, interval=0.5)
    site.routes()
    site.adapter.run("ip link set ib0 down")
    assert stays_in_broadcast_group()
    site.routes()

    bring_up_ib0()
    router.stop()
    assert stays_in_broadcast_group()

    site.adapter.run("ip link set ib0 down; ip address flush dev ib0")
    wait_until(lambda: not site.in_broadcast_group(), "the last user's leave", SLOW)


def test_stock_testpmd_answers_linux_on_two_queues(site):
    vdev = ipoib("verbs:lab0/1", ip="198.18.0.4/24")
    testpmd = site.adapter.start(
        "testpmd",
        f"LD_LIBRARY_PATH={built('libipath.so').parent} dpdk-testpmd {EAL} -d {plug_in(site.lab)}"
        f" --vdev {vdev} -- --forward-mode=icmpecho --rxq=2 --txq=2 --total-num-mbufs=4096"
        " --no-mlockall --stats-period=1000",
    )
    try:
        site.peer.wait_reachable("198.18.0.4", SLOW)
        ping_without_loss(site.peer, "-s1400 198.18.0.4")
    finally:
        output = testpmd.stop().output
        print(output)
    assert int(re.findall(r"TX-packets: (\d+)", output)[-1]) > PINGS


def test_each_set_up_fault_is_one_message_with_its_remedy(site):
    def refusal(prefix="", link="verbs:lab0/1"):
        outcome = site.adapter.attempt(f"{prefix} {router_command(site.lab, link)}", SLOW)
        assert outcome.status == 1
        (line,) = [line for line in outcome.output.splitlines() if line.startswith("ipoib-fwd")]
        return line

    assert re.search("no RDMA device called mlx5_0; use one of lab0", refusal(link="verbs:mlx5_0/1"))

    no_memlock = "ulimit -l 256; setpriv --bounding-set=-ipc_lock"
    assert re.search("memlock limit is 256 KiB.*ulimit -l unlimited", refusal(no_memlock))

    no_access = "chmod 0 /dev/infiniband/umad0; setpriv --bounding-set=-dac_override"
    assert re.search("Permission denied; give this user .* /dev/infiniband/umad", refusal(no_access))

    # Soft-RoCE takes the InfiniBand device's place, so this is the guest's last use.
    site.adapter.run("rmmod iblab; modprobe rdma_rxe; rdma link add rxe0 type rxe netdev eth0")
    assert re.search("Ethernet mode.*LINK_TYPE_P1=IB", refusal(link="verbs:rxe0/1"))


def test_the_conformance_suite(linux_peer, lab):
    guest = Guest(lab, cable(lab), ["--mem=1536"])
    guest.start("opensm", "opensm --sweep 2")
    links = "IPATH_CONFORMANCE_LINKS='verbs:lab0/1 verbs:lab1/1'"
    output = guest.run(f"{links} {built('test_conformance')}", timeout=3 * SLOW)
    print(output)
    assert re.search(r"OK \] Adapter/Conformance.CarriesEverySizeUpToTheMtu/verbs", output)
