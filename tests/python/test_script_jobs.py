"""Scripts that compute their own gradients, alone and under `launch`, through failures."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import oarlock as ol
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
JOB = """
tables = { min_count = 2, evict_after_steps = 7 }
optimizer = { type = "adam", lr = 0.05, clip_norm = 0.5 }
train = { steps = 30, batch = 20, slices = 5 }
checkpoint.every_steps = 8
cluster = { suspect_seconds = 0.5, heartbeat_seconds = 3 }
"""
SCRIPT = """
import json, os, signal, sys, time
import numpy as np
import oarlock as ol

def once(name):
    try:
        return open(name, "x") is not None
    except FileExistsError:
        return False

def kill(role):
    while not (nodes := json.load(open("run/status.json"))["nodes"]):
        time.sleep(0.01)
    os.kill(next(node["pid"] for node in nodes if node["role"] == role), signal.SIGKILL)

random = np.random.default_rng(1)
ids, y = random.integers(-40, 40, (103, 3)), random.normal(size=103)
dense = {{"w": np.ones(9000), "seen": 0}}
with ol.connect("job.toml", dense=dense, tables={{"t": 2}}, assigned=["seen"], out="run") as job:
    for s in job.slices(103, lambda rows: (ids[rows], y[rows])):
        {inside}
        w, rows = s.pull("w"), s.pull("t", s.batch[0])
        error = (rows.sum((1, 2)) + w.mean() - s.batch[1]) / len(s.rows)
        s.report((error**2).sum() * len(s.rows) / 2)
        s.push("w", np.full(9000, error.sum() / 9000))
        s.push("t", s.batch[0], np.broadcast_to(error[:, None, None], rows.shape))
        s.push("seen", s.pull("seen") + 1)
{after}
with open(f"result-{{ol.rank()}}", "w") as file:
    json.dump([job.pull("seen").item(), job.pull("t", ids[0]).tolist()], file)
"""


@pytest.fixture
def script(run, command, tmp_path):
    """Runs it in a folder of its own, and gives its messages, its folder and each rank's result."""
    folders = (tmp_path / str(n) for n in range(100))

    def call(inside="pass", after="", layout=(3, 2), options=(), status=0, folder=None):
        folder = folder or next(folders)
        folder.mkdir(exist_ok=True)
        (folder / "job.toml").write_text(JOB)
        (folder / "train.py").write_text(SCRIPT.format(inside=inside, after=after))
        words = [sys.executable, "train.py"]
        if layout:
            counts = ["--workers", layout[0], "--servers", layout[1]]
            words = [command, "launch", "--out", "run", *counts, *options, "--", *words]
        done = run("env", "-C", folder, *words, status=status)
        results = [json.loads(path.read_text()) for path in sorted(folder.glob("result-*"))]
        return done.stderr, folder, results

    return call


@pytest.fixture
def reference(script, exported):
    _, folder, (result,) = script(layout=None)
    assert result[0] == 30
    return exported(folder / "run"), result


def step_of(folder):
    return int(max((folder / "run/checkpoints").glob("step-*")).name.removeprefix("step-"))


def test_pushes_are_the_mean_gradient(tmp_path):
    (tmp_path / "job.toml").write_text(
        "optimizer = { type = 'sgd', lr = 1 }\ntrain = { batch = 4, slices = 2, steps = 1 }"
    )
    tables = {"t": ol.Table(2, 5.0)}
    with ol.connect(
        tmp_path / "job.toml", dense={"w": [1, 2]}, tables=tables, out=tmp_path / "r"
    ) as job:
        for s in job.slices(4):
            assert s.pull("t", [2**64 - 1]).tolist() == [[5, 5]]
            assert job.pull("t", [2**64 - 1]).tolist() == [[0, 0]]
            s.push("w", [2, 4 * s.index])
            s.push("t", [-1, 2**64 - 1, s.index], np.ones((3, 2)))
            for mistake, cause in [
                (("w", [1]), r"shape \(2,\), not \(1,\)"),
                (("ww", [1, 2]), "did you mean 'w'"),
                (("t", [0.5], [[1, 1]]), "whole numbers"),
                (("t", [1], [[1]]), r"shape \(1, 2\)"),
            ]:
                with pytest.raises(ol.InputError, match=cause):
                    s.push(*mistake)
    with pytest.raises(ol.InputError, match="has ended"):
        s.push("w", [0, 0])
    assert job.pull("w").tolist() == [-1, 0]
    ids, rows = job.table("t")
    assert (ids.tolist(), rows[:, 0].tolist()) == ([-1, 0, 1], [3, 4.5, 4.5])


