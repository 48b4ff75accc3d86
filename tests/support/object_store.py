"""A pytest plug-in: an S3 server of the tests' own, and a proxy that makes it misbehave.

The server is SeaweedFS, which checks signatures. It listens on the loopback alone. Run as a program
with an address and a path, this file relays that address to the server's Unix socket, for hosts in
other network namespaces.
"""

import asyncio
import contextlib
import http.client
import http.server
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

WEED = Path(__file__).resolve().parents[2] / "build/tools/seaweedfs/bin/weed"
RELAY_PORT = 9000


def free_ports(count):
    with contextlib.ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.bind(("127.0.0.1", 0))
        return [holder.getsockname()[1] for holder in holders]


class Store:
    """Its files are in `folder`, whose path must be short enough for a socket."""

    def __init__(self, folder, volume_megabytes=64):
        import boto3
        from botocore.config import Config

        self.key, self.secret = "tester", secrets.token_hex(16)
        self.socket = folder / "s3.sock"
        owner = {
            "name": "owner",
            "credentials": [{"accessKey": self.key, "secretKey": self.secret}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        anyone = {"name": "anonymous", "actions": ["Read:public"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [owner, anyone]}))
        parts = ("s3", "master", "volume", "filer")
        names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.port = ports["s3.port"]
        options = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": volume_megabytes,
            "volume.max": 200,
            "volume.preStopSeconds": 0,
            "filer.localSocket": folder / "filer.sock",
            "s3": "true",
            "s3.port.iceberg": 0,
            "s3.config": folder / "s3.json",
            "s3.localSocket": self.socket,
        }
        words = [WEED, "server", *(f"-{name}={value}" for name, value in options.items())]
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                ["setpriv", "--pdeathsig=KILL", *words],
                cwd=folder,
                stdout=log,
                stderr=log,
                env={"PATH": os.environ["PATH"]},
            )
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.client = boto3.client(
            "s3",
            "us-east-1",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.key,
            aws_secret_access_key=self.secret,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def await_start(self):
        from botocore.exceptions import BotoCoreError, ClientError

        deadline = time.monotonic() + 120
        while True:
            assert self.process.poll() is None and time.monotonic() < deadline, (
                self._log.read_text()
            )
            with contextlib.suppress(BotoCoreError, ClientError):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="tests")
                self.client.put_object(Bucket="tests", Key="ready", Body=bytes(4096))
                return
            time.sleep(0.2)

    def variables(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "*",
        }

    def close(self):
        self.process.kill()
        self.process.wait()


class Bucket:
    """A folder of the store that no other test uses. `bucket / "run"` is a URL."""

    def __init__(self, store):
        self.store, self._client = store, store.client
        self._prefix = secrets.token_hex(6) + "/"

    def __truediv__(self, name):
        return f"s3://tests/{self._prefix}{name}"

    def put(self, name, content):
        body = content.read_bytes() if isinstance(content, Path) else content
        self._client.put_object(Bucket="tests", Key=self._prefix + name, Body=body)
        return self / name

    def get(self, name):
        return self._client.get_object(Bucket="tests", Key=self._prefix + name)["Body"].read()

    def remove(self, name):
        self._client.delete_object(Bucket="tests", Key=self._prefix + name)

    def names(self, below=""):
        pages = self._client.get_paginator("list_objects_v2").paginate(
            Bucket="tests", Prefix=self._prefix + below
        )
        keys = (entry["Key"] for page in pages for entry in page.get("Contents", []))
        return sorted(key.removeprefix(self._prefix + below) for key in keys if key[-1] != "/")

    def begin_upload(self, name):
        self._client.create_multipart_upload(Bucket="tests", Key=self._prefix + name)

    def uploads(self):
        """The names of those that are neither complete nor abandoned."""
        found = self._client.list_multipart_uploads(Bucket="tests").get("Uploads", [])
        return [each["Key"] for each in found if each["Key"].startswith(self._prefix)]

    def checkpoints(self, run):
        paths = [Path(name) for name in self.names(f"{run}/checkpoints/step-")]
        whole = (str(path.parent) for path in paths if path.name == "manifest.json")
        return sorted(int(name) for name in whole if name.isdigit())


class Request(http.server.BaseHTTPRequestHandler):
    """The proxy's `rule` gets each one, and returns None, a reply of its own as (status, body), or
    a fault: "cut" before the store sees it, "lost" for its answer, "half" of that answer, or
    "unconditional" to hide a refusal."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers))
        fault = self.server.rule(self)
        self.close_connection = fault in ("cut", "lost", "half")
        if fault == "cut":
            return
        headers = {}
        if isinstance(fault, tuple):
            status, body = fault
        else:
            with contextlib.closing(
                http.client.HTTPConnection("127.0.0.1", self.server.target)
            ) as link:
                link.request(self.command, self.path, self.body, dict(self.headers))
                reply = link.getresponse()
                status, headers, body = reply.status, dict(reply.getheaders()), reply.read()
        if fault == "lost":
            return
        if fault == "unconditional" and status == 412:
            status, headers, body = 200, {"ETag": '"1"'}, b""
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if fault == "half" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, store):
        super().__init__(("127.0.0.1", 0), Request)
        self.target = store.port
        self.rule = lambda request: None
        self.seen = []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError | http.client.HTTPException):
            super().handle_error(request, client_address)


@pytest.fixture(scope="session")
def store():
    if not WEED.is_file():
        pytest.skip("there is no SeaweedFS; scripts/test gets it from conda-forge with micromamba")
    folder = Path(tempfile.mkdtemp())
    started = Store(folder)
    try:
        started.await_start()
        yield started
    finally:
        started.close()
        shutil.rmtree(folder)


@pytest.fixture
def bucket(store, monkeypatch):
    """It also points this process and its children at the store, and at no other."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in store.variables().items():
        monkeypatch.setenv(name, value)
    return Bucket(store)


@pytest.fixture
def proxy(bucket, monkeypatch):
    """Oarlock's requests pass through it. Those of `bucket` do not."""
    with Proxy(bucket.store) as started:
        monkeypatch.setenv("AWS_ENDPOINT_URL", started.endpoint)
        yield started
        started.shutdown()


async def relay_to_socket(address, path):
    async def pump(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(1 << 16):
                writer.write(data)
                await writer.drain()

    async def serve(reader, writer):
        inner_reader, inner_writer = await asyncio.open_unix_connection(path)
        await asyncio.gather(pump(reader, inner_writer), pump(inner_reader, writer))

    server = await asyncio.start_server(serve, address, RELAY_PORT)
    print("ready", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(relay_to_socket(*sys.argv[1:]))
