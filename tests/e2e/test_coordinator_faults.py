"""The coordinator dies, or has a rival."""

import os
import signal

import pytest
from harness import cluster, wait_for
from running import PATIENT, SAVE_OFTEN, Running, server


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["coordinator", "whole job"])
def test_resume_after_a_kill_in_the_middle_of_a_recovery(oarlock, job, send):
    first = Running(oarlock, job, *cluster(2, 2), "--replicas", 2, settings=SAVE_OFTEN)
    first.saves()
    before = first.replaces(server(1), first.send(server(1), signal.SIGKILL))
    send(first.process.pid, signal.SIGKILL)
    wait_for(lambda: not first.process.live_pids(), "the job to go")
    saved = max(oarlock.checkpoints("run"))
    second = Running(oarlock, job, "--resume", *cluster(3, 1))
    assert second.advances()["generation"] > before["generation"]
    assert f"resuming from step {saved} " in second.log
    second.assert_undisturbed()
    assert not list((second.folder / "checkpoints").glob("*.tmp"))


@pytest.mark.parametrize("paused", [False, True], ids=["live", "paused"])
def test_a_second_coordinator_past_the_lock_fences_the_first(oarlock, job, paused):
    settings = PATIENT | SAVE_OFTEN | {"checkpoint.keep": 1000}
    first = Running(oarlock, job, *cluster(2, 2), settings=settings)
    first.saves()
    if paused:
        os.killpg(first.process.pid, signal.SIGSTOP)
    (first.folder / "lock").unlink()  # As on a file system whose locks do not reach every host.
    second = Running(oarlock, job, "--resume", *cluster(1, 3), settings=settings)
    second.advances()
    if paused:
        os.killpg(first.process.pid, signal.SIGCONT)
    assert "another coordinator has taken over" in first.failure()
    second.advances()
    second.assert_undisturbed()
    assert oarlock.json("status", "run")["state"] == "stopped"
