"""Peak memory grows neither with the size of the input nor with a backlog."""

import json
import resource
import shutil
import signal
import time

import numpy as np
import pytest
from generated import ROWS, STEPS_PER_EPOCH, write_csv, write_job, write_libsvm, write_toml
from harness import cluster, only_error, peak_memory, wait_for
from running import PATIENT, Running, server, worker

MIB = 2**20


def peak_bytes(process):
    """Read while it lives: the figure that wait4 gives also counts this process's memory."""
    peaks = []

    def ended():
        peaks.append(peak_memory(process.pid))
        return process.process.poll() is not None

    wait_for(ended, "the command to end")
    assert process.wait() == 0, process.stderr
    return [peak for peak in peaks if peak][-1]


@pytest.mark.slow
def test_three_times_the_rows_take_no_more_memory(oarlock, tmp_path):
    """Both sizes are past what a reader keeps resident. They differ by 300 MiB of values."""
    rows = np.random.default_rng(1).integers(2, size=(40_000, 100)).tolist()
    write_csv(tmp_path / "part.csv", rows, [f"x{i}" for i in range(100)])
    peaks = []
    for copies in (10, 30):
        files = ["part.csv"] * copies
        settings = {"data.train": files, "data.label": "x0", "data.transform": "standardize"}
        settings |= {"model.type": "linear", "model.loss": "logistic", "train.batch": 4096}
        job = write_toml(tmp_path / "job.toml", settings)
        train = peak_bytes(oarlock.start("train", job, "--out", "run", "--threads", 2))
        shutil.rmtree(tmp_path / "run/cache")
        predict = oarlock.start("predict", "run", "--data", *files, "--threads", 2)
        peaks.append(np.array([train, peak_bytes(predict)]))
        assert predict.stdout.count("\n") == copies * len(rows)
        shutil.rmtree(tmp_path / "run")
    print(f"peak MiB of train and predict: {peaks[0] // MIB}, then {peaks[1] // MIB}")
    assert (peaks[1] - peaks[0] < 24 * MIB).all()


@pytest.mark.slow
def test_a_slow_server_holds_asynchronous_workers_back(oarlock, tmp_path):
    """A push is 1 MiB, so a backlog of the slices that workers could compute would show."""
    job = write_job(tmp_path, {"train.mode": "async", "model.hidden": [512, 512]})
    running = Running(oarlock, job, *cluster(4, 1), settings=PATIENT)
    running.settles()
    names = [server(0), *map(worker, range(4))]
    peaks = []
    for pauses in ([0.3] * 3, [0.3] * 3 + [2]):
        for seconds in pauses:
            running.send(server(0), signal.SIGSTOP)
            time.sleep(seconds)
            running.send(server(0), signal.SIGCONT)
            time.sleep(0.05)
        running.advances()
        peaks.append(np.array([peak_memory(running.pid(name)) for name in names]))
    print(f"peak MiB of the server and the workers: {peaks[0] // MIB}, then {peaks[1] // MIB}")
    assert (peaks[1] - peaks[0] < 24 * MIB).all()
    epochs, rest = divmod(running.stop(), STEPS_PER_EPOCH)
    assert json.loads(running.process.stdout)["samples"] == epochs * ROWS + rest * 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "words"),
    [(0, "its parameters take"), ("1TB", "out of memory")],
    ids=["by default it stops in time", "told to go on"],
)
def test_a_table_that_outgrows_its_memory_is_a_clear_error(oarlock, tmp_path, limit, words):
    job = write_job(tmp_path, {"model.dim": 1024, "cluster.server_memory": limit}, "libsvm", "fm")
    write_libsvm(tmp_path / "train.svm", [(i % 2 * 2 - 1, {i: 1}) for i in range(100_000)])
    result = oarlock.run(
        *("train", job, "--out", "run", *cluster(1, 1), "--threads", 1),
        expect=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB)),
    )
    assert only_error(result.stderr).startswith(f"error: pserver 0: {words}")


@pytest.mark.slow
def test_the_checkpoint_at_the_memory_limit_needs_no_address_space(oarlock, tmp_path):
    job = write_job(tmp_path, {"model.dim": 1024}, "libsvm", "fm")
    write_libsvm(tmp_path / "train.svm", [(i % 2 * 2 - 1, {i: 1}) for i in range(100_000)])
    result = oarlock.run(
        *("train", job, "--out", "run", "--threads", 1),
        expect=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (600 * MIB, 600 * MIB)),
    )
    assert "its parameters take" in only_error(result.stderr)
    assert list(oarlock.checkpoints("run")) == [oarlock.json("status", "run")["step"]]


@pytest.mark.slow
def test_scoring_wide_rows_takes_about_the_memory_of_training(oarlock, tmp_path):
    """256 rows have 1.2 GB of scores and probabilities."""
    (tmp_path / "text").write_text(" ".join(f"w{i * 7 % 5000}" for i in range(40_000)))
    settings = {"data.format": "text", "data.train": "text", "data.tokens": "words"}
    settings |= {"data.window": 128, "model.type": "gru", "model.hidden": [16], "train.batch": 4}
    job = write_toml(tmp_path / "job.toml", settings | {"train.steps": 30})
    training = peak_bytes(oarlock.start("train", job, "--out", "run"))
    results = []
    for threads in (1, 4):
        process = oarlock.start("eval", "run", "--data", "text", "--json", "--threads", threads)
        assert peak_bytes(process) < training + 64 * MIB
        results.append(json.loads(process.stdout)["valid"])
    assert results[0] == results[1]
