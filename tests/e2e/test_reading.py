"""Stored models keep their reading rules, and the job's keys for reading reach every command."""

import os
import shutil
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import write_toml
from harness import CHECKOUT, cluster, only_error, overrides, steps

STORED = CHECKOUT / "tests/e2e/fixtures/reading-v1"
LINEAR = {"model.type": "linear", "model.loss": "logistic", "data.label": "y"}


@pytest.fixture(params=["csv", "parquet"])
def stored(request, tmp_path):
    """The name of a run with version 1 of the reading rules, which is also its rows' suffix."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    return request.param


def assert_scores(oarlock, model, kind, name):
    found = oarlock.run("predict", model, "--data", f"rows.{kind}").stdout.split()
    expected = (STORED / name).read_text().split()
    # Processors differ in the last bits.
    assert list(map(float, found)) == pytest.approx(list(map(float, expected)), rel=2e-6)


def test_a_stored_model_scores_as_it_did(oarlock, stored):
    assert_scores(oarlock, stored, stored, f"{stored}.scores")
    oarlock.run("export", stored, "--format", "bundle", "--out", "bundle")
    assert_scores(oarlock, "bundle", stored, f"{stored}.scores")
    oarlock.run("eval", "bundle", "--data", f"rows.{stored}")


def test_a_stored_run_resumes_again_and_again(oarlock, stored):
    oarlock.train(f"{stored}.toml", stored, "--resume", *steps(4))
    oarlock.train(f"{stored}.toml", stored, "--resume", *steps(5), *cluster(2, 1))
    assert_scores(oarlock, stored, stored, f"{stored}.later.scores")


def test_a_run_that_starts_from_a_stored_model_reads_as_that_did(oarlock, stored):
    still = overrides({"optimizer.lr": 0})
    oarlock.train(f"{stored}.toml", "next", "--init-from", stored, *still)
    oarlock.train(f"{stored}.toml", "next", "--resume", *still, *steps(5))
    assert_scores(oarlock, "next", stored, f"{stored}.scores")


def test_the_encoding_and_a_columns_keys_go_with_the_model(oarlock, tmp_path):
    (tmp_path / "in").write_bytes("y,city,zip\n1,Köln,007\n0,NA,8\n".encode("cp1252"))
    settings = LINEAR | {"data.train": "in", "data.sparse": ["city", "zip"]}
    job = write_toml(tmp_path / "job.toml", settings)
    assert "data.encoding" in oarlock.refused("check", job)
    for name in ("klingon", "latin1//IGNORE"):
        assert "data.encoding" in oarlock.refused("check", job, "--set", f'data.encoding="{name}"')
    keys = {"data.columns.zip.type": "number", "data.columns.city.missing": ["NA"]}
    oarlock.train(job, "run", *overrides(keys | {"data.encoding": "windows-1252"}))
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    pq.write_table(pa.table({"city": ["Köln", None], "zip": [7, 8]}), tmp_path / "in.parquet")
    first, second = oarlock.run("predict", "bundle", "--data", "in").stdout.split()
    assert first != second
    assert oarlock.run("predict", "run", "--data", "in.parquet").stdout.split() == [first, second]


def test_scale_or_transform_turns_standardizing_off(oarlock, tmp_path):
    (tmp_path / "in").write_text("y,x\n1,10\n0,30\n")
    job = write_toml(tmp_path / "job.toml", LINEAR | {"data.train": "in"})
    for settings, value in (({}, -1), ({"data.scale": 1}, 10), ({"data.transform": "none"}, 10)):
        report = oarlock.json("check", job, *overrides(settings))
        assert report["first_rows"][0][1]["value"] == value


def test_a_validation_that_means_nothing_is_refused(oarlock, tmp_path):
    (tmp_path / "in").write_text("y,x\n" + "no,1\n" * 30 + "yes,2\n" * 10)
    (tmp_path / "valid").write_text("y,x\nja,1\n")
    job = write_toml(tmp_path / "job.toml", LINEAR | {"data.train": "in", "data.positive": ["no"]})
    for command in (("check", job), ("train", job, "--out", "run")):
        assert "data.positive" in oarlock.refused(*command, *overrides({"data.valid": "valid"}))
        held = overrides({"data.valid_fraction": 0.25})
        assert "every row of the class 0" in oarlock.refused(*command, *held)


def test_a_stopped_parquet_reader_meets_the_deadline(oarlock, tmp_path):
    pq.write_table(pa.table({"y": [1], "x": [2]}), tmp_path / "in")
    settings = {"data.format": "parquet", "data.train": "in", "cluster.stall_seconds": 0.5}
    job = write_toml(tmp_path / "job.toml", LINEAR | settings)
    python = tmp_path / "stopped"
    python.write_text(f'#!/bin/sh\nkill -STOP $$\nexec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    environment = os.environ | {"OARLOCK_PYTHON": str(python)}
    result = oarlock.run("train", job, "--out", "run", expect=1, env=environment)
    assert "cluster.stall_seconds" in only_error(result.stderr)
