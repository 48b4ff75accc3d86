"""train.mode = "async" gives up equal bits, but still applies each sample once."""

import json
import os
import re
import signal

import numpy as np
import pytest
from generated import table, write_csv, write_job, write_libsvm
from harness import LOCAL, cluster, only_error, overrides, steps, wait_for
from running import PATIENT, SAVE_OFTEN, Running, activity, server, worker
from safetensors.numpy import load, load_file

ASYNC = {"train.mode": "async"}
BATCH = 32
ROWS = 6 * BATCH


def write_counting_job(folder, rows=ROWS, changes=None):
    """Each row has an id of its own, and a label so large that the weights vanish beside it.

    So every use has the same gradient, a power of two, and sums of them are exact.
    """
    settings = {"model.loss": "squared", "optimizer.type": "sgd", "optimizer.lr": 2.0**-50}
    settings |= {"train.batch": BATCH, "train.slices": 4, "train.epochs": None}
    job = write_job(folder, ASYNC | settings | (changes or {}), "libsvm", "linear")
    write_libsvm(folder / "train.svm", [(2**40, {i: 1}) for i in range(rows)])
    return job


def weights(export):
    return load(export)["features.linear.values"][:, 0]


@pytest.mark.parametrize("bound", [{}, {"train.staleness": 1}], ids=["unbounded", "bounded"])
def test_each_sample_counts_once_through_every_kind_of_fault(oarlock, tmp_path, bound):
    job = write_counting_job(tmp_path, changes=bound)
    (unit,) = set(weights(oarlock.trained(job)))
    settings = PATIENT | SAVE_OFTEN | {"cluster.suspect_seconds": 0.2}
    running = Running(oarlock, job, *cluster(3, 2), settings=settings)
    before = running.settles()
    running.kill(worker(0), worker(2))
    running.send(worker(1), signal.SIGSTOP)
    running.advances()
    running.send(worker(1), signal.SIGCONT)
    assert running.advances()["generation"] == before["generation"]
    running.saves()
    running.kill(server(1))
    oarlock.run("scale", "run", *cluster(2, 3))
    running.advances()
    os.killpg(running.process.pid, signal.SIGKILL)
    wait_for(lambda: not running.process.live_pids(), "the job to go")

    resumed = Running(oarlock, job, "--resume", *cluster(4, 1))
    resumed.advances()
    step = resumed.stop()
    assert weights(oarlock.export("run")).sum(dtype=float) == step * BATCH * float(unit)
    epochs = step * BATCH // ROWS + 2
    length = overrides({"train.epochs": epochs})
    assert (
        oarlock.train(job, "run", "--resume", *cluster(2, 2), *length)["samples"] == epochs * ROWS
    )
    assert (weights(oarlock.export("run")) / unit).tolist() == [epochs] * ROWS


def test_checkpoints_hold_matching_state_while_ids_arrive(oarlock, tmp_path):
    """Adagrad's sum of squares says how often a row was used, and so what its weight must be."""
    settings = {"optimizer.type": "adagrad", "optimizer.lr": 1}
    settings |= {"checkpoint.every_steps": 13, "checkpoint.keep": 100}
    job = write_counting_job(tmp_path, 100 * BATCH, settings)
    oarlock.train(job, "run", *cluster(4, 2), *steps(250))
    checkpoints = oarlock.checkpoints("run")
    assert list(checkpoints) == [*range(13, 250, 13), 250]
    unit = None
    for step, folder in checkpoints.items():
        parts = [load_file(path)["table_rows/features.linear"] for path in folder.glob("shard-*")]
        weight, squares = np.concatenate(parts)[:, :, 0].T
        unit = unit or squares[0]
        uses = (squares / unit).astype(int)
        assert (
            uses.sum()
            == step * BATCH
            == json.loads((folder / "manifest.json").read_text())["samples"]
        )
        np.testing.assert_allclose(weight, np.cumsum(np.arange(1, 4) ** -0.5)[uses - 1], rtol=1e-5)


def test_nobody_runs_further_ahead_than_the_staleness(oarlock, tmp_path):
    job = write_counting_job(tmp_path, changes={"train.staleness": 2})
    running = Running(oarlock, job, *cluster(2, 1), settings=PATIENT)
    running.settles()

    def held_back(status):
        assert status["samples"] <= (status["step"] + 3) * BATCH
        return activity(status, worker(0)) == "standing by"

    for _ in range(3):
        running.send(worker(1), signal.SIGSTOP)
        running.until(held_back, "the other worker to be held back")
        running.send(worker(1), signal.SIGCONT)
        running.advances()


@pytest.mark.parametrize("layout", [LOCAL, cluster(3, 2)], ids=["local", "3x2"])
def test_it_learns(oarlock, tmp_path, layout):
    job = write_job(tmp_path, ASYNC | {"train.epochs": 10, "data.valid": "valid.csv"})
    write_csv(tmp_path / "valid.csv", table(500, seed=2))
    assert oarlock.train(job, "run", *layout)["valid"]["auc"] > 0.9


def test_replicas_are_refused(oarlock, tmp_path):
    job = write_job(tmp_path, ASYNC)
    assert "train.mode" in oarlock.refused("train", job, "--out", "run", "--replicas", 2)
    assert not (tmp_path / "run").exists()


def test_a_gradient_that_is_not_finite_is_refused_and_attributed(oarlock, tmp_path):
    settings = {"model.loss": "squared", "data.label": "amount", "data.shuffle_buffer": 0}
    job = write_job(tmp_path, ASYNC | settings | {"checkpoint.every_steps": 2})
    rows = table()
    rows[4 * 40 + 39][7] = 1e30  # In the last slice of the fifth batch.
    write_csv(tmp_path / "train.csv", rows)
    result = oarlock.run("train", job, "--out", "run", *cluster(3, 2), expect=1)
    assert re.search(r"not finite in step 5, in slice 7 on worker \d", only_error(result.stderr))
    assert max(oarlock.checkpoints("run"), default=0) <= 4
    for folder in oarlock.checkpoints("run").values():
        assert all(np.isfinite(array).all() for array in load(oarlock.export(folder)).values())
