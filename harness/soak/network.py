"""Who is in the soak, and the flows among them. Those marked * live through the whole run.

  a2* a3* a4 a5 OpenSM            b2* b3
   |   |  |  |   |                 |  |
   +-- switch-a -+-- router-1* -- switch-b*
                        | Ethernet
               c2 -- router-2 -- switch-d -- d2, d3

Subnets b, c and d have the embedded subnet manager.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from harness.dpdk import DpdkProcess, ipoib
from harness.fabric import Fabric
from harness.host import Namespace
from harness.lab import Lab
from harness.opensm import OpenSm
from harness.paths import built
from harness.soak.growth import gauge
from harness.soak.members import Fault, Gateway, Member, Peer

A, B, C, D, ETHERNET = range(5)
GROUPS = ["239.1.2.3", "ff02::1234:5678"]
SMALL = 128
DATAGRAM_MTU = 2044


def addresses(subnet: int, number: int) -> list[str]:
    return [f"198.18.{subnet}.{number}", f"2001:db8:{subnet + 1}::{number}"]


def prefixes(subnet: int, number: int) -> list[str]:
    return [f"{address}/{length}" for address, length in zip(addresses(subnet, number), (24, 64))]


@dataclass(frozen=True)
class Host:
    subnet: int
    number: int
    mode: str
    queues: int = 1
    in_groups: bool = True
    mortal: bool = True
    steady: bool = False
    crc: str = "off"

    @property
    def addresses(self) -> list[str]:
        return addresses(self.subnet, self.number)

    def flows_to(self, other: "Host") -> list[str]:
        """Each is "SOURCE DESTINATION LONGEST"."""
        mtu = 65520 if self.mode == other.mode == "connected" else DATAGRAM_MTU
        if (self.subnet in (A, B)) != (other.subnet in (A, B)):
            mtu = 1500
        pairs = zip(self.addresses, other.addresses)
        return [f"{source} {destination} {size}" for source, destination in pairs for size in (SMALL, mtu)]

    def group_flows(self) -> list[str]:
        return [f"{source} {group} {DATAGRAM_MTU}" for source, group in zip(self.addresses, GROUPS)]


HOSTS = [
    Host(A, 2, "datagram", queues=2, mortal=False),
    Host(A, 3, "connected", mortal=False, steady=True),
    Host(A, 4, "connected", queues=2),
    Host(A, 5, "datagram", in_groups=False, crc="on"),
    Host(B, 2, "connected", queues=2, mortal=False),
    Host(B, 3, "connected", in_groups=False),
    Host(C, 2, "connected"),
    Host(D, 2, "datagram"),
    Host(D, 3, "connected"),
]


def peer(host: Host, hosts: list[Host], link: str) -> Peer:
    """It exchanges flows with all the other hosts."""
    others = [other for other in hosts if other != host]
    sent = [flow for other in others for flow in host.flows_to(other)] + host.group_flows()
    expected = [flow for other in others for flow in other.flows_to(host)]
    words = [
        str(host.queues),
        *(f"own {each}" for each in host.addresses),
        *(f"flow {each}" for each in sent),
    ]
    if host.in_groups:
        words += [f"join {group}" for group in GROUPS]
        expected += [flow for other in others if other.subnet == host.subnet for flow in other.group_flows()]
    name = f"{'abcd'[host.subnet]}{host.number}"
    ip, gateway = prefixes(host.subnet, host.number), addresses(host.subnet, 1)
    vdev = ipoib(link, ip=ip, gateway=gateway, mode=host.mode, crc=host.crc)

    def launch(lab: Lab) -> DpdkProcess:
        settings: dict[str, Any] = {
            "core": host.number,
            "lcores": 1,
            "eal": gauge(lab),
        }
        return DpdkProcess(lab, name, built("soak_peer"), " ".join(words).split(), vdevs=[vdev], **settings)

    return Peer(name, launch, expected, host.mortal, host.steady)


def table(kind: str, **keys: object) -> str:
    return f"[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def gateway(number: int, links: dict[int, str], mortal: bool, **settings: Any) -> Gateway:
    """A router with these subnets' links, which reaches the other subnets through the other router."""
    ports = "".join(
        table("port", name=f"ib{subnet}", link=link, mode="connected", addresses=prefixes(subnet, 1))
        for subnet, link in links.items()
    )
    ethernet = table(
        "port", name="eth", device="net_af_packet0,iface=wire", addresses=prefixes(ETHERNET, number)
    )
    routes = "".join(
        table("route", to=prefix, via=via)
        for subnet in sorted({A, B, C, D} - set(links))
        for prefix, via in zip(prefixes(subnet, 0), addresses(ETHERNET, 3 - number))
    )
    rest = "[workers]\nidle_sleep_us = 1000\n"
    config = ports + ethernet + routes + rest
    variants = {
        "in datagram mode": config.replace('"connected"', '"datagram"'),
        "with another MTU": config.replace("mode =", "mtu = 1400\nmode ="),
        "with other addresses": config.replace('.1/24", "', '.9/24", "'),
        "without routes": ports + ethernet + rest,
        "without InfiniBand": ethernet + routes + rest,
        "without Ethernet": ports + rest,
    }
    return Gateway(f"router-{number}", config, variants, mortal, core=number, **settings)


def build(lab: Lab) -> tuple[list[Member[Any]], dict[str, Fault]]:
    """The members, not yet started, and the faults of the wire."""
    links = {subnet: lab.shm_link() for subnet in (A, B, C, D)}
    left, right = Namespace(lab, "left"), Namespace(lab, "right")
    left.run(f"ip link add wire type veth peer wire netns {right.name}")
    for side in left, right:
        side.run("ip link set wire addrgenmode none; ip link set wire up")

    @contextmanager
    def cut() -> Iterator[None]:
        left.run("ip link set wire down")
        yield
        left.run("ip link set wire up")

    # As at a site, OpenSM remembers the LIDs that it gave out.
    opensm = partial(OpenSm, link=links[A], folder=lab.path("opensm"), sweep_interval=2)
    members: list[Member[Any]] = [
        Member("switch-a", partial(Fabric, link=links[A], sm=False, core=0), mortal=True),
        Member("switch-b", partial(Fabric, link=links[B], core=1, eal=gauge(lab)), mortal=False),
        Member("switch-d", partial(Fabric, link=links[D], lcores=1), mortal=True),
        gateway(1, {A: links[A], B: links[B]}, mortal=False, namespace=left, eal=gauge(lab)),
        gateway(2, {C: links[C], D: links[D]}, mortal=True, namespace=right),
        *(peer(host, HOSTS, links[host.subnet]) for host in HOSTS),
        Member("opensm", opensm, mortal=True),
    ]
    return members, {"cut": cut}
