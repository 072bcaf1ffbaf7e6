"""Stock dpdk-testpmd on net_ipoib, given only link= and ip=."""

import re
import time

import pytest

from harness import Testpmd, ipoib

# txonly's stock packets go from the first address to the second.
ROLES = {"sender": ("198.18.0.1/24", "txonly", 0), "receiver": ("198.18.0.2/24", "rxonly", 1)}


def start(lab, link, role):
    address, forward, core = ROLES[role]
    options = ["--auto-start", "--no-flush-rx"]
    return Testpmd(lab, role, [ipoib(link, ip=address)], options, forward=forward, core=core)


def start_both(lab, link, first):
    return {role: start(lab, link, role) for role in sorted(ROLES, key=lambda role: role != first)}


def wait_for_more(receiver, packets, timeout=60):
    goal = receiver.stats()["ipackets"] + packets
    receiver.until(lambda: receiver.stats()["ipackets"] > goal, f"{packets} more packets", timeout)


def mbufs_in_use(testpmd):
    pattern = r"<mb_pool_0>.*? size=(\d+).*?total_cache_count=(\d+).*?common_pool_count=(\d+)"
    size, cached, free = map(int, re.search(pattern, testpmd.command("dump_mempool"), re.S).groups())
    return size - cached - free


@pytest.mark.parametrize("first, packets", [("receiver", 1_000_000_000), ("sender", 10_000_000)])
def test_every_accepted_packet_arrives(lab, first, packets):
    ends = start_both(lab, lab.shm_link(), first)
    sender, receiver = ends["sender"], ends["receiver"]
    wait_for_more(receiver, packets, timeout=600)
    sender.command("stop")
    sent = sender.stats()
    assert sender.drops() == {}
    receiver.until(lambda: receiver.stats()["ipackets"] >= sent["opackets"] or receiver.drops(), "the rest")
    assert receiver.drops() == {}
    received = receiver.stats()
    assert (received["ipackets"], received["ibytes"]) == (sent["opackets"], sent["obytes"])


@pytest.mark.parametrize("victim", ROLES)
@pytest.mark.parametrize("first", ROLES)
def test_traffic_is_back_within_two_seconds_of_a_restart(lab, first, victim):
    link = lab.shm_link()
    ends = start_both(lab, link, first)
    wait_for_more(ends["receiver"], 100_000)
    ends[victim].kill()
    ends[victim] = start(lab, link, victim)
    started = time.monotonic()
    wait_for_more(ends["receiver"], 100_000)  # More than the dead sender can have left in a ring.
    assert time.monotonic() - started < 2


def test_a_stop_in_mid_flow_returns_every_mbuf(lab):
    ends = start_both(lab, lab.shm_link(), "receiver")
    wait_for_more(ends["receiver"], 100_000)
    for testpmd in ends.values():
        testpmd.command("stop")
        testpmd.command("port stop all")
        assert mbufs_in_use(testpmd) == 0
        assert testpmd.quit().status == 0


@pytest.mark.parametrize(
    "arguments, place, choices",
    [
        ("ip=198.18.0.1/24", "link", "shm:"),
        ("link=wifi:0", "link=wifi:0", "shm:"),
        ("link={link},colour=red", "colour=red", "gateway"),
        ("link={link},mode=fast", "mode=fast", "datagram or connected"),
        ("link={link},ip=198.18.0.1/33", "ip=198.18.0.1/33", "32"),
        ("link={link},pkey=0x8000", "pkey=0x8000", "0x8001"),
        ("link={link},mtu=20", "mtu=20", "68 to"),
        ("link={link},crc=maybe", "crc=maybe", "off"),
        ("link={link},sm=yes", "sm=yes", "auto"),
        ("link={link},mac=01:00:5e:00:00:01", "mac=01:00:5e:00:00:01", "unicast"),
        ("link={link},ip=198.18.0.1/24,gateway=198.18.9.1", "gateway=198.18.9.1", "ip="),
    ],
)
def test_a_wrong_device_argument_gives_one_message(lab, arguments, place, choices):
    testpmd = Testpmd(lab, "testpmd", ["net_ipoib0," + arguments.format(link=lab.shm_link())])
    assert testpmd.ports() == []
    messages = [line for line in testpmd.output().splitlines() if "net_ipoib0: " in line]
    assert len(messages) == 1
    _, found, remedy = messages[0].partition(place)
    assert found and choices in remedy
