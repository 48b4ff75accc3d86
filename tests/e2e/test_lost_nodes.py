"""Workers and servers that die or pause, without replicas."""

import os
import re
import signal

import pytest
from generated import write_job
from harness import cluster
from running import PATIENT, SAVE_OFTEN, Running, activity, pids, server, worker

SUSPICIOUS = PATIENT | {"cluster.suspect_seconds": 0.2}


def test_killed_workers_cause_no_rollback(oarlock, job):
    # One restart is enough for any number of deaths, with progress in between.
    running = Running(oarlock, job, *cluster(3, 2), settings=PATIENT | {"cluster.max_restarts": 1})
    before = running.settles()
    running.kill(worker(1))
    running.kill(worker(0))
    after = running.kill(*map(worker, range(3)))
    assert (after["generation"], after["workers"]) == (before["generation"], 3)
    assert re.search(r"worker 1 \(pid \d+\) was killed by signal 9 .*again", running.log)
    running.assert_undisturbed()


def test_a_worker_that_wakes_late_causes_no_rollback(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 2), settings=SUSPICIOUS)
    before = running.settles()
    # Each has to carry the job alone just after it has woken in a step that is long past.
    for rank in (0, 1, 0):
        running.send(worker(rank), signal.SIGSTOP)
        after = running.advances()
        running.send(worker(rank), signal.SIGCONT)
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    running.assert_undisturbed()


def test_a_standby_covers_a_straggler(oarlock, tmp_path):
    job = write_job(tmp_path, {"train.slices": 1})
    running = Running(oarlock, job, *cluster(2, 2), settings=SUSPICIOUS)
    running.settles()
    before = running.until(lambda s: activity(s, worker(1)) == "standing by", "a standby")
    running.send(worker(0), signal.SIGSTOP)
    running.until(lambda s: activity(s, worker(1)) != "standing by", "the standby to step in")
    assert running.advances()["generation"] == before["generation"]
    # It is still stopped, so the job also has to end with a peer that takes no messages.
    running.assert_undisturbed()


@pytest.mark.parametrize("saving", [{}, SAVE_OFTEN], ids=["from 0", "from a checkpoint"])
def test_a_killed_server_is_replayed(oarlock, job, saving):
    running = Running(oarlock, job, *cluster(2, 2), settings=PATIENT | saving)
    before = running.settles()
    running.saves(1 if saving else 0)
    saved = max(oarlock.checkpoints("run"), default=0)
    assert running.kill(server(1))["generation"] > before["generation"]
    step = int(re.search(r"going (?:back to|on from) step (\d+) ", running.log)[1])
    assert step >= saved if saving else step == 0
    running.assert_undisturbed()


def test_a_replay_passes_over_a_damaged_checkpoint(oarlock, tmp_path, job):
    oarlock.train(job, "run", *cluster(1, 2), "--set", "checkpoint.every_steps=7")
    no_more_saves = PATIENT | {"checkpoint.every_steps": 0}
    running = Running(oarlock, job, "--resume", *cluster(2, 2), settings=no_more_saves)
    running.settles()
    os.truncate(oarlock.checkpoints("run")[18] / "shard-0.safetensors", 100)
    running.kill(server(1))
    assert "step-000000018/shard-0.safetensors" in running.log
    assert "going back to step 14 " in running.log
    running.assert_undisturbed()


def test_a_replay_does_not_start_over_when_all_are_damaged(oarlock, job):
    oarlock.train(job, "run")
    running = Running(oarlock, job, "--resume", *cluster(2, 2), settings=PATIENT)
    running.settles()
    os.truncate(oarlock.checkpoints("run")[18] / "shard-0.safetensors", 100)
    running.send(server(1), signal.SIGKILL)
    message = running.failure()
    assert "step-000000018/shard-0.safetensors" in message
    assert "last good checkpoint" not in message


def kill_thrice(running, name):
    for _ in range(2):
        running.replaces(name, running.send(name, signal.SIGKILL))
    running.send(name, signal.SIGKILL)


CAPPED = PATIENT | {"cluster.max_restarts": 2}
GIVEN_UP = "after 2 restarts without progress (cluster.max_restarts)"


def test_restarts_of_a_server_are_capped(oarlock, job):
    running = Running(oarlock, job, *cluster(1, 2), settings=CAPPED)
    running.settles()
    running.send(worker(0), signal.SIGSTOP)
    kill_thrice(running, server(1))
    message = running.failure()
    assert message.startswith("error: pserver 1 ")
    assert GIVEN_UP in message


def test_workers_past_the_cap_are_left_out_until_none_remains(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 1), settings=CAPPED)
    running.settles()
    running.send(server(0), signal.SIGSTOP)
    kill_thrice(running, worker(1))
    running.logs(GIVEN_UP + "; going on without it")
    running.send(server(0), signal.SIGCONT)
    assert running.advances()["workers"] == 1
    running.send(server(0), signal.SIGSTOP)
    kill_thrice(running, worker(0))
    message = running.failure()
    assert message.startswith("error: worker 0 ")
    assert GIVEN_UP in message
