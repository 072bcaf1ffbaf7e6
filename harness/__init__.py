"""Runs real programs for the system tests, the demo and the benchmark.

with Lab() as lab:
    link = lab.shm_link()
    sender = Testpmd(lab, "sender", [ipoib(link, ip="198.18.0.1/24")], forward="txonly", core=0)
    sender.wait_link_up()
    sender.command("start")
"""

from harness.dpdk import DpdkProcess, Testpmd, af_packet, ipoib
from harness.guest import Guest
from harness.host import Host, Namespace
from harness.lab import Lab
from harness.paths import BUILD, ROOT, SHARED, built
from harness.process import Failure, Outcome, Process, run, wait_until
from harness.router import Router, TapHost

__all__ = [
    "BUILD",
    "ROOT",
    "SHARED",
    "DpdkProcess",
    "Failure",
    "Guest",
    "Host",
    "Lab",
    "Namespace",
    "Outcome",
    "Process",
    "Router",
    "TapHost",
    "Testpmd",
    "af_packet",
    "built",
    "ipoib",
    "run",
    "wait_until",
]
