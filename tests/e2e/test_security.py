"""Only those with a run's key can reach it, and the key stays in its file."""

import contextlib
import json
import os
import signal
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import stranger
from generated import IDS
from harness import CHECKOUT, DEADLINE, cluster, contents, wait_for
from running import COORDINATOR, Running, nodes, pids, server
from spread import STEADY, Spread, error_of, srun
from stranger import Secrets
from zmq.utils import z85

JOIN_AND_LEAVE = "heartbeat = (signal = 15, usage = (seconds = [0, 0, 0, 0, 0]))"
# Keeps all that crosses an interface, until its input ends.
TAP = """
import select, socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
tap.bind((sys.argv[1], 3))
print(flush=True)
with open("traffic", "wb") as file:
    while sys.stdin not in select.select([tap, sys.stdin], [], [])[0]:
        file.write(tap.recv(1 << 17))
"""


def message(status, job_id, body):
    """A sound one, from a worker 9 that no launcher has started."""
    sender = f"job = {job_id}, incarnation = {2**62 + 9}, role = 2, rank = 9"
    token = f"generation = {status['generation']}, replicaVersion = 1000"
    text = f"(protocol = 1, {sender}, {token}, {body})"
    words = ["capnp", "encode", CHECKOUT / "proto/wire.capnp", "Header"]
    return subprocess.run(words, input=text.encode(), capture_output=True, check=True).stdout.hex()


