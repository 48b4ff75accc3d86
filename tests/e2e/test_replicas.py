"""Copies of a shard: losing them, resyncing them and finding that they differ."""

import os
import signal
from pathlib import Path

import pytest
from generated import write_job
from harness import cluster
from running import PATIENT, SAVE_OFTEN, Running, pids, server
from safetensors.numpy import load

TWICE = ("--replicas", 2)


@pytest.mark.parametrize("saving", [{}, {"checkpoint.every_steps": 5}], ids=["calm", "saving"])
def test_a_copy_is_resynced_and_then_its_source_may_die(oarlock, job, saving):
    running = Running(oarlock, job, *cluster(2, 2), *TWICE, settings=PATIENT | saving)
    before = running.settles()
    assert (before["servers"], before["replicas"]) == (2, 2)
    for ranks in ((0, 3), (1, 2)):
        assert running.kill(*map(server, ranks))["generation"] == before["generation"]
        for rank in ranks:
            assert f"pserver {rank} has been resynced" in running.log
    running.assert_undisturbed()


def test_a_silent_copy_is_left_behind_and_resynced_when_it_wakes(oarlock, job):
    settings = PATIENT | {"cluster.suspect_seconds": 1}
    running = Running(oarlock, job, *cluster(2, 1), *TWICE, settings=settings)
    before = running.settles()
    running.send(server(0), signal.SIGSTOP)
    running.logs("pserver 0 sent no heartbeat for 1 s (cluster.suspect_seconds)")
    running.advances()
    running.send(server(0), signal.SIGCONT)
    running.logs("pserver 0 has been resynced")
    after = running.settles()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    running.assert_undisturbed()


def test_losing_every_copy_of_a_shard_replays(oarlock, job):
    running = Running(oarlock, job, *cluster(2, 2), *TWICE, settings=PATIENT | SAVE_OFTEN)
    before = running.settles()
    running.saves()
    running.send(server(3), signal.SIGSTOP)  # Or it might resync the other first.
    assert running.kill(server(2), server(3))["generation"] > before["generation"]
    running.assert_undisturbed()


def flip_in_memory(pid, pattern):
    """Changes the lowest bit of the first float, wherever the process has these bytes."""
    found = 0
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, access, _, _, _, *name = line.split()
            if access != "rw-p" or name not in ([], ["[heap]"]):
                continue
            first, end = (int(address, 16) for address in span.split("-"))
            data = os.pread(memory.fileno(), end - first, first)
            at = -1
            while (at := data.find(pattern, at + 1)) >= 0:
                found += os.pwrite(memory.fileno(), bytes([pattern[0] ^ 1]), first + at)
    return found


@pytest.mark.slow  # A sanitizer's shadow memory is too large to search.
@pytest.mark.parametrize("rank", [0, 1])
def test_a_flipped_bit_is_found_and_undone(oarlock, tmp_path, rank):
    # Rows that never change can be found by their value.
    job = write_job(tmp_path, {"optimizer.sparse.lr": 0})
    row = load(oarlock.trained(job))["city.values"][0].tobytes()
    running = Running(oarlock, job, *cluster(2, 1), *TWICE, settings=PATIENT | SAVE_OFTEN)
    before = running.settles()
    running.saves()
    pid = running.send(server(rank), signal.SIGSTOP)
    try:
        assert flip_in_memory(pid, row) > 0
    except PermissionError:
        pytest.skip("this system does not let a process write to its children's memory")
    running.send(server(rank), signal.SIGCONT)
    running.logs("differs from its replica")
    running.until(lambda status: status["generation"] > before["generation"], "a rollback")
    running.advances()
    running.assert_undisturbed()
