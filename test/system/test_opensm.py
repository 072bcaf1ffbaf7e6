"""Debian's unmodified OpenSM and diagnostics, run by ipath-run, as the judges of our switch and ports."""

import re
import signal

import pytest

from harness import Router, TapHost, Testpmd, ipoib, run
from harness.fabric import Fabric
from harness.opensm import DEFAULT_PARTITION, OpenSm, ipath_run, on_fabric

MEMBERS = "saquery --smkey 1 --mgid ff12:401b:ffff::ffff:ffff MCMR"


def guid(number):
    return f"0x02000000000000{number:02x}"


def router(lab, link, number, more=""):
    """A host that answers pings, and sleeps otherwise."""
    config = f'[[port]]\nname = "ib0"\nlink = "{link}"\nguid = "{guid(number)}"\n{more}\n'
    return Router(lab, config + f'addresses = ["198.18.0.{number}/24"]', name=f"host{number}")


def wait_for_members(link, *numbers):
    """Until the SA has these ports in the broadcast group."""
    for number in numbers:
        on_fabric(link, f"until {MEMBERS} | grep -q fe80::200:0:0:{number}; do sleep 0.2; done")


def test_opensm_brings_up_the_switch_and_its_ports_and_the_diagnostics_see_them(lab):
    fabric = Fabric(lab, sm=False)
    opensm = OpenSm(lab, fabric.link)
    for host in [router(lab, fabric.link, number) for number in (1, 2)]:
        host.wait_for("ib0 is up")

    # All as one port, because OpenSM takes many ports coming and going for a faulty switch.
    commands = ["ibstat", "ibnetdiscover", f"smpquery -G portinfo {guid(1)} 1", f"perfquery -G {guid(1)} 1"]
    commands += ["saquery -p", MEMBERS]
    script = "; echo ===; ".join(commands)
    status, topology, port, counters, paths, group = on_fabric(fabric.link, script).split("===\n")
    assert "State: Active" in status
    assert len(re.findall(r"^Switch\t", topology, re.M)) == 1
    assert len(re.findall(r"^Ca\t", topology, re.M)) == 4
    assert re.search(r"LinkState:\.+Active", port)
    assert int(re.search(r"PortRcvPkts:\.+(\d+)", counters)[1]) > 0
    # Five nodes make 25 paths, which take several RMPP segments.
    assert paths.count("PathRecord dump") == 25
    assert group.count("PortGid") == 2
    assert opensm.errors() == []


def test_a_port_that_comes_and_goes_quickly_is_activated_every_time(lab):
    fabric = Fabric(lab, sm=False)
    OpenSm(lab, fabric.link, sweep_interval=1)
    for _ in range(12):
        assert "State: Active" in on_fabric(fabric.link, "ibstat")


def test_ipath_run_passes_on_the_exit_status_and_explains_its_own_failures(lab):
    def outcome(link, *command):
        return run([*ipath_run(link), *command])

    alone = outcome(lab.shm_link(), "sh", "-c", "ibstat; exit 7")
    assert alone.status == 7
    assert "State: Down" in alone.output and "nothing is at the other end" in alone.output
    assert outcome(lab.shm_link(), "no-such-program").status == 127
    wrong = outcome("verbs:mlx5_0/1", "ibstat")
    assert wrong.status == 125 and "is not shm:PATH" in wrong.output


@pytest.mark.root
def test_traffic_loses_nothing_without_an_sm_and_groups_are_joined_again(lab):
    fabric = Fabric(lab, sm=False)
    first = OpenSm(lab, fabric.link)
    router(lab, fabric.link, 1)
    host = TapHost(lab, fabric.link, ["198.18.0.2/24"], guid=guid(2))
    host.wait_reachable("198.18.0.1")

    ping = host.start("ping", ["ping", "-nq", "-i0.05", "-W5", "-c720", "198.18.0.1"])
    first.stop()
    # Thirty seconds, as ping counts them.
    host.run("ping -nq -i0.5 -c61 198.18.0.1")
    second = OpenSm(lab, fabric.link, sm_priority=9)
    second.wait_for("SUBNET UP")
    wait_for_members(fabric.link, 1, 2)
    assert "720 received" in ping.wait().output

    standby = OpenSm(lab, fabric.link, sminfo_polling_timeout=500, polling_retry_number=2)
    standby.wait_for("Entering STANDBY state")
    second.signal(signal.SIGKILL)
    standby.wait_for("SUBNET UP")
    wait_for_members(fabric.link, 1, 2)
    router(lab, fabric.link, 3)
    host.wait_reachable("198.18.0.3")


@pytest.mark.root
def test_limited_members_reach_only_full_ones(lab):
    fabric = Fabric(lab, sm=False)
    OpenSm(lab, fabric.link, f"{DEFAULT_PARTITION}\nBlue=0x0b,ipoib:ALL=limited,{guid(1)}=full;")
    router(lab, fabric.link, 1, "pkey = 0x800b")
    hosts = [
        TapHost(
            lab,
            fabric.link,
            [f"198.18.0.{n}/24"],
            guid=guid(n),
            pkey="0x800b",
            mac=f"02:1b:00:00:00:0{n}",
            core=n,
        )
        for n in (2, 3)
    ]
    for host in hosts:
        host.wait_reachable("198.18.0.1")
    assert not hosts[0].succeeds("ping -n -c3 -i0.3 -W1 198.18.0.3")


def test_a_link_that_is_down_says_why_once_and_comes_up_when_that_is_put_right(lab):
    fabric = Fabric(lab, sm=False)
    testpmd = Testpmd(lab, "host", [ipoib(fabric.link, pkey="0x800b")])

    def says(pattern):
        return testpmd.wait_for(f"^.*down.*{pattern}.*$")[0]

    def partition(flags):
        opensm.set_partitions(f"{DEFAULT_PARTITION}\nBlue=0x0b{flags}:ALL=full;")

    reasons = [says("subnet manager")]
    opensm = OpenSm(lab, fabric.link)
    reasons.append(says("P_Key 0x800b"))
    partition("")
    reasons.append(says("broadcast group.*0x0600"))
    # 100 Gbit/s, on ports of 40.
    partition(",ipoib,rate=16")
    reasons.append(says("rate.*0x0200"))
    assert not testpmd.link_up()
    assert all(testpmd.output().count(reason) == 1 for reason in reasons)

    opensm.stop()
    opensm = OpenSm(lab, fabric.link, f"{DEFAULT_PARTITION}\nBlue=0x0b,ipoib:ALL=full;")
    testpmd.wait_link_up()
    opensm.set_partitions(DEFAULT_PARTITION)
    testpmd.until(lambda: not testpmd.link_up(), "link down")
    partition(",ipoib")
    testpmd.wait_link_up()