@pytest.mark.parametrize(
    ("inside", "after", "options", "news"),
    [
        ("pass", "", (), "saved step 30"),
        (
            "if s.step == 11 and s.index == 1 and once('x'): os.kill(os.getpid(), 9)",
            "",
            (),
            "again",
        ),
        (
            "if s.step == 29 and once('x'): os.kill(os.getpid(), signal.SIGSTOP)",
            "",
            (),
            "heartbeat",
        ),
        ("if s.step == 9 and s.index == 0 and once('x'): time.sleep(1.5)", "", (), "saved step 30"),
        ("if s.step in (3, 20) and once(str(s.step)): kill('pserver')", "", (), "step 0 with"),
        ("if s.step == 9 and once('x'): kill('pserver')", "", ("--replicas", 2), "again"),
        ("pass", "if once('x'): os.kill(os.getpid(), 9)", (), "after the last step"),
    ],
    ids=["calm", "killed", "stopped", "late", "servers", "replica", "killed after"],
)
def test_any_layout_and_failure_give_the_same_bytes(
    script, exported, reference, inside, after, options, news
):
    stderr, folder, results = script(inside, after, options=options)
    assert news in stderr
    assert (exported(folder / "run"), results) == (reference[0], [reference[1]] * 3)


def test_an_exception_ends_the_job_with_its_traceback_and_resume_goes_on(
    script, exported, reference
):
    stderr, folder, results = script("if s.step == 13 and s.index == 4: 1 / 0", status=1)
    assert "Traceback" in stderr
    assert "error: worker 2: its script raised ZeroDivisionError" in stderr
    assert (results, step_of(folder)) == ([], 13)
    assert "add --resume" in script(folder=folder, status=2)[0]
    for news in ("resuming from step 13", "is finished"):
        stderr, _, results = script(folder=folder, layout=(2, 1), options=["--resume"])
        assert news in stderr
        assert (exported(folder / "run"), results) == (reference[0], [reference[1]] * 2)


@pytest.mark.parametrize(
    ("inside", "after", "cause"),
    [
        ("if s.step == 2 and ol.rank() == 1: os._exit(0)", "", "worker 1 ended at step"),
        ("if s.step == 2 and ol.rank() == 1: os._exit(3)", "", "exited with status 3"),
        ("pass", "assert ol.rank() != 1", "status 1 after the job had ended"),
    ],
)
def test_a_script_that_fails_otherwise_is_named(script, inside, after, cause):
    assert cause in script(inside, after, status=1)[0]


def test_break_ends_the_job_at_that_step_for_every_worker(script, exported):
    _, alone, (result,) = script("if s.step == 10: break", layout=None)
    assert result[0] == 10
    _, folder, results = script("if s.step == 10 and s.index == 2: break", layout=(6, 2))
    assert (exported(folder / "run"), results) == (exported(alone / "run"), [result] * 6)


@pytest.mark.parametrize("layout", [None, (2, 2)])
def test_sigterm_checkpoints(script, layout):
    inside = "time.sleep(0.01); s.step == 3 and os.kill(os.getpid(), signal.SIGTERM)"
    _, folder, results = script(inside, layout=layout, status=128 + signal.SIGTERM)
    assert results == []
    assert 3 < step_of(folder) < 30


def test_a_forked_child_still_ends_on_sigterm(script):
    inside = (
        "if s.step == 1 and s.index == 0: pid = os.fork() or time.sleep(60) or os._exit(0); "
        "time.sleep(0.2); os.kill(pid, 15); assert os.waitpid(pid, 0)[1] == 15"
    )
    assert script(inside, layout=None)[2][0][0] == 30


def test_asynchronous_mode_and_the_launchers_settings(script):
    options = ["--set", "train.mode=async", "--set", "train.steps=12"]
    _, folder, results = script(
        "if s.step == 5 and once('x'): os.kill(os.getpid(), 9)", options=options
    )
    assert step_of(folder) == 12
    assert results == [results[0]] * 3


