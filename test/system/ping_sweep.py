"""ping_sweep.py ADDRESS LARGEST: one ping at each payload size from 0. A lost or wrong reply fails it."""

import random
import socket
import struct
import sys

# Requests in flight. Past the MTU each is several packets.
WINDOW = 16


def sweep(address: str, largest: int) -> None:
    family, protocol, echo = (
        (socket.AF_INET6, socket.IPPROTO_ICMPV6, 128)
        if ":" in address
        else (socket.AF_INET, socket.IPPROTO_ICMP, 8)
    )
    # The kernel fills in a ping socket's identifier and checksum, and checks those of replies.
    with socket.socket(family, socket.SOCK_DGRAM, protocol) as pinger:
        pinger.connect((address, 0))
        pinger.settimeout(20)
        for first in range(0, largest + 1, WINDOW):
            waiting = {
                size: random.randbytes(size) for size in range(first, min(first + WINDOW, largest + 1))
            }
            for size, payload in waiting.items():
                pinger.send(struct.pack("!BBHHH", echo, 0, 0, 0, size) + payload)
            while waiting:
                try:
                    reply = pinger.recv(65536)
                except TimeoutError:
                    sys.exit(f"no reply at sizes {sorted(waiting)}")
                size = int.from_bytes(reply[6:8], "big")
                if waiting.pop(size, None) != reply[8:]:
                    sys.exit(f"a wrong or repeated reply at size {size}")


if __name__ == "__main__":
    sweep(sys.argv[1], int(sys.argv[2]))
