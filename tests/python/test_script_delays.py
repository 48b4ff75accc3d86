"""Scripts under `launch` that are slow, or that lose a node before they train."""

import sys

import pytest

SCRIPT = """
import os, signal, time
import numpy as np
import oarlock as ol

def once(name):
    try:
        return open(name, "x") is not None
    except FileExistsError:
        return False

def servers():
    for pid in open(f"/proc/{{os.getppid()}}/task/{{os.getppid()}}/children").read().split():
        if "pserver" in open(f"/proc/{{pid}}/cmdline").read():
            yield int(pid)

{before}
y = np.arange(40.0)
with ol.connect("job.toml", dense={{"w": np.ones(9000)}}, out="alone") as job:
    for s in job.slices(40, lambda rows: y[rows]):
        {inside}
        s.push("w", np.full(9000, (s.pull("w").mean() - s.batch).mean()))
"""
JOB = """
optimizer = { type = "sgd", lr = 0.1 }
train = { steps = 6, batch = 8, slices = 4 }
cluster.suspect_seconds = 0.3
"""
SLOW = "if (s.step, s.index) == (1, 0): time.sleep({})"


@pytest.fixture
def launched(run, command, tmp_path):
    def call(before="", inside="pass", servers=2, options=()):
        (tmp_path / "job.toml").write_text(JOB)
        (tmp_path / "train.py").write_text(SCRIPT.format(before=before, inside=inside))
        words = ["--out", "run", "--workers", 2, "--servers", servers, *options]
        return run(command, "launch", *words, "--", sys.executable, "train.py").stderr

    return call


@pytest.fixture
def expected(run, exported, tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    (tmp_path / "train.py").write_text(SCRIPT.format(before="", inside="pass"))
    run(sys.executable, "train.py")
    return exported(tmp_path / "alone")


@pytest.mark.parametrize("servers", [1, 2])
def test_a_slice_that_is_slow_on_every_worker(launched, exported, expected, tmp_path, servers):
    # A third try would mean that the first was thrown away.
    tries = "assert (s.step, s.index) != (1, 0) or once('first') or once('second')"
    launched(inside=f"{tries}\n        {SLOW.format(1.5)}", servers=servers)
    assert exported(tmp_path / "run") == expected


def test_a_slow_slice_in_asynchronous_mode(launched):
    log = launched(inside=SLOW.format(1.5), options=["--set", "train.mode='async'"])
    assert "saved step 6" in log


@pytest.mark.parametrize("victim", ["os.getpid()", "next(servers())"], ids=["worker", "server"])
def test_a_node_dies_while_the_scripts_start(launched, exported, expected, tmp_path, victim):
    log = launched(before=f"if ol.rank() == 0 and once('kill'): os.kill({victim}, signal.SIGKILL)")
    assert "starting it again" in log
    assert exported(tmp_path / "run") == expected
