"""Generated click logs with every kind of column, and jobs that train on them."""

import csv
import json

import numpy as np

DATA = {
    "data.train": "train.csv",
    "data.label": "clicked",
    "data.dense": ["price", "age"],
    "data.sparse": ["item", "city", "history", "tags"],
    "data.transform": "standardize",
    "data.columns.price.transform": "log1p",
    "data.columns.age.buckets": 4,
    "data.columns.history.split": "|",
    "data.columns.history.table": "item",
    "data.columns.history.pool": "gru",
    "data.columns.tags.split": "|",
    "data.columns.tags.weight_separator": ":",
    "data.columns.tags.pool": "mean",
}


def click_rows(count, seed, items=20):
    """As Python users would write them. Any value may be missing, and any list empty."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        row = {
            "price": round(random.lognormal(), 2),
            "age": int(random.integers(18, 80)),
            "item": int(random.integers(items)),
            "city": str(random.choice(["Oslo", "Köln", "a, b"])),
            "history": random.integers(items, size=random.integers(6)).tolist(),
            "tags": [(tag, int(random.integers(1, 9)) / 4) for tag in "xyz"[: random.integers(4)]],
        }
        clicked = int(row["item"] % 3 + len(row["history"]) + random.normal() > 3.5)
        rows.append(
            {k: None if random.random() < 0.1 else v for k, v in row.items()} | {"clicked": clicked}
        )
    return rows


def write_rows(path, rows):
    def text(value):
        if not isinstance(value, list):
            return value
        return "|".join(":".join(map(str, x)) if isinstance(x, tuple) else str(x) for x in value)

    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerows([rows[0], *(map(text, row.values()) for row in rows)])


def write_click_job(folder, changes=None):
    """Keys set to None are left out."""
    write_rows(folder / "train.csv", click_rows(300, 1))
    settings = DATA | {"model.type": "deepfm", "model.loss": "logistic", "model.dim": 5}
    settings |= {"model.hidden": [12], "optimizer.lr": 0.03, "train.epochs": 4, "train.batch": 50}
    settings |= changes or {}
    if settings["model.type"] in ("linear", "fm"):
        del settings["model.hidden"]
    if settings["model.type"] == "linear":
        del settings["model.dim"]
    lines = (f"{key} = {json.dumps(v)}\n" for key, v in settings.items() if v is not None)
    (folder / "job.toml").write_text("".join(lines))
    return folder / "job.toml"
