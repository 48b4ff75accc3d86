"""A job that must end saves its last step, and one that need not end goes on."""

import json
import os
import signal
import subprocess

import pytest
from generated import table, write_csv, write_job, write_toml
from harness import BINARY, CHECKOUT, DEADLINE, cluster, only_error, overrides, wait_for
from running import PATIENT, Running, server, worker
from spread import (
    LOOPBACK,
    Spread,
    assert_stopped_whole,
    error_of,
    reported,
    trains_past,
    variables,
)


@pytest.mark.parametrize(
    "layout", [cluster(1, 1), (*cluster(1, 2), "--replicas", 2)], ids=["1", "2x2"]
)
def test_the_last_worker_is_given_up(oarlock, job, layout):
    running = Running(oarlock, job, *layout, settings=PATIENT | {"cluster.max_restarts": 0})
    seen = running.settles()
    running.send(worker(0), signal.SIGKILL)
    assert "the last good checkpoint is" in running.failure()
    assert_stopped_whole(oarlock, job, seen)


def test_a_server_with_a_replica_is_given_up(oarlock, job):
    settings = PATIENT | {"cluster.max_restarts": 0}
    running = Running(oarlock, job, *cluster(2, 2), "--replicas", 2, settings=settings)
    seen = running.settles()
    running.send(server(2), signal.SIGKILL)
    assert running.failure().startswith("error: pserver 2 ")
    assert_stopped_whole(oarlock, job, seen)


def test_asynchronous_work_is_saved_too(oarlock, tmp_path):
    job = write_job(tmp_path, {"train.mode": "async"})
    running = Running(oarlock, job, *cluster(1, 2), settings=PATIENT | {"cluster.max_restarts": 0})
    seen = running.settles()
    running.send(worker(0), signal.SIGKILL)
    running.failure()
    saved = max(oarlock.checkpoints("run"))
    assert saved >= seen["step"]
    assert (
        oarlock.train(job, "run", "--resume", f"--set=train.steps={saved + 3}")["step"] == saved + 3
    )


def test_a_signal_does_not_wait_for_a_stuck_worker(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 3), settings=PATIENT)
    seen = running.settles()
    running.send(worker(1), signal.SIGSTOP)
    running.stop()
    assert_stopped_whole(oarlock, job, seen)


@pytest.mark.parametrize(
    "numbers", [[signal.SIGTERM, signal.SIGKILL], [signal.SIGKILL]], ids=["both", "kill"]
)
def test_a_checkpoint_outlasts_the_tasks_of_mpirun(oarlock, job, numbers):
    spread = Spread(oarlock, job)
    places = [variables(OMPI_COMM_WORLD_RANK=i, OMPI_COMM_WORLD_SIZE=2) for i in range(2)]
    tasks = spread.tasks(places, *LOOPBACK)
    seen = wait_for(lambda: trains_past(spread.folder, 0), "training")
    for number in numbers:
        for task in tasks:
            os.killpg(task.pid, number)
    wait_for(lambda: not any(task.live_pids() for task in tasks), "the nodes to end")
    assert reported(spread.folder)["state"] == "stopped"
    assert_stopped_whole(oarlock, job, seen)


@pytest.mark.parametrize(("stopped", "status"), [(True, 143), (False, 0)])
def test_the_batch_script_goes_by_the_run_if_a_task_was_killed(
    oarlock, tmp_path, job, stopped, status
):
    oarlock.stop(oarlock.start_endless(job, "run")) if stopped else oarlock.train(job, "run")
    tools = tmp_path / "tools"
    tools.mkdir()
    scripts = {"srun": "exit 137", "squeue": "echo RUNNING", "scontrol": 'echo "$@"'}
    for name, text in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{text}\n")
        (tools / name).chmod(0o755)
    env = os.environ | {
        "PATH": f"{tools}:{BINARY.parent}:{os.environ['PATH']}",
        "SLURM_JOB_ID": "7",
    }
    words = ["bash", CHECKOUT / "launch/deploy/train.sbatch", job, "--out", "run"]
    done = subprocess.run(
        words, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=DEADLINE
    )
    assert (done.returncode, done.stdout) == (status, "requeue 7\n" if stopped else ""), done.stderr


@pytest.mark.parametrize("limit", ["3MB", "4MB"], ids=["far too few", "nearly enough"])
def test_too_few_servers_are_refused(oarlock, tmp_path, limit):
    """The tables end up with 4,000 ids of 1,080 bytes."""
    write_csv(tmp_path / "ids.csv", ([i % 2, i] for i in range(4000)), ["y", "id"])
    settings = {"data.train": "ids.csv", "data.label": "y", "data.sparse": ["id"]}
    settings |= {"model.type": "fm", "model.loss": "logistic", "model.dim": 128}
    job = write_toml(
        tmp_path / "ids.toml", settings | {"optimizer.type": "adagrad", "train.batch": 100}
    )
    running = Running(
        oarlock, job, *cluster(1, 3), settings=PATIENT | {"cluster.server_memory": limit}
    )
    running.until(lambda status: status["settled"] and status["step"] > 40, "an epoch")
    assert "cluster.server_memory" in oarlock.refused("scale", "run", "--servers", 1)
    assert running.advances()["servers"] == 3
    oarlock.run("scale", "run", "--servers", 2)
    length = overrides({"train.steps": running.stop()})
    assert oarlock.export("run") == oarlock.trained(job, *length)


def test_a_server_that_cannot_write_says_so_before_training(oarlock, job, network):
    head, other = network.host("ash"), network.host("birch")
    spread = Spread(oarlock, job)
    spread.coordinator(1, 1, under=head.enter)
    folder = spread.folder / "checkpoints"
    wait_for(folder.exists, "the folder")
    other.run("mount", "-o", "bind,ro", folder, folder)
    spread.agent(worker(0), under=head.enter)
    spread.agent(server(0), under=other.enter)
    assert f"{folder}: Read-only file system" in error_of(spread.process)
    assert reported(spread.folder)["step"] == 0


def test_a_node_with_other_instructions_is_refused(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 1), settings=PATIENT)
    running.settles()
    path = running.folder / "coordinator.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"instructions": "AVX-1024"}))
    result = oarlock.run("node", "--out", "run", "--role", "worker", expect=2)
    assert "AVX-1024" in only_error(result.stderr)
    assert "OARLOCK_MAX_ISA" in result.stderr
    running.assert_undisturbed()


def test_an_evaluation_that_fails_costs_no_step(oarlock, tmp_path):
    write_csv(tmp_path / "valid.csv", table(seed=2))
    job = write_job(tmp_path, {"data.valid": "valid.csv", "train.eval_every_steps": 50})
    running = Running(oarlock, job, *cluster(1, 2), settings=PATIENT)
    seen = running.settles()
    os.truncate(json.loads((running.folder / "run.json").read_text())["valid_data"], 100)
    message = running.failure()
    saved = max(oarlock.checkpoints("run"))
    assert message.endswith(f"step-{saved:09}")
    assert saved == oarlock.json("status", "run")["step"] >= seen["step"]
