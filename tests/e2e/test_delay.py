"""With train.delay = 1 a gradient is computed on the parameters of one step earlier."""

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from generated import write_csv, write_job, write_toml
from harness import BINARY, LOCAL, cluster, overrides, steps
from logs import log, write_log_job
from running import PATIENT, SAVE_OFTEN, Running, server, worker
from safetensors.numpy import load
from streams import BOUNDED, PUBLISH, Following, Logs, bundle

DELAY = {"train.delay": 1}
FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)], ids=["local", "2x2"])
def test_each_gradient_is_that_of_the_parameters_one_step_earlier(oarlock, tmp_path, layout):
    random = np.random.default_rng(1)
    x, y = random.normal(size=(24, 2)).round(2), random.normal(size=24).round(2)
    shops = random.integers(3, size=24)
    rows = [[*each, label, f"s{shop}"] for each, label, shop in zip(x, y, shops, strict=True)]
    write_csv(tmp_path / "rows.csv", rows, ["a", "b", "y", "shop"])
    data = {"train": "rows.csv", "label": "y", "dense": ["a", "b"], "sparse": ["shop"]}
    data |= {"transform": "none", "shuffle_buffer": 0}
    settings = {f"data.{key}": value for key, value in data.items()}
    settings |= {"model.type": "linear", "model.loss": "squared", "optimizer.type": "sgd"}
    settings |= {"optimizer.lr": 0.1, "train.batch": 4, "train.slices": 2, "train.steps": 6}
    job = write_toml(tmp_path / "job.toml", settings)

    def predictions(run):
        printed = oarlock.run("predict", run, "--data", "rows.csv").stdout
        return np.array(printed.split(), float)

    # The model is linear in these, so its weights follow from its first predictions.
    features = np.column_stack([x, np.ones(24), np.eye(3)[shops]])
    oarlock.train(job, "start", *overrides({"optimizer.lr": 0}))
    start = np.append(np.linalg.lstsq(features[:, :3], predictions("start"))[0], np.zeros(3))
    for delay in (0, 1):
        history = [start]
        for step in range(6):
            batch = slice(4 * step, 4 * step + 4)
            errors = features[batch] @ history[max(step - delay, 0)] - y[batch]
            history.append(history[-1] - 0.1 * 2 * errors @ features[batch] / 4)
        oarlock.train(job, f"run-{delay}", *overrides({"train.delay": delay}), *layout)
        assert predictions(f"run-{delay}") == pytest.approx(features @ history[-1], abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"model.dropout": 0.2, "optimizer.clip_norm": 0.3},
        BOUNDED | {"checkpoint.deltas": True, "checkpoint.every_steps": 5},
        BOUNDED | {"cluster.spill": "spill", "cluster.server_memory": "14KB"},
        {"train.wire": "bf16"},
    ],
    ids=["clipping", "bounds", "spill", "bf16"],
)
def test_the_same_bytes_on_any_layout_and_through_resumes(oarlock, tmp_path, settings):
    job = write_log_job(tmp_path, log(2000), DELAY | settings | {"train.steps": 45})
    expected = oarlock.trained(job)
    assert expected != oarlock.trained(job, *overrides({"train.delay": 0}))
    assert oarlock.trained(job, *cluster(3, 1)) == expected
    assert oarlock.trained(job, *cluster(2, 2), "--replicas", 2) == expected
    oarlock.train(job, "moved", *steps(1), *cluster(1, 2))
    for length, layout in ((17, cluster(2, 5)), (18, LOCAL), (31, LOCAL), (45, cluster(4, 3))):
        oarlock.train(job, "moved", "--resume", *steps(length), *layout)
    assert oarlock.export("moved") == expected


@pytest.mark.parametrize("replicas", [1, 2])
def test_the_same_bytes_through_failures_and_resizes(oarlock, tmp_path, replicas):
    job = write_log_job(tmp_path, log(2000), DELAY | BOUNDED)
    layout = (*cluster(3, 2), "--replicas", replicas)
    running = Running(oarlock, job, *layout, settings=PATIENT | SAVE_OFTEN)
    running.settles()
    for victim in (worker(1), server(0), server(1)):
        running.kill(victim)
    oarlock.run("scale", "run", "--workers", 2, "--servers", 1)
    running.advances()
    running.assert_undisturbed()


def test_a_stream_is_followed_published_and_replayed(oarlock, tmp_path):
    logs = Logs(tmp_path, DELAY | BOUNDED | PUBLISH | {"checkpoint.every_steps": 7})
    logs.add(100)
    running = Following(oarlock, logs.job, *cluster(2, 2))
    for victim in (worker(0), server(1)):
        running.trains(logs.rows)
        logs.add(700)
        running.replaces(victim, running.send(victim, signal.SIGKILL))
    running.publishes(logs.rows)
    running.stop()
    assert bundle(oarlock, "published") == bundle(oarlock, "run")
    oarlock.train(logs.job, "again", "--replay", "run")
    assert oarlock.export("again") == oarlock.export("run")


def test_gpus_keep_the_bits_on_any_layout(oarlock, tmp_path, monkeypatch):
    monkeypatch.setenv("OARLOCK_CUDA_PLUGIN", str(BINARY.parents[1] / "lib/liboarlock_host_gpu.so"))
    monkeypatch.setenv("OARLOCK_HOST_GPUS", "2")
    job = write_log_job(tmp_path, log(2000), DELAY | BOUNDED)
    on_cpus = oarlock.trained(job)
    on_servers = overrides({"cluster.server_device": "cuda"})
    assert oarlock.trained(job, *on_servers, *cluster(2, 2)) == on_cpus
    expected = oarlock.trained(job, "--device", "cuda")
    assert oarlock.trained(job, "--device", "cuda", *cluster(2, 2)) == expected
    for name, values in load(on_cpus).items():
        np.testing.assert_allclose(load(expected)[name], values, atol=1e-3)


def test_a_stored_run_with_a_delay_resumes_from_its_earlier_weights(oarlock, tmp_path):
    shutil.copytree(FIXTURES / "job-of-run-v1", tmp_path, dirs_exist_ok=True)
    shutil.copytree(FIXTURES / "delay-v2", tmp_path / "run")
    keys = (*overrides(DELAY), *steps(9))
    oarlock.train("job.toml", "run", "--resume", *keys)
    oarlock.train("job.toml", "whole", *keys)
    whole = load(oarlock.export("whole", "--last"))
    for name, values in load(oarlock.export("run", "--last")).items():
        np.testing.assert_allclose(values, whole[name], atol=1e-5)


def test_what_cannot_have_a_delay_is_refused(oarlock, tmp_path):
    job = write_job(tmp_path, DELAY)
    for settings, named in [
        ({"train.delay": 2}, "train.delay"),
        ({"train.mode": "async"}, 'train.delay needs train.mode = "sync"'),
    ]:
        assert named in oarlock.refused("train", job, "--out", "no", *overrides(settings))
    oarlock.json("check", job, *overrides({"train.mode": "async", "train.delay": 0}))
    oarlock.train(job, "run", *steps(3))
    without = overrides({"train.delay": 0})
    assert "train.delay was 1" in oarlock.refused(
        "train", job, "--out", "run", "--resume", *without
    )