def test_deepfm_on_adult_gives_the_same_bytes_through_a_kill(
    run, command, exported, shared_data, tmp_path
):
    job = (EXAMPLES / "adult.toml").read_text().replace('"data/', f'"{shared_data}/adult/')
    (tmp_path / "job.toml").write_text(job.replace("epochs = 5", "epochs = 2"))
    python = [sys.executable, EXAMPLES / "python/torch_deepfm.py", "job.toml"]
    printed = run(*python).stdout
    assert float(printed.split()[1]) > 0.84

    launch = [command, "launch", "--out", "run", "--workers", "3", "--servers", "2", "--", *python]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(launch, cwd=tmp_path, **pipes) as process:
        status = {}
        while status.get("step", 0) < 10:
            assert process.poll() is None, process.stderr.read()
            if (tmp_path / "run/status.json").exists():
                status = json.loads(run(command, "status", "run", "--json").stdout)
        os.kill(next(n["pid"] for n in status["nodes"] if n["role"] == "worker"), signal.SIGKILL)
        stdout, stderr = process.communicate()
    assert (process.returncode, stdout) == (0, printed), stderr
    assert "(Killed) at step" in stderr
    assert exported("run") == exported("runs/job")


def test_a_slow_script_is_named_as_the_straggler(script):
    # Worker 1 dawdles over each slice until the status says so.
    named = "json.load(open('run/status.json'))['straggler'] == 'worker 1'"
    inside = f"if ol.rank() == 1 and not {named}: time.sleep(0.1)"
    _, folder, _ = script(inside, layout=(2, 1))
    assert "straggler: worker 1" in (folder / "run/logs/coordinator-0.log").read_text()
    *_, quick, slow = json.loads((folder / "run/status.json").read_text())["nodes"]
    assert max(slow["seconds"], key=slow["seconds"].get) == "compute"
    assert max(quick["seconds"], key=quick["seconds"].get) == "waiting"


def test_a_trace_outlives_a_lost_script(script):
    inside = "if s.step == 14 and ol.rank() == 1 and once('x'): os.kill(os.getpid(), 9)"
    _, folder, _ = script(inside, layout=(2, 1), options=["--trace"])
    events = json.loads((folder / "run/trace.json").read_text())["traceEvents"]
    names = {e["args"]["name"]: e["pid"] for e in events if e["name"] == "process_name"}
    for name in ("pserver 0", "worker 0"):
        own = [e for e in events if e["pid"] == names[name] and e["name"] == "compute"]
        assert {e["args"]["step"] for e in own} == set(range(11, 21))
    assert (folder / "run/logs/worker-1.log").read_text().count(" started on ") == 2


def test_a_script_in_one_process_is_watched_too(tmp_path):
    (tmp_path / "job.toml").write_text("train = { batch = 4, steps = 3 }\ncluster.trace = true")
    run = tmp_path / "run"
    with ol.connect(tmp_path / "job.toml", dense={"w": [1, 2]}, out=run) as job:
        for s in job.slices(4, lambda rows: time.sleep(0.01)):
            s.push("w", [1, 1])
    *_, worker = json.loads((run / "status.json").read_text())["nodes"]
    assert worker["samples"] == 12
    assert worker["seconds"]["data"] >= 0.03  # What the script has slept, at the least.
    events = json.loads((run / "trace.json").read_text())["traceEvents"]
    assert {e["name"] for e in events} >= {"data", "compute", "pull", "push"}
    assert "saved step 3" in (run / "logs/pserver-0.log").read_text()
    assert "finished, at step 3" in (run / "logs/coordinator-0.log").read_text()
    assert list((run / "tensorboard").glob("*tfevents*"))


def test_a_resume_keeps_the_launchers_overrides_and_sees_edits(script, run, command):
    keep = ["--set", "checkpoint.keep=9", "--set", "optimizer.lr=0.01"]
    _, folder, _ = script(options=keep, layout=(1, 1))
    script(options=["--resume", "--set", "train.steps=50"], layout=(2, 1), folder=folder)
    assert step_of(folder) == 50
    # Those of the steps 0, 8, 16, 24, 30, 32, 40, 48 and 50.
    assert len(list(folder.glob("run/checkpoints/step-*"))) == 9
    (folder / "job.toml").write_text(JOB.replace(", clip_norm = 0.5", ""))
    words = ["launch", "--out", "run", "--resume", "--", sys.executable, "train.py"]
    assert (
        "optimizer.clip_norm was 0.5" in run("env", "-C", folder, command, *words, status=1).stderr
    )


def test_a_resume_in_one_process_keeps_its_overrides(tmp_path):
    job = tmp_path / "job.toml"
    job.write_text("checkpoint.every_steps = 1\ntrain = { batch = 4, steps = 5 }")
    for settings in ({"checkpoint.keep": 9}, {"train.steps": 7}):
        with ol.connect(
            job, dense={"w": [1]}, out=tmp_path / "run", resume=True, set=settings
        ) as c:
            for s in c.slices(4):
                s.push("w", [1])
    assert len(list(tmp_path.glob("run/checkpoints/step-*"))) == 8
