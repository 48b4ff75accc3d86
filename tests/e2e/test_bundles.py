"""export --format bundle, and the commands that open one."""

import json
import resource
import shutil
import struct

import pytest
from generated import write_csv, write_idx_job, write_job, write_toml
from harness import CHECKOUT, cluster, peak_memory, wait_for
from safetensors.numpy import load

FIXTURES = CHECKOUT / "tests/e2e/fixtures"
MIB = 2**20


def bundle(oarlock, model, name="model.bundle"):
    oarlock.run("export", model, "--format", "bundle", "--out", name)
    return (oarlock.folder / name).read_bytes()


def test_the_same_bytes_from_any_layout_and_folder(oarlock, tmp_path, job):
    oarlock.train(job, "run")
    expected = bundle(oarlock, "run")
    (tmp_path / "elsewhere").mkdir()
    changes = {"data.valid": "train.csv", "data.cache": "cache", "checkpoint.every_steps": 5}
    oarlock.train(write_job(tmp_path / "elsewhere", changes), "other", *cluster(2, 3))
    assert bundle(oarlock, "other") == expected
    assert bundle(oarlock, "model.bundle", "again") == expected

    weights = oarlock.export("run")
    assert oarlock.export("model.bundle") == weights
    tensors = load(expected)
    del tensors["oarlock.checksums"]
    assert {k: v.tobytes() for k, v in tensors.items()} == {
        k: v.tobytes() for k, v in load(weights).items()
    }


def write_text_job(folder):
    (folder / "text").write_text("the quick brown fox jumps over the lazy dog\n" * 9)
    settings = {"data.format": "text", "data.train": "text", "data.window": 8}
    return write_toml(folder / "job.toml", settings | {"model.type": "gru", "model.hidden": [6]})


@pytest.mark.parametrize(
    ("write", "data"),
    [
        (lambda folder: write_job(folder, {"data.scale": 0.5}), ["train.csv"]),
        (lambda folder: write_job(folder, data="libsvm"), ["train.svm"]),
        (write_idx_job, ["images", "--labels", "labels"]),
        (write_text_job, ["text"]),
    ],
)
def test_it_scores_as_its_run_does_and_stands_alone(oarlock, tmp_path, write, data):
    def results(model):
        measured = oarlock.json("eval", model, "--data", *data)
        listed = oarlock.json("inspect", model)
        return (
            oarlock.run("predict", model, "--data", data[0]).stdout,
            [measured[key] for key in ("step", "samples", "valid")],
            [listed[key] for key in ("step", "samples", "tensors", "tables")],
        )

    oarlock.train(write(tmp_path), "run", *cluster(1, 2))
    expected = results("run")
    bundle(oarlock, "run")
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "job.toml").unlink()
    assert results("model.bundle") == expected

    # Made-up rows, whose stored scores `inspect` has just compared with the model's.
    samples = oarlock.json("inspect", "model.bundle")["sample_rows"]
    assert len({tuple(sample["scores"]) for sample in samples}) > 1


# By name: a column's values, its keys, and the lists of the job that name it.
UNUSUAL_COLUMNS = {
    "postcodes": (["00501", "10027"], {}, ["sparse"]),
    "hexadecimal": (["05271934", "68fd1e64"], {}, ["sparse"]),
    "prices": (["4.20", "1.10"], {}, ["sparse"]),
    "padded lists": (["007|012", "120"], {"split": "|"}, ["sparse"]),
    "padded and weighted": (["007:2", "120"], {"split": "|", "weight_separator": ":"}, ["sparse"]),
    "padded and dense": (["007", "120"], {}, ["sparse", "dense"]),
    "padded weights of another": (["4.50", "1.25"], {}, ["sparse", "weights"]),
    "numbers": (["007", "1.10"], {"type": "number"}, ["sparse"]),
    "times": (["31/01/2024", "01/02/2024"], {"time_format": "%d/%m/%Y"}, ["sparse", "dense"]),
    "vectors": (["1|2", "3|5"], {"split": "|", "length": 2}, ["dense"]),
    "buckets": (["007", "120"], {"boundaries": [50]}, ["sparse"]),
}


