"""The run folder: results, status, checkpoints and --resume."""

import gzip
import json
import os
import signal
import socket

import pytest
from generated import ROWS, STEPS_PER_EPOCH, table, write_csv
from harness import ENDLESS, LOCAL, cluster, contents, overrides, steps, wait_for

on_both = pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)], ids=["local", "2x2"])


@on_both
def test_results_go_to_stdout_and_logs_to_stderr(oarlock, job, layout):
    valid = overrides({"data.valid": "train.csv"})
    result = oarlock.run("train", job, "--out", "run", "--json", *layout, *valid)
    outcome = json.loads(result.stdout)
    assert (outcome["step"], outcome["samples"]) == (18, 3 * ROWS)
    assert outcome["samples_per_second"] > 0
    assert outcome["valid"].keys() == {
        *("loss", "accuracy", "auc", "calibration", "calibration_error"),
        *("unseen_ids", "unseen_ids_by_table"),
    }
    assert outcome["valid"]["auc"] > 0.9
    assert "training 18 steps" in result.stderr
    text = oarlock.run("train", job, "--out", "text", *layout, *valid).stdout
    assert f"accuracy {outcome['valid']['accuracy']:.4f}" in text
    assert "training" not in text


def test_help_and_version(oarlock):
    text = oarlock.run("--help").stdout
    assert all(c in text for c in ("train", "eval", "predict", "export", "inspect", "status"))
    assert oarlock.run("--version").stdout.startswith("oarlock ")
    assert "train" in oarlock.run(expect=2).stderr


def test_status_of_a_live_run(oarlock, job):
    process = oarlock.start_endless(job, "run", *cluster(3, 2))
    status = oarlock.json("status", "run")
    assert sorted((node["role"], node["rank"]) for node in status["nodes"]) == [
        ("coordinator", 0),
        *(("pserver", rank) for rank in range(2)),
        *(("worker", rank) for rank in range(3)),
    ]
    assert {node["pid"] for node in status["nodes"]} == process.live_pids()
    assert {node["host"] for node in status["nodes"]} == {socket.gethostname()}
    assert str(process.pid) in oarlock.run("status", "run").stdout
    oarlock.await_status(process, "run", lambda later: later["step"] > status["step"])
    step = oarlock.stop(process)
    status = oarlock.json("status", "run")
    assert (status["state"], status["step"]) == ("stopped", step)


@on_both
def test_status_of_a_finished_run(oarlock, job, layout):
    oarlock.train(job, "run", *layout)
    status = oarlock.json("status", "run")
    assert (status["state"], status["step"]) == ("finished", 18)


def test_a_resuming_run_does_not_report_the_killed_one(oarlock, tmp_path, job):
    killed = oarlock.start_endless(job, "run", *cluster(2, 2))
    os.kill(killed.pid, signal.SIGKILL)
    killed.wait()
    assert oarlock.json("status", "run")["state"] == "killed"
    # The first report of the next one is as far off as it takes to read this.
    rows = (tmp_path / "train.csv").read_bytes().partition(b"\n")[2]
    (tmp_path / "long.csv.gz").write_bytes(
        gzip.compress((tmp_path / "train.csv").read_bytes()) + gzip.compress(rows * 100) * 300
    )
    caches = set((tmp_path / "run/cache").iterdir())
    long = overrides({"data.train": "long.csv.gz", "train.steps": ENDLESS})
    resumed = oarlock.start("train", job, "--out", "run", "--resume", *long)
    wait_for(lambda: set((tmp_path / "run/cache").iterdir()) - caches, "it to read its data")
    os.kill(resumed.pid, signal.SIGSTOP)
    status = oarlock.json("status", "run")
    assert status["state"] in ("starting", "running")
    assert {node["pid"] for node in status["nodes"]} <= {resumed.pid}


def test_a_run_is_never_overwritten(oarlock, tmp_path, job):
    oarlock.train(job, "run")
    before = contents(tmp_path / "run")
    assert "--resume" in oarlock.refused("train", job, "--out", "run")
    assert contents(tmp_path / "run") == before


def test_a_strangers_files_are_left_alone(oarlock, tmp_path, job):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/status.json").write_text("mine")
    assert "status.json" in oarlock.refused("train", job, "--out", "mine", "--resume")
    assert contents(tmp_path / "mine") == {tmp_path / "mine/status.json": b"mine"}


