"""The harness keeps its promises, on which the other tests' verdicts rest."""

import re
from pathlib import Path

import pytest

from harness import Failure, Guest, Lab, Namespace, Testpmd, run


def test_a_lab_leaves_nothing_behind_and_shows_its_logs():
    with pytest.raises(Failure, match="waited") as caught, Lab() as lab:
        sleeper = lab.start("sleeper", ["sh", "-c", "echo asleep; exec sleep 600"])
        sleeper.wait_for("asleep")
        sleeper.wait_for("awake", timeout=0.1)
    assert "\nasleep" in caught.value.__notes__[0]
    assert not Path(f"/proc/{sleeper.pid}").exists()
    assert not lab.folder.exists()


def test_waiting_ends_with_the_process(lab):
    with pytest.raises(Failure, match="ended with status 3"):
        lab.start("quitter", ["sh", "-c", "exit 3"]).wait_for("never")


def test_testpmd_and_telemetry_agree(lab):
    testpmd = Testpmd(lab, "null", ["net_null0"], forward="rxonly")
    testpmd.command("start")
    testpmd.until(lambda: testpmd.stats()["ipackets"], "packets")
    testpmd.command("stop")
    assert f"RX-packets: {testpmd.stats()['ipackets']} " in testpmd.command("show port stats 0")
    assert testpmd.stop().status == 0


def test_a_prompt_is_seen_through_what_other_threads_print():
    torn = "tipath: net_ipoib0 is up: LID 2\n\nPort 0: link state change event\nestpmd> "
    assert re.search(Testpmd.PROMPT, torn)
    assert not re.search(Testpmd.PROMPT, "testpmd: create a new mbuf pool\n")


@pytest.mark.root
def test_a_namespace_ends_with_its_lab():
    with Lab() as lab:
        host = Namespace(lab, "host")
        assert host.name in run(["ip", "netns"]).check()
    assert host.name not in run(["ip", "netns"]).check()


def test_a_guest_reports_output_and_status(linux_peer, lab):
    guest = Guest(lab, [Namespace(lab, "wire").add_cable_tap("cable0")])
    assert guest.run("ls /sys/class/infiniband") == "lab0\n"
    assert guest.attempt("exit 7").status == 7
    job = guest.start("sleeper", "echo asleep; sleep 600")
    job.wait_for("asleep")
    assert job.stop().status == 143
