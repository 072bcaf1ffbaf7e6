"""Debian's OpenSM and diagnostics on the host, as ports of an shm fabric."""

import re
import signal
from pathlib import Path

from harness.lab import Lab
from harness.paths import built
from harness.process import Command, Process, run
from harness.sanitizers import preload

DEFAULT_PARTITION = "Default=0x7fff,ipoib:ALL=full;"


def ipath_run(link: str, wait: int = 0) -> Command:
    """A prefix for a libibumad program, which makes it a port on `link`."""
    return [*preload(), built("ipath-run"), "--link", link, f"--wait={wait}", "--"]


def on_fabric(link: str, script: str) -> str:
    """The output of a script that runs, as one Active port, libibumad programs that must succeed."""
    return run([*ipath_run(link, wait=30), "bash", "-ec", script]).check()


class OpenSm(Process):
    """`settings` are lines of its configuration file. Its log, `output()`, is written line by line.

    One that is given the `folder` of an earlier one knows the LIDs that that one gave out.
    """

    def __init__(
        self,
        lab: Lab,
        link: str,
        partitions: str = DEFAULT_PARTITION,
        folder: Path | None = None,
        **settings: object,
    ) -> None:
        folder = folder or lab.path("opensm")
        folder.mkdir(exist_ok=True)
        self._partitions = lab.write("partitions.conf", partitions + "\n")
        settings |= {"log_file": "stdout", "force_log_flush": "TRUE", "dump_files_dir": folder}
        settings |= {"partition_config_file": self._partitions}
        config = lab.write("opensm.conf", "".join(f"{key} {value}\n" for key, value in settings.items()))
        command: Command = ["env", f"OSM_CACHE_DIR={folder}", *ipath_run(link), "opensm", "-F", config]
        super().__init__("opensm", command, lab.path("opensm.log"))
        lab.adopt(self)

    def set_partitions(self, partitions: str) -> None:
        """Returns once the subnet has been swept with them."""
        self._partitions.write_text(partitions + "\n")
        since = self.mark()
        self.signal(signal.SIGHUP)
        self.wait_for("SUBNET UP", since=since)

    def errors(self) -> list[str]:
        return re.findall(r"^.*\bERR\b.*$", self.output(), re.M)
