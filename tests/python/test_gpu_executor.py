"""Executor(device="cuda"), through the plug-in that stands in for GPUs on the host, and on a real
GPU where there is one."""

import re
import sys
from pathlib import Path

import numpy as np
import oarlock as ol
import pytest
from test_cluster import EVERYTHING, MODEL

STAND_IN = Path(__file__).resolve().parents[2] / "build/lib/liboarlock_host_gpu.so"
PACKAGED = Path(ol._core.__file__).with_name("lib") / "liboarlock_cuda.so"


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setenv("OARLOCK_CUDA_PLUGIN", str(STAND_IN))
    monkeypatch.setenv("OARLOCK_HOST_GPUS", "3")


@pytest.fixture(params=["stand-in", "real"])
def other_gpu(request, monkeypatch, stand_in):
    """Runs the test on each plug-in. Returns a device that must give the same bits as "cuda"."""
    if request.param == "stand-in":
        return "cuda:2"
    if not (PACKAGED.exists() and Path("/dev/nvidiactl").exists()):
        pytest.skip("there is no GPU")
    monkeypatch.delenv("OARLOCK_CUDA_PLUGIN")
    return "cuda:0"


class Model:
    def __init__(self, device="cuda", **options):
        program = ol.Program(seed=1)
        x = program.input("x", ol.dense_vector(4))
        ids = program.input("ids", ol.sparse_binary_vector(20))
        y = program.input("y", ol.dense_vector(1))
        hidden = ol.tanh(ol.fc(x, 9, name="dense") + ol.fc(ids, 9, name="table"))
        self.score = ol.fc(ol.dropout(hidden, 0.2), 1)
        self.loss = ol.mean(ol.square_error_cost(self.score, y))
        program.minimize(self.loss, ol.Adam(0.01))
        self.executor = ol.Executor(program, device=device, slices=3, **options)

    def train(self, steps):
        for _ in range(steps):
            fetched = self.executor.run(batch(self.executor.step), [self.loss, self.score])
        return np.concatenate([np.ravel(value) for value in fetched])

    def weights(self):
        return np.concatenate([value.ravel() for value in self.executor.parameters.values()])


def batch(seed, size=10):
    random = np.random.default_rng(seed)
    ids = [random.choice(20, random.integers(4), replace=False) for _ in range(size)]
    return {"x": random.normal(size=(size, 4)), "ids": ids, "y": random.normal(size=size)}


def test_steps_fetches_and_parameters_follow_the_cpu(other_gpu):
    def history(model):
        executor = model.executor
        seen = [model.weights(), model.train(4), model.weights()]
        executor.parameters["dense.w_0"] = np.full((4, 9), 0.25)
        assert (executor.parameters["dense.w_0"] == 0.25).all()
        executor.parameters["table.w_0"] = executor.parameters["table.w_0"] * 2
        seen += executor.run(batch(0, 300), [model.score * 2], train=False)
        return np.concatenate([np.ravel(v) for v in (*seen, model.train(4), model.weights())])

    gpu = history(Model())
    np.testing.assert_allclose(gpu, history(Model("cpu")), atol=1e-5)
    assert gpu.tobytes() == history(Model(other_gpu)).tobytes()
    rounded = history(Model(precision="bf16"))
    assert 1e-4 < np.abs(rounded - gpu).max() < 0.1


def test_saving_and_loading_change_no_bit(tmp_path, other_gpu):
    first = Model()
    first.train(3)
    first.executor.save(tmp_path / "saved")
    saved = first.weights()
    first.train(3)
    expected = first.weights().tobytes()
    for model in (first, Model(other_gpu)):
        model.executor.load(tmp_path / "saved")
        model.train(3)
        assert model.weights().tobytes() == expected
    cpu = Model("cpu")
    cpu.executor.load(tmp_path / "saved")
    assert cpu.weights().tobytes() == saved.tobytes()


def test_a_failed_step_changes_nothing(monkeypatch):
    model, undisturbed = Model(), Model()
    model.train(2)
    with pytest.raises(ol.NotFiniteError):
        model.executor.run(batch(0) | {"y": np.full(10, 3e38)})
    with monkeypatch.context() as patch:
        patch.setenv("OARLOCK_HOST_GPU_BYTES", "1000")
        with pytest.raises(ol.Error, match=r"GPU 0 \(stand-in\) is out of memory"):
            model.executor.run(batch(0, 5000))
    assert model.train(2).tobytes() == undisturbed.train(4).tobytes()
    assert model.weights().tobytes() == undisturbed.weights().tobytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "gpu"}, "cpu, cuda, or distinct GPUs"),
        ({"device": "cuda:3"}, "there is no GPU 3"),
        ({"device": "cpu", "precision": "tf32"}, "tf32 needs the device cuda"),
        ({"precision": "f16"}, "one of f32, tf32, bf16"),
    ],
)
def test_bad_choices_are_refused(options, words):
    with pytest.raises(ol.InputError, match=words):
        Model(**options)


def test_a_missing_plugin_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("OARLOCK_CUDA_PLUGIN", str(tmp_path / "absent.so"))
    with pytest.raises(ol.Error, match=r"cannot load the CUDA plug-in: .*absent\.so"):
        Model()


@pytest.mark.usefixtures("other_gpu")
def test_scripts_under_launch_give_the_bytes_of_one(run, command, exported, tmp_path):
    script = MODEL.replace("slices=3", "slices=3, device='cuda'")
    assert script != MODEL
    (tmp_path / "train.py").write_text(script + EVERYTHING)
    run(sys.executable, "train.py")
    expected = exported("final")
    layout = "--workers", 2, "--servers", 2
    run(command, "launch", "--out", "run", *layout, "--", sys.executable, "train.py")
    assert exported("run") == expected
    for rank in range(2):
        seen = (tmp_path / f"seen-{rank}-of-2.npy").read_bytes()
        assert seen == (tmp_path / "seen-0-of-1.npy").read_bytes()


def test_the_module_links_nothing_of_cuda(run):
    listing = run("readelf", "--wide", "--dynamic", "--dyn-syms", ol._core.__file__).stdout
    assert "libzmq" in listing
    assert not re.search(r"\[lib(cu|nccl|nv|oarlock_cuda)| (cuda|cublas|nccl)[A-Z]", listing)


@pytest.mark.skipif(
    not STAND_IN.with_name(PACKAGED.name).exists(), reason="the CUDA plug-in was not built"
)
def test_the_package_finds_its_own_plugin(run, monkeypatch):
    (path,) = re.findall(r"path: \[(.*)\]", run("readelf", "--dynamic", PACKAGED).stdout)
    assert [entry for entry in path.split(":") if "$ORIGIN" not in entry] == [
        "/usr/local/cuda/lib64"
    ]
    monkeypatch.delenv("OARLOCK_CUDA_PLUGIN")
    if Path("/dev/nvidiactl").exists():
        Model().train(1)
    else:
        with pytest.raises(ol.Error, match="cannot use a GPU"):
            Model()
