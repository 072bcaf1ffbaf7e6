"""Relays frames between an interface and a guest's datagram cable, and drops some of those on SL 1.

Usage: lossy_cable.py INTERFACE GUEST_SOCKET OWN_SOCKET
"""

import contextlib
import random
import select
import socket
import sys

CABLE_ETHERTYPE = 0x88B5
SL_BYTE = 15
CHANCE = 0.03


def main(interface: str, guest_path: str, own_path: str) -> None:
    host = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(CABLE_ETHERTYPE))
    host.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    host.bind((interface, CABLE_ETHERTYPE))
    guest = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    guest.bind(own_path)
    dice = {host: random.Random(1), guest: random.Random(2)}
    print("relaying", flush=True)
    while True:
        for source in select.select([host, guest], [], [])[0]:
            frame = source.recv(8192)
            if frame[SL_BYTE] >> 4 == 1 and dice[source].random() < CHANCE:
                print("dropped one from the", "host" if source is host else "guest", flush=True)
            elif source is guest:
                host.send(frame)
            else:
                # The guest may not have started yet.
                with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                    guest.sendto(frame, guest_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
