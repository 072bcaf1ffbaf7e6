"""What we are compared with: net_memif, and DPDK's l3fwd on it."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import BUILD, DpdkProcess, Lab, run
from harness.flows import SINK, End, Flow, receive, send
from harness.traffic import Traffic

EXAMPLES = Path("/usr/share/dpdk/examples")
LINK_PORT, ETHERNET_PORT = 0, 1


@dataclass(frozen=True)
class Memif:
    """net_memif's settings. The server must start first; only a client can do without copying."""

    ring_bits: int = 10
    zero_copy: bool = False

    def __str__(self) -> str:
        return f"rsize={self.ring_bits}" + ",zero-copy" * self.zero_copy

    def ends(self, lab: Lab) -> tuple[End, End]:
        """The server and the client."""
        vdev = f"net_memif0,socket={lab.path('memif.sock')},socket-abstract=no,rsize={self.ring_bits}"
        client = End([f"{vdev},role=client"])
        if self.zero_copy:
            client = End([f"{vdev},role=client,zero-copy=yes"], ["--single-file-segments"])
        return End([f"{vdev},role=server"]), client


# Each is tried in every round, and the best is reported.
MEMIF_SETTINGS = (Memif(8), Memif(10), Memif(12), Memif(10, zero_copy=True))


def l3fwd_program() -> Path:
    """Builds l3fwd from dpdk-doc, less its demand for checksum offload, which virtual ports lack."""
    folder = BUILD / "l3fwd"
    program = folder / "build" / "l3fwd-shared"
    if not program.exists():
        shutil.copytree(EXAMPLES / "l3fwd", folder, dirs_exist_ok=True)
        main = folder / "main.c"
        main.write_text(main.read_text().replace("RTE_ETH_RX_OFFLOAD_CHECKSUM", "0"))
        compiler = f"cc -I{EXAMPLES / 'common'}"
        # LDFLAGS come last on its one command line, and so override the -march of libdpdk.pc.
        run(["make", "-C", folder, f"CC={compiler}", "LDFLAGS=-march=native"], timeout=600).check()
    return program


def l3fwd(lab: Lab, link: End, ethernet: str, routes: Mapping[str, int], **settings: Any) -> DpdkProcess:
    arguments = ["-p3", "--config=(0,0,0),(1,0,0)", "--parse-ptype"]
    for version in (4, 6):
        rules = [
            f"R{prefix} {port}\n" for prefix, port in routes.items() if (":" in prefix) == (version == 6)
        ]
        arguments.append(f"--rule_ipv{version}={lab.write('routes', ''.join(rules))}")
    vdevs = [*link.vdevs, ethernet]
    process = DpdkProcess(
        lab, "l3fwd", l3fwd_program(), arguments, vdevs=vdevs, eal=link.eal, lcores=1, **settings
    )
    process.wait_for("entering main loop")
    return process


# l3fwd reads IPv6 addresses only in full.
ROUTES = {
    "198.18.0.0/24": LINK_PORT,
    "198.18.1.0/24": ETHERNET_PORT,
    "2001:0db8:0000:0000:0000:0000:0000:0000/64": LINK_PORT,
    "2001:0db8:0001:0000:0000:0000:0000:0000/64": ETHERNET_PORT,
}


def l3fwd_to_ethernet(lab: Lab, memif: Memif, traffic: Traffic, **settings: Any) -> Flow:
    """testpmd -> memif -> l3fwd -> net_null."""
    server, client = memif.ends(lab)
    send(lab, server, traffic, **settings)
    return Flow(l3fwd(lab, client, SINK, ROUTES, core=1, **settings), ETHERNET_PORT, "opackets").established()


def l3fwd_to_memif(lab: Lab, memif: Memif, traffic: Traffic, **settings: Any) -> Flow:
    """net_pcap -> l3fwd -> memif -> testpmd."""
    server, client = memif.ends(lab)
    flow = receive(lab, server, **settings)
    l3fwd(lab, client, traffic.replay(lab), ROUTES, core=0, **settings)
    return flow.established()
