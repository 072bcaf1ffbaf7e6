"""A QEMU guest with Linux's own InfiniBand stack: linux-peer, from the outside test data."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from harness.host import Host
from harness.lab import Lab
from harness.paths import BUILD, ROOT, SHARED
from harness.process import TIMEOUT, Outcome, Process, wait_until

LINUX_PEER = SHARED / "linux-peer"


class GuestShell(Host):
    """A guest, as the process whose input and output are those of its root shell."""

    def __init__(self, shell: Process) -> None:
        self.shell = shell

    def attempt(self, script: str, timeout: float = TIMEOUT) -> Outcome:
        since = self.shell.mark()
        command = f"timeout -k1 {timeout} bash -ec {shlex.quote(script)} </dev/null 2>&1"
        self.shell.write(f'{command}; echo "[status $? at {since}]"\n')
        end = self.shell.wait_for(rf"\[status (\d+) at {since}\]\n", timeout + TIMEOUT, since)
        return Outcome(script, int(end[1]), end.string[: end.start()])

    def start(self, name: str, script: str) -> "GuestJob":
        """Runs a script in the background. It ends with the guest at the latest."""
        return GuestJob(self, name, script)

    def serve(self, script: str) -> "GuestJob":
        """Starts a server of the RDMA CM's, and returns once it listens."""
        job = self.start("server", script)
        self.run("until rdma resource show cm_id | grep -q LISTEN; do sleep 0.1; done", 3 * TIMEOUT)
        return job


class Guest(GuestShell):
    """A root shell in a guest. It boots in the background, and the first command waits for it.

    `cables` and `eth` are linux-peer's links, such as Namespace.add_cable_tap returns. The guest reads the
    host's files, but for /tmp and /run outside the checkout;
    it can write `share`, by default the lab's folder.
    """

    def __init__(
        self,
        lab: Lab,
        cables: Sequence[str] = (),
        options: Sequence[str] = (),
        *,
        name: str = "guest",
        eth: str | None = None,
        share: Path | None = None,
        lifetime: float = 1800,
    ) -> None:
        links = [f"--cable={cable}" for cable in cables] + [f"--eth={eth}"] * (eth is not None)
        settings = ["--stdin", "--quiet", f"--timeout={lifetime}", f"--share={share or lab.folder}"]
        super().__init__(lab.start(name, [LINUX_PEER / "run", *settings, *links, *options, "--", "bash"]))
        self._reveal_checkout()

    def _reveal_checkout(self) -> None:
        """A guest has its own /tmp, /run and parts of /var, and the checkout may be under the host's."""
        script = ["mkdir /run/host-root", "mount --bind / /run/host-root"]
        for path in (shlex.quote(str(each)) for each in (ROOT, BUILD)):
            script += [f"[ -e {path} ] || {{ mkdir -p {path}; mount --bind /run/host-root{path} {path}; }}"]
        self.shell.write("\n".join(script) + "\n")


class GuestJob:
    def __init__(self, guest: GuestShell, name: str, script: str) -> None:
        self._guest = guest
        self._script = script
        self._files = f"/tmp/{name}.{guest.shell.mark()}"
        # The shell outlives a signal to its group, so as to record the status.
        job = f"trap : INT TERM; stdbuf -oL bash -ec {shlex.quote(script)}; echo $? >{self._files}.status"
        self._group = int(guest.run(f"setsid bash -c {shlex.quote(job)} &>{self._files}.log & echo $!"))

    def output(self) -> str:
        return self._guest.run(f"cat {self._files}.log")

    def wait_for(self, pattern: str, timeout: float = TIMEOUT) -> re.Match[str]:
        what = f"{pattern!r} from {self._script}"
        return wait_until(lambda: re.search(pattern, self.output(), re.M), what, timeout, interval=0.2)

    def wait(self, timeout: float = TIMEOUT) -> Outcome:
        status = f"{self._files}.status"
        found = self._guest.run(f"until [ -s {status} ]; do sleep 0.2; done; cat {status}", timeout)
        return Outcome(self._script, int(found), self.output())

    def stop(self) -> Outcome:
        self._guest.attempt(f"kill -- -{self._group}")
        return self.wait()
