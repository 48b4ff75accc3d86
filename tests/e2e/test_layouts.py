"""A job's bytes follow from the job alone, whoever computes them."""

import numpy as np
import pytest
from generated import ROWS, write_job, write_libsvm
from harness import LOCAL, cluster, overrides, steps
from safetensors.numpy import load

FEATURES = {
    "dropout": {"model.dropout": [0.3, 0.1], "model.input_dropout": 0.2},
    "clipping": {"optimizer.clip_norm": 0.05},
    "schedule": {
        "optimizer.schedule": "cosine",
        "optimizer.warmup_steps": 4,
        "optimizer.decay_steps": 20,
    },
    "sparse optimizer": {"optimizer.sparse.type": "ftrl", "optimizer.sparse.l1": 0.001},
    "momentum": {
        "optimizer.type": "sgd",
        "optimizer.momentum": 0.9,
        "optimizer.weight_decay": 0.01,
    },
    "seven slices": {"train.slices": 7},
    "a slice for each row": {"train.slices": 40},
    "small shuffle window": {"data.shuffle_buffer": 64},
    "bf16 products": {"train.precision": "bf16"},
    "bf16 on the wire": {"train.wire": "bf16", "train.slices": 5},
    "another seed": {"seed": 8},
}


def assert_same_on_any_layout(oarlock, job):
    """Each epoch ends with a batch of fewer rows than there are slices."""
    expected = oarlock.trained(job, "--threads", 1)
    assert oarlock.trained(job, "--threads", 3) == expected
    assert oarlock.trained(job, *cluster(5, 3), "--threads", 1) == expected
    assert oarlock.trained(job, *cluster(3, 1), "--threads", 3) == expected
    oarlock.train(job, "moved", *steps(5), *cluster(2, 3))
    oarlock.train(job, "moved", *steps(12), "--resume")
    oarlock.train(job, "moved", *cluster(2, 2), *overrides({"train.epochs": 3}), "--resume")
    assert oarlock.export("moved") == expected
    return expected


@pytest.mark.parametrize("data", ["csv", "libsvm"])
@pytest.mark.parametrize("model", ["linear", "mlp", "fm", "deepfm"])
def test_models(oarlock, tmp_path, model, data):
    assert_same_on_any_layout(oarlock, write_job(tmp_path, data=data, model=model))


@pytest.mark.parametrize("feature", FEATURES)
def test_settings_take_effect_alike(oarlock, tmp_path, job, feature):
    plain = load(oarlock.trained(job))
    changed = load(assert_same_on_any_layout(oarlock, write_job(tmp_path, FEATURES[feature])))
    assert not np.array_equal(changed["city.values"], plain["city.values"])


def test_spare_workers_stand_by_with_a_warning(oarlock, tmp_path):
    job = write_job(tmp_path, {"train.slices": 2})
    spare = oarlock.run("train", job, "--out", "spare", *cluster(5, 2))
    assert "warning: train.slices" in spare.stderr
    busy = oarlock.run("train", job, "--out", "busy", *cluster(2, 2))
    assert "warning" not in busy.stderr
    assert oarlock.export("spare") == oarlock.export("busy") == oarlock.trained(job)


def test_servers_that_hold_nothing(oarlock, tmp_path):
    job = write_job(tmp_path, data="libsvm", model="fm")
    write_libsvm(tmp_path / "train.svm", [(1, {}), (-1, {4: 1}), (1, {})])
    assert oarlock.trained(job, *cluster(3, 5)) == oarlock.trained(job)


@pytest.mark.parametrize("layout", [LOCAL, cluster(5, 3)], ids=["local", "5x3"])
@pytest.mark.parametrize("window", [0, 64, 65536])
def test_each_sample_is_used_once_an_epoch(oarlock, tmp_path, layout, window):
    """Each row has an id of its own, and a label so large that each use adds the same amount."""
    settings = {"model.loss": "squared", "optimizer.type": "sgd", "optimizer.lr": 1e-8}
    job = write_job(tmp_path, settings | {"data.shuffle_buffer": window}, "libsvm", "linear")
    write_libsvm(tmp_path / "train.svm", [(5e7, {i: 1}) for i in range(ROWS)])
    before = np.zeros(ROWS)
    for epochs in (1, 2):
        result = oarlock.train(
            job, "run", "--resume", *layout, *overrides({"train.epochs": epochs})
        )
        assert result["samples"] == epochs * ROWS
        weights = load(oarlock.export("run"))
        assert weights["features.linear.ids"].tolist() == list(range(ROWS))
        now = weights["features.linear.values"][:, 0]
        # A use adds 1 / (the rows in a full batch), in the short last one too.
        np.testing.assert_allclose(now - before, [1 / 40] * ROWS, rtol=1e-4)
        before = now
