"""A routing table like the Internet's, and traffic to all of it. None of that traffic leaves memory."""

import random
import socket
from dataclasses import dataclass
from functools import cached_property
from ipaddress import ip_address

NEIGHBORS = 4096
DESTINATIONS = 1 << 20
# The router's address on the subnet of its next hops, which follow it.
NEXT_HOP_SUBNET = {4: "198.19.0.1/16", 6: "2001:db8:2::1/64"}
# Prefix lengths and their shares.
LENGTHS: dict[int, dict[int, float]] = {
    4: dict(zip(range(16, 25), (1.5, 1, 1.5, 2.5, 4.5, 5, 12, 10, 62))),
    6: dict(zip(range(32, 49, 4), (14, 5, 12, 14, 55))),
}
# First octets with no loopback, link-local or multicast addresses, and none of the lab's own.
OCTETS = [octet for octet in range(1, 224) if octet not in (127, 169, 198)]
ALLOCATIONS = 40_000  # The /32s in which IPv6 prefixes cluster.


def next_hops(version: int, count: int = NEIGHBORS) -> list[str]:
    router = ip_address(NEXT_HOP_SUBNET[version].partition("/")[0])
    return [str(router + 1 + index) for index in range(count)]


@dataclass(frozen=True)
class Routes:
    version: int
    count: int

    @property
    def bits(self) -> int:
        return 32 if self.version == 4 else 128

    @cached_property
    def prefixes(self) -> list[tuple[int, int]]:
        """Each as its first address and its length, in random order, and the same on every run."""
        chance, bits = random.Random(self.count), self.bits
        if self.version == 4:
            blocks, free = [octet << 24 for octet in OCTETS], 24
        else:
            blocks, free = [(0x2400_0000 + 401 * index) << 96 for index in range(ALLOCATIONS)], 92
        lengths, shares = zip(*LENGTHS[self.version].items())
        found: dict[tuple[int, int], None] = {}
        while lacking := self.count - len(found):
            for block, length in zip(
                chance.choices(blocks, k=lacking), chance.choices(lengths, shares, k=lacking)
            ):
                found[(block | chance.getrandbits(free)) >> bits - length << bits - length, length] = None
        return list(found)

    @cached_property
    def texts(self) -> list[str]:
        """IPv6 is written in full, as l3fwd needs."""
        if self.version == 4:
            return [f"{socket.inet_ntoa(first.to_bytes(4))}/{length}" for first, length in self.prefixes]
        return [f"{first.to_bytes(16).hex(':', 2)}/{length}" for first, length in self.prefixes]

    @cached_property
    def destinations(self) -> bytes:
        """Packed addresses, each at random within a route chosen at random."""
        chance, bits = random.Random(0), self.bits
        chosen = chance.choices(self.prefixes, k=min(DESTINATIONS, 8 * self.count))
        return b"".join(
            [(first | chance.getrandbits(bits - length)).to_bytes(bits // 8) for first, length in chosen]
        )

    @cached_property
    def toml(self) -> str:
        hops = next_hops(self.version)
        return "".join(
            [
                f'[[route]]\nto="{to}"\nvia="{hops[index % NEIGHBORS]}"\n'
                for index, to in enumerate(self.texts)
            ]
        )


def neighbors_toml(version: int, link_address: str = "", count: int = NEIGHBORS) -> str:
    """Permanent entries for the next hops: all at one link address, or else with a MAC each."""
    return "".join(
        f'[[neighbor]]\naddress="{address}"\nmac="{link_address or (2 << 40 | index).to_bytes(6).hex(":")}"\n'
        for index, address in enumerate(next_hops(version, count))
    )