@pytest.mark.parametrize("kind", UNUSUAL_COLUMNS)
def test_samples_fit_whatever_a_column_takes(oarlock, tmp_path, kind):
    values, keys, uses = UNUSUAL_COLUMNS[kind]
    rows = [[i % 2, values[i % 2], f"shop{i % 3}"] for i in range(12)]
    write_csv(tmp_path / "rows.csv", rows, ["y", "x", "shop"])
    settings = {"data.train": "rows.csv", "data.label": "y"}
    settings["data.sparse"] = ["x", "shop"] if "sparse" in uses else ["shop"]
    settings["data.dense"] = ["x"] if "dense" in uses else []
    if "weights" in uses:
        settings["data.columns.shop.weights"] = "x"
    settings |= {f"data.columns.x.{key}": value for key, value in keys.items()}
    settings |= {"model.type": "linear", "model.loss": "logistic", "train.epochs": 1}
    oarlock.train(write_toml(tmp_path / "job.toml", settings), "run")
    bundle(oarlock, "run")
    assert len(oarlock.json("inspect", "model.bundle")["sample_rows"]) == 8


def test_damage_is_refused_by_name(oarlock, tmp_path):
    sound = (FIXTURES / "bundle-v1.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", sound)[0]
    header = json.loads(sound[8:start])

    def flipped(place):
        return sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :]

    cases = {
        name: flipped(start + header[name]["data_offsets"][0])
        for name in ("fc_0.w_0", "shop.ids", "item.values")
    }
    cases["header"] = flipped(sound.index(b"standardize"))
    cases["does not fit"] = sound[:-4]
    cases["as long as"] = sound + b"\n"
    for cause, content in cases.items():
        (tmp_path / "bad").write_bytes(content)
        message = oarlock.refused("predict", "bad", "--data", FIXTURES / "rows.csv")
        assert "bad is damaged" in message
        assert cause in message
        assert oarlock.refused("inspect", "bad") == message
        assert oarlock.refused("export", "bad", "--format", "bundle", "--out", "copy") == message


def test_a_plain_export_is_listed_but_not_scored(oarlock):
    oarlock.export(FIXTURES / "checkpoint-v1")
    listed = oarlock.json("inspect", "export.safetensors")
    assert listed["tables"] == oarlock.json("inspect", FIXTURES / "checkpoint-v1")["tables"]
    for words in (("predict", "--data", "rows"), ("export", "--format", "bundle", "--out", "b")):
        assert "--format bundle" in oarlock.refused(words[0], "export.safetensors", *words[1:])


def test_no_command_replaces_the_bundle_that_it_reads(oarlock, tmp_path):
    sound = bundle(oarlock, FIXTURES / "checkpoint-v1")
    for words in (("export",), ("predict", "--data", FIXTURES / "rows.csv")):
        assert "--out" in oarlock.refused(
            words[0], "model.bundle", *words[1:], "--out", "./model.bundle"
        )
    assert (tmp_path / "model.bundle").read_bytes() == sound


@pytest.mark.slow
def test_a_table_larger_than_memory_is_scored(oarlock, tmp_path):
    rows, dim, limit = 50_000, 1024, 96 * MIB
    assert rows * dim * 4 > 2 * limit
    write_csv(tmp_path / "rows.csv", [[i % 2, i] for i in range(rows)], ["y", "item"])
    settings = {"data.train": "rows.csv", "data.label": "y", "data.sparse": ["item"]}
    settings |= {"model.type": "mlp", "model.loss": "logistic", "model.dim": dim}
    settings |= {"model.hidden": [], "optimizer.type": "sgd", "optimizer.lr": 10}
    oarlock.train(write_toml(tmp_path / "job.toml", settings), "run")
    oarlock.run("export", "run", "--format", "bundle", "--out", "model")

    def confine():  # It bounds all memory that the system cannot take back by rereading a file.
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    words = "--data", "rows.csv", "--threads", 1
    confined = oarlock.run("predict", "model", *words, preexec_fn=confine).stdout
    assert confined == oarlock.run("predict", "run", *words).stdout
    assert len(set(confined.split())) > rows / 2
    oarlock.run("train", "job.toml", "--out", "b", "--threads", 1, expect=1, preexec_fn=confine)

    verifying = oarlock.start("inspect", "model")
    peaks = []
    wait_for(
        lambda: peaks.append(peak_memory(verifying.pid)) or verifying.process.poll() is not None,
        "inspect",
    )
    assert verifying.wait() == 0
    assert 0 < max(peaks) < limit
    shutil.rmtree(tmp_path / "run")
    (tmp_path / "model").unlink()
