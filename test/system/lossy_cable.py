"""Relays frames between an interface and a guest's datagram cable, and drops some of those on SL 1,
or on RoCE, of those in traffic class 0x20.

Usage: lossy_cable.py INTERFACE GUEST_SOCKET OWN_SOCKET
"""

import contextlib
import random
import select
import socket
import struct
import sys

EVERY_ETHERTYPE = 3
CHANCE = 0.03
# By EtherType: the mask and the value of the two bytes that follow it.
LOSSY = {0x88B5: (0x00F0, 0x0010), 0x0800: (0x00FF, 0x0020), 0x86DD: (0x0FF0, 0x0200)}


def is_lossy(frame: bytes) -> bool:
    ether_type, start = struct.unpack_from("!HH", frame, 12)
    mask, value = LOSSY.get(ether_type, (0, 1))
    return bool(start & mask == value)


def main(interface: str, guest_path: str, own_path: str) -> None:
    host = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(EVERY_ETHERTYPE))
    host.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    host.bind((interface, EVERY_ETHERTYPE))
    guest = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    guest.bind(own_path)
    dice = {host: random.Random(1), guest: random.Random(2)}
    print("relaying", flush=True)
    while True:
        for source in select.select([host, guest], [], [])[0]:
            frame = source.recv(8192)
            if is_lossy(frame) and dice[source].random() < CHANCE:
                print("dropped one from the", "host" if source is host else "guest", flush=True)
            elif source is guest:
                host.send(frame)
            else:
                # The guest may not have started yet.
                with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                    guest.sendto(frame, guest_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
