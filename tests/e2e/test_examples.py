"""The example jobs on their real data."""

import os
from pathlib import Path

import numpy as np
import pytest
from harness import CHECKOUT, cluster, overrides, steps
from safetensors.numpy import load

DATA = Path(os.environ.get("OARLOCK_SHARED", CHECKOUT.parent / "shared")) / "data"
FASHION = Path("/usr/share/datasets/fashion-mnist")
FILES = {
    "fashion_mnist": {"data.train": FASHION / "train-images-idx3-ubyte.gz"},
    "housing": {"data.train": DATA / "housing/housing.data"},
    "a9a": {"data.train": DATA / "a9a/a9a.gz", "data.valid": DATA / "a9a/a9a.t.gz"},
    "adult": {
        "data.train": DATA / "adult/adult.data.gz",
        "data.valid": DATA / "adult/adult.test.gz",
    },
    "adult_parquet": {"data.train": DATA / "adult/adult.parquet"},
}
FILES["adult_buckets"] = FILES["adult"]


def example(name):
    """The job file, and the arguments that point it at its data."""
    for path in FILES[name].values():
        if not path.exists():
            pytest.skip(f"{path} is absent")
    files = {key: str(path) for key, path in FILES[name].items()}
    return CHECKOUT / f"examples/{name}.toml", overrides(files | {"data.cache": "cache"})


@pytest.mark.parametrize(
    ("name", "metric", "least"),
    [
        pytest.param("fashion_mnist", "accuracy", 0.87, marks=pytest.mark.slow),
        ("a9a", "accuracy", 0.848),
        ("adult", "auc", 0.905),
        ("adult_buckets", "auc", 0.915),
        ("adult_parquet", "auc", 0.915),
    ],
)
def test_reaches_its_figure(oarlock, name, metric, least):
    job, data = example(name)
    figure = oarlock.train(job, "run", *data, "--threads", 1)["valid"][metric]
    print(f"{name}: {metric} {figure:.4f}")
    assert figure >= least


def test_criteo_learns_from_logs_of_its_shape(oarlock, tmp_path):
    """The real logs may not be passed on. Like these, they have empty fields up to the last."""
    random = np.random.default_rng(1)
    fields = np.c_[random.integers(-1, 900, (3000, 13)), random.integers(8, size=(3000, 26))]
    with (tmp_path / "log").open("w") as file:
        for row in fields:
            texts = [*map(str, row[:13]), *(f"{i:08x}" for i in row[13:])]
            kept = [text if random.random() < 0.8 else "" for text in texts]
            print(int(kept[13] >= "00000003"), *kept, sep="\t", file=file)
    settings = overrides({"data.train": "log", "train.epochs": 3})
    assert oarlock.train(CHECKOUT / "examples/criteo.toml", "run", *settings)["valid"]["auc"] > 0.9


def housing():
    rows = np.loadtxt(FILES["housing"]["data.train"])
    x = rows[:, :13]
    return (x - x.mean(0)) / np.ptp(x, axis=0), rows[:, 13:]


def test_housing_follows_a_float64_reference(oarlock):
    job, data = example("housing")
    data += overrides({"data.shuffle_buffer": 0})
    x, y = housing()
    start = load(oarlock.trained(job, *data, *overrides({"optimizer.lr": 0}), *steps(1)))
    w, b = (start[name].astype(np.float64) for name in ("fc_0.w_0", "fc_0.b_0"))
    done, losses = 0, []
    for length in (1, 26, 27, 260, 2600):  # The 26th batch is the short one.
        for step in range(done, length):
            batch = slice(step % 26 * 20, step % 26 * 20 + 20)
            slope = 2 * (x[batch] @ w + b - y[batch]) / 20
            w, b = w - 0.001 * x[batch].T @ slope, b - 0.001 * slope.sum(0)
        done = length
        oarlock.train(job, f"run{length}", *data, *steps(length))
        weights = load(oarlock.export(f"run{length}"))
        np.testing.assert_allclose(weights["fc_0.w_0"], w, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(weights["fc_0.b_0"], b, rtol=1e-4, atol=1e-5)
        result = oarlock.json("eval", f"run{length}", "--data", FILES["housing"]["data.train"])
        losses.append(result["valid"]["loss"])
        assert losses[-1] == pytest.approx(np.mean((x @ w + b - y) ** 2), rel=1e-4)
    assert losses == sorted(losses, reverse=True)


def test_housing_ends_next_to_least_squares(oarlock):
    job, data = example("housing")
    x, y = housing()
    best = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y)[1][0] / len(y)
    oarlock.train(job, "run", *data, *overrides({"optimizer.lr": 0.1}))
    result = oarlock.json("eval", "run", "--data", FILES["housing"]["data.train"])
    print(f"housing: MSE {result['valid']['loss']:.3f}, least squares {best:.3f}")
    assert best * 0.9999 <= result["valid"]["loss"] <= best * 1.02


@pytest.mark.parametrize(
    ("name", "length"),
    [
        pytest.param("fashion_mnist", 24, marks=pytest.mark.slow),
        ("housing", 60),
        ("a9a", 140),
        pytest.param("adult", 140, marks=pytest.mark.slow),
    ],
)
def test_same_bytes_on_any_layout(oarlock, name, length):
    job, data = example(name)
    data += overrides({"train.slices": 8, "data.valid": [], "data.valid_labels": []})
    whole = (*data, *steps(length))
    expected = oarlock.trained(job, *whole, "--threads", 1)
    assert oarlock.trained(job, *whole, "--threads", 3) == expected
    for layout in (cluster(2, 2), cluster(5, 3)):
        for threads in (1, 3):
            assert oarlock.trained(job, *whole, *layout, "--threads", threads) == expected

    oarlock.train(job, "halves", *data, *steps(length // 2), *cluster(5, 3))
    assert oarlock.export("halves") != expected
    oarlock.train(job, "halves", *whole, "--resume", *cluster(2, 2))
    assert oarlock.export("halves") == expected

    oarlock.stop(oarlock.start_endless(job, "signalled", *data, *cluster(2, 2)))
    oarlock.assert_resumes_undisturbed(job, "signalled", *cluster(5, 3), settings=data)
