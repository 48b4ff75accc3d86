"""Shared memory, bf16 on the wire and the limit on instructions, none of which may harm a job."""

import signal
from pathlib import Path

import numpy as np
import pytest
from generated import write_job
from harness import cluster, overrides, steps
from running import PATIENT, Running, nodes, pids, server, worker
from safetensors.numpy import load

# Enough dense values to be lent where they lie, and to come in instalments over TCP.
LARGE = {"model.hidden": [1100, 1000], "train.slices": 2}


def segments(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[5] for line in lines if "/memfd:oarlock-" in line}


@pytest.fixture
def large_job(tmp_path):
    return write_job(tmp_path, LARGE, model="mlp")


@pytest.mark.parametrize("shared", [True, False])
def test_a_large_model_keeps_its_bits_through_a_kill_and_a_pause(oarlock, large_job, shared):
    settings = {"cluster.shared_memory": shared, "cluster.suspect_seconds": 0.3}
    running = Running(oarlock, large_job, *cluster(2, 1), settings=PATIENT | settings)
    running.settles()
    status = running.until(lambda status: status["step"] > 3, "some steps")
    ours, theirs = (segments(pids(status)[name]) for name in (worker(0), server(0)))
    assert bool(ours & theirs) == shared
    # A stopped worker still holds the weights, so the server must leave them as they are.
    running.send(worker(0), signal.SIGSTOP)
    running.advances()
    running.send(worker(0), signal.SIGCONT)
    running.kill(worker(1))
    running.advances()
    step = running.stop()
    assert oarlock.export("run") == oarlock.trained(large_job, *steps(step))
    assert not list(Path("/dev/shm").glob("*oarlock*"))


def test_shards_and_replicas_share_parts_of_one_gradient(oarlock, tmp_path):
    job = write_job(
        tmp_path, LARGE | {"model.hidden": [1500, 1500], "train.epochs": 1}, model="mlp"
    )
    assert oarlock.trained(job, *cluster(2, 2), "--replicas", 2) == oarlock.trained(job)


def test_bf16_halves_the_traffic_and_changes_the_model_little(oarlock, large_job):
    models, traffic = {}, {}
    for wire in ("f32", "bf16"):
        settings = {"train.wire": wire, "optimizer.type": "sgd", "cluster.shared_memory": False}
        oarlock.train(large_job, wire, *cluster(2, 1), *overrides(settings))
        models[wire] = load(oarlock.export(wire))
        node = nodes(oarlock.json("status", wire))[server(0)]
        traffic[wire] = np.array([node["sent_bytes"], node["received_bytes"]])
    np.testing.assert_allclose(traffic["bf16"] / traffic["f32"], 0.5, atol=0.04)
    for name, values in models["f32"].items():
        np.testing.assert_allclose(models["bf16"][name], values, atol=2e-3)
    # The weights themselves stay f32.
    largest = max(models["bf16"].values(), key=np.size)
    assert (largest.view(np.uint32) & 0xFFFF).any()


def test_the_limit_on_instructions(oarlock, job, monkeypatch):
    best = load(oarlock.trained(job))
    monkeypatch.setenv("OARLOCK_MAX_ISA", "avx2")
    oarlock.train(job, "avx2", *cluster(2, 2))
    for name, values in load(oarlock.export("avx2")).items():
        np.testing.assert_allclose(values, best[name], atol=1e-4)
    monkeypatch.delenv("OARLOCK_MAX_ISA")
    log = oarlock.run("train", job, "--out", "avx2", "--resume", *steps(19)).stderr
    has_more = "avx512vl" in Path("/proc/cpuinfo").read_text()
    assert ("had AVX2 and continues with AVX-512" in log) == has_more
    monkeypatch.setenv("OARLOCK_MAX_ISA", "sse9")
    assert "OARLOCK_MAX_ISA is avx2 or avx512" in oarlock.refused("train", job, "--out", "run")
