"""ipoib-fwd, and a Linux host on either side of it."""

import json
import re
from pathlib import Path
from typing import Any

from harness.dpdk import DpdkProcess, Testpmd, ipoib
from harness.host import Namespace
from harness.lab import Lab
from harness.paths import built
from harness.process import TIMEOUT, Failure, Outcome, run


class Router(DpdkProcess):
    """ipoib-fwd. `config` is its TOML without [control], which is added to keep the socket in the lab."""

    def __init__(
        self, lab: Lab, config: str, *, name: str = "router", core: int = 1, **settings: Any
    ) -> None:
        self.socket = lab.path("control.sock")
        self.config = lab.path(f"{name}.toml")
        self.write_config(config)
        super().__init__(lab, name, built("ipoib-fwd"), ["--config", self.config], core=core, **settings)
        self.until(self.socket.exists, "its control socket")

    def write_config(self, config: str) -> None:
        self.config.write_text(f'{config}\n[control]\nsocket = "{self.socket}"\n')

    def command(self, *words: str | Path) -> Outcome:
        return run([built("ipoib-fwd"), *words, "--socket", self.socket])

    def show(self, what: str) -> Any:
        return json.loads(self.command("show", what, "--json").check())

    def check_accounts(self) -> None:
        """Waits for a moment when each packet received has been forwarded, delivered or dropped by name."""

        def balanced() -> bool:
            [sums] = self.show("accounts")
            return bool(sums["received"] == sums["forwarded"] + sums["local"] + sums["dropped"])

        self.until(balanced, "its accounts to balance")

    def stop_cleanly(self, timeout: float = TIMEOUT) -> None:
        """Fails unless it ends with every packet accounted for and every mbuf back."""
        self.stop(timeout).check()
        received, *fates = map(int, re.findall(r"\d+", self.wait_for("stopped: received .*")[0]))
        if received != sum(fates):
            raise Failure(f"{self.name} received {received} packets, and accounts for {sum(fates)}")


class TapHost(Namespace):
    """Linux on InfiniBand: testpmd joins net_ipoib to the tap ib0, which has the same MAC."""

    def __init__(
        self,
        lab: Lab,
        link: str,
        addresses: list[str],
        gateways: list[str] | None = None,
        *,
        name: str = "ib-host",
        mac: str = "02:1b:00:00:00:01",
        core: int = 0,
        **device_arguments: Any,
    ) -> None:
        super().__init__(lab, name)
        vdevs = [ipoib(link, mac=mac, **device_arguments), f"net_tap0,iface=ib0,mac={mac}"]
        self.testpmd = Testpmd(lab, name, vdevs, core=core, namespace=self)
        self.testpmd.command("start")
        self.configure("ib0", addresses, gateways)


def attach_to_tap(host: Namespace, interface: str, addresses: list[str], gateways: list[str]) -> None:
    """Makes `host` the Ethernet neighbour of a router that runs in it with net_tap0,iface=INTERFACE."""
    # The kernel's side of a tap starts with the MAC, and so the link-local address, of DPDK's side.
    host.run(f"ip link set {interface} down\nip link set {interface} address 02:e0:00:00:00:02")
    host.configure(interface, addresses, gateways)
