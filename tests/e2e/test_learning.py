"""What a job learns, against closed forms: the divisor, weight decay, FTRL and schedules."""

import json

import numpy as np
import pytest
from generated import write_csv, write_libsvm, write_toml
from harness import LOCAL, cluster, only_error, overrides, steps
from safetensors.numpy import load

LINE = {
    "data.train": "train.csv",
    "data.label": "y",
    "data.dense": ["x"],
    "data.transform": "none",
    "data.shuffle_buffer": 0,
    "model.type": "linear",
    "model.loss": "squared",
    "optimizer.type": "sgd",
    "optimizer.lr": 0.05,
    "train.batch": 8,
    "train.slices": 4,
    "train.epochs": 2,
}
IDS = {
    "data.train": "train.csv",
    "data.valid": "train.csv",
    "data.label": "y",
    "data.sparse": ["i"],
    "model.type": "linear",
    "model.loss": "logistic",
    "optimizer.type": "ftrl",
    "optimizer.lr": 0.5,
    "train.epochs": 20,
}


def line(oarlock, job, *arguments):
    weights = load(oarlock.trained(job, *arguments))
    return np.array([weights["fc_0.w_0"].item(), weights["fc_0.b_0"].item()], float)


@pytest.mark.parametrize(
    ("count", "changes", "layout"),
    [
        (17, {}, LOCAL),
        (5, {}, LOCAL),
        (17, {"data.weight": "w", "optimizer.weight_decay": 0.3}, cluster(2, 2)),
        (17, {"data.weight": "w", "optimizer.clip_norm": 1.5}, cluster(2, 2)),
        (17, {"data.weight": "w", "optimizer.clip_norm": 1.5, "train.mode": "async"}, LOCAL),
    ],
)
def test_every_batch_has_one_divisor(oarlock, tmp_path, count, changes, layout):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(2, count)).round(2)
    w = np.where(np.arange(count) == 3, 50.0, 1)
    write_csv(tmp_path / "train.csv", zip(x, y, w, strict=True), ["x", "y", "w"])
    job = write_toml(tmp_path / "job.toml", LINE | changes)
    w = w if "data.weight" in changes else np.ones(count)
    updates = 4 if "train.mode" in changes else 1
    divisor = w.mean() * min(8, count) / updates

    expected = line(oarlock, job, *overrides({"optimizer.lr": 0}))
    losses = 0
    for batch in 2 * np.split(np.arange(count), range(8, count, 8)):
        for rows in filter(len, np.array_split(batch, updates)):
            error = expected[0] * x[rows] + expected[1] - y[rows]
            losses += w[rows] @ error**2
            gradient = 2 * w[rows] * error @ np.c_[x[rows], np.ones(len(rows))] / divisor
            gradient *= min(1, changes.get("optimizer.clip_norm", np.inf) / np.hypot(*gradient))
            gradient[0] += changes.get("optimizer.weight_decay", 0) * expected[0]
            expected -= 0.05 * gradient
    assert line(oarlock, job, *layout) == pytest.approx(expected, abs=1e-5)
    reported = json.loads((tmp_path / "fresh-1/metrics.jsonl").read_text())["train"]["loss"]
    assert reported == pytest.approx(losses / (2 * w.sum()), rel=1e-5)


def test_training_rows_without_any_weight_are_refused(oarlock, tmp_path):
    write_csv(tmp_path / "train.csv", [[1, 2, 0], [2, 3, 0]], ["x", "y", "w"])
    job = write_toml(tmp_path / "job.toml", LINE | {"data.weight": "w"})
    assert "data.weight" in oarlock.refused("train", job, "--out", "run")


def test_a_full_batch_of_text_is_divided_by_its_tokens(oarlock, tmp_path):
    """The first update of the output's bias is the rate times the mean of (truth - prediction)."""
    (tmp_path / "text").write_text("aab" * 8 + "a")
    settings = {"data.format": "text", "data.train": "text", "data.window": 6, "train.batch": 4}
    settings |= {"model.type": "gru", "model.hidden": [4], "optimizer.type": "sgd"}
    job = write_toml(tmp_path / "job.toml", settings | {"optimizer.lr": 0.01, "train.steps": 1})
    bias = load(oarlock.trained(job))["fc_0.b_0"] / 0.01
    assert bias == pytest.approx(np.array([0, 2, 1]) / 3 - 1 / 3, abs=0.25)


