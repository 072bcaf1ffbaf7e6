"""Frames to replay, where testpmd's own generator cannot make them."""

import ipaddress
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.lab import Lab

# What net_pcap gives its first port. A router takes only frames that are addressed to it.
PCAP_MAC = bytes.fromhex("027063617000")
SOURCE_MAC = bytes.fromhex("020000000001")
DISCARD_PORT = 9

# The "simple IMIX" of 40-, 576- and 1500-byte IP packets, 7:4:1, with the smallest padded to 64-byte frames.
IMIX = (64, 590, 64, 64, 590, 64, 1514, 64, 590, 64, 64, 590)


def checksum(data: bytes) -> bytes:
    """RFC 1071, for data that is not all zeros. It is never zero itself, as UDP needs."""
    return (0xFFFF - int.from_bytes(data + bytes(len(data) % 2), "big") % 0xFFFF).to_bytes(2, "big")


def udp_frame(source: str, destination: str, size: int, flow: int = 0) -> bytes:
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    if ":" in source:
        length = size - 54
        ip = struct.pack("!HIHBB", 0x86DD, 6 << 28, length, 17, 64) + addresses
    else:
        length = size - 34
        start = struct.pack("!BBHHHBB", 0x45, 0, 20 + length, 0, 0, 64, 17)
        ip = struct.pack("!H", 0x0800) + start + checksum(start + addresses) + addresses
    udp = struct.pack("!HHH", DISCARD_PORT + flow, DISCARD_PORT, length)
    udp += checksum(addresses + struct.pack("!HH", 17, length) + udp)
    return (PCAP_MAC + SOURCE_MAC + ip + udp).ljust(size, b"\0")


@dataclass(frozen=True)
class Traffic:
    """UDP from one address to each destination in turn. Sizes are of Ethernet frames, without the FCS."""

    source: str
    destinations: Sequence[str]
    sizes: Sequence[int] = (64,)
    flows: int = 1  # Source ports.

    @property
    def suits_txonly(self) -> bool:
        return ":" not in self.source and len(self.destinations) == len(self.sizes) == self.flows == 1

    def capture(self, lab: Lab) -> Path:
        """A pcap file of one turn."""
        path = lab.path("traffic.pcap")
        with path.open("wb") as file:
            file.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1))
            for index in range(max(len(self.destinations), len(self.sizes), self.flows)):
                size = self.sizes[index % len(self.sizes)]
                file.write(struct.pack("<IIII", 0, 0, size, size))
                destination = self.destinations[index % len(self.destinations)]
                file.write(udp_frame(self.source, destination, size, index % self.flows))
        return path

    def replay(self, lab: Lab) -> str:
        """A vdev that receives this traffic for ever."""
        return f"net_pcap0,rx_pcap={self.capture(lab)},infinite_rx=1"
