"""Bad input exits 2 with one message that says where; odd but sound input changes nothing."""

import gzip
import os

import numpy as np
import pytest
from generated import HEADER, ROWS, table, write_csv, write_idx, write_idx_job, write_job
from harness import LOCAL, cluster, overrides
from safetensors.numpy import load

LATIN = os.fsdecode(b"caf\xe9")  # Not UTF-8.


def refused(oarlock, job, *arguments):
    return oarlock.refused("train", job, "--out", "run", *arguments)


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)], ids=["local", "2x2"])
@pytest.mark.parametrize(
    ("column", "text"), [(2, "cheap"), (2, "inf"), (3, "1e99"), (1, "2"), (1, ""), (4, '"open')]
)
def test_a_bad_field_then_the_fixed_file(oarlock, tmp_path, job, layout, column, text):
    rows = table()
    rows[150][column] = text
    write_csv(tmp_path / "train.csv", rows)
    assert f"train.csv:152: column {column}" in refused(oarlock, job, *layout)
    write_csv(tmp_path / "train.csv", table())
    assert oarlock.train(job, "run", *layout)["step"] == 18


@pytest.mark.parametrize("width", [5, 9])
def test_a_row_of_the_wrong_width(oarlock, tmp_path, job, width):
    rows = table()
    rows[150] = [*rows[150], 1][:width]
    write_csv(tmp_path / "train.csv", rows)
    assert "train.csv:152: " in refused(oarlock, job)


def test_a_bad_validation_file_is_found_before_training(oarlock, tmp_path):
    job = write_job(tmp_path, {"data.valid": "valid.csv"})
    rows = table()
    rows[3][2] = "cheap"
    write_csv(tmp_path / "valid.csv", rows)
    assert 'valid.csv:5: column 2 ("price")' in refused(oarlock, job)
    assert not oarlock.checkpoints("run")
    write_csv(tmp_path / "valid.csv", table())
    assert "valid" in oarlock.train(job, "run")


def test_a_class_out_of_range(oarlock, tmp_path):
    changes = {"model.loss": "softmax", "data.label": "kind", "model.classes": 2}
    line = 2 + [row[6] for row in table()].index(2)
    message = refused(oarlock, write_job(tmp_path, changes, model="mlp"))
    assert f'train.csv:{line}: column 6 ("kind")' in message


@pytest.mark.parametrize("row", ["1 3:x", "1 3", "1 -3:1", f"1 {2**64}:1", "7 3:1"])
def test_a_bad_libsvm_row(oarlock, tmp_path, row):
    job = write_job(tmp_path, data="libsvm")
    with (tmp_path / "train.svm").open("a") as file:
        file.write(row + "\n")
    assert f"train.svm:{ROWS + 1}: column " in refused(oarlock, job)


def test_idx_counts_that_disagree(oarlock, tmp_path):
    job = write_idx_job(tmp_path)
    write_idx(tmp_path / "labels", np.arange(49) % 3)
    message = refused(oarlock, job).replace(str(tmp_path), "")
    assert all(part in message for part in ("images", "labels", "50", "49"))
    write_idx_job(tmp_path)
    (tmp_path / "images").write_bytes((tmp_path / "images").read_bytes()[:-5])
    assert "/images" in refused(oarlock, job)


@pytest.mark.parametrize("missing", [4, 500])
def test_a_cut_gzip_file(oarlock, tmp_path, job, missing):
    whole = gzip.compress((tmp_path / "train.csv").read_bytes())
    (tmp_path / "cut.gz").write_bytes(whole[:-missing])
    assert "cut.gz" in refused(oarlock, job, "--set", "data.train=cut.gz")


def test_a_file_without_rows(oarlock, tmp_path, job):
    write_csv(tmp_path / "train.csv", [])
    assert "train.csv" in refused(oarlock, job)


@pytest.mark.parametrize(
    ("key", "value", "hint"),
    [
        ("train.epoch", 3, "epochs"),
        ("optimiser.lr", 1, "optimizer.lr"),
        ("model.batch", 1, "train.batch"),
        ("model.type", "tree", "deepfm"),
        ("model.hidden", [8, 0], "not 0"),
        ("model.dropout", 1, "[0, 1)"),
        ("optimizer.lr", "fast", "fast"),
        ("optimizer.sparse.lr", -1, "-1"),
        ("train.batch", 2.5, "whole"),
        ("train.slices", 41, "40"),
        ("checkpoint.keep", 0, "from 1"),
        ("data.train", "absent*.csv", "absent*.csv"),
    ],
)
def test_a_bad_key_is_named_with_its_place(oarlock, tmp_path, job, key, value, hint):
    message = refused(oarlock, job, *overrides({key: value}))
    assert all(part in message for part in ("--set", key, hint))
    lines = write_job(tmp_path, {key: value}).read_text().splitlines()
    line = 1 + [text.split()[0] for text in lines].index(key)
    message = refused(oarlock, job)
    assert all(part in message for part in (f"job.toml:{line}: ", key, hint))
    assert not (tmp_path / "run").exists()