def test_a_second_coordinator_is_refused(oarlock, job):
    process = oarlock.start_endless(job, "run", *cluster(2, 2))
    for resume in ((), ("--resume",)):
        assert "a job is running" in oarlock.refused("train", job, "--out", "run", *resume)
    oarlock.stop(process)
    oarlock.assert_resumes_undisturbed(job, "run")


def test_resume_starts_finishes_and_extends(oarlock, tmp_path, job):
    assert oarlock.train(job, "run", "--resume")["step"] == 18
    assert oarlock.export("run") == oarlock.trained(job)
    before = contents(tmp_path / "run/checkpoints")
    for length in ((), steps(5)):
        assert oarlock.train(job, "run", "--resume", *length)["step"] == 18
        assert contents(tmp_path / "run/checkpoints") == before
    longer = overrides({"train.epochs": 5})
    assert oarlock.train(job, "run", "--resume", *longer)["samples"] == 5 * ROWS
    assert oarlock.export("run") == oarlock.trained(job, *longer)


def test_an_extended_run_follows_the_curve_of_its_new_length(oarlock, job):
    linear = overrides({"optimizer.schedule": "linear"})
    for run, period in (("a", {}), ("b", {"optimizer.decay_steps": 30})):
        oarlock.train(job, run, *linear)
        oarlock.train(job, run, "--resume", *linear, *steps(30), *overrides(period))
    assert oarlock.export("a") == oarlock.export("b") != oarlock.trained(job, *linear)


@pytest.mark.parametrize(
    ("key", "value"),
    [("seed", 8), ("model.dim", 6), ("optimizer.lr", 1), ("train.batch", 41), ("train.slices", 4)],
)
def test_resume_refuses_a_changed_job(oarlock, tmp_path, job, key, value):
    oarlock.train(job, "run", *steps(5))
    before = contents(tmp_path / "run")
    assert key in oarlock.refused(
        "train", job, "--out", "run", "--resume", *overrides({key: value})
    )
    assert contents(tmp_path / "run") == before


def test_resume_refuses_changed_data(oarlock, tmp_path, job):
    oarlock.train(job, "run", *steps(5))
    rows = table()
    rows[100][1] ^= 1
    write_csv(tmp_path / "train.csv", rows)
    assert "data.train" in oarlock.refused("train", job, "--out", "run", "--resume")
    assert oarlock.json("status", "run")["state"] == "finished"
    write_csv(tmp_path / "train.csv", table())
    oarlock.assert_resumes_undisturbed(job, "run")


def test_resume_after_the_run_and_its_data_have_moved(oarlock, tmp_path, job):
    oarlock.train(job, "run", *steps(5))
    (tmp_path / "run").rename(tmp_path / "moved run [1]")
    (tmp_path / "moved.gz").write_bytes(gzip.compress((tmp_path / "train.csv").read_bytes()))
    (tmp_path / "train.csv").unlink()
    moved = overrides({"data.train": "moved.gz"})
    oarlock.assert_resumes_undisturbed(job, "moved run [1]", *cluster(2, 2), settings=moved)


@on_both
@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({}, [18]),
        ({"checkpoint.every_steps": 4}, [12, 16, 18]),
        ({"checkpoint.every_steps": 4, "checkpoint.keep": 9}, [4, 8, 12, 16, 18]),
        ({"checkpoint.every_steps": 1, "checkpoint.keep": 1}, [18]),
        ({"checkpoint.every_epochs": 1}, [STEPS_PER_EPOCH * n for n in (1, 2, 3)]),
    ],
)
def test_checkpoint_cadence(oarlock, tmp_path, job, layout, settings, kept):
    oarlock.train(job, "run", *layout, *overrides(settings))
    checkpoints = oarlock.checkpoints("run")
    assert list(checkpoints) == kept
    assert set((tmp_path / "run/checkpoints").iterdir()) == set(checkpoints.values())
    assert oarlock.export(checkpoints[kept[0]]) == oarlock.trained(job, *steps(kept[0]))


@on_both
def test_checkpoints_by_the_clock_hold_one_exact_step(oarlock, job, layout):
    timed = overrides({"checkpoint.every_seconds": 0.05, "checkpoint.keep": 10**6})
    process = oarlock.start_endless(job, "run", *layout, *timed)
    wait_for(lambda: len(oarlock.checkpoints("run")) >= 2, "two checkpoints")
    oarlock.stop(process)
    step, folder = list(oarlock.checkpoints("run").items())[1]
    assert oarlock.export(folder) == oarlock.trained(job, *steps(step))
