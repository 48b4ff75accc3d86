"""A client of a job's sockets that shares no code with Oarlock.

As a program, it reads a JSON list of [endpoint, credentials, message in hex], and prints whether
each was answered or refused.
"""

import contextlib
import hashlib
import json
import sys
from pathlib import Path

import zmq
from zmq.utils import z85


class Secrets:
    """What docs/security.md derives from a key. Credentials are ZeroMQ's socket options."""

    def __init__(self, key, job):
        self.key, self.job = key.rstrip(), job

    @classmethod
    def of(cls, run):
        contact = json.loads((run / "coordinator.json").read_text())
        return cls(Path(contact["key_file"]).read_bytes(), contact["job_id"])

    def derive(self, purpose):
        text = f"oarlock/{self.job}/{purpose}/".encode() + self.key
        return hashlib.blake2b(text, digest_size=32).digest()

    def plain(self, endpoint):
        password = self.derive(f"port {endpoint.rpartition(':')[2]}")
        return {"plain_username": "oarlock", "plain_password": password.hex()}

    def curve(self, listener=None):
        """Of the `listener`'s secrets it uses only the public key."""
        own = z85.encode(self.derive("client"))
        theirs = z85.encode((listener or self).derive("listener"))
        return {
            "curve_serverkey": zmq.curve_public(theirs).decode(),
            "curve_publickey": zmq.curve_public(own).decode(),
            "curve_secretkey": own.decode(),
        }


def show(socket, credentials):
    for option, value in credentials.items():
        setattr(socket, option, value.encode())


def knock(context, endpoint, credentials, message):
    with context.socket(zmq.DEALER) as socket:
        socket.linger = 0
        socket.ipv6 = "[" in endpoint
        show(socket, credentials)
        with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as cuts:
            socket.connect(endpoint)
            with contextlib.suppress(zmq.Again):  # It has been refused already.
                socket.send(bytes.fromhex(message), zmq.DONTWAIT)
            zmq.select([socket, cuts], [], [])
            socket.disable_monitor()
        return "answered" if socket.poll(0) else "refused"


if __name__ == "__main__":
    with zmq.Context() as context:
        print(json.dumps([knock(context, *attempt) for attempt in json.load(sys.stdin)]))
