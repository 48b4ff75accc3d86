"""Each deadline names who was awaited, and none takes a healthy job for dead."""

import contextlib
import ctypes
import os
import re
import signal
import time
from pathlib import Path

import pytest
from generated import write_csv, write_toml
from harness import DEADLINE, cluster, only_error, wait_for
from running import COORDINATOR, PATIENT, Running, activity, nodes, pids, server, worker


def stop_before_it_reports(running, name):
    """Returns whether that race was won: a process with no socket has sent nothing."""
    wanted = "--role\0{}\0--rank\0{}\0".format(*name)
    deadline = time.monotonic() + DEADLINE
    while time.monotonic() < deadline and not running.ended():
        for pid in running.process.live_pids():
            with contextlib.suppress(OSError):
                process = Path(f"/proc/{pid}")
                if wanted in (process / "cmdline").read_text():
                    os.kill(pid, signal.SIGSTOP)
                    wait_for(lambda p=process: ") T " in (p / "stat").read_text(), "it to stop")
                    return not any("socket:" in os.readlink(f) for f in process.glob("fd/*"))
    pytest.fail(f"{name} never appeared\n{running.log}")


def test_a_node_that_never_starts(oarlock, job):
    for attempt in range(50):
        settings = {"cluster.start_seconds": 1}
        running = Running(oarlock, job, *cluster(3, 2), settings=settings, run=f"run-{attempt}")
        if stop_before_it_reports(running, worker(2)):
            break
        running.process.close()
    message = running.failure()
    assert re.search(r"worker 2\b.* did not start within 1 s \(cluster.start_seconds\)", message)


def test_a_silent_node_is_ended_and_started_again(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 2), settings={"cluster.heartbeat_seconds": 1})
    running.settles()
    stopped = {name: running.send(name, signal.SIGSTOP) for name in (worker(1), server(0))}
    for (role, rank), pid in stopped.items():
        running.logs(f"{role} {rank} sent no heartbeat for 1 s (cluster.heartbeat_seconds)")
        wait_for(lambda pid=pid: pid not in running.process.live_pids(), "it to be ended")
    running.advances()
    running.assert_undisturbed()


def test_a_stall_replaces_the_node_that_causes_it_and_no_other(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 2), settings=PATIENT | {"cluster.stall_seconds": 2})
    before = pids(running.settles())
    running.replaces(server(1), running.send(server(1), signal.SIGSTOP))
    after = pids(running.advances())
    assert re.search(
        r"pserver 1 was stuck for \d+ s \(cluster.stall_seconds\) while \w", running.log
    )
    assert [name for name in before if before[name] != after[name]] == [server(1)]
    running.assert_undisturbed()


def test_those_who_wait_for_a_silent_coordinator_give_up(oarlock, job):
    settings = {"cluster.heartbeat_seconds": 1.5, "cluster.stall_seconds": 2}
    running = Running(oarlock, job, *cluster(1, 1), settings=settings)
    running.settles()
    running.send(COORDINATOR, signal.SIGSTOP)
    joiner = oarlock.start("node", "--out", "run", "--role", "worker")
    message = only_error(oarlock.run("scale", "run", "--servers", 2, expect=1).stderr)
    assert f"(pid {running.process.pid}) has been silent for cluster.heartbeat_seconds" in message
    assert joiner.wait() == 1
    assert re.search(r"tcp://127.0.0.1:\d+ .* cluster.stall_seconds", only_error(joiner.stderr))
    os.kill(running.process.pid, signal.SIGCONT)
    assert running.advances()["servers"] == 1  # The request went with the command.
    running.assert_undisturbed()


def test_a_paused_job_is_not_taken_for_dead(oarlock, job):
    settings = {"cluster.heartbeat_seconds": 2, "cluster.stall_seconds": 2}
    running = Running(oarlock, job, *cluster(2, 1), "--replicas", 2, settings=settings)
    before = running.settles()
    os.killpg(running.process.pid, signal.SIGSTOP)
    time.sleep(3)
    os.killpg(running.process.pid, signal.SIGCONT)
    after = running.advances()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    assert "_seconds" not in running.log
    running.assert_undisturbed()


