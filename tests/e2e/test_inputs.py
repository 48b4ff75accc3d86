"""Folders, pipes and packed files, and rows as pandas, polars and DuckDB write them."""

import bz2
import gzip
import json
import lzma
import os
import resource
import signal
import subprocess
import threading
import zipfile

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import HEADER, table, write_csv, write_job, write_toml
from harness import BINARY, DEADLINE, only_error, overrides, wait_for
from safetensors.numpy import load

ONE_EPOCH = {"train.epochs": 1}


def tensors(export):
    return {name: values.tobytes() for name, values in load(export).items()}


def trained_on(oarlock, job, files, **settings):
    return oarlock.trained(job, *overrides({"data.train": files} | settings))


@pytest.fixture
def frame():
    """In the order in which partitions by city are read."""
    return pd.DataFrame(table(), columns=HEADER).sort_values("city", kind="stable", key=natural)


def natural(cities):
    return cities.map({"42": 0, "68fd1e64": 1, "Köln": 2, "a": 3})


def duck(frame, path, options):
    duckdb.sql(f"COPY (SELECT * FROM frame) TO '{path}' ({options})")


def as_polars(frame):
    return pl.from_pandas(frame)


WRITERS = {
    **{
        f"p.csv.{ending}": lambda frame, path: frame.to_csv(path, index=False)
        for ending in ("gz", "bz2", "xz", "zip", "tar.gz")
    },
    "p-german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "p.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "p.json.gz": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "p-parts": lambda frame, path: frame.to_parquet(path, partition_cols=["city"]),
    "l.ndjson": lambda frame, path: as_polars(frame).write_ndjson(path),
    "l-german.csv": lambda frame, path: as_polars(frame).write_csv(
        path, separator=";", decimal_comma=True
    ),
    "l-parts": lambda frame, path: as_polars(frame).write_parquet(path, partition_by="city"),
    "d.csv.zst": lambda frame, path: duck(frame, path, "FORMAT csv"),
    "d.json": lambda frame, path: duck(frame, path, "FORMAT json"),
    "d-parts": lambda frame, path: duck(frame, path, "FORMAT csv, PARTITION_BY city"),
}


def test_each_writer_gives_the_clean_model(oarlock, tmp_path, frame):
    job = write_job(tmp_path, ONE_EPOCH)
    frame.to_csv(tmp_path / "train.csv", index=False)
    clean = oarlock.trained(job)
    oarlock.train(job, "run")
    scores = oarlock.run("predict", "run", "--data", "train.csv", "--keep", "city").stdout
    for name, write in WRITERS.items():
        write(frame, tmp_path / name)
        assert trained_on(oarlock, job, name) == clean, name
        assert oarlock.run("predict", "run", "--data", name, "--keep", "city").stdout == scores, (
            name
        )


def test_a_folder_as_spark_writes_it(oarlock, tmp_path, frame):
    job = write_job(tmp_path, ONE_EPOCH)
    frame.to_csv(tmp_path / "train.csv", index=False)
    out = tmp_path / "out"
    (out / "_temporary/0").mkdir(parents=True)
    for number, part in enumerate([frame[:0], frame[:90], frame[:0], frame[90:]]):
        part.to_parquet(out / f"part-{number}.snappy.parquet", index=False)
        (out / f".part-{number}.snappy.parquet.crc").write_bytes(b"crc\0")
    for name in ("_SUCCESS", "_temporary/0/part-9.parquet", "part-4.snappy.parquet"):
        (out / name).touch()
    clean = oarlock.trained(job)
    assert [trained_on(oarlock, job, files) for files in ("out", "out/**")] == [clean] * 2


