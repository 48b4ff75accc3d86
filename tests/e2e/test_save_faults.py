"""Kills and a full disk while a checkpoint is written in the background."""

import contextlib
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from generated import write_job
from harness import cluster, wait_for
from running import PATIENT, Running, server


def is_writing(pid):
    with contextlib.suppress(OSError):
        return any("parts.tmp/" in os.readlink(f) for f in Path(f"/proc/{pid}/fd").iterdir())


def stop_in_a_save(running, name):
    pid = running.pid(name)

    def caught(_):
        os.kill(pid, signal.SIGSTOP)
        wait_for(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "it to stop")
        return is_writing(pid) or os.kill(pid, signal.SIGCONT)

    running.until(caught, "a save")


@pytest.fixture
def saving_job(tmp_path):
    return write_job(tmp_path, {"model.hidden": [200, 200], "checkpoint.every_steps": 2})


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_server_is_killed_while_it_writes(oarlock, saving_job, replicas):
    running = Running(oarlock, saving_job, *cluster(2, 2), "--replicas", replicas, settings=PATIENT)
    before = running.settles()
    running.saves()
    for rank in (0, 1):
        stop_in_a_save(running, server(rank))
        after = running.kill(server(rank))
    assert (after["generation"] == before["generation"]) == (replicas == 2)
    assert "warning" not in running.log
    running.assert_undisturbed()
    assert not list((running.folder / "checkpoints").glob("*.tmp"))


def test_the_whole_job_is_killed_while_it_writes(oarlock, saving_job):
    running = Running(
        oarlock, saving_job, *cluster(2, 2), settings=PATIENT | {"checkpoint.keep": 1}
    )
    running.saves()
    stop_in_a_save(running, server(1))
    os.killpg(running.process.pid, signal.SIGKILL)
    wait_for(lambda: not running.process.live_pids(), "the job to go")
    for folder in oarlock.checkpoints("run").values():
        oarlock.run("inspect", folder)
    oarlock.assert_resumes_undisturbed(saving_job, "run", *cluster(1, 3))
    assert not list((running.folder / "checkpoints").glob("*.tmp"))


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in a namespace of its own, which goes with the process that holds it."""
    folder = tmp_path / "disk"
    folder.mkdir()
    script = 'mount -t tmpfs -o size=8m tmpfs "$0" && echo mounted && exec cat'
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"cannot mount a tmpfs: {holder.stderr.read().strip()}")
        yield Path(f"/proc/{holder.pid}/root{folder}")


@pytest.mark.parametrize("layout", [(), (*cluster(2, 2), "--replicas", 2)], ids=["local", "2x2x2"])
def test_a_full_disk_ends_the_job_and_spares_its_checkpoints(
    oarlock, saving_job, small_disk, layout
):
    run = small_disk / "run"
    running = Running(oarlock, saving_job, *layout, settings={"checkpoint.keep": 1000}, run=run)
    message = running.failure()
    assert "No space left on device" in message
    *older, newest = oarlock.checkpoints(run).values()
    assert message.endswith(f"the last good checkpoint is {newest}")
    assert oarlock.json("status", run)["state"] == "failed"
    for folder in older:
        oarlock.run("inspect", folder)
        shutil.rmtree(folder)
    oarlock.assert_resumes_undisturbed(saving_job, run)


@pytest.mark.parametrize("room", [0, 4096, 3 * 4096, 5 * 4096])
def test_a_start_on_a_full_disk_can_be_resumed(oarlock, job, small_disk, room):
    filler = small_disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free - room))
    start = ("train", job, "--out", small_disk / "run", "--set", "data.cache=cache")
    process = oarlock.start(*start)
    assert process.wait() != 0
    assert "No space left on device" in process.stderr
    filler.unlink()
    oarlock.run(*start, "--resume")
    assert oarlock.export(small_disk / "run") == oarlock.trained(job)
