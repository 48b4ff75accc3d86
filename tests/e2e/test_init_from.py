"""Tomorrow's run starts from today's model."""

import os
import shutil
import signal

import pytest
from generated import write_csv
from harness import cluster, overrides, steps
from logs import HEADER, log, table_sizes, tensors, write_log_job

DAY1, DAY2 = log(1000), log(1000, seed=2, first_item=100)
TOMORROW = overrides({"data.train": "day2.csv"})
STANDSTILL = overrides({"optimizer.lr": 0, "data.train": "day1.csv"})


def first_day(oarlock, folder, changes=None):
    job = write_log_job(folder, DAY1, changes)
    write_csv(folder / "day2.csv", DAY2, HEADER)
    oarlock.train(job, "one")
    return job


@pytest.mark.parametrize("optimizer", ["adam", "rowwise_adagrad"])
def test_two_days_in_turn_equal_both_at_once(oarlock, tmp_path, optimizer):
    bounds = {"tables.min_count": 3, "tables.evict_after_steps": 11, "optimizer.type": optimizer}
    job = first_day(oarlock, tmp_path, bounds)
    result = oarlock.train(job, "two", "--init-from", "one", *TOMORROW, *cluster(2, 3))
    assert (result["step"], result["samples"]) == (20, 1000)
    oarlock.train(job, "three", "--init-from", "two")
    oarlock.train(job, "all", *overrides({"data.train": ["day1.csv", "day2.csv", "day1.csv"]}))
    assert tensors(oarlock, "three") == tensors(oarlock, "all")


def test_fitted_transforms_carry_over_and_survive_a_resume(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path, {"data.transform": "standardize"})
    still = (*TOMORROW, "--set", "optimizer.lr=0", "--set", "tables.min_count=1000")
    oarlock.train(job, "two", "--init-from", "one", *still, *steps(3))
    scores = oarlock.run("predict", "one", "--data", "day2.csv").stdout
    shutil.rmtree(tmp_path / "one")
    shutil.rmtree(tmp_path / "two/cache")
    assert oarlock.train(job, "two", "--resume", *steps(20))["step"] == 20
    assert oarlock.run("predict", "two", "--data", "day2.csv").stdout == scores


def test_a_lost_server_goes_back_to_the_start_without_the_origin(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path)
    shutil.copytree(tmp_path / "one", tmp_path / "copy")
    process = oarlock.start_endless(job, "two", "--init-from", "copy", *TOMORROW, *cluster(1, 2))
    shutil.rmtree(tmp_path / "copy")
    status = oarlock.json("status", "two")
    os.kill(next(n["pid"] for n in status["nodes"] if n["role"] == "pserver"), signal.SIGKILL)
    oarlock.await_status(process, "two", lambda s: s["generation"] > 0 and s["step"] > 0)
    length = steps(oarlock.stop(process))
    assert oarlock.export("two") == oarlock.trained(job, "--init-from", "one", *TOMORROW, *length)


def test_a_mismatch_is_named_and_can_be_skipped(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path)
    start = ("train", job, "--out", "two", "--init-from", "one", *STANDSTILL)
    start += overrides({"model.hidden": [6]})
    error = oarlock.refused(*start)
    assert '"fc_1.w_0" is [9, 8] there and [9, 6] here' in error
    assert "--init-skip" in error
    assert oarlock.refused("check", job, *start[4:]) == error
    assert 'did you mean "item"' in oarlock.refused(*start, "--init-skip", "itme")
    assert '"fc_2.w_0" is' in oarlock.refused(*start, "--init-skip", "fc_1.*")
    oarlock.run(*start, "--init-skip", "fc_1.*", "--init-skip", "fc_2.w_0", "--init-skip", "item")
    oarlock.train(job, "new", *STANDSTILL, *overrides({"model.hidden": [6]}))
    old, mixed, new = (tensors(oarlock, run) for run in ("one", "two", "new"))
    for name in ("user.values", "item.linear.values", "fc_0.w_0", "fc_2.b_0"):
        assert mixed[name] == old[name] != new[name]
    for name in ("item.values", "fc_1.w_0"):
        assert mixed[name] == new[name] != old[name]