def test_vectors_times_and_class_names_in_every_tabular_format(oarlock, tmp_path):
    names = ["=cat", "dog, big", "émeu"]
    rows = pd.DataFrame(
        {
            "kind": [names[i % 3] for i in range(30)],
            "vector": [None] + [[i % 3 - 0.1, i / 8] for i in range(1, 30)],
            "seen": pd.date_range("2024-03-01", periods=30, freq="7h"),
        }
    )
    spread = [
        [i % 3, *(vector or ["", ""]), int(seen.timestamp())]
        for i, (vector, seen) in enumerate(zip(rows.vector, rows.seen, strict=True))
    ]
    write_csv(tmp_path / "clean.csv", spread, ["kind", "a", "b", "seen"])
    settings = {"data.label": "kind", "model.type": "linear", "model.loss": "softmax"}
    job = write_toml(tmp_path / "job.toml", settings | {"optimizer.lr": 0.3, "train.epochs": 40})
    clean = tensors(trained_on(oarlock, job, "clean.csv"))
    rows.to_csv(tmp_path / "rows.csv", index=False)
    rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True, date_format="iso")
    rows.to_parquet(tmp_path / "rows.parquet")
    for name in ("rows.csv", "rows.jsonl", "rows.parquet"):
        assert tensors(trained_on(oarlock, job, name)) == clean, name

    report = oarlock.json("check", job, "--set", "data.train=rows.parquet")
    assert [report["columns"][0]["classes"], report["columns"][1]["length"]] == [names, 2]
    oarlock.train(job, "run", "--set", "data.train=rows.jsonl")
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    oarlock.run("predict", "bundle", "--data", "rows.parquet", "--out", "scores.csv")
    scores = pd.read_csv(tmp_path / "scores.csv", header=None)
    # An apostrophe keeps a spreadsheet from running the first name.
    assert list(scores[0][1:]) == [name.replace("=", "'=") for name in rows.kind[1:]]
    assert list(scores[[1, 2, 3]].to_numpy().argmax(axis=1)[1:]) == [i % 3 for i in range(1, 30)]


def test_libffm_goes_by_its_ending(oarlock, tmp_path):
    (tmp_path / "rows.ffm").write_text("1 0:1:1 1:3:0.5\n0 0:2:1 1:4:1\n" * 8)
    settings = {"data.train": "rows.ffm", "model.type": "deepfm", "train.epochs": 30}
    oarlock.train(write_toml(tmp_path / "job.toml", settings | {"optimizer.lr": 0.05}), "run")
    oarlock.run("export", "run", "--format", "bundle", "--out", "bundle")
    scores = oarlock.run("predict", "bundle", "--data", "-", input="0:1:1 1:3:0.5\n0:2:1 1:4:1\n")
    assert [float(score) > 0.5 for score in scores.stdout.split()] == [True, False]


def through_stdin(oarlock, content, *arguments):
    words = [BINARY, *arguments]
    done = subprocess.run(
        words, cwd=oarlock.folder, input=content, capture_output=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def test_standard_input_is_read_like_a_file(oarlock, tmp_path, frame):
    job = write_job(tmp_path, ONE_EPOCH | {"data.valid_fraction": 0.2, "data.cache": "cache"})
    rows = (tmp_path / "train.csv").read_bytes()
    piped = ("--set", "data.train=-")
    through_stdin(oarlock, bz2.compress(rows), "train", job, "--out", "run", *piped)
    assert oarlock.export("run") == oarlock.trained(job)
    assert through_stdin(oarlock, rows, "check", job, *piped) == oarlock.run("check", job).stdout
    # The cache of one pipe's rows must not stand for another's.
    fewer = b"".join(rows.splitlines(keepends=True)[:101])
    assert through_stdin(oarlock, fewer, "check", job, *piped).startswith("80 rows")
    through_stdin(oarlock, rows, "train", job, "--out", "run", "--resume", "--set=train.epochs=2")

    frame.to_csv(tmp_path / "later.csv")
    scores = oarlock.run("predict", "run", "--data", "later.csv").stdout
    lines = frame.to_json(orient="records", lines=True).encode()
    for content in (frame.to_parquet(), gzip.compress(lines)):
        assert through_stdin(oarlock, content, "predict", "run", "--data", "/dev/stdin") == scores


def test_a_named_pipe_is_waited_for_until_a_signal(oarlock, tmp_path, job):
    os.mkfifo(tmp_path / "pipe")
    rows = (tmp_path / "train.csv").read_bytes()
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[rows], daemon=True)
    writer.start()
    assert trained_on(oarlock, job, "pipe") == oarlock.trained(job)

    process = oarlock.start("train", job, "--out", "run", "--set", "data.train=pipe")
    with (tmp_path / "pipe").open("wb") as pipe:
        pipe.write(rows + rows.partition(b"\n")[2] * 100)
        pipe.flush()
        os.kill(process.pid, signal.SIGTERM)
        assert process.wait() == 128 + signal.SIGTERM, process.stderr


