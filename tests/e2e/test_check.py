"""`oarlock check`, and the job file's settings for single columns."""

import os

import pytest
from generated import IDS, table, write_idx_job, write_job
from harness import contents, overrides
from safetensors.numpy import load


def test_shows_the_rows_and_foretells_the_model(oarlock, tmp_path):
    settings = {
        "data.transform": "none",
        "data.sparse": ["city", "item", "key"],
        "data.columns.city.table": "item",
        "data.columns.age.boundaries": [30, 60],
        "data.valid_fraction": 0.1,
        "optimizer.type": "adagrad",
    }
    job = write_job(tmp_path, settings)
    before = contents(tmp_path)
    here = os.environ | {"TMPDIR": str(tmp_path)}
    text = oarlock.run("check", job, env=here).stdout
    assert contents(tmp_path) == before
    _, clicked, price, age, city, *_ = table()[0]
    assert "183 rows to train on, 20 to validate on" in text
    assert f"ids [{IDS[city]:#018x}]" in text

    report = oarlock.json("check", job, "--servers", 2)
    row = {field.pop("column"): field for field in report["first_rows"][0]}
    assert row["clicked"] == {"raw": str(clicked), "value": clicked}
    assert row["price"] == {"raw": str(price), "value": price}
    assert row["age"] == {"raw": str(age), "ids": [1 + (age >= 30) + (age >= 60)]}

    dense = sum(
        array.size for name, array in load(oarlock.trained(job)).items() if name.startswith("fc_")
    )
    trained = {t["name"]: t for t in oarlock.json("inspect", "fresh-0")["tables"]}
    assert {t["name"]: t["rows"] for t in report["model"]["tables"]} == {
        name: pytest.approx(t["rows"], rel=0.02) for name, t in trained.items()
    }
    assert report["model"]["dense_parameters"] == dense
    memory = report["memory"]
    assert memory["dense_bytes"] == 8 * dense
    expected = sum(t["rows"] * (8 * t["dim"] + 24) for t in trained.values())
    assert memory["table_bytes"] == pytest.approx(expected, rel=0.02)
    assert memory["server_bytes"] * 2 == memory["total_bytes"]
    delayed = oarlock.json("check", job, "--set", "train.delay=1")
    assert delayed["memory"]["dense_bytes"] == 12 * dense


def test_takes_the_other_formats(oarlock, tmp_path):
    report = oarlock.json(
        "check", write_idx_job(tmp_path), *overrides({"data.valid_fraction": 0.2})
    )
    assert (report["rows"], report["valid_rows"]) == (40, 10)
    pixels = report["first_rows"][0][1]
    assert pixels["value"] == pytest.approx([0.01 * raw for raw in pixels["raw"]])
    report = oarlock.json("check", write_job(tmp_path, data="libsvm", model="linear"))
    assert report["model"]["tables"][0]["rows"] == 11


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"item.spilt": "|"}, 'did you mean "split"'),
        ({"itme.split": "|"}, 'did you mean "item"'),
        ({"item.table": ""}, "not empty"),
        ({"item.type": "date"}, "auto, text, number"),
        ({"age.type": "text"}, "holds numbers"),
        ({"item.pool": "median"}, "sum, mean, gru"),
        ({"age.buckets": 1}, "from 2 to 4096"),
        ({"age.boundaries": [2, 1]}, "must ascend"),
        ({"age.boundaries": [1], "age.buckets": 2}, "keep one"),
        ({"age.buckets": 2, "age.transform": "log1p"}, "must be bucket"),
        ({"item.weights": "age", "item.weight_separator": ":"}, "keep one"),
        ({"item.split": ":", "item.weight_separator": ":"}, "must not contain"),
    ],
)
def test_refuses_a_column_setting(oarlock, job, settings, expected):
    keys = {f"data.columns.{key}": value for key, value in settings.items()}
    assert expected in oarlock.refused("check", job, *overrides(keys))