def knock(attempts, under):
    words = [*under, sys.executable, stranger.__file__]
    done = subprocess.run(
        words, input=json.dumps(attempts), capture_output=True, text=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def assert_closed_to_strangers(running, encrypted, under=()):
    running.oarlock.train(running.job, "other", *cluster(1, 1))
    other = Secrets.of(running.oarlock.folder / "other")
    before = running.settles()
    ours = Secrets.of(running.folder)
    head, shard = (nodes(before)[name]["endpoint"] for name in (COORDINATOR, server(0)))
    shard = shard.replace("*", head.removeprefix("tcp://").rpartition(":")[0])
    # The one joins the job and reads its plan. The other asks the server how a step stands.
    messages = {
        head: message(before, ours.job, JOIN_AND_LEAVE),
        shard: message(before, ours.job, "probe = (number = 1)"),
    }

    def wrong(endpoint):
        yield {}
        yield {"plain_username": "oarlock", "plain_password": "0" * 64}
        yield ours.plain(shard if endpoint == head else head)
        yield ours.plain(endpoint) if encrypted else ours.curve()
        for secrets in (other, Secrets(other.key, ours.job), Secrets(ours.key, other.job)):
            yield from (secrets.plain(endpoint), secrets.curve(), secrets.curve(listener=ours))

    attempts = [(to, each, text) for to, text in messages.items() for each in wrong(to)]
    assert knock(attempts, under) == ["refused"] * len(attempts)
    for name in (COORDINATOR, server(0)):
        running.until(lambda s, name=name: nodes(s)[name]["dropped_messages"] > 0, "the count")
    after = running.advances()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    assert "worker 9" not in running.log

    keyed = [(to, ours.curve() if encrypted else ours.plain(to), m) for to, m in messages.items()]
    assert knock(keyed, under) == ["answered"] * 2
    running.logs("worker 9 has joined")
    running.assert_undisturbed()


@pytest.mark.parametrize("encrypt", [True, False], ids=["default", "trusted"])
def test_strangers_on_loopback(oarlock, job, encrypt):
    settings = STEADY if encrypt else STEADY | {"cluster.encrypt": False}
    assert_closed_to_strangers(Running(oarlock, job, *cluster(2, 2), settings=settings), encrypt)


def test_whoever_takes_a_dead_nodes_port_learns_no_secret(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=STEADY)
    port = int(nodes(running.settles())[server(0)]["endpoint"].rpartition(":")[2])
    running.send(COORDINATOR, signal.SIGSTOP)  # So that the worker keeps trying that port.
    pid = running.send(server(0), signal.SIGKILL)
    wait_for(lambda: len(list(Path(f"/proc/{pid}/task").iterdir())) == 1, "it to die")

    def take_port():  # The kernel closes a dead process's sockets a little later.
        with contextlib.suppress(OSError):
            return socket.create_server(("127.0.0.1", port))

    with wait_for(take_port, "its port") as listener:
        listener.settimeout(DEADLINE)
        with listener.accept()[0] as worker:
            # ZMTP 3's greeting, from a server that asks for a password.
            worker.settimeout(DEADLINE)
            worker.sendall(b"\xff" + bytes(8) + b"\x7f\x03")
            heard = b""
            while len(heard) < 64 and (more := worker.recv(64)):
                heard += more
            worker.sendall(b"\x00" + b"PLAIN".ljust(20, b"\0") + b"\x01" + bytes(31))
            while b"HELLO" not in heard and (more := worker.recv(4096)):
                heard += more
    assert b"CURVE" in heard
    assert not any(text in heard for text in spellings(Secrets.of(running.folder), [port]))


def on_hosts(oarlock, job, hosts, encrypt, **options):
    spread = Spread(
        oarlock, job, STEADY if encrypt else STEADY | {"cluster.encrypt": False}, **options
    )
    spread.tasks([(*host.enter, *srun(index, len(hosts))) for index, host in enumerate(hosts)])
    return spread


@pytest.mark.parametrize("encrypt", [True, False], ids=["default", "trusted"])
def test_strangers_on_another_host(oarlock, job, network, encrypt):
    spread = on_hosts(oarlock, job, [network.host("ash"), network.host("birch")], encrypt)
    assert_closed_to_strangers(spread, encrypt, network.host("cedar").enter)


@pytest.mark.parametrize("encrypt", [True, False], ids=["default", "trusted"])
def test_traffic_is_readable_only_if_encryption_is_off(oarlock, tmp_path, job, network, encrypt):
    hosts = [network.host("ash"), network.host("the-workers-host")]
    words = [*network.switch.enter, sys.executable, "-c", TAP, hosts[1].ports[0][0]]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tap:
        assert tap.stdout.readline() == b"\n"
        spread = on_hosts(oarlock, job, hosts, encrypt, length=None)
        spread.assert_finishes()
    traffic = (tmp_path / "traffic").read_bytes()
    assert len(traffic) > 20_000
    # What the coordinator is told, and what the server is asked for.
    for text in (b"the-workers-host", *(row.to_bytes(8, "little") for row in IDS.values())):
        assert (text in traffic) != encrypt
    assert Secrets.of(spread.folder).key not in traffic


def test_each_start_makes_a_key_that_only_its_owner_can_read(oarlock, tmp_path, job):
    keys = set()
    for run, steps in (("one", 1), ("two", 1), ("two", 2)):
        words = (
            "train",
            job,
            "--out",
            run,
            *cluster(1, 1),
            "--resume",
            f"--set=train.steps={steps}",
        )
        oarlock.run(*words, umask=0)
        assert stat.S_IMODE((tmp_path / run / "key").stat().st_mode) == 0o600
        keys.add(bytes.fromhex((tmp_path / run / "key").read_text()))
    assert [len(key) for key in keys] == [32] * 3


def test_a_given_key_must_be_long_and_private(oarlock, tmp_path, job):
    key = tmp_path / "given"
    words = ("train", job, "--out", "run", *cluster(1, 1), "--key-file", key)
    assert str(key) in oarlock.refused(*words)
    for text, mode, named in [
        ("", 0o600, "fewer than 16 bytes"),
        ("fifteen-letters\n\n", 0o600, "fewer than 16 bytes"),
        ("confidential" * 400, 0o600, "the limit is 4096"),
        ("confidential" * 2, 0o644, "anyone may read"),
        ("confidential" * 2, 0o602, "anyone may replace"),
    ]:
        key.write_text(text)
        key.chmod(mode)
        refusal = oarlock.refused(*words)
        assert named in refusal
        assert "confidential" not in refusal
        assert not (tmp_path / "run").exists()
    key.chmod(0o640)
    oarlock.run(*words)
    assert not (tmp_path / "run/key").exists()


def test_a_node_that_cannot_use_the_key_says_so(oarlock, job):
    spread = Spread(oarlock, job, STEADY | {"cluster.start_seconds": 3600})
    spread.coordinator(1, 1, "--interface", "lo")
    (spread.folder / "key").chmod(0o644)
    assert "anyone may read the key" in error_of(spread.extra("--role", "worker", "--rank", 0))


def test_a_node_with_another_key_is_refused(oarlock, job, tmp_path):
    spread = Spread(oarlock, job, STEADY | {"cluster.start_seconds": 3600})
    spread.coordinator(1, 1, "--interface", "lo")
    (tmp_path / "own").touch(0o600)
    (tmp_path / "own").write_text("confidential" * 2)
    node = spread.extra("--role", "worker", "--rank", 0, "--key-file", "own")
    assert "another key than the coordinator's" in error_of(node)


def test_a_run_that_does_not_say_whether_it_encrypts_is_not_joined(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 1))
    running.settles()
    path = running.folder / "run.json"
    setup = json.loads(path.read_text())
    del setup["encrypt"]
    path.write_text(json.dumps(setup))
    assert "encrypt" in oarlock.refused("node", "--out", "run", "--role", "worker")