def test_a_table_that_would_be_lost_is_named(oarlock, tmp_path):
    job = first_day(
        oarlock, tmp_path, {"model.type": "linear", "model.dim": None, "model.hidden": None}
    )
    fewer = overrides({"data.sparse": ["user"]})
    error = oarlock.refused("train", job, "--out", "two", "--init-from", "one", *fewer)
    assert '"item.linear" is a table of width 1 there and absent here' in error
    assert "does not exist" in oarlock.refused("train", job, "--out", "two", "--init-from", "none")


@pytest.mark.parametrize("form", ["bundle", "safetensors", "another optimizer"])
def test_weights_alone_carry_over_with_a_warning(oarlock, tmp_path, form):
    job = first_day(oarlock, tmp_path)
    origin = ("--init-from", "one", "--set", "optimizer.type=sgd")
    if form != "another optimizer":
        oarlock.run("export", "one", "--format", form, "--out", "file")
        origin = ("--init-from", "file")
    stderr = oarlock.run("train", job, "--out", "two", *origin, *STANDSTILL, *steps(1)).stderr
    assert "afresh" in stderr
    assert table_sizes(oarlock, "two")["item"] > 100
    assert tensors(oarlock, "two") == tensors(oarlock, "one")


@pytest.mark.parametrize(
    "change",
    [{"data.transform": "none"}, {"data.scale": 100}, {"data.columns.price.transform": "range"}],
)
def test_a_column_that_changes_its_meaning_is_refused(oarlock, tmp_path, change):
    start = ("train", first_day(oarlock, tmp_path), "--init-from", "one", *steps(1))
    assert "warning" not in oarlock.run(*start, "--out", "same").stderr
    changed = (*start, "--out", "two", *overrides(change))
    error = oarlock.refused(*changed)
    assert '"price"' in error and "--init-skip" in error
    oarlock.run(*changed, "--init-skip", "fc_*")


@pytest.mark.parametrize("form", ["run", "bundle", "safetensors"])
@pytest.mark.parametrize(
    ("before", "now", "cause"),
    [
        ({"data.scale": 100}, {"data.scale": 1}, "another scale"),
        ({"data.missing": ["-1"]}, {"data.missing": [""]}, "lost a value of data.missing"),
        ({"data.columns.item.split": "|"}, {"data.columns.item.split": "1"}, "another split"),
        ({}, {"data.columns.item.type": "text"}, "another type"),
    ],
)
def test_every_stored_form_knows_how_its_columns_were_read(
    oarlock, tmp_path, form, before, now, cause
):
    job = first_day(oarlock, tmp_path, before)
    if form != "run":
        oarlock.run("export", "one", "--format", form, "--out", form)
    start = ("train", job, "--init-from", "one" if form == "run" else form, *steps(1))
    oarlock.run(*start, "--out", "same")
    assert cause in oarlock.refused(*start, "--out", "two", *overrides(now))


def test_adam_starts_afresh_for_new_parameters(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path, {"data.sparse": [], "model.type": "mlp"})
    assert oarlock.trained(job, "--init-from", "one", "--init-skip", "*") == oarlock.trained(job)


def test_rows_keep_their_dates_under_another_optimizer(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path, {"tables.evict_after_steps": 11})
    start = ("--init-from", "one", *TOMORROW, *steps(4))
    oarlock.train(job, "same", *start)
    oarlock.train(job, "other", *start, "--set", "optimizer.type=sgd")
    assert table_sizes(oarlock, "same") == table_sizes(oarlock, "other")


def test_a_list_with_another_pool_is_refused(oarlock, tmp_path):
    job = first_day(oarlock, tmp_path, {"data.columns.item.split": "|"})
    start = ("train", job, "--out", "two", "--init-from", "one")
    assert "another pool" in oarlock.refused(*start, "--set", "data.columns.item.pool=mean")
