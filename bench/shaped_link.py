"""Hosts made of namespaces, joined by links of limited rate or with a latency.

A process that waits on our pipe holds each, so they go when we do, and nothing in the machine's
own network changes.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from programs import HERE, Failed, Unavailable, run

NAMESPACES = ("--net", "--uts", "--mount", "--ipc")
INTERFACE = "eth0"


class Host:
    def __init__(self, holder: subprocess.Popen[str]) -> None:
        self.pid = holder.pid
        self.enter = ("nsenter", f"--target={self.pid}", *NAMESPACES)

    def bytes_carried(self) -> tuple[int, int]:
        """In and out, with the packets' headers."""
        counters = Path(f"/proc/{self.pid}/net/dev").read_text().partition(f"{INTERFACE}:")[2]
        return int(counters.split()[0]), int(counters.split()[8])


@contextmanager
def new_host(name: str) -> Iterator[Host]:
    for tool in ("unshare", "nsenter", "ip", "tc"):
        if not shutil.which(tool):
            raise Unavailable(f"there is no {tool} on the search path")
    # With its own name and /dev/shm, its processes cannot take the others for neighbours.
    script = f"hostname {name} && mount -t tmpfs shm /dev/shm && echo ready && exec cat"
    words = ["unshare", *NAMESPACES, "sh", "-c", script]
    pipe = subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as holder:
        assert holder.stdout and holder.stderr
        if holder.stdout.readline() != "ready\n":
            raise Unavailable(f"making namespaces needs root: {holder.stderr.read().strip()}")
        yield Host(holder)


def bring_up(host: Host, number: int) -> None:
    set_up(host, "an address", f"ip address add 10.77.1.{number}/24 dev {INTERFACE}")
    set_up(host, "a loopback", "ip link set lo up")
    set_up(host, "a link", f"ip link set {INTERFACE} up")
    # Linux's own default, whatever this machine has. BBR spreads each message over a round trip.
    route = f"10.77.1.0/24 dev {INTERFACE} congctl cubic"
    set_up(host, "CUBIC", f"ip route replace {route}")


@contextmanager
def switched_hosts(count: int, megabits: int) -> Iterator[list[Host]]:
    """Each has a link to one switch, which carries so many megabits a second in each direction."""
    # The burst holds two of the kernel's largest segments, or a millisecond's bytes.
    shape = f"root tbf rate {megabits}mbit burst {max(2**17, 125 * megabits)} latency 50ms"
    with ExitStack() as stack:
        switch = stack.enter_context(new_host("switch"))
        set_up(switch, "a bridge", "ip link add name hub0 up type bridge")
        hosts = [stack.enter_context(new_host(f"host{number}")) for number in range(count)]
        for number, host in enumerate(hosts, 1):
            pair = f"port{number} master hub0 up type veth peer name {INTERFACE} netns {host.pid}"
            set_up(switch, "a veth pair", f"ip link add {pair}")
            bring_up(host, number)
            set_up(switch, "the tbf queue", f"tc qdisc add dev port{number} {shape}")
            set_up(host, "the tbf queue", f"tc qdisc add dev {INTERFACE} {shape}")
        yield hosts


@contextmanager
def distant_hosts(round_trip: float) -> Iterator[tuple[Host, Host]]:
    """A packet and its answer take so many seconds."""
    with new_host("near") as near, new_host("far") as far:
        words = [*near.enter, sys.executable, str(HERE / "delay_line.py"), str(round_trip / 2)]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [*words, INTERFACE, "other"], stdin=pipe, stdout=pipe, stderr=pipe, text=True
        ) as line:
            assert line.stdout and line.stderr
            if line.stdout.readline() != "ready\n":
                raise Unavailable(f"there are no tun devices: {line.stderr.read().strip()}")
            set_up(near, "a tun device", f"ip link set other netns {far.pid} name {INTERFACE}")
            for number, host in enumerate((near, far), 1):
                # Large packets, since each costs the delay line two system calls.
                set_up(host, "large packets", f"ip link set {INTERFACE} mtu 65000")
                bring_up(host, number)
            yield near, far


def set_up(host: Host, what: str, command: str) -> None:
    try:
        run(*host.enter, *command.split())
    except Failed as error:
        raise Unavailable(f"the kernel refused {what}: {error}") from None
