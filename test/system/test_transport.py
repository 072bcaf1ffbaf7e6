"""The verbs API between real processes: ipath-perf on shm, and every operation against Linux's transport."""

import re
import sys
from pathlib import Path

import pytest

from harness import Guest, Namespace, af_packet, run
from harness.dpdk import DpdkProcess
from harness.paths import built
from harness.perf import start_perf

ROUNDS = ["RC", "UC", "UD", "channel", "lossy RC", "lossy channel", "lossy UC"]


@pytest.mark.parametrize(
    ("operation", "size"),
    [("send", 64), ("send-imm", 5000), ("write", 65536), ("write-imm", 1), ("read", 9000), ("fetch-add", 8)],
)
def test_perf_measures_a_rate(lab, operation, size):
    server, client = start_perf(lab, ["--op", operation, "--size", str(size), "--seconds", "0.1"])
    found = re.search(rf"{operation} of {size} bytes: (\d+) operations", client.wait().check())
    assert int(found[1]) > 0
    server.wait().check()


def test_perf_measures_latency(lab):
    server, client = start_perf(lab, ["--op", "compare-swap", "--latency", "--seconds", "0.1"])
    least, median = re.search(r"least ([\d.]+), median ([\d.]+)", client.wait().check()).groups()
    assert 0 < float(least) <= float(median)
    server.wait().check()


def test_perf_names_the_operations_that_it_has():
    outcome = run([built("ipath-perf"), "--link", "shm:/unused", "--connect", "127.0.0.1:1", "--op", "poke"])
    assert outcome.status != 0
    assert "compare-swap" in outcome.output


@pytest.mark.root
def test_every_operation_works_both_ways_with_linux(lab, linux_peer):
    """In the guest the same program runs over libibverbs, so Linux's transport is the other end."""
    guest_socket, relay_socket = lab.path("guest.sock"), lab.path("relay.sock")
    guest = Guest(lab, [f"dgram:{guest_socket},{relay_socket}"])
    host = Namespace(lab, "host")
    host.run("ip link add ours mtu 4200 type veth peer name relay mtu 4200")
    for interface in ("ours", "relay"):
        host.run(f"ip link set {interface} addrgenmode none; ip link set {interface} up")
    script = Path(__file__).with_name("lossy_cable.py")
    relay = host.start("relay", [sys.executable, script, "relay", guest_socket, relay_socket])
    relay.wait_for("relaying")

    program = built("transport_peer")
    eal = "--no-huge -m 96 --no-pci --no-shconf --no-telemetry"
    theirs = guest.start("peer", f"{program} {eal} -- verbs:lab0/1 off {lab.folder} linux ours")
    arguments = ["cable:net_af_packet0", "on", lab.folder, "ours", "linux"]
    ours = DpdkProcess(lab, "peer", program, arguments, vdevs=[af_packet("ours")], namespace=host)

    outcomes = ours.wait(300), theirs.wait(120)
    for outcome in outcomes:
        assert re.findall("^passed (.*)", outcome.output, re.M) == ROUNDS, [each.output for each in outcomes]
        outcome.check()
    for side in ("host", "guest"):
        assert f"dropped one from the {side}" in relay.output()
    assert re.search("^rc_retries", outcomes[0].output, re.M)
