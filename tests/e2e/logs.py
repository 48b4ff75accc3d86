"""Click logs whose items come and go, and job files for them."""

import numpy as np
from generated import write_csv, write_toml
from safetensors.numpy import load

HEADER = ["clicked", "price", "user", "item"]
BATCH = 50


def log(count, seed=1, first_item=0):
    random = np.random.default_rng(seed)
    users = random.zipf(1.5, count) % 500
    items = first_item + np.arange(count) // 8 + random.integers(40, size=count)
    prices = random.normal(10 * seed, 3, count).round(2)
    clicks = random.random(count) < np.where(users % 2 == 0, 0.8, 0.3)
    columns = zip(clicks, prices, users, items, strict=True)
    return [[int(c), p, f"u{u}", f"i{i}"] for c, p, u, i in columns]


def write_log_job(folder, rows, changes=None):
    """Trains on day1.csv in its own order."""
    write_csv(folder / "day1.csv", rows, HEADER)
    settings = {
        "data.train": "day1.csv",
        "data.label": "clicked",
        "data.dense": ["price"],
        "data.sparse": ["user", "item"],
        "data.shuffle_buffer": 0,
        "data.transform": "log1p",
        "model.type": "deepfm",
        "model.loss": "logistic",
        "model.dim": 4,
        "model.hidden": [8],
        "optimizer.lr": 0.02,
        "train.batch": BATCH,
        "train.slices": 4,
    }
    return write_toml(folder / "job.toml", settings | (changes or {}))


def table_sizes(oarlock, model):
    return {table["name"]: table["rows"] for table in oarlock.json("inspect", model)["tables"]}


def tensors(oarlock, model):
    return {name: array.tolist() for name, array in load(oarlock.export(model)).items()}
