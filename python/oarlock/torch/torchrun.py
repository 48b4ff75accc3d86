"""Makes a process that torchrun has started a worker of a job.

Each rank runs `oarlock node` for itself, the first of each host one for a server too, and rank 0
the coordinator. A node must start its worker's command, so that is a proxy: it hands its
environment to the script, and then exits as the script says.
"""

import atexit
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from oarlock.client import AnyPath
from oarlock.errors import Error, InputError

_PROXY = """
import json, os
line = int(os.environ["OARLOCK_SCRIPT_SOCKET"])
os.write(line, json.dumps({k: v for k, v in os.environ.items() if k[:8] == "OARLOCK_"}).encode())
os._exit(int(os.read(line, 8) or 1))
"""
_SECONDS_TO_START = 600
_SECONDS_TO_END = 60


def is_in_charge() -> bool:
    """Whether torchrun has started several processes, which have yet to join a job."""
    started = "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"
    return started and "OARLOCK_RUN" not in os.environ


def has_restarted() -> bool:
    return os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"


def join(out: AnyPath | None, resume: bool) -> None:
    """Returns once this process has the environment that `oarlock launch` would give it."""
    if out is None:
        raise InputError("under torchrun the Optimizer needs `out`, in S3 or a shared folder")
    rank, hosts = os.environ["RANK"], os.environ["GROUP_WORLD_SIZE"]
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def start(*role: str) -> "subprocess.Popen[bytes]":
        command = [str(Path(__file__).parents[1] / "bin" / "oarlock"), "node", "--role", *role]
        command += ["--out", os.fspath(out), "--workers", os.environ["WORLD_SIZE"]]
        # Only torchrun can start the scripts again.
        command += ["--servers", hosts, "--set", "cluster.max_restarts=0"]
        command += ["--set", f"cluster.start_seconds={_SECONDS_TO_START}"]
        command += ["--interface", "lo"] if hosts == "1" else []
        return subprocess.Popen(
            [*command, "--", sys.executable, "-I", "-S", "-c", _PROXY],
            env={**os.environ, "OARLOCK_SCRIPT_SOCKET": str(theirs.fileno())},
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
        )

    roles = [("worker", "--rank", rank)]
    if os.environ["LOCAL_RANK"] == "0":
        roles.append(("pserver", "--rank", os.environ["GROUP_RANK"]))
    coordinators = [start("coordinator", *["--resume"] * resume)] if rank == "0" else []
    nodes = [start(*role) for role in roles]
    atexit.register(_leave, ours, nodes, coordinators)
    ours.settimeout(0.2)
    deadline = time.monotonic() + _SECONDS_TO_START
    while time.monotonic() < deadline and all(each.poll() is None for each in coordinators):
        try:
            return os.environ.update(json.loads(ours.recv(1 << 16)))
        except TimeoutError:
            # A node that comes before its coordinator may find the end of the run's last job.
            for place, role in enumerate(roles):
                if nodes[place].poll() is not None:
                    time.sleep(1)
                    nodes[place] = start(*role)
    for node in nodes + coordinators:
        node.terminate()
    raise Error("the job's coordinator has not started; rank 0 has its message")


def _leave(
    line: socket.socket,
    nodes: "list[subprocess.Popen[bytes]]",
    coordinators: "list[subprocess.Popen[bytes]]",
) -> None:
    failed = hasattr(sys, "last_value")
    line.send(b"1" if failed else b"0")
    for node in nodes + coordinators:
        try:
            # Other scripts may still be at work, and need the server of this host.
            node.wait(_SECONDS_TO_END if failed else None)
        except subprocess.TimeoutExpired:
            node.kill()
    # A script whose job has failed or been stopped ends quietly, which torchrun would call success.
    status = max(node.wait() for node in nodes[:1] + coordinators)
    if status != 0 and not failed:
        sys.stdout.flush()
        os._exit(status)
