"""DPDK programs: their EAL options, their telemetry, and stock dpdk-testpmd."""

import json
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.host import Namespace
from harness.lab import Lab
from harness.paths import built
from harness.process import TIMEOUT, Command, Failure, Outcome, Process
from harness.sanitizers import preload

CORES = sorted(os.sched_getaffinity(0))
LONGEST_REPLY = 65536


def cpu(core: int) -> int:
    """The CPU that stands for `core` among those that we may use."""
    return CORES[core % len(CORES)]


def ipoib(link: str, index: int = 0, **arguments: object) -> str:
    """A net_ipoib vdev. A list repeats its argument: ipoib(link, ip=[v4, v6], mode="connected")."""
    words = [f"net_ipoib{index}", f"link={link}"]
    for key, value in arguments.items():
        words += [f"{key}={each}" for each in (value if isinstance(value, list) else [value])]
    return ",".join(words)


def af_packet(interface: str, index: int = 0) -> str:
    """A net_af_packet vdev whose frames hold the largest InfiniBand packet."""
    return f"net_af_packet{index},iface={interface},blocksz=8192,framesz=8192,framecnt=2048"


def plug_in(lab: Lab, name: str = "librte_net_ipoib.so") -> Path:
    """A driver in the build, copied if it lies below a world-writable folder, where EAL refuses it."""
    library = built(name)
    if not any(folder.stat().st_mode & stat.S_IWOTH for folder in library.parents):
        return library
    folder = lab.enter_context(tempfile.TemporaryDirectory(prefix=".ipath.", dir=Path.home()))
    return Path(shutil.copy(library, folder))


class DpdkProcess(Process):
    """`program [EAL options] -- arguments`, with a runtime folder of its own and no hugepages unless asked.

    All its lcores share one core: two busy processes that both roam over two cores crawl.
    """

    def __init__(
        self,
        lab: Lab,
        name: str,
        program: str | Path,
        arguments: Command = (),
        *,
        vdevs: Sequence[str] = (),
        core: int = 0,
        lcores: int = 2,
        memory: int = 256,
        hugepages: bool = False,
        eal: Command = (),
        namespace: Namespace | None = None,
    ) -> None:
        self._lab = lab
        self._runtime = lab.path("run")
        self._runtime.mkdir()
        command: list[str | Path] = ["env", f"RUNTIME_DIRECTORY={self._runtime}"]
        options: list[str | Path] = [f"--lcores=(0-{lcores - 1})@{cpu(core)}", "--no-pci", f"-m{memory}"]
        options += ["--in-memory" if hugepages else "--no-huge", *eal]
        options += [f"--vdev={vdev}" for vdev in vdevs]
        # Our own programs are given by their path in the build; the others need the plug-in.
        if isinstance(program, str) and any(vdev.startswith("net_ipoib") for vdev in vdevs):
            command += [f"LD_LIBRARY_PATH={built('libipath.so').parent}"]
            options += ["-d", plug_in(lab)]
        command += [*preload(), "stdbuf", "-o0", program, *options, "--", *arguments]
        super().__init__(name, namespace.wrap(command) if namespace else command, lab.path(f"{name}.log"))
        lab.adopt(self)

    @cached_property
    def _telemetry(self) -> socket.socket:
        path = self.until(lambda: next(self._runtime.rglob("dpdk_telemetry.v2"), None), "telemetry")
        connection = self._lab.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.settimeout(TIMEOUT)
        self.until(lambda: connection.connect_ex(str(path)) == 0, "telemetry")
        connection.recv(LONGEST_REPLY)  # A greeting.
        return connection

    def telemetry(self, request: str) -> Any:
        """The answer to a request such as "/ethdev/stats,0"."""
        try:
            self._telemetry.send(request.encode())
            return json.loads(self._telemetry.recv(LONGEST_REPLY))[request.partition(",")[0]]
        except (OSError, json.JSONDecodeError) as error:
            raise Failure(f"{self.name} did not answer {request}: {error}") from None

    def ports(self) -> list[int]:
        """The ids of the ports that the application sees, which a cable's is not."""
        return list(self.telemetry("/ethdev/list"))

    def port_id(self, device: str) -> int:
        """The id of the port with a device name such as net_null0."""
        ports = self.ports()
        return next(port for port in ports if self._ask_port("info", port)["name"] == device)

    def _ask_port(self, what: str, port: int | None) -> dict[str, Any]:
        return dict(self.telemetry(f"/ethdev/{what},{self.ports()[0] if port is None else port}"))

    def stats(self, port: int | None = None) -> dict[str, int]:
        """ipackets, opackets, imissed and so on, of the first port unless one is named."""
        return {key: value for key, value in self._ask_port("stats", port).items() if isinstance(value, int)}

    def xstats(self, port: int | None = None) -> dict[str, int]:
        return self._ask_port("xstats", port)

    def drops(self, port: int | None = None) -> dict[str, int]:
        """The counters of drops and errors that are not zero."""
        counters = self.xstats(port).items()
        return {name: count for name, count in counters if count and ("drop" in name or "error" in name)}

    def link_up(self, port: int | None = None) -> bool:
        return bool(self._ask_port("link_status", port)["status"] == "UP")

    def wait_link_up(self, port: int | None = None, timeout: float = TIMEOUT) -> None:
        self.until(lambda: self.link_up(port), "link up", timeout)


class Testpmd(DpdkProcess):
    """Stock dpdk-testpmd at its prompt, with its ports started. It forwards after command("start")."""

    __test__ = False  # For pytest, which goes by the name.
    # It is written a byte at a time, so what other threads print can land inside it.
    PROMPT = r"(?:ipath: [^\n]*\n|\nPort \d+: [^\n]* event\n)*".join("testpmd> ")

    def __init__(
        self,
        lab: Lab,
        name: str,
        vdevs: Sequence[str],
        options: Sequence[str] = (),
        *,
        forward: str = "io",
        mbufs: int = 16384,
        **settings: Any,
    ) -> None:
        arguments = ["-i", f"--forward-mode={forward}", f"--total-num-mbufs={mbufs}", "--no-mlockall"]
        arguments += ["--disable-link-check", *options]
        super().__init__(lab, name, "dpdk-testpmd", arguments, vdevs=vdevs, **settings)
        self.wait_for(self.PROMPT)

    def command(self, line: str, timeout: float = TIMEOUT) -> str:
        """Types a line at the prompt, and returns what it printed."""
        since = self.mark()
        self.write(line + "\n")
        return self.wait_for(rf"\n((?s:.*?)){self.PROMPT}", timeout, since)[1]

    def quit(self) -> Outcome:
        self.write("quit\n")
        return self.wait()
