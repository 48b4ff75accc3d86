"""Jobs whose run folder is in S3, and hosts that share nothing else."""

import json
import subprocess
import sys
import time

import object_store
from harness import BINARY, DEADLINE, Background, wait_for
from running import COORDINATOR, Running, pids
from spread import variables


def csv_bytes(rows, header):
    return "".join(",".join(map(str, row)) + "\n" for row in [header, *rows]).encode()


def stored_status(run):
    """Empty if there is none, or the store does not answer."""
    time.sleep(0.1)
    done = subprocess.run([BINARY, "status", run, "--json"], capture_output=True, timeout=DEADLINE)
    return json.loads(done.stdout or "{}")


class StoredRun(Running):
    def __init__(self, *arguments, settings=None):
        oarlock, job, run, *layout = arguments
        super().__init__(oarlock, job, *layout, settings=settings, run=run)
        self.settles()

    def status(self):
        status = stored_status(self.run)
        return status if status and pids(status).get(COORDINATOR) == self.process.pid else None


class PrivateHosts:
    """Each has a disk that no other can see, and reaches the store over the network."""

    def __init__(self, network, store, folder):
        self._network, self._folder = network, folder
        self.disk = folder / "disk"
        self.disk.mkdir()
        relay = network.host("store")
        self.endpoint = f"http://{relay.addresses[0]}:{object_store.RELAY_PORT}"
        words = [sys.executable, object_store.__file__, relay.addresses[0], store.socket]
        self._relay = Background([*relay.enter, *words], folder, "relay")
        wait_for(lambda: self._relay.stdout, "the relay")

    def host(self, name):
        """Its `inside` runs a command on its disk."""
        host = self._network.host(name)
        host.run("mount", "-t", "tmpfs", "tmpfs", self.disk)
        own = variables(TMPDIR=self.disk, AWS_ENDPOINT_URL=self.endpoint)
        host.inside = (*host.enter, "env", "-C", self.disk, *own)
        return host

    def close(self):
        self._relay.close()
