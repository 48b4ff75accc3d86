"""Signals, lost processes and stray messages."""

import contextlib
import os
import signal
import subprocess

import numpy as np
import pytest
import zmq
from harness import (
    BINARY,
    DEADLINE,
    ENDLESS,
    LOCAL,
    cluster,
    only_error,
    overrides,
    steps,
    wait_for,
)
from stranger import Secrets, show

SAVE_OFTEN = overrides({"checkpoint.every_steps": 25})


def node(status, role, rank):
    (found,) = (n for n in status["nodes"] if (n["role"], n["rank"]) == (role, rank))
    return found


def start_with_checkpoint(oarlock, job, *arguments):
    process = oarlock.start_endless(job, "run", *SAVE_OFTEN, *arguments)
    wait_for(lambda: oarlock.checkpoints("run"), "a checkpoint")
    return process


def test_two_jobs_at_once(oarlock, job):
    running = {run: oarlock.start_endless(job, run, *cluster(2, 2)) for run in ("one", "two")}
    for run, process in running.items():
        endpoints = [n["endpoint"] for n in oarlock.json("status", run)["nodes"] if n["endpoint"]]
        assert [e.rpartition(":")[0] for e in endpoints] == ["tcp://127.0.0.1"] * 3
        oarlock.stop(process)
    for run in running:
        oarlock.assert_resumes_undisturbed(job, run)


@pytest.fixture
def hang_ups():
    """Even if the tests run under nohup, whose choice the job would respect."""
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGHUP, before)


@pytest.mark.usefixtures("hang_ups")
@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=["INT", "TERM", "HUP"]
)
@pytest.mark.parametrize(
    ("layout", "send"),
    [(LOCAL, os.kill), (cluster(2, 2), os.kill), (cluster(3, 1), os.killpg)],
    ids=["local", "launcher", "group"],
)
def test_a_signal_checkpoints_and_exits(oarlock, job, number, layout, send):
    process = oarlock.start_endless(job, "run", *layout)
    seen = oarlock.json("status", "run")["step"]
    send(process.pid, number)
    assert process.wait() == 128 + number, process.stderr
    assert not process.live_pids()
    assert "--resume" in process.stderr
    (saved,) = oarlock.checkpoints("run")
    assert saved == oarlock.json("status", "run")["step"] >= seen
    oarlock.assert_resumes_undisturbed(job, "run", *cluster(2, 3))


def test_a_job_outlives_the_reader_of_its_log(oarlock, tmp_path, job):
    command = [BINARY, "train", job, "--out", "run", *steps(ENDLESS), *cluster(1, 1)]
    with subprocess.Popen(map(str, command), cwd=tmp_path, stderr=subprocess.PIPE) as process:
        try:
            assert any(line.startswith(b"step ") for line in process.stderr)
            process.stderr.close()
            process.terminate()
            assert process.wait(DEADLINE) == 128 + signal.SIGTERM
        finally:
            process.kill()
    oarlock.assert_resumes_undisturbed(job, "run")


def test_a_job_outlives_a_status_that_cannot_be_written(oarlock, tmp_path, job):
    process = oarlock.start_endless(job, "run")
    status = tmp_path / "run/status.json"

    def block():
        with contextlib.suppress(FileExistsError):
            status.unlink()
            status.mkdir()
        return status.is_dir()

    wait_for(block, "a folder in its place")
    wait_for(lambda: "status.json" in process.stderr, "the warning")
    status.rmdir()
    oarlock.stop(process)
    oarlock.assert_resumes_undisturbed(job, "run")


def test_a_signal_while_nodes_start(oarlock, job):
    process = oarlock.start("train", job, "--out", "run", *steps(ENDLESS), *cluster(5, 3))
    wait_for(lambda: len(process.live_pids()) > 1, "a child")
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait() == 128 + signal.SIGINT, process.stderr
    assert not process.live_pids()
    length = steps(max(oarlock.checkpoints("run"), default=0) + 7)
    oarlock.train(job, "run", "--resume", *length)
    assert oarlock.export("run") == oarlock.trained(job, *length)


def test_a_second_signal_does_not_wait_for_a_stuck_node(oarlock, job):
    patient = overrides({"cluster.heartbeat_seconds": 0, "cluster.stall_seconds": 0})
    process = oarlock.start_endless(job, "run", *cluster(2, 2), *patient)
    os.kill(node(oarlock.json("status", "run"), "pserver", 1)["pid"], signal.SIGSTOP)
    wait_for(lambda: process.process.send_signal(signal.SIGINT) or process.process.poll(), "exit")
    assert process.wait() == 128 + signal.SIGINT
    assert not process.live_pids()


