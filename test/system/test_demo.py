"""./dev demo shows what it promises, and leaves nothing behind."""

import re
import signal
import sys
from pathlib import Path

import pytest

from harness import ROOT, run

pytestmark = pytest.mark.root


@pytest.fixture
def demo(lab):
    """The demo with a temporary folder of its own, which gives away whatever it leaves."""
    folder = lab.path("tmp")
    folder.mkdir()
    process = lab.start("demo", ["env", "-C", ROOT, f"TMPDIR={folder}", sys.executable, "-m", "harness.demo"])
    first_lab = process.until(lambda: next(folder.glob("ipath.*"), None), "its lab")
    yield process
    assert list(folder.iterdir()) == []
    assert first_lab.name not in run(["ip", "netns"]).check()
    assert run(["grep", "-ls", folder, *Path("/proc").glob("[0-9]*/environ")]).output == ""


def test_linux_tools_cross_the_router_and_a_packet_rate_follows(demo):
    output = demo.wait(timeout=180).check()
    assert output.count("3 packets transmitted, 3 received") == 2
    assert re.search(r"from 198\.18\.1\.2: icmp_seq=1 ttl=63", output)
    assert re.search(r"from 2001:db8:1::2: icmp_seq=1 ttl=63", output)
    assert re.search(r"^ 1  198\.18\.0\.1 .*\n 2  198\.18\.1\.2 ", output, re.M)
    assert re.search(r" [1-9][\d.]* [MG]bits/sec +receiver", output)
    assert float(re.search(r"([\d.]+) Mpps", output)[1]) > 0.1


def test_ctrl_c_cleans_up(demo):
    demo.wait_for(r"ib-host\$ ping")
    demo.signal(signal.SIGINT)
    assert demo.wait().status == 128 + signal.SIGINT
