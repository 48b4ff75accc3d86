"""A job's metrics describe what `predict` writes, whatever the program does besides."""

import json

import numpy as np
import oarlock as ol
import pytest
from sklearn.metrics import log_loss, roc_auc_score

X = np.random.default_rng(1).normal(size=(300, 2)).round(3)
Y = (X[:, 0] + X[:, 1] / 2 + np.random.default_rng(2).normal(size=300) / 2 > 0).astype(int)


@pytest.fixture
def measure(run, command, tmp_path):
    """Trains what build(x, y) returns as (loss, output). Gives the metrics and the scores."""

    def call(build, label=ol.dense_vector(1)):  # noqa: B008
        np.savetxt(tmp_path / "rows.csv", np.c_[X, Y], "%g", ",", header="a,b,y", comments="")
        program = ol.Program(seed=1)
        loss, output = build(program.input("x", ol.dense_vector(2)), program.input("y", label))
        program.minimize(loss, ol.Adam(0.05))
        program.set_output(output)
        program.save(tmp_path / "graph.json")
        (tmp_path / "job.toml").write_text("""
            data = { train = "rows.csv", valid = "rows.csv", label = "y" }
            model = { type = "program", path = "graph.json" }
            train = { batch = 30, epochs = 5 }
        """)
        done = run(command, "train", "job.toml", "--out", "run", "--json")
        valid = json.loads(done.stdout)["valid"]
        data = "run", "--data", "rows.csv"
        assert json.loads(run(command, "eval", *data, "--json").stdout)["valid"] == valid
        return valid, np.loadtxt(run(command, "predict", *data).stdout.splitlines(), delimiter=",")

    return call


def shifted(x, y):
    z = ol.fc(x, 1)
    return ol.mean(ol.logistic_loss(z, y)), ol.sigmoid(z - 1.386)


def after_another_head(x, y):
    other = ol.mean(ol.logistic_loss(ol.fc(x * 0, 1), y))
    z = ol.fc(x, 1)
    return other + ol.mean(ol.logistic_loss(z, y)), ol.sigmoid(z)


def after_a_reconstruction(x, y):
    hidden = ol.fc(x, 4, "tanh")
    other = ol.mean(ol.square_error_cost(ol.fc(hidden, 2), x))
    z = ol.fc(hidden, 1)
    return other + ol.mean(ol.logistic_loss(z, y * 0.9 + 0.05)), ol.sigmoid(z * 2)


@pytest.mark.parametrize("build", [shifted, after_another_head, after_a_reconstruction])
def test_probabilities(measure, build):
    valid, p = measure(build)
    assert valid["auc"] == pytest.approx(roc_auc_score(Y, p))
    assert valid["auc"] > 0.9
    assert valid["accuracy"] == pytest.approx(np.mean((p > 0.5) == Y))
    assert valid["calibration"] == pytest.approx(p.mean() / Y.mean())
    assert valid["loss"] == pytest.approx(log_loss(Y, p), rel=1e-4)


def test_logits_have_no_calibration(measure):
    valid, z = measure(lambda x, y: (ol.mean(ol.logistic_loss(z := ol.fc(x, 1), y)), z))
    expected = {"auc": roc_auc_score(Y, z), "accuracy": np.mean((z > 0) == Y)}
    assert valid == pytest.approx(expected | {"loss": log_loss(Y, 1 / (1 + np.exp(-z)))}, rel=1e-5)


def test_a_label_that_the_program_scales(measure):
    valid, p = measure(
        lambda x, y: (ol.mean(ol.square_error_cost(z := ol.fc(x, 1), y * 10)), z / 10)
    )
    error = np.mean((p - Y) ** 2)
    assert valid == pytest.approx({"loss": error, "rmse": error**0.5}, rel=1e-5)


def test_classes_under_another_prior(measure):
    def build(x, y):
        z = ol.fc(x, 2)
        return ol.mean(ol.softmax_loss(z, y)), ol.softmax(ol.concat([z[:, :1] + 2, z[:, 1:]]))

    valid, p = measure(build, ol.integer_value(2))
    expected = {"loss": -np.log(p[range(300), Y]).mean(), "accuracy": np.mean(p.argmax(1) == Y)}
    assert valid == pytest.approx(expected, rel=1e-5)


def test_an_output_that_is_no_prediction_has_only_the_loss(measure):
    valid, _ = measure(lambda x, y: (ol.mean(ol.logistic_loss(ol.fc(h := ol.fc(x, 3), 1), y)), h))
    assert list(valid) == ["loss"]
