"""Parquet files give what the same rows give as text."""

import datetime
import decimal
import json
import os
import struct
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from generated import HEADER, IDS, table, write_csv, write_job, write_toml
from harness import only_error, overrides
from safetensors.numpy import load

AS_PARQUET = overrides({"data.format": "parquet", "data.train": "train.parquet"})


def write_parquet(path, rows, header=HEADER, **options):
    pq.write_table(pa.table(list(zip(*rows, strict=True)), names=header), path, **options)


def fingerprint(oarlock, run):
    manifest = max(oarlock.checkpoints(run).values()) / "manifest.json"
    return json.loads(manifest.read_text())["data_fingerprint"]


def log_rows(count):
    """With nulls, lists that are empty or absent, and weights."""
    rows = table(count)
    for i, row in enumerate(rows):
        seen = None if i % 11 == 0 else [j * i % 50 for j in range(i % 4)]
        row[2] = None if i % 7 == 0 else row[2]
        row[4] = None if i % 5 == 0 else row[4]
        row[5] = i % 50
        row += [seen, seen and [0.1 * j for j in seen]]
    return rows


def as_text(value):
    if isinstance(value, list):
        return "|".join(map(str, value))
    return "" if value is None else value


def test_gives_the_model_and_the_scores_of_the_same_rows_in_text(oarlock, tmp_path):
    settings = {
        "data.sparse": ["city", "item", "seen"],
        "data.weight": "kind",
        "data.valid_fraction": 0.2,
        "data.columns.age.buckets": 4,
        "data.columns.seen.split": "|",
        "data.columns.seen.weights": "shares",
        "data.columns.seen.table": "item",
        "train.epochs": 1,
    }
    job = write_job(tmp_path, settings)
    header, rows = [*HEADER, "seen", "shares"], log_rows(1500)
    write_csv(tmp_path / "train.csv", [map(as_text, row) for row in rows], header)
    write_parquet(tmp_path / "train.parquet", rows[:900], header, compression="snappy")
    write_parquet(tmp_path / "more", rows[900:], header, compression="zstd", row_group_size=77)
    files = overrides({"data.train": ["train.parquet", "more"]})
    from_text = oarlock.train(job, "text", "--threads", 1)
    assert oarlock.train(job, "parquet", *AS_PARQUET, *files)["valid"] == from_text["valid"]
    assert fingerprint(oarlock, "parquet") == fingerprint(oarlock, "text")
    assert oarlock.export("parquet") == oarlock.export("text")
    assert len(load(oarlock.export("text"))["item.ids"]) == 50

    kept = ("--keep", "key", "--keep", "seen")
    expected = oarlock.run("predict", "text", "--data", "train.csv", *kept).stdout
    assert oarlock.run("predict", "parquet", "--data", "train.csv", *kept).stdout == expected
    both = ("--data", "train.parquet", "more")
    assert oarlock.run("predict", "text", *both, *kept).stdout == expected


def test_each_type_is_the_text_that_the_manual_says(oarlock, tmp_path):
    noon = datetime.datetime(2024, 1, 31, 12, 0, 10)
    integers = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint32()]
    cases = [
        *((42, kind, "42") for kind in [*integers, pa.float32(), pa.float64(), pa.duration("s")]),
        (2**64 - 1, pa.uint64(), "18446744073709551615"),
        (-(2**63), pa.int64(), "-9223372036854775808"),
        (1e15, pa.float64(), "1000000000000000"),
        (0.1, pa.float32(), "0.1"),
        (float("nan"), pa.float64(), None),
        (None, pa.null(), None),
        (True, pa.bool_(), "1"),
        (decimal.Decimal("420.00"), pa.decimal128(9, 2), "420"),
        (decimal.Decimal("4.20"), pa.decimal128(9, 2), "4.2"),
        (decimal.Decimal(0), pa.decimal128(38, 18), "0"),
        ("Köln", pa.large_string(), "Köln"),
        ("Köln", pa.dictionary(pa.int8(), pa.string()), "Köln"),
        (b"42", pa.binary(), "42"),
        (b"42", pa.binary(2), "42"),
        (noon.date(), pa.date32(), "2024-01-31"),
        (noon.date(), pa.date64(), "2024-01-31"),
        (noon, pa.timestamp("ns"), "2024-01-31 12:00:10"),
        (noon, pa.timestamp("ms", "+02:00"), "2024-01-31 12:00:10"),
        (noon.time(), pa.time64("us"), "12:00:10"),
        ([42, None, 7], pa.list_(pa.int32()), ["42", "", "7"]),
        (["a"], pa.large_list(pa.dictionary(pa.int32(), pa.string())), ["a"]),
    ]
    if "OARLOCK_PYTHON" not in os.environ:  # An older pyarrow cannot read this type's nulls.
        cases.append(([42, 1.5], pa.list_(pa.float32(), 2), ["42", "1.5"]))
    columns = {f"c.{i}": pa.array([value, None], kind) for i, (value, kind, _) in enumerate(cases)}
    unused = {"nested": [{"a": 1}, None]}
    pq.write_table(pa.table({"y": [True, False], **columns, **unused}), tmp_path / "in")
    data = {"data.format": "parquet", "data.train": "in", "data.label": "y"}
    model = {"model.type": "linear", "model.loss": "logistic"}
    job = write_toml(tmp_path / "job.toml", data | {"data.sparse": list(columns)} | model)
    first, second = oarlock.json("check", job)["first_rows"][:2]
    assert [field["raw"] for field in first[1:]] == [text for _, _, text in cases]
    assert first[1]["ids"] == [IDS["42"]]
    assert (first[0]["value"], second[0]["value"]) == (1, 0)
    assert [field["ids"] for field in second[1:]] == [[]] * len(cases)
    assert "struct<a" in oarlock.refused("check", job, *overrides({"data.sparse": ["nested"]}))


