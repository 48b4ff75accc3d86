"""Files and folders that change under a command, and those that a command must not change."""

import gzip
import os
import shutil
import signal
import subprocess
import threading

import pytest
from generated import table, write_csv, write_job
from harness import LOCAL, cluster, contents, only_error, overrides, steps, wait_for


@pytest.mark.parametrize("url", ["s3a://bucket/run", "gs://b/x", "hdfs:/a/b", "https://a.test/x"])
def test_a_url_is_never_taken_for_a_folder(oarlock, job, tmp_path, url):
    oarlock.train(job, "run", *steps(1))
    before = set(tmp_path.iterdir())
    for command in (
        ("train", job, "--out", url),
        ("train", url, "--out", "next"),
        ("train", job, "--out", "next", "--init-from", url),
        ("train", job, "--out", "next", "--set", f"data.cache={url}"),
        ("train", job, "--out", "next", "--set", f"data.train={url}"),
        ("launch", "--out", url, "--", "true"),
        ("export", "run", "--out", url),
        ("predict", "run", "--data", "train.csv", "--out", url),
        ("predict", "run", "--data", url),
        ("inspect", url),
    ):
        assert "is a URL" in oarlock.refused(*command), command
    assert set(tmp_path.iterdir()) == before


def test_no_command_overwrites_what_a_model_was_made_from(oarlock, tmp_path):
    job = write_job(tmp_path, {"data.valid": "valid.csv"})
    for name in ("valid.csv", "today.csv"):
        write_csv(tmp_path / name, table(seed=2))
    (tmp_path / "link").symlink_to("train.csv")
    oarlock.train(job, "run")
    before = contents(tmp_path)
    cache = next((tmp_path / "run/cache").iterdir())
    for model in ("run", oarlock.checkpoints("run")[18]):
        for out in ("train.csv", "valid.csv", "link", job, "run/metrics.jsonl", "run/lock", cache):
            assert "--out" in oarlock.refused("export", model, "--out", out)
            assert "--out" in oarlock.refused("predict", model, "--data", "today.csv", "--out", out)
    assert contents(tmp_path) == before
    oarlock.run("export", "run", "--out", "run/model.safetensors")


def test_a_name_that_promises_another_format_is_refused(oarlock, job):
    oarlock.train(job, "run", *steps(1))
    for out in ("scores.parquet", "scores.csv.gz", "scores.JSON"):
        assert "comma" in oarlock.refused("predict", "run", "--data", "train.csv", "--out", out)
    assert "safetensors" in oarlock.refused("export", "run", "--out", "model.onnx")


def test_kept_text_is_no_formula_to_a_spreadsheet(oarlock, job, tmp_path):
    oarlock.train(job, "run", *steps(1))
    keys = ["=1+1", "@SUM(A1)", "+a", "-2+3", "-5", "+1.5e3", "-", "a=b"]
    write_csv(
        tmp_path / "new.csv", [[key, *row[1:]] for key, row in zip(keys, table(), strict=False)]
    )
    lines = oarlock.run("predict", "run", "--data", "new.csv", "--keep", "key").stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == ["'" + key for key in keys[:4]] + keys[4:]


def test_a_glob_is_in_the_order_of_its_numbers(oarlock, job, tmp_path):
    oarlock.train(job, "run", *steps(1))
    names = ["d1/p_2", "d1/p_09", "d1/p_10", "d2/p_1", "d10/p_1"]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_csv(tmp_path / name, [[name, *table()[0][1:]]])
    lines = oarlock.run("predict", "run", "--data", "d*/p_*", "--keep", "key").stdout.splitlines()
    assert [line.split(",")[0] for line in lines] == names


def test_a_validation_file_is_not_trained_on_by_accident(oarlock, job, tmp_path):
    for day in (1, 2):
        write_csv(tmp_path / f"day_{day}.csv", table(seed=day))
    (tmp_path / "latest").hardlink_to(tmp_path / "day_2.csv")
    for valid in ("day_2.csv", "latest"):
        files = overrides({"data.train": "day_*.csv", "data.valid": valid})
        assert "both name" in oarlock.refused("train", job, "--out", "run", *files)
        assert "both name" in oarlock.refused("check", job, *files)
    same = {"data.train": "day_*.csv", "data.valid": ["day_2.csv", "day_1.csv"]}
    assert "valid" in oarlock.train(job, "run", *overrides(same))


def test_every_byte_of_a_gzip_file_counts(oarlock, job, tmp_path):
    lines = (tmp_path / "train.csv").read_bytes().splitlines(keepends=True)
    head, tail = gzip.compress(b"".join(lines[:100])), gzip.compress(b"".join(lines[100:]))
    check = ("check", job, "--set", "data.train=rows.gz")
    for content in (head + tail, head + bytes(70_000) + tail + bytes(9)):
        (tmp_path / "rows.gz").write_bytes(content)
        assert oarlock.json(*check)["rows"] == len(lines) - 1
    for rest in (b"\x1e" + tail[1:], b"".join(lines[100:]), tail[:1], tail[:-1], b"\0\n"):
        (tmp_path / "rows.gz").write_bytes(head + rest)
        assert "the gzip file is" in oarlock.refused(*check)


