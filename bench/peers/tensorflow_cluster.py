"""TensorFlow's workers and one parameter server, as processes. Run as a module it is one of them.

They listen on every interface, so start them only in a network namespace of their own.
"""

import os
import subprocess
import sys

import tensorflow as tf

FIRST_PORT = 7700  # All are free in a new namespace.


def addresses(workers: int) -> tf.train.ClusterSpec:
    if subprocess.check_output(["ip", "-oneline", "link", "show", "up"]).count(b"\n") != 1:
        sys.exit("error: this needs a network namespace with only its loopback")
    server, *others = (f"127.0.0.1:{FIRST_PORT + i}" for i in range(1 + workers))
    return tf.train.ClusterSpec({"ps": [server], "worker": others})


def start(workers: int) -> list[subprocess.Popen[bytes]]:
    """Each waits on a pipe from this process, and so ends with it."""
    # Workers share out the cores. The caller's own setting holds, for trying others.
    threads = {"TF_NUM_INTRAOP_THREADS": str(max(1, len(os.sched_getaffinity(0)) // workers))}
    tasks = [("ps", 0), *(("worker", index) for index in range(workers))]
    return [
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(workers), role, str(index)],
            env={**threads, **os.environ},
            stdin=subprocess.PIPE,
            stdout=sys.stderr,
        )
        for role, index in tasks
    ]


def serve(workers: int, role: str, index: int) -> None:
    server = tf.distribute.Server(addresses(workers), role, index, protocol="grpc", start=False)
    server.start()
    sys.stdin.read()
    os._exit(0)  # A server cannot be stopped.


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
