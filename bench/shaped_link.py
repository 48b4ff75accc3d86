"""Two hosts made of namespaces, joined by a veth pair of limited rate.

A process that waits on our pipe holds each, so they go when we do, and nothing in the machine's
own network changes.
"""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from programs import Failed, Unavailable, run

NAMESPACES = ("--net", "--uts", "--mount", "--ipc")
INTERFACE = "eth0"


class Host:
    def __init__(self, holder: subprocess.Popen[str]) -> None:
        self.pid = holder.pid
        self.enter = ("nsenter", f"--target={self.pid}", *NAMESPACES)

    def bytes_carried(self) -> int:
        """In both directions."""
        counters = Path(f"/proc/{self.pid}/net/dev").read_text().partition(f"{INTERFACE}:")[2]
        return int(counters.split()[0]) + int(counters.split()[8])


@contextmanager
def new_host(name: str) -> Iterator[Host]:
    # With its own name and /dev/shm, its processes cannot take the others for neighbours.
    script = f"hostname {name} && mount -t tmpfs shm /dev/shm && echo ready && exec cat"
    words = ["unshare", *NAMESPACES, "sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as holder:
        assert holder.stdout and holder.stderr
        if holder.stdout.readline() != "ready\n":
            raise Unavailable(f"making namespaces needs root: {holder.stderr.read().strip()}")
        yield Host(holder)


@contextmanager
def shaped_link(megabits: int) -> Iterator[tuple[Host, Host]]:
    """Each direction carries so many megabits a second."""
    for tool in ("unshare", "nsenter", "ip", "tc"):
        if not shutil.which(tool):
            raise Unavailable(f"there is no {tool} on the search path")
    with new_host("near") as near, new_host("far") as far:
        pair = f"{INTERFACE} type veth peer name {INTERFACE} netns {far.pid}"
        # The burst holds two of the kernel's largest segments, or a millisecond's bytes.
        shape = f"rate {megabits}mbit burst {max(2**17, 125 * megabits)} latency 50ms"
        set_up(near, "a veth pair", f"ip link add {pair}")
        for number, host in enumerate((near, far), 1):
            set_up(host, "an address", f"ip address add 10.77.1.{number}/24 dev {INTERFACE}")
            set_up(host, "a loopback", "ip link set lo up")
            set_up(host, "a link", f"ip link set {INTERFACE} up")
            set_up(host, "the tbf queue", f"tc qdisc add dev {INTERFACE} root tbf {shape}")
        yield near, far


def set_up(host: Host, what: str, command: str) -> None:
    try:
        run(*host.enter, *command.split())
    except Failed as error:
        raise Unavailable(f"the kernel refused {what}: {error}") from None
