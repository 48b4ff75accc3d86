"""Damaged checkpoints, saves that fail and losses that are not finite."""

import re
import resource

import numpy as np
import pytest
from generated import table, write_csv, write_job
from harness import LOCAL, cluster, contents, only_error, overrides, steps
from safetensors.numpy import load

on_any = pytest.mark.parametrize(
    "layout", [LOCAL, cluster(2, 1), cluster(3, 2)], ids=["local", "2x1", "3x2"]
)


def flip(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "flip": flip,
    "truncate": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "empty": lambda path: path.write_bytes(b""),
    "delete": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["shard-0.safetensors", "shard-1.safetensors", "manifest.json"])
def test_damage_is_named_and_resume_uses_the_one_before(oarlock, job, name, damage):
    oarlock.train(job, "run", *cluster(1, 2), *overrides({"checkpoint.every_steps": 7}))
    expected = oarlock.export("run")
    newest = oarlock.checkpoints("run")[18]
    DAMAGE[damage](newest / name)
    named = f"{newest.name}/{name}"
    assert named in oarlock.refused("inspect", newest)
    assert named in oarlock.refused("eval", "run", "--data", "train.csv")
    assert named in oarlock.refused("predict", "run", "--data", "train.csv")
    assert named in oarlock.refused("export", "run", "--out", "damaged")
    assert not (oarlock.folder / "damaged").exists()
    log = oarlock.run("train", job, "--out", "run", "--resume").stderr
    assert named in log
    assert "resuming from step 14 " in log
    assert oarlock.export("run") == expected


def test_resume_does_not_start_over_when_all_are_damaged(oarlock, tmp_path, job):
    oarlock.train(job, "run", *overrides({"checkpoint.every_steps": 9}))
    for folder in oarlock.checkpoints("run").values():
        flip(folder / "shard-0.safetensors")
    before = contents(tmp_path / "run")
    assert "damaged" in oarlock.refused("train", job, "--out", "run", "--resume")
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("damage", DAMAGE)
def test_resume_needs_only_the_checkpoint(oarlock, tmp_path, job, damage):
    oarlock.train(job, "run", *steps(5))
    for path in [tmp_path / "run/status.json", *(tmp_path / "run/cache").iterdir()]:
        DAMAGE[damage](path)
    oarlock.assert_resumes_undisturbed(job, "run")


@on_any
def test_a_failed_save_leaves_earlier_checkpoints_whole(oarlock, tmp_path, layout):
    job = write_job(tmp_path, {"model.hidden": [200, 200], "checkpoint.keep": 1})
    oarlock.train(job, "run", *steps(5))
    before = contents(tmp_path / "run/checkpoints")
    result = oarlock.run(
        *("train", job, "--out", "run", "--resume", *steps(18), *layout),
        expect=1,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert "cannot save step 18" in only_error(result.stderr)
    assert contents(tmp_path / "run/checkpoints") == before
    oarlock.assert_resumes_undisturbed(job, "run")


SQUARED = {
    "model.loss": "squared",
    "data.label": "amount",
    "data.shuffle_buffer": 0,
    "checkpoint.keep": 1,
}


@on_any
def test_a_loss_that_is_not_finite_names_its_step(oarlock, tmp_path, layout):
    job = write_job(tmp_path, SQUARED | {"checkpoint.every_steps": 3})
    rows = table()
    rows[4 * 40 + 39][7] = 1e30  # In the last slice of the fifth batch.
    write_csv(tmp_path / "train.csv", rows)
    for _ in range(2):
        result = oarlock.run("train", job, "--out", "run", "--resume", *layout, expect=1)
        message = only_error(result.stderr)
        assert "not finite in step 5," in message
        ((step, kept),) = oarlock.checkpoints("run").items()
        assert step in (3, 4)
        assert kept.name in message
        assert oarlock.json("status", "run")["state"] == "failed"
    assert oarlock.export("run", "--last") == oarlock.trained(job, *steps(step))


@on_any
def test_a_diverging_job_keeps_finite_weights(oarlock, tmp_path, layout):
    settings = {"optimizer.type": "sgd", "optimizer.lr": 30, "checkpoint.every_steps": 1}
    job = write_job(tmp_path, SQUARED | settings, model="linear")
    result = oarlock.run("train", job, "--out", "run", *layout, *steps(1000), expect=1)
    step = int(re.search(r"not finite in step (\d+)", only_error(result.stderr))[1])
    assert list(oarlock.checkpoints("run")) == [step - 1]
    weights = load(oarlock.export("run", "--last"))
    assert all(np.isfinite(array).all() for array in weights.values())
    assert oarlock.json("status", "run")["state"] == "failed"