LONG_BATCH = 16384


@pytest.fixture
def long_job(tmp_path):
    """A step is over 10^12 operations, and no test waits for it to end."""
    write_csv(tmp_path / "long.csv", [(i % 2, i % 7) for i in range(LONG_BATCH + 9)], ["y", "x"])
    settings = {"data.train": "long.csv", "data.label": "y", "data.shuffle_buffer": 0}
    settings |= {"model.type": "mlp", "model.loss": "logistic", "model.hidden": [2048] * 4}
    settings |= {"optimizer.type": "sgd", "train.batch": LONG_BATCH, "train.slices": 1}
    return write_toml(tmp_path / "long.toml", settings)


def computes(status):
    # Reading the step's rows, before the pull, is called computing too.
    busy = activity(status, worker(0)) == "computing step 1"
    return busy and nodes(status)[worker(0)]["seconds"]["compute"] > 0


@pytest.mark.slow
def test_a_long_step_is_not_taken_for_dead(oarlock, long_job):
    settings = {"cluster.heartbeat_seconds": 2, "cluster.stall_seconds": 2}
    running = Running(oarlock, long_job, *cluster(1, 1), settings=settings)
    before = running.until(computes, "the step")
    end = time.monotonic() + 5
    after = running.until(lambda _: time.monotonic() > end, "the deadlines to pass")
    assert pids(after) == pids(before)
    assert "_seconds" not in running.log


@pytest.mark.slow
def test_a_stuck_worker_whose_heart_still_beats_is_replaced(oarlock, long_job):
    running = Running(oarlock, long_job, *cluster(2, 1), settings={"cluster.stall_seconds": 2})
    running.until(computes, "the step")
    pid = running.pid(worker(0))
    # A signal would stop all its threads; a debugger can stop the one that computes.
    seize, interrupt = 0x4206, 0x4207
    ptrace = ctypes.CDLL(None).ptrace
    if ptrace(seize, pid, None, None) != 0:
        pytest.skip("this system does not let a process trace its children")
    try:
        assert ptrace(interrupt, pid, None, None) == 0
        running.replaces(worker(0), pid)
    finally:
        os.kill(pid, signal.SIGKILL)  # Its id stays ours until we, its tracer, have waited.
        while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
            pass
    stuck = r"worker 0 was stuck for \d+ s \(cluster.stall_seconds\) while computing step 1"
    assert re.search(stuck, running.log)


@pytest.mark.slow
def test_three_deaths_on_one_slice_name_its_rows(oarlock, long_job):
    running = Running(oarlock, long_job, *cluster(1, 1), settings=PATIENT)
    killed = set()

    def kill_whoever_computes():
        status = running.status()
        if status and computes(status) and (pid := pids(status)[worker(0)]) not in killed:
            killed.add(pid)
            os.kill(pid, signal.SIGKILL)
        return running.ended()

    wait_for(kill_whoever_computes, "the job to give up")
    message = running.failure()
    assert len(killed) >= 3
    assert "3 workers have died on slice 0 of step 1: rows 1, 2, 3, " in message
    assert "run/fatal-rows.txt" in message
    rows = (running.folder / "fatal-rows.txt").read_text().split()
    assert list(map(int, rows)) == list(range(1, LONG_BATCH + 1))


def test_status_shows_who_is_silent(oarlock, job):
    settings = PATIENT | {"cluster.suspect_seconds": 0.5}
    running = Running(oarlock, job, *cluster(2, 1), settings=settings)
    running.settles()
    running.send(worker(1), signal.SIGSTOP)
    status = running.until(lambda s: activity(s, worker(1)).startswith("silent for"), "silence")
    assert not status["settled"]
    running.send(COORDINATOR, signal.SIGSTOP)
    wait_for(lambda: "has not reported" in oarlock.run("status", "run").stdout, "an old report")
