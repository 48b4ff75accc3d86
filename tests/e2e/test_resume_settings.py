"""What a resumed run keeps of its earlier starts, the last release's among them."""

import json
import shutil

import pytest
from generated import write_job
from harness import CHECKOUT, cluster, overrides, steps

FIXTURES = CHECKOUT / "tests/e2e/fixtures"
EVERY_STEP = {"checkpoint.every_steps": 1}


def stored(oarlock, key):
    return json.loads((oarlock.folder / "run/run.json").read_text())["job"][key]


def test_earlier_overrides_hold_until_they_are_given_again(oarlock, tmp_path):
    job = write_job(tmp_path, EVERY_STEP)
    given = overrides({"checkpoint.keep": 100, "optimizer.lr": 0.1})
    oarlock.train(job, "run", *given, *steps(6))
    assert oarlock.train(job, "run", "--resume")["step"] == 6
    oarlock.train(job, "run", "--resume", "--set", "train.epochs=2", *cluster(2, 2))
    assert list(oarlock.checkpoints("run")) == list(range(1, 13))
    assert oarlock.export("run") == oarlock.trained(job, *given, *steps(12))
    oarlock.train(job, "run", "--resume", "--set", "checkpoint.keep=5")
    assert oarlock.train(job, "run", "--resume")["step"] == 12
    assert len(oarlock.checkpoints("run")) == 5


def test_edits_of_the_file_apply_even_to_a_key_that_was_overridden(oarlock, tmp_path):
    job = write_job(tmp_path, EVERY_STEP)
    oarlock.train(job, "run", "--set", "checkpoint.keep=100", *steps(4))
    write_job(tmp_path, EVERY_STEP | {"train.epochs": 2, "cluster.max_restarts": 1})
    assert oarlock.train(job, "run", "--resume")["step"] == 12
    assert (stored(oarlock, "cluster.max_restarts"), stored(oarlock, "checkpoint.keep")) == (1, 100)
    write_job(tmp_path, EVERY_STEP | {"optimizer.lr": None})
    assert "optimizer.lr was 0.02" in oarlock.refused("train", job, "--out", "run", "--resume")


def test_an_earlier_path_means_the_same_from_another_folder(oarlock, job, tmp_path):
    shutil.copy(tmp_path / "train.csv", tmp_path / "other.csv")
    oarlock.train(job, "run", "--set", "data.valid=other.csv", *steps(2))
    (tmp_path / "elsewhere").mkdir()
    oarlock.folder = tmp_path / "elsewhere"
    assert "valid" in oarlock.train(job, "../run", "--resume", *steps(3))


def test_an_earlier_override_may_lose_its_use(oarlock, tmp_path):
    job = write_job(tmp_path, {"data.valid": "train.csv", "train.early_stopping": 9})
    oarlock.train(job, "run", "--set", "train.early_stopping_delta=0.001", *steps(2))
    oarlock.train(job, "run", "--resume", "--set", "train.early_stopping=0", *steps(3))


def test_another_model_to_start_from_is_refused(oarlock, job):
    for name in ("a", "b", "plain"):
        oarlock.train(job, name, *steps(1))
    oarlock.train(job, "run", "--init-from", "a", *steps(1))
    for run in ("run", "plain"):
        resume = ("train", job, "--out", run, "--resume", "--init-from", "b")
        assert "--init-from" in oarlock.refused(*resume)
    shutil.rmtree(oarlock.folder / "a")
    oarlock.train(job, "run", "--resume", "--init-from", "a", *steps(2))
    assert oarlock.train(job, "run", "--resume", *steps(3))["step"] == 3


@pytest.fixture
def old_run(tmp_path):
    """It has early stopping, a glob of day_9 and day_10, and had --set checkpoint.keep=10."""
    shutil.copytree(FIXTURES / "job-of-run-v1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")


def test_a_version_1_run_scores_as_it_did(oarlock, old_run, tmp_path):
    wanted = [float(line) for line in (tmp_path / "last-scores.txt").read_text().split()]
    for model in (("run", "--last"), (FIXTURES / "bundle-of-run-v1.safetensors",)):
        printed = oarlock.run("predict", *model, "--data", "valid.csv").stdout
        assert [float(line) for line in printed.split()] == pytest.approx(wanted, abs=1e-6)
    assert oarlock.json("inspect", "run")["step"] == 9
    oarlock.train("job.toml", "next", "--init-from", FIXTURES / "export-v1.safetensors")


def test_a_version_1_run_resumes_and_loses_no_checkpoint(oarlock, old_run):
    for length in (15, 18):
        assert oarlock.train("job.toml", "run", "--resume", *steps(length))["step"] == length
    assert list(oarlock.checkpoints("run")) == [3, 6, 9, 12, 15, 18]
    assert b"example.com" not in (oarlock.checkpoints("run")[18] / "manifest.json").read_bytes()


def test_a_version_1_run_keeps_a_length_that_only_it_knows(oarlock, old_run, tmp_path):
    lines = (tmp_path / "job.toml").read_text().splitlines(keepends=True)
    kept = [line for line in lines if not line.startswith(("steps", "epochs"))]
    assert kept != lines
    (tmp_path / "job.toml").write_text("".join(kept))
    assert oarlock.train("job.toml", "run", "--resume")["step"] == 12


def test_a_version_1_run_does_not_guess_at_a_lower_limit(oarlock, old_run, tmp_path):
    with (tmp_path / "job.toml").open("a") as file:
        file.write("[checkpoint]\nkeep = 1\n")
    assert "--set checkpoint.keep" in oarlock.refused(
        "train", "job.toml", "--out", "run", "--resume"
    )
    oarlock.train("job.toml", "run", "--resume", "--set", "checkpoint.keep=2")
    assert list(oarlock.checkpoints("run")) == [9, 12]
