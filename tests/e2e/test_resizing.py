"""`oarlock scale` and `oarlock node`."""

import os
import signal
import subprocess
import sys

import pytest
from harness import BINARY, LOCAL, cluster, only_error, wait_for
from running import COORDINATOR, PATIENT, SAVE_OFTEN, Running, pids, server, worker


def scale(running, *arguments):
    """Returns the status, which must already show the new size when the command returns."""
    running.oarlock.run("scale", "run", *arguments)
    status = running.oarlock.json("status", "run")
    assert status["settled"]
    assert len(status["nodes"]) == 1 + status["workers"] + status["servers"] * status["replicas"]
    wait_for(lambda: running.process.live_pids() <= set(pids(status).values()), "spares to go")
    running.advances()
    return status


def test_workers_come_and_go_without_a_rollback(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 2), settings=PATIENT)
    before = running.settles()
    for count in (5, 1, 3, 3):
        status = scale(running, "--workers", count)
        assert (status["workers"], status["generation"]) == (count, before["generation"])
    running.assert_undisturbed()


@pytest.mark.parametrize("replicas", [1, 2])
def test_servers_go_from_two_to_three_to_one(oarlock, job, replicas):
    running = Running(oarlock, job, *cluster(2, 2), "--replicas", replicas, settings=PATIENT)
    before = running.settles()
    for workers, servers in ((2, 3), (3, 1)):
        status = scale(running, *cluster(workers, servers))
        assert (status["workers"], status["servers"]) == (workers, servers)
        assert status["generation"] > before["generation"]
        assert max(oarlock.checkpoints("run")) >= before["step"]  # No step is done twice.
        before = status
    running.assert_undisturbed()


def test_a_joined_worker_carries_the_job_and_may_leave(oarlock, job):
    running = Running(
        oarlock, job, *cluster(1, 2), settings=PATIENT | {"cluster.suspect_seconds": 0.2}
    )
    before = running.settles()
    joiner = running.join("worker")
    assert pids(running.settles())[worker(1)] == joiner.pid
    running.send(worker(0), signal.SIGSTOP)
    running.advances()
    running.send(worker(0), signal.SIGCONT)
    oarlock.run("scale", "run", "--workers", 1)
    assert joiner.wait() == 0, joiner.stderr
    assert "scaled down" in joiner.stderr

    killed = running.join("worker", "--rank", 7)
    assert pids(running.settles())[worker(7)] == killed.pid
    os.kill(killed.pid, signal.SIGKILL)
    assert running.advances()["generation"] == before["generation"]
    running.assert_undisturbed()


