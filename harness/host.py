"""Linux hosts that take shell commands."""

from abc import ABC, abstractmethod
from pathlib import Path

from harness.lab import Lab
from harness.process import TIMEOUT, Command, Outcome, Process, run, wait_until


class Host(ABC):
    @abstractmethod
    def attempt(self, script: str, timeout: float = TIMEOUT) -> Outcome:
        """Runs a script under `bash -e`."""

    def run(self, script: str, timeout: float = TIMEOUT) -> str:
        """The output of a script that must succeed."""
        return self.attempt(script, timeout).check()

    def succeeds(self, script: str, timeout: float = TIMEOUT) -> bool:
        return self.attempt(script, timeout).status == 0

    def until(self, script: str, timeout: float = TIMEOUT) -> None:
        """Repeats a script until it succeeds."""
        wait_until(lambda: self.succeeds(script, timeout), script, timeout, interval=0.1)

    def wait_reachable(self, address: str, timeout: float = TIMEOUT) -> None:
        self.until(f"ping -n -c1 -W1 {address}", timeout)

    def wait_listening(self, port: int) -> None:
        self.until(f"ss -Hltun sport = :{port} | grep -q .")


class Namespace(Host):
    """A network namespace with only its loopback up. Needs root."""

    def __init__(self, lab: Lab, name: str) -> None:
        self.lab = lab
        self.name = f"{lab.folder.name}.{lab.path(name).name}"
        lab.callback(run, ["ip", "netns", "delete", self.name])
        run(["ip", "netns", "add", self.name]).check()
        self.run("ip link set lo up")

    def wrap(self, command: Command) -> list[str | Path]:
        """The command that runs `command` in here."""
        return ["ip", "netns", "exec", self.name, *command]

    def attempt(self, script: str, timeout: float = TIMEOUT) -> Outcome:
        return run(self.wrap(["timeout", "-k1", str(timeout), "bash", "-ec", script]), timeout + 5)

    def start(self, name: str, command: Command) -> Process:
        return self.lab.start(name, self.wrap(command))

    def configure(self, interface: str, addresses: list[str], gateways: list[str] | None = None) -> None:
        """Brings an interface up, with addresses that work at once and default routes."""
        script = [f"ip link set {interface} up"]
        script += [f"ip address add {each} dev {interface}" + " nodad" * (":" in each) for each in addresses]
        script += [f"ip route add default via {each} dev {interface}" for each in gateways or []]
        self.run("\n".join(script))

    def add_cable_tap(self, name: str) -> str:
        """Makes a tap for af_packet(name) to plug into. Returns its other end, for a Guest's `cables`."""
        self.run(
            f"ip tuntap add {name} mode tap\n"
            f"ip link set {name} mtu 4200 addrgenmode none\n"
            f"ip link set {name} up"
        )
        return f"tap:{self.name}/{name}"