@pytest.mark.parametrize("listed", [False, True], ids=["plain", "listed"])
def test_int96_before_1970_is_read_as_older_pyarrow_meant_it(oarlock, tmp_path, listed):
    """It counted back from the next midnight, which is easily misread as a moment in 2554."""
    texts = ["1969-07-20 20:17:40", "2553-01-01 06:00:00", "2024-01-31 12:00:10.5"]
    values = [datetime.datetime.fromisoformat(text) for text in texts]
    column = pa.array([[value] for value in values] if listed else values)
    path = tmp_path / "in.parquet"
    plain = {"compression": "none", "use_dictionary": False}
    rows = pa.table({"y": [True, False, True], "at": column})
    pq.write_table(rows, path, use_deprecated_int96_timestamps=True, **plain)
    nanos, julian_day = (20 * 3600 + 17 * 60 + 40) * 10**9, 2_440_423
    backwards = struct.pack("<qI", nanos - 86_400 * 10**9, julian_day + 1)
    path.write_bytes(path.read_bytes().replace(struct.pack("<qI", nanos, julian_day), backwards))
    assert backwards in path.read_bytes()

    data = {"data.train": "in.parquet", "data.label": "y", "data.sparse": ["at"]}
    model = {"model.type": "linear", "model.loss": "logistic"}
    read = oarlock.json("check", write_toml(tmp_path / "job.toml", data | model))["first_rows"]
    assert [row[1]["raw"] for row in read] == [[text] if listed else text for text in texts]


def test_bad_rows_are_named_or_skipped(oarlock, job, tmp_path):
    rows = table()
    for i, row in enumerate(rows):
        row[5] = 2.0**60 if i == 150 else 1.0
    write_parquet(tmp_path / "train.parquet", rows, row_group_size=100)
    message = oarlock.refused("check", job, *AS_PARQUET)
    assert 'train.parquet: row 150: column 5 ("item")' in message
    assert "exact id" in message
    result = oarlock.run("check", job, *AS_PARQUET, *overrides({"data.max_bad_rows": 1}))
    assert "row 150" in result.stderr
    assert result.stdout.startswith("202 rows")


def test_a_file_of_the_wrong_kind_is_told_so(oarlock, job, tmp_path):
    path = tmp_path / "train.parquet"
    write_parquet(path, table())
    as_text = (*AS_PARQUET[2:], "--set", "data.format=csv")
    assert 'set data.format = "parquet"' in oarlock.refused("check", job, *as_text)
    assert 'set data.format = "csv"' in oarlock.refused("check", job, *AS_PARQUET[:2])
    wrong = overrides({"data.label": "click"})
    assert 'mean "clicked"' in oarlock.refused("check", job, *AS_PARQUET, *wrong)
    path.write_bytes(path.read_bytes()[:-100])
    assert "train.parquet cannot be read as Parquet" in oarlock.refused("check", job, *AS_PARQUET)


def test_a_list_is_never_taken_for_one_id(oarlock, job, tmp_path):
    oarlock.train(job, "single")
    write_parquet(tmp_path / "train.parquet", [[*row[:5], [1, 2], *row[6:]] for row in table()])
    assert "holds lists" in oarlock.refused("eval", "single", "--data", "train.parquet")
    oarlock.train(job, "lists", *AS_PARQUET)
    assert "item.split" in oarlock.refused("eval", "lists", "--data", "train.csv")


@pytest.mark.parametrize(
    ("python", "expected"),
    [("bare", "pip install pyarrow"), ("absent", "OARLOCK_PYTHON"), ("/bin/false", "status 1")],
)
def test_says_what_python_lacks(oarlock, job, tmp_path, python, expected):
    write_parquet(tmp_path / "train.parquet", table())
    (tmp_path / "bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    (tmp_path / "bare").chmod(0o755)
    environment = os.environ | {"OARLOCK_PYTHON": str(tmp_path / python)}
    result = oarlock.run("check", job, *AS_PARQUET, expect=1, env=environment)
    assert expected in only_error(result.stderr)
