"""No model holds its users' rows, and what is made from a private file stays private."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from harness import LOCAL, cluster, steps

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = "y,user,salary\n" + "".join(f"{k % 2},user{k}@example.com,{91234 + k}\n" for k in range(9))
JOB = """
[data]
train = "rows.csv"
label = "y"
sparse = ["user"]
dense = ["salary"]
transform = "log1p"
[model]
type = "linear"
loss = "logistic"
"""


@pytest.fixture(autouse=True)
def small_job(tmp_path):
    before = os.umask(0o022)
    (tmp_path / "rows.csv").write_text(ROWS)
    (tmp_path / "job.toml").write_text(JOB)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_no_file_of_a_run_or_a_model_holds_a_row(oarlock, tmp_path):
    oarlock.train("job.toml", "run")
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    oarlock.run("export", "run", "--out", "export")
    for path in [tmp_path / "bundle", tmp_path / "export", *(tmp_path / "run").rglob("*")]:
        if path.is_file():
            assert b"example.com" not in path.read_bytes(), path
    samples = oarlock.json("inspect", "bundle")["sample_rows"]
    assert len({json.dumps(sample["scores"]) for sample in samples}) > 1
    assert all(float(sample["row"]["salary"]) < 100 for sample in samples)


@pytest.mark.parametrize("stored", ["run-v1", "bundle-of-run-v1.safetensors"])
def test_a_new_bundle_of_a_stored_model_leaves_its_rows_out(oarlock, tmp_path, stored):
    source = FIXTURES / stored
    files = [source] if source.is_file() else source.rglob("manifest.json")
    assert all(b"example.com" in path.read_bytes() for path in files)
    oarlock.run("export", source, "--format", "bundle", "--out", "bundle")
    assert b"example.com" not in (tmp_path / "bundle").read_bytes()
    assert oarlock.json("inspect", "bundle")["sample_rows"]


def make_everything(oarlock, tmp_path, *layout):
    oarlock.train("job.toml", "run", "--set", "data.cache=caches", *layout)
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    oarlock.run("export", "bundle", "--out", "export")
    shutil.copy(tmp_path / "rows.csv", tmp_path / "public.csv")
    (tmp_path / "public.csv").chmod(0o644)
    oarlock.run("predict", "bundle", "--data", "public.csv", "--out", "scores")
    oarlock.train("job.toml", "next", "--init-from", "bundle", "--set", "data.train=public.csv")
    made = [tmp_path / name for name in ("bundle", "export", "scores", "run", "next")]
    return [*made, *tmp_path.glob("caches/*"), *tmp_path.glob("*/checkpoints/step-*/*")]


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)])
def test_what_is_made_from_a_private_file_is_private(oarlock, tmp_path, layout):
    (tmp_path / "rows.csv").chmod(0o600)
    for path in make_everything(oarlock, tmp_path, *layout):
        assert mode(path) & 0o077 == 0, path


def test_a_private_folder_counts_too(oarlock, tmp_path):
    (tmp_path / "closed").mkdir(mode=0o700)
    (tmp_path / "rows.csv").rename(tmp_path / "closed/rows.csv")
    (tmp_path / "rows.csv").symlink_to("closed/rows.csv")
    for path in make_everything(oarlock, tmp_path):
        assert mode(path) & 0o077 == 0, path


@pytest.mark.parametrize(("given", "wanted"), [(0o644, 0o044), (0o640, 0o040)])
def test_those_who_can_read_the_rows_can_read_the_rest(oarlock, tmp_path, given, wanted):
    (tmp_path / "rows.csv").chmod(given)
    for path in make_everything(oarlock, tmp_path):
        assert mode(path) & 0o044 == wanted, path


def test_a_replaced_file_keeps_its_privacy(oarlock, tmp_path):
    oarlock.train("job.toml", "run")
    for command in (("export", "run"), ("predict", "run", "--data", "rows.csv")):
        (tmp_path / "out").touch()
        (tmp_path / "out").chmod(0o600)
        oarlock.run(*command, "--out", "out")
        assert mode(tmp_path / "out") == 0o600


def test_a_folder_with_other_files_stays_open(oarlock, tmp_path):
    (tmp_path / "rows.csv").chmod(0o600)
    (tmp_path / "common").mkdir()
    (tmp_path / "common/notes.txt").touch()
    oarlock.train("job.toml", "common", *steps(2))
    assert mode(tmp_path / "common") == 0o755
    assert mode(tmp_path / "common/checkpoints") == 0o700


def test_the_cache_of_open_validation_rows_hides_the_schema_of_private_ones(oarlock, tmp_path):
    shutil.copy(tmp_path / "rows.csv", tmp_path / "valid.csv")
    with (tmp_path / "valid.csv").open("a") as file:
        file.write("1,another,5\n")
    (tmp_path / "rows.csv").chmod(0o600)
    (tmp_path / "caches").mkdir()
    (tmp_path / "caches/other").touch()
    oarlock.train("job.toml", "run", "--set", "data.valid=valid.csv", "--set", "data.cache=caches")
    made = [path for path in (tmp_path / "caches").iterdir() if path.stat().st_size > 0]
    assert len(made) >= 2
    assert [mode(path) & 0o077 for path in made] == [0] * len(made)
