"""Spare workers race a slow one, and take over from a lost one. No bit changes."""

import os
import signal

from harness import cluster, overrides, steps
from running import PATIENT, Running, activity, worker

SPARE = {"cluster.spares": 1}


def test_a_spare_computes_the_slices_of_a_worker_that_holds_steps_up(oarlock, job):
    # With these deadlines nothing else would ever take the stopped worker's slices.
    running = Running(oarlock, job, *cluster(4, 2), settings=PATIENT | SPARE)
    running.settles()
    running.until(lambda status: "standing by" in activity(status, worker(3)), "a spare")
    stopped = running.send(worker(1), signal.SIGSTOP)
    running.logs("worker 1 holds steps up; worker 3 computes its slices too")
    running.advances()
    os.kill(stopped, signal.SIGCONT)
    running.advances()
    running.kill(worker(0))
    assert "stand by" not in running.log
    running.assert_undisturbed()


def test_spares_that_cannot_be_had_are_named(oarlock, job):
    result = oarlock.run("train", job, "--out", "run", *steps(2), *overrides(SPARE))
    assert "cluster.spares is 1, but" in result.stderr
    asynchronous = overrides(SPARE | {"train.mode": "async"})
    assert "cluster.spares" in oarlock.refused("train", job, "--out", "other", *asynchronous)
