"""Which checkpoint Python opens, and what becomes of the files that it reads and writes."""

import os
import shutil

import numpy as np
import oarlock as ol
import pytest
from clicks import click_rows, write_click_job, write_rows


@pytest.fixture
def bundle(run, command, tmp_path):
    ol.train(write_click_job(tmp_path), tmp_path / "run")
    run(command, "export", "run", "--format", "bundle", "--out", "model")
    return tmp_path / "model"


def test_a_run_stands_for_its_best_checkpoint_unless_the_last_is_asked_for(tmp_path, exported):
    write_rows(tmp_path / "valid.csv", click_rows(300, 2))
    job = write_click_job(tmp_path, {"data.valid": "valid.csv", "train.epochs": 30})
    run = tmp_path / "run"
    result = ol.train(job, run, set={"train.early_stopping_metric": "loss"})
    assert result["best"]["step"] < result["step"]
    for last, step in ((False, result["best"]["step"]), (True, result["step"])):
        assert ol.load(run, last=last).step == step
        short = {"train.steps": 1}
        ol.train(job, tmp_path / f"a{step}", init_from=run, last=last, set=short)
        named = run / f"checkpoints/step-{step:09}"
        ol.train(job, tmp_path / f"b{step}", init_from=named, set=short)
        assert exported(f"a{step}") == exported(f"b{step}")


def test_an_executor_loads_the_best_checkpoint_unless_the_last_is_asked_for(tmp_path):
    program = ol.Program()
    x, y = (program.input(name, ol.dense_vector(1)) for name in "xy")
    program.minimize(ol.mean(ol.square_error_cost(ol.fc(x, 1), y)), ol.SGD(0.1))
    program.save(tmp_path / "program.json")
    (tmp_path / "train.csv").write_text("x,y\n0,9\n1,9\n")
    (tmp_path / "valid.csv").write_text("x,y\n0,0\n1,0\n")
    (tmp_path / "job.toml").write_text("""
        data = { train = "train.csv", valid = "valid.csv", label = "y" }
        model = { type = "program", path = "program.json" }
        train = { epochs = 5, early_stopping_metric = "loss" }
    """)
    ol.train(tmp_path / "job.toml", tmp_path / "run")
    executor = ol.Executor(program)
    for last, step in ((False, 1), (True, 5)):
        executor.load(tmp_path / "run", last=last)
        assert executor.step == step


def test_a_bundle_that_is_overwritten_in_place_gives_no_scores(bundle, tmp_path, run, command):
    rows = click_rows(20, 3)
    model = ol.load(bundle)
    scores = model.predict(rows)
    os.utime(bundle)
    np.testing.assert_array_equal(model.predict(rows), scores)
    ol.train(tmp_path / "job.toml", tmp_path / "other", set={"seed": 1})
    run(command, "export", "other", "--format", "bundle", "--out", "newer")
    shutil.copyfile(tmp_path / "newer", bundle)
    with pytest.raises(ol.Error, match="model"):
        model.predict(rows)


def test_a_bundle_that_is_renamed_over_goes_on_scoring(bundle, tmp_path):
    rows = click_rows(20, 3)
    model = ol.load(bundle)
    scores = model.predict(rows)
    (tmp_path / "other").write_text("anything")
    (tmp_path / "other").replace(bundle)
    np.testing.assert_array_equal(model.predict(rows), scores)


def test_an_onnx_file_is_as_private_as_its_model_and_never_replaces_it(bundle, tmp_path):
    bundle.chmod(0o600)
    model = ol.load(bundle)
    model.export_onnx(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").stat().st_mode & 0o077 == 0
    for path, cause in ((bundle, "would replace the model"), ("gs://bucket/m.onnx", "gs://")):
        with pytest.raises(ol.InputError, match=cause):
            model.export_onnx(path)
