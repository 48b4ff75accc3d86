"""Data, runs and models in S3 give the bits of local ones, in every command."""

import gzip
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import HEADER, table, write_csv, write_job, write_toml
from harness import ENDLESS, LOCAL, cluster, overrides, steps, wait_for
from logs import log, write_log_job
from running import PATIENT, pids, server, worker
from stored import StoredRun, csv_bytes
from streams import COLUMNS, FOLLOW, Served, as_dicts, bundle, clicks, scores


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """$TMPDIR, which must be empty afterwards."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield
    assert not list(folder.iterdir())


@pytest.mark.parametrize("layout", [LOCAL, (*cluster(2, 3), "--replicas", 2)])
def test_a_job_that_is_wholly_in_s3_gives_the_local_bits(
    oarlock, tmp_path, bucket, scratch, layout
):
    keys = {"data.valid": "valid.csv", "checkpoint.every_steps": 4, "checkpoint.keep": 2}
    job = write_job(tmp_path, keys)
    write_csv(tmp_path / "valid.csv", table(50, 2))
    for name in ("job.toml", "train.csv", "valid.csv"):
        bucket.put(f"a b/ü+{name}" if name == "job.toml" else f"a b/{name}", tmp_path / name)
    run = bucket / "day=1/run"
    oarlock.train(bucket / "a b/ü+job.toml", run, *layout, *steps(7), "--trace")
    result = oarlock.train(
        bucket / "a b/ü+job.toml", run + "/", "--resume", *cluster(1, 2), *steps(18)
    )
    assert result["valid"] == oarlock.train(job, "local", *steps(18))["valid"]
    assert oarlock.export(run) == oarlock.export("local")

    assert bucket.checkpoints("day=1/run") == sorted(oarlock.checkpoints("local"))
    assert oarlock.json("status", run)["state"] == "finished"
    names = bucket.names("day=1/run/")
    assert {"metrics.jsonl", "trace.json", "logs/coordinator-0.log", "logs/pserver-1.log"} < set(
        names
    )
    assert not [name for name in names if ".tmp" in name or name == "key"]
    assert not bucket.uploads()
    assert not list(tmp_path.glob("s3*"))
    assert "already holds a run" in oarlock.refused("train", job, "--out", run)


def test_every_command_reads_and_writes_there(oarlock, job, tmp_path, bucket, scratch):
    data = bucket.put("rows.csv", tmp_path / "train.csv")
    run = bucket / "run"
    oarlock.train(job, run)
    oarlock.train(job, "run")
    remote = overrides({"data.train": data})
    assert oarlock.json("check", job, *remote) == oarlock.json("check", job)
    assert oarlock.json("inspect", run)["tables"] == oarlock.json("inspect", "run")["tables"]
    expected = oarlock.run("predict", "run", "--data", "train.csv").stdout
    oarlock.run("export", run, "--format", "bundle", "--out", bucket / "model.safetensors")
    assert bucket.get("model.safetensors") == bundle(oarlock, "run")
    for model in (run, bucket / "run/checkpoints/step-000000018", bucket / "model.safetensors"):
        oarlock.run("predict", model, "--data", data, "--out", bucket / "scores.csv")
        assert bucket.get("scores.csv").decode() == expected
        valid = oarlock.json("eval", model, "--data", data)["valid"]
        assert valid == oarlock.json("eval", "run", "--data", "train.csv")["valid"]
    oarlock.refused("predict", run, "--data", data, "--out", data)
    assert bucket.get("rows.csv") == (tmp_path / "train.csv").read_bytes()
    assert "finished" in oarlock.run("status", run, "--html").stdout
    oarlock.train(job, bucket / "next", "--init-from", run)
    assert oarlock.export(bucket / "next") == oarlock.trained(job, "--init-from", "run")
    assert (tmp_path / "export.safetensors").stat().st_mode & 0o400
    assert "s3://" in oarlock.refused("inspect", bucket / "absent")
    for key in ("data.cache", "cluster.spill", "cluster.key_file"):
        assert key in oarlock.refused("train", job, "--out", "x", *overrides({key: bucket / "x"}))


def test_a_file_and_a_folder_are_not_taken_for_each_other(oarlock, job, tmp_path, bucket):
    data = bucket.put("days/rows.csv", tmp_path / "train.csv")
    oarlock.train(job, "run")
    for out in (data, data + "/run"):
        assert "it is a file" in oarlock.refused("train", job, "--out", out)
        assert "it is a file" in oarlock.refused(
            "train", job, "--out", "x", "--set", f"publish.to={out}"
        )
    predict = ("predict", "run", "--data", "train.csv", "--out")
    assert "it is a file" in oarlock.refused(*predict, data + "/scores.csv")
    for out in (bucket / "days", bucket / "new/", "s3://tests"):
        assert "it is a folder" in oarlock.refused(*predict, out)
        assert "it is a folder" in oarlock.refused(
            "export", "run", "--format", "bundle", "--out", out
        )
    for slip in (" " + data, data.replace(":", "")):
        assert "nearly a URL" in oarlock.refused("train", job, "--out", slip)
    assert bucket.names() == ["days/rows.csv"]
    stored = bucket.put("job.toml", job.read_bytes() + b'cluster.spill = "spill"')
    assert "must begin with /" in oarlock.refused("check", stored, "--set", f"data.train={data}")


def test_folders_patterns_and_formats_are_read_as_on_a_disk(oarlock, job, tmp_path, bucket):
    rows = table()
    columns = {name: [row[i] for row in rows] for i, name in enumerate(HEADER)}
    pq.write_table(pa.table(columns), tmp_path / "all.parquet", row_group_size=50)
    bucket.put("all.parquet", tmp_path / "all.parquet")
    bucket.put("days/_SUCCESS", b"")
    for number, part in ((2, rows[:70]), (10, rows[70:])):
        bucket.put(f"days/d={number}/part.csv.gz", gzip.compress(csv_bytes(part, HEADER)))
    expected = oarlock.trained(job)
    for source in ("days", "days/", "days/*/*.gz", "days/**/part.csv.gz", "all.parquet"):
        assert oarlock.trained(job, *overrides({"data.train": bucket / source})) == expected
    nothing = overrides({"data.train": bucket / "days/*.csv"})
    assert "days/*.csv" in oarlock.refused("train", job, "--out", "run", *nothing)


@pytest.mark.slow
def test_a_listing_of_several_pages_is_whole(oarlock, job, bucket):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: bucket.put(f"rows/m{number}.txt", b""), range(1000)))
    for name in ("a", "z"):
        bucket.put(f"rows/{name}.csv", csv_bytes(table(), HEADER))
    keys = overrides({"data.train": bucket / "rows/*.csv"})
    assert oarlock.json("check", job, *keys)["rows"] == 2 * len(table())


def test_a_changed_object_is_read_again_and_stops_a_resume(oarlock, job, bucket):
    keys = overrides({"data.train": bucket / "rows.csv", "data.cache": "cache"})
    rows = table()
    bucket.put("rows.csv", csv_bytes(rows, HEADER))
    oarlock.train(job, "run", *keys, *steps(5))
    rows[0][1] = 1 - rows[0][1]
    bucket.put("rows.csv", csv_bytes(rows, HEADER))
    assert "not those it was trained on" in oarlock.refused(
        "train", job, "--out", "run", "--resume"
    )


def test_nodes_are_lost_and_the_job_is_resized_with_equal_bits(oarlock, tmp_path, bucket):
    keys = {"checkpoint.every_steps": 200, "checkpoint.deltas": True}
    job = write_log_job(tmp_path, log(2000), PATIENT | keys)
    running = StoredRun(oarlock, job, bucket / "run", *cluster(2, 1), "--replicas", 2)
    assert "a job is running in it" in oarlock.refused(
        "train", job, "--out", running.run, "--resume"
    )
    for name in (server(0), worker(1)):
        pid = pids(running.settles())[name]
        os.kill(pid, signal.SIGKILL)
        running.replaces(name, pid)
    running.settles()
    assert "3 workers and 2 servers" in oarlock.run("scale", running.run, *cluster(3, 2)).stdout
    running.join("worker")
    running.advances()
    running.assert_undisturbed()
    assert not bucket.uploads()


def test_a_killed_job_resumes_past_damage_and_leaves_no_upload(oarlock, job, bucket):
    run = bucket / "run"
    often = {"checkpoint.every_steps": 50, "checkpoint.keep": 3}
    running = StoredRun(oarlock, job, run, *cluster(1, 2), settings=often)
    wait_for(lambda: len(bucket.checkpoints("run")) > 2, "checkpoints")
    running.process.close()
    wait_for(lambda: oarlock.json("status", run)["state"] == "killed", "the status")
    *_, sound, newest = bucket.checkpoints("run")
    folder = f"run/checkpoints/step-{newest:09}/"
    part = folder + bucket.names(folder)[-1]
    bucket.put(part, bucket.get(part)[:-4] + b"oops")
    bucket.begin_upload(part.replace(f"{newest:09}", f"{newest + 500:09}"))
    result = oarlock.run("train", job, "--out", run, "--resume", *steps(newest + 7))
    assert f"going back to step {sound} " in result.stderr
    assert oarlock.export(run) == oarlock.trained(job, *steps(newest + 7))
    assert not bucket.uploads()


def test_a_followed_folder_is_published_served_resumed_and_replayed(
    oarlock, tmp_path, bucket, scratch
):
    keys = {"data.train": bucket / "logs", "publish.to": bucket / "published"}
    job = write_toml(
        tmp_path / "job.toml", FOLLOW | PATIENT | keys | {"publish.every_seconds": 0.05}
    )
    asked, served, total = clicks(20, 99), None, 0
    for start, layout in enumerate((LOCAL, (*cluster(2, 2), "--resume"))):
        process = oarlock.start("train", job, "--out", bucket / "run", "--json", *layout)
        for number in range(3 * start, 3 * start + 3):
            bucket.put(f"logs/{number}.csv", csv_bytes(clicks(64, number), COLUMNS))
            total += 2
            if served is None:
                wait_for(lambda: any("base" in n for n in bucket.names("published/")), "a base")
                served = Served(oarlock, bucket / "published")
            served.serves(total)
        assert any(name.startswith("delta") for name in bucket.names("published/"))
        assert oarlock.stop(process) == total
        assert (served.predict(as_dicts(asked))[0] == scores(oarlock, bucket / "run", asked)).all()
    oarlock.train(job, "again", "--replay", bucket / "run")
    assert oarlock.export("again") == oarlock.export(bucket / "run")
    served.process.process.terminate()
    served.process.wait()


def test_a_followed_pipe_is_spooled_there(oarlock, tmp_path, bucket):
    job = write_toml(tmp_path / "job.toml", FOLLOW | {"data.train": "-"})
    rows = clicks(320, 1)
    for count, more in ((160, ()), (320, ("--resume",))):
        text = csv_bytes(rows[:count], COLUMNS).decode()
        for run in (bucket / "run", "run"):
            done = oarlock.run("train", job, "--out", run, "--json", *more, input=text)
            assert json.loads(done.stdout)["samples"] == count
    assert oarlock.export(bucket / "run") == oarlock.export("run")


def test_a_key_is_not_put_where_anyone_can_read_it(oarlock, job, bucket):
    bucket.store.client.create_bucket(Bucket="public")
    words = ("node", job, "--out", "s3://public/run", "--role", "coordinator", "--interface", "lo")
    assert "--key-file" in oarlock.refused(*words, *cluster(1, 1), *steps(ENDLESS))
    listed = bucket.store.client.list_objects_v2(Bucket="public")["Contents"]
    assert [entry["Key"] for entry in listed] == ["run/lock"]
