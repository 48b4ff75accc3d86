"""List columns, shared tables and sample weights, against NumPy and scikit-learn."""

import numpy as np
import pytest
from generated import HEADER, IDS, table, write_csv, write_job, write_toml
from harness import CHECKOUT, cluster, overrides
from safetensors.numpy import load
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score
from test_scoring import layers, look_up, predictions, sigmoid

WORDS = list(IDS)


def list_rows(count, seed):
    """The label, an item, earlier items and weighted tags. The history's order sets the label."""
    random = np.random.default_rng(seed)
    for _ in range(count):
        history = [WORDS[i] for i in random.permutation(4)[: random.integers(5)]]
        tags = {
            WORDS[i]: round(random.normal(), 2) for i in random.integers(4, size=random.integers(3))
        }
        yield int(history[:1] < history[-1:]), WORDS[random.integers(4)], history, tags


def write_lists(path, rows):
    lines = [
        [y, item, "|".join(history), "|".join(f"{tag}:{w}" for tag, w in tags.items())]
        for y, item, history, tags in rows
    ]
    write_csv(path, lines, ["y", "item", "history", "tags"])


def write_list_job(folder, model, pool):
    write_lists(folder / "train.csv", list_rows(400, 1))
    settings = {
        "data.train": "train.csv",
        "data.label": "y",
        "data.sparse": ["item", "history", "tags"],
        "data.columns.history.split": "|",
        "data.columns.history.table": "item",
        "data.columns.history.pool": pool,
        "data.columns.tags.split": "|",
        "data.columns.tags.weight_separator": ":",
        "data.columns.tags.pool": "mean",
    }
    settings |= {"model.type": model, "model.loss": "logistic", "model.dim": 6, "model.hidden": [9]}
    settings |= {"optimizer.lr": 0.03, "train.epochs": 12, "train.batch": 50, "train.slices": 4}
    return write_toml(folder / "job.toml", settings)


def last_state(weights, name, items):
    w0, b0, w1, b1 = (weights[f"{name}.{part}"] for part in ("w_0", "b_0", "w_1", "b_1"))
    h = np.zeros(len(b1))
    for x in items:
        r, u = np.split(sigmoid(np.r_[x, h] @ w0 + b0), 2)
        h = u * h + (1 - u) * np.tanh(np.r_[x, r * h] @ w1 + b1)
    return h


@pytest.mark.parametrize(
    ("model", "pool"), [("deepfm", "sum"), ("deepfm", "gru"), ("dlrm", "mean")]
)
def test_lists_pool_as_documented(oarlock, tmp_path, model, pool):
    job = write_list_job(tmp_path, model, pool)
    oarlock.train(job, "run", *cluster(2, 2))
    exported = oarlock.export("run")
    assert oarlock.trained(job, "--threads", 1) == exported
    weights = load(exported)
    assert not any(name.startswith("history.") and ".gru." not in name for name in weights)

    def fields(item, history, tags, suffix):
        past = look_up(weights, "item" + suffix, [IDS.get(word) for word in history])
        if pool == "gru" and not suffix:
            pooled = last_state(weights, "history.gru", past)
        else:
            pooled = past.sum(0) / (1 if pool == "sum" else max(len(past), 1))
        tagged = look_up(weights, "tags" + suffix, [IDS[tag] for tag in tags])
        mean = np.array(list(tags.values())) @ tagged / max(len(tags), 1)
        return np.array([look_up(weights, "item" + suffix, [IDS[item]])[0], pooled, mean])

    def score(*row):
        v = fields(*row, "")
        dots = (v @ v.T)[np.tril_indices(3, -1)]
        if model == "dlrm":
            return layers(weights, np.r_[v.sum(0), dots], [0, 1])
        linear = fields(*row, ".linear").sum() + weights["linear.b_0"]
        return linear + dots.sum() + layers(weights, v.ravel(), [0, 1])

    rows = [*list_rows(300, 2), (0, "a", ["a", "unseen", "a"], {}), (0, "a", [], {})]
    write_lists(tmp_path / "new.csv", rows)
    expected = sigmoid(np.array([score(*row[1:]) for row in rows]))
    np.testing.assert_allclose(predictions(oarlock, "--data", "new.csv"), expected, atol=1e-5)

    valid = oarlock.json("eval", "run", "--data", "new.csv")["valid"]
    looked_up = sum(1 + len(history) for _, _, history, _ in rows)
    assert valid["unseen_ids_by_table"]["item"] == pytest.approx(1 / looked_up)
    assert (valid["auc"] > 0.97) == (pool == "gru")  # Only a GRU sees the order.


def flatten(valid):
    return valid.pop("unseen_ids_by_table", {}) | valid


