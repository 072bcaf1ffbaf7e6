"""ipath-fabric as a program, with stock testpmd on its ports."""

import os
import signal
from pathlib import Path

import pytest

from harness import DpdkProcess, Namespace, Testpmd, af_packet, built, ipoib, run
from harness.fabric import Fabric
from harness.traffic import Traffic


def sink(lab, link, host):
    testpmd = Testpmd(lab, f"sink{host}", [ipoib(link, ip=f"198.18.0.{host}/24")], forward="rxonly", core=1)
    testpmd.wait_link_up()
    testpmd.command("start")
    return testpmd


def source(lab, link, hosts):
    """Sends to each of the hosts in turn, from its port 1, as fast as it can."""
    traffic = Traffic("198.18.0.1", [f"198.18.0.{host}" for host in hosts], [1000])
    testpmd = Testpmd(lab, "source", [traffic.replay(lab), ipoib(link, ip="198.18.0.1/24")], core=1)
    testpmd.wait_link_up(1)
    testpmd.command("start")
    return testpmd


def wait_for_more(testpmd, packets=5000):
    goal = testpmd.stats()["ipackets"] + packets
    testpmd.until(lambda: testpmd.stats()["ipackets"] >= goal, f"{packets} more packets")


@pytest.mark.parametrize("lcores", [1, 2])
def test_a_slow_receiver_gets_all_that_entered_the_switch(lab, lcores):
    fabric = Fabric(lab, lcores=lcores)
    receiver = sink(lab, fabric.link, 2)
    sender = source(lab, fabric.link, [2])
    # Sharing a core, they take turns, so the rings fill.
    fabric.until(lambda: fabric.switch_ports()[1]["tx_queued"], "packets to queue")
    wait_for_more(receiver)
    sender.command("stop")

    def on_the_way():
        return sender.stats(1)["opackets"] - receiver.stats()["ipackets"]

    receiver.until(lambda: on_the_way() <= 0, "the last packet")
    assert fabric.switch_drops() == receiver.drops() == {}
    assert fabric.stop().status == 0
    assert not Path(fabric.link.removeprefix("shm:")).exists()


def test_traffic_outlives_a_frozen_port_and_a_restart(lab):
    fabric = Fabric(lab)
    frozen, live = sink(lab, fabric.link, 2), sink(lab, fabric.link, 3)
    source(lab, fabric.link, [2, 3])
    wait_for_more(frozen)

    frozen.signal(signal.SIGSTOP)
    fabric.until(lambda: (1, "tx_drop_queue_stalled") in fabric.switch_drops(), "drops at the frozen port")
    wait_for_more(live)
    assert not [name for port, name in fabric.switch_drops() if port == 2]
    frozen.signal(signal.SIGCONT)
    wait_for_more(frozen)

    fabric.kill()
    live.until(lambda: not live.link_up(), "link down")
    Fabric(lab, link=fabric.link)
    wait_for_more(live)
    wait_for_more(frozen)


@pytest.mark.parametrize("lcores", [1, 2])
def test_an_idle_switch_sleeps(lab, lcores):
    fabric = Fabric(lab, lcores=lcores)

    def naps():
        lines = (
            line for task in Path(f"/proc/{fabric.pid}/task").iterdir() for line in (task / "status").open()
        )
        return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt"))

    def seconds_used():
        return sum(map(int, Path(f"/proc/{fabric.pid}/stat").read_text().split()[13:15])) / os.sysconf(
            "SC_CLK_TCK"
        )

    goal, used = naps() + 500 * lcores, seconds_used()
    fabric.until(lambda: naps() >= goal, "half a second of naps")
    assert seconds_used() - used < 0.2


@pytest.mark.root
@pytest.mark.parametrize("wire_mtu, ib_mtu", [(1500, 1024), (4181, 2048), (4182, 4096)])
def test_a_cable_has_the_mtu_that_its_wire_allows(lab, wire_mtu, ib_mtu):
    host = Namespace(lab, "wire")
    host.run(f"ip link add wire0 mtu {wire_mtu} up type veth peer wire1 mtu {wire_mtu}; ip link set wire1 up")
    fabric = Fabric(lab, [af_packet("wire0"), af_packet("wire1", 1)], sm=False, namespace=host)
    fabric.wait_for("port 2: .* is up")
    assert [port["mtu"] for port in fabric.switch_ports().values()] == [ib_mtu, ib_mtu]
    assert (f"the InfiniBand MTU is {ib_mtu}" in fabric.output()) == (ib_mtu < 4096)


def test_mistakes_are_explained(lab):
    path = Fabric(lab).link.removeprefix("shm:")
    for arguments, message in [
        (["--listen", path], f"another process already listens at {path}"),
        (["--listen", lab.write("notes", "precious")], "is not a socket"),
        (
            ["--listen", lab.path("socket"), "--cable", "net_nonsense0"],
            'cannot open the device "net_nonsense0"',
        ),
        (["--listen", path, "--sm", "maybe"], "maybe not in {on,off}"),
        ([], "--listen is required"),
    ]:
        outcome = DpdkProcess(lab, "mistaken", built("ipath-fabric"), arguments).wait()
        assert outcome.status > 0 and message in outcome.output, outcome.output
    assert "--cable ETHDEV" in run([built("ipath-fabric"), "--help"]).check()
