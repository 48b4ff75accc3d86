"""Joins two new tun devices, and holds each packet back. It ends with its standard input.

Not every kernel has the netem queue, which would do the same.
"""

import argparse
import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF = 0x400454CA
IFF_TUN = 0x0001
IFF_NO_PI = 0x1000
LARGEST_PACKET = 65536


def new_device(name: str) -> int:
    device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(device, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    return device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=float, help="each way")
    parser.add_argument("devices", nargs=2)
    options = parser.parse_args()
    one, other = map(new_device, options.devices)
    print("ready", flush=True)
    held: deque[tuple[float, int, bytes]] = deque()  # When each is due, and where.
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        ready, _, _ = select.select([one, other, sys.stdin], [], [], wait)
        if sys.stdin in ready:
            return
        for source, target in ((one, other), (other, one)):
            with suppress(BlockingIOError):
                while source in ready:
                    packet = os.read(source, LARGEST_PACKET)
                    held.append((time.monotonic() + options.seconds, target, packet))
        while held and held[0][0] <= time.monotonic():
            _, target, packet = held.popleft()
            with suppress(OSError):  # The device is not up yet.
                os.write(target, packet)


if __name__ == "__main__":
    main()
