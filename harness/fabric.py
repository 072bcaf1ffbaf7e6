"""ipath-fabric, the software switch."""

from collections.abc import Sequence
from typing import Any

from harness.dpdk import DpdkProcess
from harness.lab import Lab
from harness.paths import built


class Fabric(DpdkProcess):
    """A switch that ports join by link=`self.link`. Each of `cables` is a vdev."""

    def __init__(
        self, lab: Lab, cables: Sequence[str] = (), *, link: str = "", sm: bool = True, **settings: Any
    ) -> None:
        self.link = link or lab.shm_link()
        arguments = ["--listen", self.link.removeprefix("shm:"), "--sm", "on" if sm else "off"]
        arguments += [f"--cable={cable.partition(',')[0]}" for cable in cables]
        super().__init__(lab, "fabric", built("ipath-fabric"), arguments, vdevs=cables, **settings)
        self.wait_for("listening at")

    def switch_ports(self) -> dict[int, dict[str, Any]]:
        """The peer, the state and the counters of each outer port that has been used."""
        numbers = self.telemetry("/ipath/switch/ports")
        return {number: self.telemetry(f"/ipath/switch/port,{number}") for number in numbers if number}

    def switch_drops(self) -> dict[tuple[int, str], int]:
        """By port and name, those that are not zero."""
        counters = ((port, *each) for port, shown in self.switch_ports().items() for each in shown.items())
        return {(port, name): count for port, name, count in counters if "_drop_" in name and count}