def test_a_job_file_that_is_not_toml(oarlock, job):
    job.write_text("seed = 1\n[data\n")
    assert "job.toml:2:" in refused(oarlock, job)


def test_a_key_without_effect_is_refused_unless_set_replaced_its_choice(oarlock, job):
    assert "optimizer.momentum has no effect" in refused(
        oarlock, job, "--set", "optimizer.momentum=0.9"
    )
    linear = ("--set", "model.type=linear")
    assert "model.dim has no effect" in refused(oarlock, job, *linear, "--set", "model.dim=3")
    oarlock.train(job, "run", *linear)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("train absent.toml --out run", "absent.toml"),
        ("train job.toml", "--out"),
        ("train job.toml --out run --workers 0", "--workers"),
        ("train job.toml --out run --servers -1", "--servers"),
        ("train job.toml --out run --set seed", "--set"),
        ("train job.toml --out run --set data.label=clickd", "clicked"),
        ("train job.toml --out run --fast", "--fast"),
        ("train job.toml --out train.csv/run", "train.csv/run"),
        ("train job.toml --out train.csv", "train.csv"),
        ("train job.toml --out run --set data.cache=train.csv/cache", "train.csv/cache"),
        ("trian job.toml", "trian"),
        ("inspect absent", "absent"),
        ("inspect job.toml", "job.toml"),
        ("status absent", "absent"),
        ("export absent --format onnx --out model", "--format"),
    ],
)
def test_a_bad_command_line(oarlock, tmp_path, job, command, named):
    assert named in oarlock.refused(*command.split())
    assert not (tmp_path / "run").exists()


def test_an_empty_out_is_refused(oarlock, tmp_path, job):
    """As an unset shell variable gives."""
    oarlock.train(job, "run")
    assert "--out" in oarlock.refused("train", job, "--out", "")
    assert "--out" in oarlock.refused("export", "run", "--out", "")
    assert "--out" in oarlock.refused("predict", "run", "--data", "train.csv", "--out", "")


@pytest.mark.skipif(os.geteuid() == 0, reason="permissions do not bind root")
def test_a_read_only_run_folder(oarlock, tmp_path, job):
    (tmp_path / "run").mkdir(mode=0o555)
    assert "cannot write the run folder run" in refused(oarlock, job)


def test_the_headers_letter_case_changes_nothing(oarlock, tmp_path, job):
    expected = oarlock.trained(job)
    write_csv(tmp_path / "train.csv", table(), [name.upper() for name in HEADER])
    assert oarlock.trained(job) == expected


def test_a_header_that_is_not_utf8(oarlock, tmp_path):
    """A linear model's rows start at zero, so they do not depend on their table's name."""
    job = write_job(tmp_path, {"data.sparse": [4, 5]}, model="linear")
    expected = load(oarlock.trained(job))
    path = tmp_path / "train.csv"
    path.write_bytes(path.read_bytes().replace(b"city", b"cit\xe9").replace(b"key", b"cl\xe9"))
    path.write_bytes(path.read_bytes().replace("ö".encode(), b"\xf6"))
    assert "data.encoding" in refused(oarlock, job)
    oarlock.train(job, "run", *cluster(1, 2), "--set", "data.encoding=latin1")
    found = load(oarlock.export("run"))
    np.testing.assert_array_equal(found["cité.linear.values"], expected["city.linear.values"])
    assert oarlock.json("eval", "run", "--data", path)["samples"] == ROWS


def test_settings_and_paths_that_are_not_utf8(oarlock, tmp_path, job):
    (tmp_path / f"{LATIN}.csv").write_bytes((tmp_path / "train.csv").read_bytes())
    for key, value in (("data.train", "caf*"), ("data.comment", LATIN), ("data.cache", LATIN)):
        message = refused(oarlock, job, "--set", f"{key}={value}")
        assert all(part in message for part in (key, "UTF-8"))
    message = oarlock.refused("train", job, "--out", LATIN)
    assert all(part in message for part in ("--out", "UTF-8"))