def test_a_weight_counts_as_repeated_rows(oarlock, tmp_path):
    rows = table(60)
    counts = [3, *np.random.default_rng(1).integers(4, size=59)]
    whole = {"train.batch": 256, "train.epochs": 5, "optimizer.type": "sgd", "optimizer.lr": 0.5}
    whole |= {"optimizer.clip_norm": 0.2, "data.transform": "none", "data.scale": 0.02}
    job = write_job(tmp_path, whole | {"data.valid": "train.csv"})
    write_csv(
        tmp_path / "train.csv", [row for row, n in zip(rows, counts, strict=True) for _ in range(n)]
    )
    repeated = oarlock.train(job, "repeated")["valid"]

    write_csv(
        tmp_path / "train.csv",
        [[*row, n] for row, n in zip(rows, counts, strict=True)],
        [*HEADER, "n"],
    )
    weighted = overrides({"data.weight": "n"})
    assert flatten(oarlock.train(job, "run", *weighted)["valid"]) == pytest.approx(
        flatten(repeated), abs=1e-5
    )
    exported = oarlock.export("run")
    assert oarlock.trained(job, *weighted, *cluster(3, 2)) == exported
    assert oarlock.trained(job) != exported
    for name, values in load(oarlock.export("repeated")).items():
        np.testing.assert_allclose(load(exported)[name], values, atol=1e-6, err_msg=name)


def test_a_program_weighs_its_samples_too(oarlock, tmp_path):
    fixtures = CHECKOUT / "tests/e2e/fixtures"
    header, *lines = (fixtures / "rows.csv").read_text().splitlines()
    (tmp_path / "repeated.csv").write_text("\n".join([header, lines[0], *lines]))
    weighted = [f"{line},{n}" for line, n in zip(lines, (2, 1, 1, 1), strict=True)]
    (tmp_path / "weighted.csv").write_text("\n".join([header + ",n", *weighted]))
    job = {"model.type": "program", "model.path": str(fixtures / "program-v1.json")}
    job |= {"data.transform": "none", "train.batch": 8, "optimizer.type": "sgd"}

    def trained(settings):
        weights = load(oarlock.trained(fixtures / "job.toml", *overrides(job | settings)))
        return np.concatenate([w.ravel() for _, w in sorted(weights.items()) if w.dtype == "f4"])

    expected = trained({"data.train": "repeated.csv"})
    found = trained({"data.train": "weighted.csv", "data.weight": "n"})
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert abs(trained({"data.train": "weighted.csv"}) - expected).max() > 1e-3


@pytest.mark.parametrize("kind", ["ties", "skewed"])
def test_weighted_metrics_agree_with_scikit_learn(oarlock, tmp_path, kind):
    random = np.random.default_rng(1)
    if kind == "ties":
        x = signal = random.integers(-4, 4, 5000) / 2
    else:
        # Most scores lie close together and decide the result. The rest are spread wide, and there
        # are more of them than fit in memory.
        signal = random.normal(size=700_000)
        x = np.where(random.random(len(signal)) < 0.5, 2 + signal / 10**4, signal)
    y = random.random(len(x)) < sigmoid(2 * signal - 2)
    w = np.where(abs(x - 2) < 0.001, 20, 1) * random.integers(4, size=len(x)) / 2
    lines = [
        f"{a:d},{b:.8f},{c}\n" for a, b, c in zip(y.tolist(), x.tolist(), w.tolist(), strict=True)
    ]
    (tmp_path / "valid.csv").write_text("".join(["y,x,w\n", *lines]))
    (tmp_path / "train.csv").write_text("y,x,w\n1,2,1\n0,-2,1\n")
    settings = {"data.train": "train.csv", "data.label": "y", "data.dense": "x", "data.weight": "w"}
    settings |= {
        "model.type": "linear",
        "model.loss": "logistic",
        "train.steps": 9,
        "optimizer.lr": 0.2,
    }
    oarlock.train(write_toml(tmp_path / "job.toml", settings), "run")

    valid = oarlock.json("eval", "run", "--data", "valid.csv", "--threads", 3)["valid"]
    assert oarlock.json("eval", "run", "--data", "valid.csv", "--threads", 1)["valid"] == valid
    p = predictions(oarlock, "--data", "valid.csv")[:, 0]
    assert len(np.unique(p)) == 8 if kind == "ties" else len(np.unique(p)) > 2**18
    excess = np.bincount((p * 20).astype(int), w * (p - y))
    assert valid == pytest.approx(
        {
            "auc": roc_auc_score(y, p, sample_weight=w),
            "loss": log_loss(y, p, sample_weight=w),
            "accuracy": accuracy_score(y, p > 0.5, sample_weight=w),
            "calibration": (w @ p) / (w @ y),
            "calibration_error": abs(excess).sum() / w.sum(),
        },
        abs=1e-4,
    )


def test_dlrm_names_what_it_lacks(oarlock, tmp_path):
    for changes, cause in (
        ({"data.sparse": []}, "dlrm needs columns of ids"),
        ({"data.sparse": ["city"], "data.dense": []}, "two columns"),
    ):
        job = write_job(tmp_path, changes, model="dlrm")
        assert cause in oarlock.refused("train", job, "--out", "run")
    job = write_job(tmp_path, {"model.bottom": [7, 5]}, model="dlrm")
    weights = load(oarlock.trained(job))
    assert [weights[f"fc_{i}.w_0"].shape for i in range(3)] == [(2, 7), (7, 5), (5 + 3, 19)]