def test_a_killed_parse_leaves_no_file(oarlock, tmp_path, job):
    os.mkfifo(tmp_path / "pipe")
    settings = overrides({"data.train": "pipe", "data.cache": "cache"})
    process = oarlock.start("train", job, "--out", "run", *settings)
    with (tmp_path / "pipe").open("wb"):
        process.close()
    wait_for(lambda: not process.live_pids(), "the job to end")
    oarlock.train(job, "other", "--set", "data.cache=cache")
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".cache"]


def endless_row(name, start):
    """Unpacks to a row of 4 GiB, but for zip, which has no streams to repeat."""
    pack = {
        "gz": gzip.compress,
        "bz2": bz2.compress,
        "xz": lambda data: lzma.compress(data, preset=0),
        "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
        "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
    }[name]
    return pack(start) + pack(b"7" * (1 << 22)) * 1024


def cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (600 << 20, 600 << 20))


@pytest.mark.slow  # A sanitizer cannot start in so little address space.
@pytest.mark.parametrize(
    ("packing", "kind", "start"),
    [
        ("gz", "csv", b""),
        ("zst", "csv", b'y,i\n1,"'),
        ("bz2", "jsonl", b'{"y":1,"i":"'),
        ("xz", "libffm", b"1 0:1:1\n0 0:"),
        ("lz4", "libsvm", b"1 1:"),
        ("zip", "csv", b"y,i\n1,"),
    ],
)
def test_an_endless_row_is_refused_in_bounded_memory(oarlock, tmp_path, packing, kind, start):
    if packing == "zip":
        with zipfile.ZipFile(tmp_path / "rows", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("rows", start + b"7" * (1 << 25))
    else:
        (tmp_path / "rows").write_bytes(endless_row(packing, start))
    columns = {} if kind.startswith("lib") else {"data.label": "y", "data.sparse": ["i"]}
    settings = {"data.train": "rows", "data.format": kind, "model.type": "linear"}
    job = write_toml(tmp_path / "job.toml", settings | columns | {"model.loss": "logistic"})
    done = oarlock.run("check", job, "--threads", 2, expect=2, preexec_fn=cap_memory)
    assert "longer than the limit of 16777216 bytes" in only_error(done.stderr)


def test_a_wide_parquet_file_gives_its_rows(oarlock, tmp_path):
    columns = {f"c{k}": [(i * k) % 7 for i in range(600)] for k in range(500)}
    pq.write_table(pa.table(columns), tmp_path / "wide.parquet")
    pd.DataFrame(columns).to_csv(tmp_path / "wide.csv", index=False)
    settings = {"data.label": "c1", "model.type": "linear", "model.loss": "squared"}
    job = write_toml(tmp_path / "job.toml", settings)
    assert trained_on(oarlock, job, "wide.parquet") == trained_on(oarlock, job, "wide.csv")


def test_hints_name_only_columns_that_are_near(oarlock, tmp_path):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"y": 1, "ts": 2, "price": 3}))
    settings = {"data.train": "rows.jsonl", "data.label": "y", "model.type": "linear"}
    job = write_toml(tmp_path / "job.toml", settings | {"model.loss": "squared"})
    far, near = (oarlock.refused("check", job, f"--set=data.dense={c}") for c in ("w", "pirce"))
    assert far.endswith('it has 3 names: "y", "ts", "price"')
    assert near.endswith('did you mean "price"?')
