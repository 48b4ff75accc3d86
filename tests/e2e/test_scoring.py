"""eval, predict, inspect and export, against NumPy and the safetensors package."""

import csv
import io

import numpy as np
import pytest
from generated import (
    FEATURES,
    HEADER,
    IDS,
    ROWS,
    sparse_rows,
    table,
    write_csv,
    write_idx_job,
    write_job,
    write_libsvm,
)
from harness import cluster, contents, overrides, steps, wait_for
from safetensors.numpy import load


def look_up(weights, name, ids):
    rows = dict(zip(weights[f"{name}.ids"].tolist(), weights[f"{name}.values"], strict=True))
    zeros = np.zeros(weights[f"{name}.values"].shape[1])
    return np.array([rows.get(i, zeros) for i in ids], np.float64).reshape(-1, len(zeros))


def layers(weights, x, numbers):
    for n in numbers:
        x = x @ weights[f"fc_{n}.w_0"] + weights[f"fc_{n}.b_0"]
        x = x if n == numbers[-1] else np.maximum(x, 0)
    return x


def csv_scores(weights, model, rows):
    fitted = np.array([row[2:4] for row in table()])
    dense = (np.array([row[2:4] for row in rows]) - fitted.mean(0)) / fitted.std(0)

    def fields(suffix):
        return [
            look_up(weights, name + suffix, [IDS.get(row[HEADER.index(name)]) for row in rows])
            for name in ("city", "item")
        ]

    if model == "dlrm":
        bottom = np.maximum(layers(weights, dense, [0, 1]), 0)
        city, item = fields("")
        dots = [(a * b).sum(1) for a, b in ((city, bottom), (item, bottom), (item, city))]
        return layers(weights, np.column_stack([bottom, *dots]), [2, 3, 4])
    if model == "mlp":
        return layers(weights, np.hstack([*fields(""), dense]), [0, 1, 2])
    scores = layers(weights, dense, [0]) + sum(fields(".linear"))
    if model != "linear":
        scores += np.prod(fields(""), axis=0).sum(1, keepdims=True)
    if model == "deepfm":
        scores += layers(weights, np.hstack([*fields(""), dense]), [1, 2, 3])
    return scores


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def predictions(oarlock, *arguments):
    text = oarlock.run("predict", "run", *arguments).stdout
    return np.loadtxt(io.StringIO(text), delimiter=",", ndmin=2)


def unseen(rows, suffixes):
    """The metrics of that name, for tables with these suffixes. A missing id is not looked up."""
    items = sum(row[5] != "" for row in rows)
    strangers = sum(row[4] == "unseen" for row in rows)
    shares = {"city": strangers / len(rows), "item": 0}
    return {
        "unseen_ids": pytest.approx(strangers / (len(rows) + items)),
        "unseen_ids_by_table": {
            name + suffix: pytest.approx(shares[name]) for name in shares for suffix in suffixes
        },
    }


@pytest.fixture
def rows(tmp_path):
    """Those of new.csv: several batches, with unseen and missing ids, and rows that tie."""
    rows = table(700, seed=2)
    for row in rows[::7]:
        row[4] = "unseen"
    for row in rows[::11]:
        row[5] = ""
    for row in rows[::13]:
        row[2:6] = rows[1][2:6]
    write_csv(tmp_path / "new.csv", rows)
    return rows


@pytest.mark.parametrize("model", ["linear", "mlp", "fm", "deepfm", "dlrm"])
def test_logistic(oarlock, tmp_path, rows, model):
    changes = {"data.valid": "new.csv", "model.dropout": 0.2 if model == "mlp" else None}
    trained = oarlock.train(write_job(tmp_path, changes, model=model), "run", *cluster(2, 2))
    p = sigmoid(csv_scores(load(oarlock.export("run")), model, rows))
    np.testing.assert_allclose(predictions(oarlock, "--data", "new.csv"), p, atol=1e-5)

    p, y = p[:, 0], np.array([row[1] == 1 for row in rows])
    gaps = p[y, None] - p[None, ~y]
    result = oarlock.json("eval", "run", "--data", "new.csv")
    suffixes = {"linear": [".linear"], "mlp": [""], "dlrm": [""]}.get(model, ["", ".linear"])
    excess = np.bincount((p * 20).astype(int), p - y)
    assert result["valid"] == {
        **unseen(rows, suffixes),
        "calibration": pytest.approx(p.mean() / y.mean(), rel=1e-5),
        "calibration_error": pytest.approx(abs(excess).sum() / len(y), abs=1e-5),
        "loss": pytest.approx(-np.log(np.where(y, p, 1 - p)).mean(), rel=1e-5),
        "accuracy": pytest.approx(np.mean((p > 0.5) == y)),
        "auc": pytest.approx(np.mean(gaps > 1e-12) + np.mean(abs(gaps) <= 1e-12) / 2, abs=1e-4),
    }
    assert (result["step"], result["samples"]) == (18, len(rows))
    assert result["samples_per_second"] > 0
    assert trained["valid"] == result["valid"]


