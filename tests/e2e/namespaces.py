"""Hosts made of namespaces, joined by veth pairs to bridges in a namespace of their own.

The namespaces have no names. A process that waits on our pipe holds each, so they go when the
tests do, however that happens, and nothing in the machine's own network changes.
"""

import functools
import re
import shutil
import subprocess

from harness import DEADLINE

UNSHARE = ("unshare", "--net", "--uts", "--mount")


@functools.cache
def why_no_namespaces():
    for tool in ("ip", "nsenter", "unshare"):
        if not shutil.which(tool):
            return f"there is no {tool}"
    script = "ip link add bridge0 type bridge && ip link add port0 type veth peer name eth0"
    words = ["env", "LC_ALL=C", *UNSHARE, "sh", "-c", script]
    trial = subprocess.run(words, capture_output=True, text=True)
    # Any other failure is a fault of the tests, and must not pass for a reason to skip them.
    lacking = "not permitted|Permission denied|not supported|Unknown device type"
    assert trial.returncode == 0 or re.search(lacking, trial.stderr), trial.stderr
    return trial.stderr.strip() if trial.returncode else None


class Host:
    def __init__(self, name, folder):
        self.name = name
        self.addresses = []  # Of eth0, eth1 and so on.
        self.ports = []  # Their other ends, each with its bridge.
        self._holder = subprocess.Popen(
            [*UNSHARE, "sh", "-c", f"hostname {name} && echo ready && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"ready\n"
        self.pid = self._holder.pid
        self.enter = ("nsenter", f"--target={self.pid}", *UNSHARE[1:], "env", "-C", str(folder))
        self.ip("link set lo up")

    def run(self, *words, **options):
        subprocess.run([*self.enter, *map(str, words)], check=True, timeout=DEADLINE, **options)

    def ip(self, *commands):
        self.run("ip", "-batch", "-", input="\n".join(commands) + "\n", text=True)

    def close(self):
        self._holder.communicate()


class Network:
    def __init__(self, folder):
        self._folder = folder
        self.switch = Host("switch", folder)
        self._hosts = []
        self._bridges = set()
        self._names = {}

    def host(self, name, subnets=(1,), ipv6=False):
        """It has an interface on each subnet. The others know its name by the first."""
        host = Host(name, self._folder)
        self._hosts.append(host)
        number = len(self._hosts)
        for index, subnet in enumerate(subnets):
            bridge, port, own = f"bridge{subnet}", f"port{number}-{index}", f"eth{index}"
            if bridge not in self._bridges:
                self._bridges.add(bridge)
                self.switch.ip(f"link add {bridge} up type bridge mcast_snooping 0")
            self.switch.ip(
                f"link add {port} type veth peer name {own} netns {host.pid}",
                f"link set {port} master {bridge} up",
            )
            address = f"fd77:{subnet}::{number}" if ipv6 else f"10.77.{subnet}.{number}"
            prefix = "/64 nodad" if ipv6 else "/24"
            host.ip(f"address add {address}{prefix} dev {own}", f"link set {own} up")
            host.addresses.append(address)
            host.ports.append((port, bridge))
        self.name(host, name)
        host.run("mount", "--bind", f"{name}.hosts", "/etc/hosts")
        return host

    def name(self, host, name):
        self._names[name] = host.addresses[0]
        for each in self._hosts:
            # As in Debian, a host's own name stands for its loopback.
            names = self._names | {"localhost": "127.0.0.1", each.name: "127.0.1.1"}
            lines = (f"{address} {known}\n" for known, address in names.items())
            (self._folder / f"{each.name}.hosts").write_text("".join(lines))

    def cut(self, host):
        """Its packets vanish, and neither side is told."""
        self.switch.ip(*(f"link set {port} nomaster" for port, _ in host.ports))

    def heal(self, host):
        self.switch.ip(*(f"link set {port} master {bridge}" for port, bridge in host.ports))

    def cut_between(self, one, other):
        """Their packets for each other go to a hardware address that nobody has."""
        for host, peer in ((one, other), (other, one)):
            entry = f"{peer.addresses[0]} dev eth0 lladdr 02:00:00:00:00:99 nud permanent"
            host.ip(f"neighbour replace {entry}")

    def heal_between(self, one, other):
        for host, peer in ((one, other), (other, one)):
            host.ip(f"neighbour delete {peer.addresses[0]} dev eth0")

    def close(self):
        for host in (*self._hosts, self.switch):
            host.close()
