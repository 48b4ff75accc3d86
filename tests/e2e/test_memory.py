"""Peak memory does not grow with the size of the input."""

import contextlib
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from generated import write_csv, write_toml
from harness import wait_for

MIB = 2**20


def peak_bytes(process):
    """Read while it lives: the figure that wait4 gives also counts this process's memory."""
    peaks = []

    def ended():
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            peaks.extend(int(kib) * 1024 for kib in re.findall(r"VmHWM:\s*(\d+)", status))
        return process.process.poll() is not None

    wait_for(ended, "the command to end")
    assert process.wait() == 0, process.stderr
    return peaks[-1]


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