def test_softmax(oarlock, tmp_path, rows):
    job = write_job(tmp_path, {"model.loss": "softmax", "data.label": "kind"}, model="mlp")
    oarlock.train(job, "run")
    p = np.exp(csv_scores(load(oarlock.export("run")), "mlp", rows))
    p /= p.sum(1, keepdims=True)
    assert p.shape == (len(rows), 3)
    np.testing.assert_allclose(predictions(oarlock, "--data", "new.csv"), p, atol=1e-5)
    y = np.array([row[6] for row in rows])
    assert oarlock.json("eval", "run", "--data", "new.csv")["valid"] == {
        "loss": pytest.approx(-np.log(p[range(len(y)), y]).mean(), rel=1e-5),
        "accuracy": pytest.approx(np.mean(p.argmax(1) == y), rel=1e-5),
        **unseen(rows, [""]),
    }


def test_squared(oarlock, tmp_path, rows):
    oarlock.train(write_job(tmp_path, {"model.loss": "squared", "data.label": "amount"}), "run")
    scores = csv_scores(load(oarlock.export("run")), "deepfm", rows)
    np.testing.assert_allclose(predictions(oarlock, "--data", "new.csv"), scores, atol=1e-5)
    loss = np.mean((scores[:, 0] - [row[7] for row in rows]) ** 2)
    assert oarlock.json("eval", "run", "--data", "new.csv")["valid"] == {
        "loss": pytest.approx(loss, rel=1e-5),
        "rmse": pytest.approx(loss**0.5, rel=1e-5),
        **unseen(rows, ["", ".linear"]),
    }


def test_libsvm_deepfm_with_wide_and_unseen_ids(oarlock, tmp_path):
    oarlock.train(write_job(tmp_path, data="libsvm"), "run", *cluster(2, 3))
    weights = load(oarlock.export("run"))
    assert weights["features.ids"].tolist() == FEATURES
    rows = [*sparse_rows(30, seed=2), (1, {2**32 + 1: 1.5}), (1, {})]
    write_libsvm(tmp_path / "new.svm", rows)
    scores = []
    for _, values in rows:
        x = np.array(list(values.values()))[:, None]
        v = look_up(weights, "features", values) * x
        linear = (look_up(weights, "features.linear", values) * x).sum() + weights["linear.b_0"]
        pairs = (v.sum(0) ** 2 - (v**2).sum(0)).sum() / 2
        scores.append(linear + pairs + layers(weights, v.sum(0), [0, 1, 2]))
    found = predictions(oarlock, "--data", "new.svm")
    np.testing.assert_allclose(found, sigmoid(np.array(scores)), atol=1e-5)
    assert found[-2] == found[-1]


def test_idx_needs_labels_only_for_eval(oarlock, tmp_path):
    oarlock.train(write_idx_job(tmp_path), "run")
    (tmp_path / "other").write_bytes((tmp_path / "images").read_bytes())
    assert predictions(oarlock, "--data", "other").shape == (50, 3)
    assert "--labels" in oarlock.refused("eval", "run", "--data", "other")
    named = oarlock.json("eval", "run", "--data", "other", "--labels", "labels")
    assert named["valid"] == oarlock.json("eval", "run", "--data", "images")["valid"]


