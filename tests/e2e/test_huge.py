"""One pull, push and file just past 2^31 and 2^32 bytes. It runs only with OARLOCK_HUGE=1.

Allow 40 GB of memory and 20 GB of disk, and set OARLOCK_DEADLINE to 1800 or so.
"""

import filecmp
import math
import os
import shutil

import pytest
from generated import write_job, write_libsvm
from harness import cluster, overrides, peak_memory, steps, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(0),
    pytest.mark.skipif(os.environ.get("OARLOCK_HUGE") != "1", reason="set OARLOCK_HUGE=1"),
]
PLAIN = {"optimizer.type": "sgd", "optimizer.lr": 1e-4, "train.slices": 1, "checkpoint.keep": 1}
# A server may hold its weights, a reply, a push as it came and as summed, and a snapshot.
MOST_COPIES = 6


def one_wide_layer(folder, size):
    return write_job(folder, PLAIN | {"model.hidden": [math.isqrt(size // 4) + 1] * 2}, model="mlp")


def one_batch_of_many_ids(folder, size):
    dim, rows = 4096, 40
    job = write_job(folder, PLAIN | {"model.dim": dim, "train.batch": rows}, "libsvm", "fm")
    ids = range(size // (4 * dim) + 1)
    bags = [(row % 2 * 2 - 1, dict.fromkeys(ids[row::rows], 0.01)) for row in range(rows)]
    write_libsvm(folder / "train.svm", bags)
    return job


@pytest.mark.parametrize("size", [2**31, 2**32], ids=["2GiB", "4GiB"])
@pytest.mark.parametrize("write", [one_wide_layer, one_batch_of_many_ids])
def test_push_pull_save_and_restore(oarlock, tmp_path, write, size):
    job = write(tmp_path, size)
    # A restart would hide a crash.
    strict = overrides({"cluster.max_restarts": 0})
    process = oarlock.start("train", job, "--out", "run", *cluster(1, 1), *steps(2), *strict)
    peaks = []

    def ended():
        peaks.extend(map(peak_memory, process.live_pids()))
        return process.process.poll() is not None

    wait_for(ended, "the job to end")
    assert process.wait() == 0, process.stderr
    assert max(peaks) < MOST_COPIES * size + 2**28
    assert (oarlock.checkpoints("run")[2] / "shard-0.safetensors").stat().st_size > size
    oarlock.train(job, "run", "--resume", *cluster(1, 1), *steps(3), *strict)
    oarlock.run("export", "run", "--out", "resumed")
    shutil.rmtree(tmp_path / "run")
    oarlock.train(job, "run", *steps(3))
    oarlock.run("export", "run", "--out", "local")
    assert filecmp.cmp(tmp_path / "resumed", tmp_path / "local", shallow=False)
    shutil.rmtree(tmp_path / "run")
    for name in ("resumed", "local"):
        (tmp_path / name).unlink()