@pytest.mark.parametrize("layout", [LOCAL, cluster(3, 2)], ids=["local", "3x2"])
def test_a_killed_launcher_leaves_no_child(oarlock, job, layout):
    process = start_with_checkpoint(oarlock, job, *layout)
    os.kill(process.pid, signal.SIGKILL)
    process.wait()
    wait_for(lambda: not process.live_pids(), "the children to go")
    assert oarlock.json("status", "run")["state"] == "killed"
    oarlock.assert_resumes_undisturbed(job, "run", *cluster(2, 3))
    assert not list((oarlock.folder / "run/checkpoints").glob("*.tmp"))


# A job goes on without a worker, unless it was the last.
@pytest.mark.parametrize(("role", "rank"), [("worker", 0), ("pserver", 1)])
@pytest.mark.parametrize(
    ("number", "heartbeat", "cause"),
    [(signal.SIGKILL, 10 * DEADLINE, "signal 9"), (signal.SIGSTOP, 3, "cluster.heartbeat_seconds")],
    ids=["killed", "stopped"],
)
def test_without_restarts_a_lost_node_ends_the_job_by_name(
    oarlock, job, role, rank, number, heartbeat, cause
):
    settings = overrides({"cluster.heartbeat_seconds": heartbeat, "cluster.max_restarts": 0})
    process = start_with_checkpoint(oarlock, job, *cluster(1, 2), *settings)
    os.kill(node(oarlock.json("status", "run"), role, rank)["pid"], number)
    assert process.wait() == 1
    assert not process.live_pids()
    message = only_error(process.stderr)
    assert message.startswith(f"error: {role} {rank} ")
    assert cause in message
    assert oarlock.json("status", "run")["state"] == "failed"
    oarlock.assert_resumes_undisturbed(job, "run")


@pytest.mark.slow
def test_many_tiny_jobs_all_exit(oarlock, job):
    for wave in range(50):
        processes = [
            oarlock.start("train", job, "--out", f"run-{wave}-{i}", *steps(1 + wave % 3), *layout)
            for i, layout in enumerate([LOCAL, cluster(1, 1), cluster(2, 2), cluster(3, 1)])
        ]
        for process in processes:
            assert process.wait() == 0, process.stderr
            assert not process.live_pids()


@pytest.mark.parametrize("role", ["pserver", "coordinator"])
def test_stray_messages_are_dropped_and_counted(oarlock, job, role):
    process = oarlock.start_endless(job, "run", *cluster(2, 2))
    target = node(oarlock.json("status", "run"), role, 0)
    assert target["dropped_messages"] == 0
    noise = np.random.default_rng(1).bytes
    messages = [
        [b""],
        [b"hello"],
        [noise(256)],
        [bytes(64), noise(1000), b""],
        [b"\xff" * 64],
        [bytes(5 << 20)],  # Past the limit of a frame.
        [bytes(40 << 20)],  # So far past it that the connection is cut.
    ]
    with zmq.Context() as context, context.socket(zmq.DEALER) as sender:
        sender.linger = 0
        show(sender, Secrets.of(oarlock.folder / "run").curve())
        sender.connect(target["endpoint"])
        for count, frames in enumerate(messages, 1):
            sender.send_multipart(frames)
            status = oarlock.await_status(
                process, "run", lambda s, count=count: node(s, role, 0)["dropped_messages"] >= count
            )
            assert node(status, role, 0)["dropped_messages"] == count
    oarlock.await_status(process, "run", lambda later: later["step"] > status["step"])
    step = oarlock.stop(process)
    assert "warning: dropped" in process.stderr
    assert oarlock.export("run") == oarlock.trained(job, "--threads", 1, *steps(step))


def test_a_length_that_is_past_does_not_pass_for_the_end(oarlock, job):
    process = oarlock.start_endless(job, "run")
    oarlock.await_status(process, "run", lambda status: status["step"] > 18)
    step = oarlock.stop(process)
    assert f"at step {step} of {ENDLESS}" in oarlock.refused(
        "train", job, "--out", "run", "--resume", *steps(18)
    )
    log = oarlock.run("train", job, "--out", "run", "--resume", *steps(step + 1)).stderr
    assert f"was to have {ENDLESS} steps" in log
