"""Scripts as the workers of `oarlock node`."""

import os
import subprocess
import sys

import pytest

JOB = """
optimizer = { type = "adam", lr = 0.05 }
train = { steps = 12, batch = 20, slices = 4 }
"""
NUMPY = """
import os, signal
import numpy as np
import oarlock as ol

random = np.random.default_rng(1)
ids, y = random.integers(-40, 40, (103, 3)), random.normal(size=103)
with ol.connect("job.toml", dense={"w": np.ones(5)}, tables={"t": 2}, out="alone") as job:
    for s in job.slices(103, lambda rows: (ids[rows], y[rows])):
        if s.step == 5 and "PREEMPT" in os.environ:
            os.kill(os.getppid(), signal.SIGTERM)
            while "stopping" not in open("run/status.json").read():
                pass
            del os.environ["PREEMPT"]
        w, rows = s.pull("w"), s.pull("t", s.batch[0])
        error = (rows.sum((1, 2)) + w.mean() - s.batch[1]) / len(s.rows)
        s.push("w", np.full(5, error.sum() / 5))
        s.push("t", s.batch[0], np.broadcast_to(error[:, None, None], rows.shape))
"""
TORCH = """
import oarlock.torch
import torch

torch.set_num_threads(1)
torch.manual_seed(1)
ids, y = torch.randint(-40, 40, (103, 3)), torch.randn(103, 1)
model = torch.nn.Sequential(oarlock.torch.EmbeddingBag("t", 4), torch.nn.Linear(4, 1))
with oarlock.torch.connect(model, "job.toml", out="alone") as job:
    for s in job.slices(103, lambda rows: (ids[rows], y[rows])):
        s.backward(torch.nn.functional.mse_loss(model(s.batch[0]), s.batch[1]))
"""


@pytest.fixture
def srun(command, tmp_path):
    """Runs a script in three tasks, as srun would. Returns each one's exit status and messages."""
    started = []

    def call(script, last=(), **variables):
        (tmp_path / "job.toml").write_text(JOB)
        (tmp_path / "train.py").write_text(script)
        words = [command, "node", "--out", "run", "--", sys.executable, "train.py"]
        for index in range(3):
            own = {"SLURM_PROCID": str(index), "SLURM_NTASKS": "3"} | dict(
                last if index == 2 else ()
            )
            with (tmp_path / f"{index}.log").open("w") as log:
                env = os.environ | own | variables
                started.append(subprocess.Popen(words, cwd=tmp_path, env=env, stderr=log))
        statuses = [task.wait(300) for task in started[-3:]]
        return statuses, [(tmp_path / f"{index}.log").read_text() for index in range(3)]

    yield call
    for task in started:
        task.kill()
        task.wait()


@pytest.mark.parametrize("script", [NUMPY, TORCH], ids=["numpy", "torch"])
def test_a_script_gives_the_bytes_that_it_gives_alone(srun, run, exported, script):
    statuses, logs = srun(script)
    assert statuses == [0] * 3, logs
    assert ", encrypted" in logs[0]
    run(sys.executable, "train.py")
    assert exported("run") == exported("alone")


def test_a_preempted_script_resumes_when_requeued(srun, run, exported, tmp_path):
    statuses, logs = srun(NUMPY, last={"PREEMPT": "1"})
    assert statuses == [143] * 3, logs
    (saved,) = (int(path.name[5:]) for path in (tmp_path / "run/checkpoints").glob("step-*[1-9]*"))
    assert saved >= 5
    statuses, logs = srun(NUMPY, SLURM_RESTART_COUNT="1")
    assert statuses == [0] * 3, logs
    run(sys.executable, "train.py")
    assert exported("run") == exported("alone")


def test_a_scripts_failure_ends_every_node(srun):
    script = "import os, time\nif os.environ['OARLOCK_RANK'] == '1': 1 / 0\ntime.sleep(600)"
    statuses, logs = srun(script)
    assert statuses == [1] * 3, logs
    assert "ZeroDivisionError" in logs[2]
    assert all("worker 1" in log.splitlines()[-1] for log in logs), logs
