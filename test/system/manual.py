"""The code blocks of the README and the manual, and a machine to type their commands on."""

import re
import signal
from dataclasses import dataclass

from overlay import Overlay

from harness import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "doc").glob("*.md"))]
PARTS = re.compile(
    r"^#+ (?P<heading>[^\n]*)"
    r"|^(?:<!-- (?P<mark>[^\n]*) -->\n)?(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^ *```$"
    r"|(?<=\n\n) {4}(?P<indented>[^\n]*)",
    re.M | re.S,
)

# Programs that keep running, and what each has printed by the time that a reader types the next command.
SERVERS = {
    r"dpdk-testpmd ": r"start packet forwarding|testpmd> ",
    r"ipath-fabric ": r"is listening at",
    r"ipoib-fwd .*--config": r"ready: ",
    r"ipath-run .* opensm": r"Entering MASTER state",
    r"ipath-rping .* -s\b": r"Selected IOVA mode",
    r"ipath-perf .*--listen": r"waiting for a client",
}


@dataclass(frozen=True)
class Block:
    section: str  # PAGE#HEADING
    language: str
    text: str
    mark: str  # The HTML comment on the line above.

    def commands(self):
        lines = self.text.replace("\\\n", " ").splitlines()
        return [command for line in lines if (command := re.sub(r"(^|\s)# .*|&$", "", line).strip())]

    def file_name(self):
        """The name in a comment that is the whole first line."""
        named = re.match(r"(?:#|//) ([\w-]+\.\w+)\n", self.text)
        return named and named[1]


def blocks_of(name, text):
    heading = ""
    for part in PARTS.finditer(text):
        heading = part["heading"] or heading
        if not part["heading"]:
            text = part["indented"] or part["text"]
            yield Block(f"{name}#{heading}", part["language"] or "", text, part["mark"] or "")


class Machine:
    """Private mounts and a private network, in which the files under `staged` appear to be installed."""

    def __init__(self, lab, staged):
        self.lab = lab
        self.home = lab.path("home")
        self.home.mkdir()
        self.servers = []
        self._typed = []
        overlay = Overlay(staged, hidden=["/run", "/var/log", "/var/cache"])
        script = "mkdir /var/cache/opensm; ip link set lo up; echo ready; exec sleep infinity"
        holder = lab.start("machine", overlay.wrap(["unshare", "--net", "sh", "-ec", script]))
        holder.wait_for("ready")
        libraries = next(staged.rglob("libipath.so")).parent.relative_to(staged)
        self._shell = ["nsenter", f"--target={holder.pid}", "--mount", "--net", "env", "-C", self.home]
        self._shell += [f"LD_LIBRARY_PATH=/{libraries}", "stdbuf", "-o0", "bash", "-ec"]

    def type(self, command):
        ready = next((ready for server, ready in SERVERS.items() if re.match(server, command)), None)
        if not ready:
            self._typed.append(run([*self._shell, command], timeout=180).check())
            return
        self.servers.append(self.lab.start(command.split()[0], [*self._shell, f"exec {command}"]))
        self.servers[-1].wait_for(ready)

    def output(self):
        return "".join([*self._typed, *(server.output() for server in self.servers)])

    def interrupt_servers(self):
        """Each must have brought its IPoIB port up, and must end well."""
        for server in self.servers:
            if "net_ipoib0" in server.command_line:
                server.wait_for("net_ipoib0 is up")
        for server in reversed(self.servers):
            server.signal(signal.SIGINT)
            outcome = server.wait()
            # testpmd passes the signal on to itself.
            if outcome.status != -signal.SIGINT:
                outcome.check()