def test_joined_nodes_that_join_at_once_get_ranks_and_end_with_the_job(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    roles = ("worker", "worker", "worker", "pserver")
    joiners = [oarlock.start("node", "--out", "run", "--role", role) for role in roles]
    running.until(
        lambda s: (s["workers"], s["servers"], s["settled"]) == (4, 2, True), "the nodes to join"
    )
    assert pids(running.advances())[server(1)] == joiners[-1].pid
    running.assert_undisturbed()
    for joiner in joiners:
        assert joiner.wait() == 0, joiner.stderr


def test_a_lost_joined_server_is_replaced_by_the_launcher(oarlock, job):
    settings = SAVE_OFTEN | {"cluster.heartbeat_seconds": 1.5}
    running = Running(oarlock, job, *cluster(2, 1), settings=settings)
    running.settles()
    joiner = running.join("pserver")
    running.until(lambda status: status["servers"] == 2 and status["settled"], "a second shard")
    os.kill(joiner.pid, signal.SIGSTOP)
    running.replaces(server(1), joiner.pid)
    os.kill(joiner.pid, signal.SIGCONT)
    assert joiner.wait() == 0, joiner.stderr
    assert "cluster.heartbeat_seconds" in joiner.stderr
    assert running.advances()["servers"] == 2
    running.assert_undisturbed()


def test_joined_nodes_do_not_outlive_a_killed_coordinator(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    joiners = [running.join(role) for role in ("worker", "pserver")]
    running.send(COORDINATOR, signal.SIGKILL)
    for joiner in joiners:
        assert joiner.wait() == 1
        assert "the coordinator of" in only_error(joiner.stderr)


NODE = ("node", "--out", "run", "--role")


def test_refusals_leave_the_job_alone(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 1), "--replicas", 2, settings=PATIENT)
    before = running.settles()
    for command, named in [
        (("scale", "run"), "--workers"),
        (("scale", "run", "--workers", 0), "--workers"),
        (("scale", "run", "--servers", 513), "limit of 1024"),
        (("scale", "absent", "--workers", 2), "absent"),
        ((*NODE, "coordinator"), "--role"),
        ((*NODE, "worker", "--rank", 1), "already has a worker 1"),
        ((*NODE, "pserver", "--rank", 1), "already has a pserver 1"),
        ((*NODE, "worker", "--rank", 4096), "worker 4096"),
        ((*NODE, "worker", "--rank", -1), "--rank"),
        ((*NODE, "worker", "--set", "train.delay=1"), "--set is for the start of a job"),
        ((*NODE, "worker", "--colocate"), "--colocate is for the start of a job"),
        ((*NODE, "pserver", "--servers", 2), "--servers is for the start of a job"),
    ]:
        assert named in oarlock.refused(*command)
    after = running.advances()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    running.assert_undisturbed()


def assert_cannot_grow(oarlock, reason):
    assert reason in oarlock.refused("scale", "run", "--workers", 2)
    assert reason in oarlock.refused(*NODE, "worker")


def test_a_local_or_ended_job_cannot_grow(oarlock, job):
    running = Running(oarlock, job, *LOCAL)
    running.settles()
    assert_cannot_grow(oarlock, "runs in one process")
    running.stop()
    assert_cannot_grow(oarlock, "not running")


def test_a_job_of_scripts_cannot_grow(oarlock, tmp_path):
    script = "import pathlib, time; pathlib.Path('began').touch(); time.sleep(600)"
    launcher = oarlock.start("launch", "--out", "run", "--", sys.executable, "-c", script)
    wait_for((tmp_path / "began").exists, "the script")
    assert_cannot_grow(oarlock, "the job in run ")
    launcher.process.kill()
    wait_for(lambda: not launcher.live_pids(), "the script to go")


@pytest.mark.parametrize("role", ["worker", "pserver"])
def test_a_signalled_joined_node_leaves_at_no_cost(oarlock, job, role):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    joiner = running.join(role)
    running.until(lambda s: s["workers"] + s["servers"] == 3 and s["settled"], "the nodes to join")
    before = running.advances()
    os.kill(joiner.pid, signal.SIGINT)
    assert joiner.wait() == 128 + signal.SIGINT, joiner.stderr
    running.until(lambda s: joiner.pid not in pids(s).values() and s["settled"], "it to be let go")
    running.advances()
    if role == "pserver":
        assert max(oarlock.checkpoints("run")) >= before["step"]
    running.assert_undisturbed()


def test_a_joining_node_of_another_build_is_refused(oarlock, tmp_path, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    other = tmp_path / "other"
    other.write_bytes(BINARY.read_bytes() + b"\0")
    other.chmod(0o700)
    result = subprocess.run([other, *NODE, "worker"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2
    assert "another build" in only_error(result.stderr)


def test_a_second_scale_is_refused_rather_than_lost(oarlock, tmp_path, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    running.send(COORDINATOR, signal.SIGSTOP)
    first = oarlock.start("scale", "run", "--workers", 2)
    wait_for((tmp_path / "run/scale.json").exists, "the request")
    assert "under way" in oarlock.refused("scale", "run", "--servers", 2)
    running.send(COORDINATOR, signal.SIGCONT)
    assert first.wait() == 0, first.stderr
    assert first.stdout.startswith("2 workers and 1 server")