@pytest.mark.parametrize("kind", ["sgd", "adagrad", "adam"])
def test_weight_decay_leaves_the_mean_prediction_right(oarlock, tmp_path, kind):
    write_csv(tmp_path / "train.csv", [[int(k % 50 == 0), k % 7] for k in range(700)], ["y", "i"])
    changes = {"optimizer.type": kind, "optimizer.weight_decay": 0.1, "train.batch": 700}
    changes |= {"optimizer.lr": 0.5 if kind == "adam" else 4, "train.epochs": 200}
    valid = oarlock.train(write_toml(tmp_path / "job.toml", IDS | changes), "run")["valid"]
    assert valid["calibration"] == pytest.approx(1, abs=0.05)


@pytest.fixture
def ftrl_job(tmp_path):
    write_csv(tmp_path / "train.csv", [[k % 2, k % 2] for k in range(2560)], ["y", "i"])
    return write_toml(tmp_path / "job.toml", IDS | {"optimizer.l1": 0.01})


def test_ftrl_keeps_its_model_through_a_schedule_and_warm_starts(oarlock, ftrl_job):
    trained = oarlock.train(ftrl_job, "first")["valid"]["loss"]
    cosine = overrides({"optimizer.schedule": "cosine"})
    assert trained < oarlock.train(ftrl_job, "cosine", *cosine)["valid"]["loss"] < 0.15
    oarlock.run("export", "first", "--format", "bundle", "--out", "bundle")
    for origin in ("first", "bundle"):
        start = ("--init-from", origin, *steps(1), *overrides({"optimizer.lr": 0.01}))
        loss = oarlock.train(ftrl_job, f"from-{origin}", *start)["valid"]["loss"]
        assert 0.99 * trained < loss < trained


@pytest.mark.parametrize("model", ["fm", "deepfm", "mlp", "dlrm"])
def test_ftrl_learns_interactions(oarlock, tmp_path, model):
    rows = [[(u + i) % 2, u, i] for u in range(32) for i in range(32)]
    write_csv(tmp_path / "train.csv", rows, ["y", "u", "i"])
    changes = {"data.sparse": ["u", "i"], "model.type": model, "optimizer.lr": None}
    job = write_toml(tmp_path / "job.toml", IDS | changes)
    assert oarlock.train(job, "run")["valid"]["auc"] > 0.99


@pytest.mark.parametrize("schedule", ["linear", "cosine"])
def test_no_step_is_taken_at_the_rate_zero(oarlock, job, schedule):
    def curve(length):
        return overrides({"optimizer.schedule": schedule, "optimizer.decay_steps": length})

    train = "train", job, "--out", "run", "--resume"
    assert "optimizer.decay_steps" in oarlock.refused(*train, *curve(17))
    oarlock.run(*train, *curve(18))
    before = oarlock.export("run")
    assert "optimizer.decay_steps" in oarlock.refused(*train, *curve(18), *steps(19))
    oarlock.run(*train, *curve(19), *steps(19))
    assert oarlock.export("run") != before


def write_huge_value(folder, value, changes):
    rows = [(1, {7: value}), *((k % 2 * 2 - 1, {k % 2: 1}) for k in range(99))]
    write_libsvm(folder / "train.svm", rows)
    settings = {"data.format": "libsvm", "data.train": "train.svm", "data.shuffle_buffer": 0}
    settings |= {"model.type": "linear", "train.batch": 2}
    return write_toml(folder / "job.toml", settings | changes)


@pytest.mark.parametrize("kind", ["adagrad", "rowwise_adagrad", "adam", "ftrl"])
def test_a_gradient_whose_square_overflows_is_a_step_of_the_rate(oarlock, tmp_path, kind):
    job = write_huge_value(tmp_path, 1e23, {"optimizer.type": kind, "optimizer.lr": 0.1})
    oarlock.train(job, "run")
    rows = next(v for v in load(oarlock.export("run")).values() if v.shape == (3, 1))
    assert rows[2] == pytest.approx(0.1, rel=1e-4)


@pytest.mark.parametrize("layout", [LOCAL, cluster(1, 2)])
def test_a_weight_that_overflows_ends_the_job_at_once(oarlock, tmp_path, layout):
    job = write_huge_value(tmp_path, 1e37, {"optimizer.type": "sgd", "optimizer.lr": 1000})
    message = only_error(oarlock.run("train", job, "--out", "run", *layout, expect=1).stderr)
    assert "after step 1, in which its gradient reached 2.5e+36" in message
