"""What we are compared with: net_memif, and DPDK's l3fwd on it."""

import hashlib
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.routes import Routes
from harness import BUILD, DpdkProcess, Failure, Lab, run
from harness.flows import End

EXAMPLES = Path("/usr/share/dpdk/examples")
LINK_PORT, ETHERNET_PORT = 0, 1


@dataclass(frozen=True)
class Memif:
    """net_memif's settings. The server must start first; only a client can do without copying."""

    ring_bits: int = 10
    zero_copy: bool = False
    sink_is_client: bool = False
    buffer: int = 0  # If not its default of 2048 bytes.

    @property
    def sizes(self) -> str:
        return f"rsize={self.ring_bits}" + f",bsize={self.buffer}" * (self.buffer > 0)

    def __str__(self) -> str:
        return self.sizes + ",zero-copy" * self.zero_copy + " sink" * self.sink_is_client

    def ends(self, lab: Lab) -> tuple[End, End]:
        """The server and the client."""
        vdev = f"net_memif0,socket={lab.path('memif.sock')},socket-abstract=no,{self.sizes}"
        client = End([f"{vdev},role=client"])
        if self.zero_copy:
            client = End([f"{vdev},role=client,zero-copy=yes"], ["--single-file-segments"])
        return End([f"{vdev},role=server"]), client


# Each is tried in every round, and the best is reported.
MEMIF_SETTINGS = (Memif(8), Memif(10), Memif(12), Memif(10, zero_copy=True))
# Between two applications, either end can be the one that does not copy.
MEMIF_PAIR_SETTINGS = (*MEMIF_SETTINGS, Memif(10, zero_copy=True, sink_is_client=True))
# Where nothing may be lost, a longer ring is always better.
MEMIF_DEEP_SETTINGS = (Memif(12), Memif(14), Memif(12, zero_copy=True))

# rte_lpm_add() searches all earlier rules for a duplicate, which for a million takes minutes. This makes the
# same look-up table from prefixes of up to 24 bits.
QUICK_LPM_ADD = """
static int quick_lpm_add(struct rte_lpm *lpm, uint32_t ip, uint8_t depth, uint32_t port)
{
    if (depth > 24)
        return -EINVAL;
    for (uint32_t i = ip >> 8; i < (ip >> 8) + (1U << (24 - depth)); i++)
        if (!lpm->tbl24[i].valid || lpm->tbl24[i].depth <= depth)
            lpm->tbl24[i] = (struct rte_lpm_tbl_entry){.next_hop = port, .valid = 1, .depth = depth};
    return 0;
}
"""

# None touches its forwarding loop. Its tables grow with the routes, which it does not print, and it does not
# demand checksum offload, which virtual ports lack.
L3FWD_EDITS = (
    ("main.c", "RTE_ETH_RX_OFFLOAD_CHECKSUM", "0"),
    ("l3fwd_lpm.c", "rte_lpm_add(", "quick_lpm_add("),
    ("l3fwd_lpm.c", "#define IPV4_L3FWD_LPM_MAX_RULES", f"{QUICK_LPM_ADD}#define IPV4_L3FWD_LPM_MAX_RULES"),
    ("l3fwd_lpm.c", "= IPV6_L3FWD_LPM_MAX_RULES", "= route_num_v6 + IPV6_L3FWD_LPM_MAX_RULES"),
    ("l3fwd_lpm.c", "= IPV6_L3FWD_LPM_NUMBER_TBL8S", "= route_num_v6 + IPV6_L3FWD_LPM_NUMBER_TBL8S"),
    ("l3fwd_lpm.c", 'printf("LPM: Adding', 'if (0) printf("LPM: Adding'),
    ("l3fwd_fib.c", "config_ipv4.max_routes =", "config_ipv4.max_routes = route_num_v4 +"),
    ("l3fwd_fib.c", "config.max_routes =", "config.max_routes = route_num_v6 +"),
    ("l3fwd_fib.c", "trie.num_tbl8 =", "trie.num_tbl8 = route_num_v6 * 9 / 4 +"),
    ("l3fwd_fib.c", 'printf("FIB: Adding', 'if (0) printf("FIB: Adding'),
)


def l3fwd_program() -> Path:
    """Builds l3fwd from dpdk-doc, for this CPU."""
    folder = BUILD / f"l3fwd-{hashlib.sha256(repr(L3FWD_EDITS).encode()).hexdigest()[:8]}"
    program = folder / "build" / "l3fwd-shared"
    if not program.exists():
        shutil.copytree(EXAMPLES / "l3fwd", folder, dirs_exist_ok=True)
        for name, old, new in L3FWD_EDITS:
            source = (folder / name).read_text()
            if old not in source:
                raise Failure(f"l3fwd's {name} has no {old!r}: adapt L3FWD_EDITS to this DPDK")
            (folder / name).write_text(source.replace(old, new))
        compiler = f"cc -I{EXAMPLES / 'common'}"
        # LDFLAGS come last on its one command line, and so override the -march of libdpdk.pc.
        run(["make", "-C", folder, f"CC={compiler}", "LDFLAGS=-march=native"], timeout=600).check()
    return program


# l3fwd reads IPv6 addresses only in full.
SUBNETS = {
    4: ("198.18.0.0/24", "198.18.1.0/24"),
    6: ("2001:0db8:0000:0000:0000:0000:0000:0000/64", "2001:0db8:0001:0000:0000:0000:0000:0000/64"),
}


def l3fwd(
    lab: Lab,
    ports: Sequence[End],
    routes: Routes | None = None,
    egress: int = ETHERNET_PORT,
    lookup: str = "lpm",
    **settings: Any,
) -> DpdkProcess:
    """Between the link and Ethernet, with their subnets, and with `routes` through the port `egress`."""
    arguments = ["-p3", "--config=(0,0,0),(1,0,0)", "--parse-ptype", f"--lookup={lookup}"]
    for version, subnets in SUBNETS.items():
        rules = [f"R{prefix} {port}\n" for port, prefix in enumerate(subnets)]
        if routes and routes.version == version:
            rules += [f"R{prefix} {egress}\n" for prefix in routes.texts]
        arguments.append(f"--rule_ipv{version}={lab.write('routes', ''.join(rules))}")
    vdevs = [vdev for end in ports for vdev in end.vdevs]
    # rte_fib's vector look-ups need leave to use AVX-512.
    eal = [option for end in ports for option in end.eal] + ["--force-max-simd-bitwidth=512"] * (
        lookup == "fib"
    )
    process = DpdkProcess(
        lab, "l3fwd", l3fwd_program(), arguments, vdevs=vdevs, eal=eal, lcores=1, **settings
    )
    process.wait_for("entering main loop")
    return process