def test_predict_keeps_order_and_needs_no_labels(oarlock, tmp_path, job, rows):
    oarlock.train(job, "run")
    expected = oarlock.run("predict", "run", "--data", "new.csv", "--threads", 1).stdout
    for name, part in (("part-1.csv", rows[:300]), ("part-2.csv", rows[300:])):
        write_csv(tmp_path / name, [row[5:1:-1] for row in part], HEADER[5:1:-1])
    assert oarlock.run("predict", "run", "--data", "part-*.csv", "--threads", 3).stdout == expected
    assert "clicked" in oarlock.refused("eval", "run", "--data", "part-1.csv")


def test_predict_keep_and_out(oarlock, tmp_path, job, rows):
    oarlock.train(job, "run")
    plain = oarlock.run("predict", "run", "--data", "new.csv").stdout.splitlines()
    write_csv(tmp_path / "new.csv", [['"a, ""b"""', *rows[0][1:]], *rows[1:]])
    rows[0][0] = 'a, "b"'
    keep = ("--keep", "key", "--keep", "age")
    assert oarlock.run("predict", "run", "--data", "new.csv", *keep, "--out", "out").stdout == ""
    written = list(csv.reader((tmp_path / "out").read_text().splitlines()))
    assert written == [[row[0], str(row[3]), p] for row, p in zip(rows, plain, strict=True)]
    assert "nothing" in oarlock.refused("predict", "run", "--data", "new.csv", "--keep", "nothing")


def test_a_refused_command_replaces_no_file(oarlock, tmp_path, job):
    oarlock.train(job, "run")
    (tmp_path / "out").write_text("earlier")
    write_csv(tmp_path / "bad.csv", [*table(), ["short", 1]])
    checkpoint = oarlock.checkpoints("run")[18]
    before = contents(tmp_path)
    oarlock.refused("predict", "run", "--data", "bad.csv", "--out", "out")
    oarlock.refused("predict", "run", "--data", "train.csv", "--out", "./train.csv")
    for own in [*checkpoint.iterdir(), "run/run.json", "run/lock"]:
        assert "--out" in oarlock.refused("export", "run", "--out", own)
        assert "--out" in oarlock.refused("predict", "run", "--data", "train.csv", "--out", own)
    assert contents(tmp_path) == before


def test_inspect_lists_what_export_writes(oarlock, job):
    oarlock.train(job, "run", *cluster(2, 3))
    found = oarlock.json("inspect", "run")
    assert (found["step"], found["samples"]) == (18, 3 * ROWS)
    assert {t["dtype"] for t in found["tensors"]} == {"float32"}
    assert {(t["name"], t["rows"], t["dim"]) for t in found["tables"]} == {
        ("city", 4, 5),
        ("item", 4, 5),
        ("city.linear", 4, 1),
        ("item.linear", 4, 1),
    }
    shapes = {t["name"]: tuple(t["shape"]) for t in found["tensors"]}
    for t in found["tables"]:
        shapes |= {f"{t['name']}.ids": (t["rows"],), f"{t['name']}.values": (t["rows"], t["dim"])}
    assert shapes == {name: array.shape for name, array in load(oarlock.export("run")).items()}
    text = oarlock.run("inspect", "run").stdout
    assert all(t["name"] in text for t in found["tensors"] + found["tables"])


def test_a_copied_checkpoint_is_a_whole_model(oarlock, tmp_path, job, rows):
    oarlock.train(job, "run")
    expected = oarlock.run("predict", "run", "--data", "new.csv").stdout
    oarlock.checkpoints("run")[18].rename(tmp_path / "model")
    for path in contents(tmp_path / "run") | {job: b"", tmp_path / "train.csv": b""}:
        path.unlink()
    assert oarlock.run("predict", "model", "--data", "new.csv").stdout == expected


def test_a_live_run_can_be_read_while_it_prunes(oarlock, job):
    often = overrides({"checkpoint.every_steps": 1, "checkpoint.keep": 1})
    process = oarlock.start_endless(job, "run", *often, *cluster(1, 3))
    wait_for(lambda: oarlock.checkpoints("run"), "a checkpoint")
    seen = [oarlock.json("inspect", "run")["step"] for _ in range(100)]
    assert seen == sorted(seen)
    export = oarlock.export("run")
    assert oarlock.stop(process) >= seen[-1]
    assert load(export).keys() == load(oarlock.trained(job, *steps(1))).keys()