def spellings(secrets, ports):
    yield secrets.key
    for purpose in ("listener", "client", *(f"port {port}" for port in ports)):
        secret = secrets.derive(purpose)
        yield from (secret, secret.hex().encode(), z85.encode(secret))


def shown_by(processes):
    paths = (Path(f"/proc/{pid}") for process in processes for pid in process.live_pids())
    return {
        path / name: (path / name).read_bytes() for path in paths for name in ("cmdline", "environ")
    }


@pytest.mark.parametrize("given", [False, True], ids=["made", "given"])
def test_the_key_is_nowhere_but_in_its_file(oarlock, tmp_path, job, given):
    key = tmp_path / ("given" if given else "run/key")
    if given:
        key.touch(0o600)
        key.write_text(os.urandom(20).hex())
    spread = Spread(oarlock, job)
    where = ("--key-file", key) if given else ("--interface", "lo")
    tasks = spread.tasks([srun(index, 3) for index in range(3)], *where)
    ports = [n["endpoint"].rpartition(":")[2] for n in spread.settles()["nodes"] if n["endpoint"]]
    places = shown_by(tasks)
    assert len(places) == 2 * 6
    spread.stop()
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    for command in ("status", "inspect"):
        places[command] = oarlock.run(command, "run", "--json").stdout.encode()
    places |= contents(tmp_path)
    assert any(str(place).endswith("manifest.json") for place in places)
    texts = list(spellings(Secrets.of(spread.folder), ports))
    assert [place for place, held in places.items() if any(t in held for t in texts)] == [key]


def test_a_script_is_not_handed_the_key(oarlock, tmp_path):
    launcher = oarlock.start("launch", "--out", "run", "--", "sh", "-c", ": >began; exec sleep 600")
    wait_for((tmp_path / "began").exists, "the script")
    shown = b"".join(shown_by([launcher]).values())
    launcher.process.kill()
    port = json.loads((tmp_path / "run/coordinator.json").read_text())["port"]
    assert f"OARLOCK_COORDINATOR=tcp://127.0.0.1:{port}".encode() in shown
    assert not any(text in shown for text in spellings(Secrets.of(tmp_path / "run"), [port]))
    wait_for(lambda: not launcher.live_pids(), "the script to go")