def test_new_rows_with_the_old_size_and_time_are_read(oarlock, tmp_path):
    job, path = write_job(tmp_path, {"data.cache": "caches"}), tmp_path / "train.csv"
    os.utime(path, (1, 1))
    first = oarlock.trained(job)
    write_csv(path, table()[::-1])
    os.utime(path, (1, 1))
    assert oarlock.trained(job) == oarlock.trained(job, "--set", "data.cache=fresh") != first


def test_rows_of_a_file_that_is_being_written_are_not_kept(oarlock, tmp_path):
    job, path = write_job(tmp_path, {"data.cache": "caches"}), tmp_path / "train.csv"
    write_csv(path, table() * 3000)
    done = threading.Event()

    def rewrite():
        with path.open("r+b", buffering=0) as file:
            while not done.wait(0.001):
                os.pwrite(file.fileno(), b"k", 0)

    writer = threading.Thread(target=rewrite)
    writer.start()
    try:
        assert "changed while it was read" in oarlock.refused("check", job)
    finally:
        done.set()
        writer.join()
    assert not list((tmp_path / "caches").iterdir())


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 1)])
@pytest.mark.parametrize("damage", ["flip", "cut"])
def test_damage_to_the_cache_never_reaches_the_model(oarlock, job, tmp_path, layout, damage):
    process = oarlock.start_endless(job, "run", "--set", "checkpoint.every_steps=50", *layout)
    wait_for(lambda: oarlock.checkpoints("run"), "a checkpoint")
    with next((tmp_path / "run/cache").iterdir()).open("r+b", buffering=0) as file:
        if damage == "cut":
            file.truncate(0)
        else:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 5)[0] ^ 1]), 5)
    assert process.wait() == 1
    assert "cache" in only_error(process.stderr)
    oarlock.assert_resumes_undisturbed(job, "run")


def test_a_damaged_plain_export_is_refused(oarlock, job, tmp_path):
    sound = oarlock.trained(job)
    for at in (len(sound) - 1, len(sound) - 2000, sound.index(b"standardize")):
        (tmp_path / "model").write_bytes(sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :])
        assert "damaged" in oarlock.refused("train", job, "--out", "run", "--init-from", "model")


@pytest.mark.parametrize("layout", [LOCAL, cluster(1, 2)])
@pytest.mark.parametrize("moved", [False, True])
def test_a_job_that_has_lost_its_folder_leaves_the_next_alone(
    oarlock, job, tmp_path, layout, moved
):
    often = overrides({"checkpoint.every_steps": 20, "checkpoint.keep": 1})
    first = oarlock.start_endless(job, "run", *often, *layout)
    wait_for(lambda: oarlock.checkpoints("run"), "a checkpoint")
    os.killpg(first.pid, signal.SIGSTOP)
    (tmp_path / "run").rename(tmp_path / "moved")
    if not moved:
        shutil.rmtree(tmp_path / "moved", ignore_errors=True)
    oarlock.train(job, "run", "--set", "seed=8", "--set", "checkpoint.every_steps=5")
    model, saved = oarlock.export("run"), oarlock.checkpoints("run")
    os.killpg(first.pid, signal.SIGCONT)
    assert first.wait() == 1
    assert "removed or moved" in only_error(first.stderr)
    assert (oarlock.export("run"), oarlock.checkpoints("run")) == (model, saved)
    assert oarlock.json("status", "run")["state"] == "finished"
    if moved:
        oarlock.assert_resumes_undisturbed(job, "moved")


def test_a_second_coordinator_keeps_the_checkpoints_of_the_first(oarlock, job, tmp_path):
    write_csv(tmp_path / "train.csv", table() * 1000)
    often = overrides({"checkpoint.every_steps": 5, "checkpoint.keep": 10**6})
    first = oarlock.start_endless(job, "run", *often)
    wait_for(lambda: oarlock.checkpoints("run"), "a checkpoint")
    (tmp_path / "run/lock").unlink()
    second = oarlock.start(
        "train", job, "--out", "run", "--resume", "--json", "--set", "data.cache=new"
    )
    assert first.wait() == 1
    oarlock.await_status(second, "run", lambda status: status["generation"] == 1)
    oarlock.stop(second)
    assert not list((tmp_path / "run/checkpoints").glob("*.damaged"))


def test_a_checkpoint_that_cannot_be_removed_yet_does_not_end_the_job(oarlock, job, tmp_path):
    """On NFS a file that a reader has open stays in its folder, as an immutable one does here."""
    oarlock.train(
        job, "run", *steps(2), *overrides({"checkpoint.keep": 1, "checkpoint.every_steps": 2})
    )
    held = oarlock.checkpoints("run")[2] / ".nfs0001"
    held.touch()
    if subprocess.run(["chattr", "+i", held], capture_output=True, check=False).returncode != 0:
        pytest.skip("files cannot be made immutable here")
    try:
        for length in (6, 10):
            assert oarlock.train(job, "run", "--resume", *steps(length))["step"] == length
    finally:
        subprocess.run(["chattr", "-i", *tmp_path.rglob(".nfs0001")], check=True)
    oarlock.train(job, "run", "--resume", *steps(12))
    assert [path.name for path in (tmp_path / "run/checkpoints").iterdir()] == ["step-000000012"]
