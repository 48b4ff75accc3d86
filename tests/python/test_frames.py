"""`oarlock.train` on frames, tables and files."""

from decimal import Decimal

import numpy as np
import oarlock as ol
import pandas as pd
import pyarrow as pa
import pytest


@pytest.fixture
def job(tmp_path):
    path = tmp_path / "job.toml"
    path.write_text("""
        data = { label = "y", dense = ["x"], sparse = ["item", "city"], cache = "cache" }
        model = { type = "fm", loss = "logistic" }
    """)
    return path


def clicks():
    """pandas makes floats of `item`, because some are missing."""
    random = np.random.default_rng(1)
    item = random.integers(40, 45, 300)
    columns = {
        "y": item % 2,
        "x": random.normal(size=300),
        "item": [None if i == 44 else i for i in item],
        "city": pd.Categorical(random.choice(["Oslo", "Köln"], 300)),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=1)


def test_a_frame_and_a_table_give_the_model_of_their_file(job, tmp_path, exported):
    frame = clicks()
    assert frame["item"].dtype == np.float64
    frame.astype({"item": "Int64"}).to_csv(tmp_path / "in.csv", index=False)
    settings = {"train.epochs": np.int64(2)}
    files = {"train": tmp_path / "in.csv", "valid": [tmp_path / "in.csv"]}
    expected = ol.train(job, tmp_path / "file", **files, set=settings)
    assert expected["samples"] == 600
    result = ol.train(job, tmp_path / "frame", train=frame, valid=frame, set=settings)
    assert result["valid"] == expected["valid"]
    table = pa.Table.from_pandas(frame)
    ol.train(job, tmp_path / "table", train=table, workers=2, servers=1, set=settings)
    assert exported("file") == exported("frame") == exported("table")


def test_a_frame_scores_as_it_was_trained_on(job, tmp_path, run, command):
    frame = clicks()
    hours = pd.to_datetime(frame["y"] * 1500, unit="ms", utc=True).dt.tz_convert("+02:00")
    frame = frame.assign(
        hour=hours,
        day=pd.to_datetime(frame["y"], unit="D").dt.date,
        price=[Decimal("4.20") if y else Decimal("40.00") for y in frame["y"]],
        seen=[[40 + i] * i for i in np.arange(len(frame)) % 3],
    )
    settings = {
        "data.sparse": ["item", "hour", "day", "price", "seen"],
        "data.columns.seen.table": "item",
        "data.columns.seen.pool": "gru",
        "data.columns.x.buckets": 4,
    }
    ol.train(job, tmp_path / "run", train=frame, set=settings)
    run(command, "export", "run", "--format", "bundle", "--out", "bundle")
    (stored,) = tmp_path.glob("cache/frames/*.parquet")
    expected = np.float32(run(command, "predict", "bundle", "--data", stored).stdout.split())
    for rows in (frame, pa.Table.from_pandas(frame)):
        np.testing.assert_array_equal(ol.load(tmp_path / "bundle").predict(rows), expected)


def test_only_a_changed_frame_is_parsed_again(job, tmp_path, capsys):
    reused = []
    for run, frame in enumerate([clicks(), clicks(), clicks().assign(x=1.0)]):
        ol.train(job, tmp_path / str(run), train=frame)
        reused.append("not parsed again" in capsys.readouterr().err)
    assert reused == [False, True, False]
    longer = {"train.epochs": 2}
    assert ol.train(job, tmp_path / "0", train=clicks(), resume=True, set=longer)["step"] == 4


def test_bad_input_raises_its_message(job, tmp_path):
    with pytest.raises(ol.InputError, match='no column "city"'):
        ol.train(job, tmp_path / "run", train=clicks().drop(columns="city"))
    with pytest.raises(ol.InputError, match="train is neither"):
        ol.train(job, tmp_path / "run", train=clicks().assign(city=["a", 1, 2.5] * 100))


def test_a_url_is_refused_before_a_frame_is_stored(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame({"y": [1, 0]})
    for out, settings in (("gs://bucket/run", {}), ("run", {"data.cache": "gs://bucket/cache"})):
        with pytest.raises(ol.InputError, match="is a URL"):
            ol.train(job, out, train=frame, set=settings)
    assert not (tmp_path / "s3:").exists()
