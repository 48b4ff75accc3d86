"""Small seeded data sets, and job files for them."""

import json
import struct

import numpy as np

ROWS = 203  # At a batch of 40, an epoch is five full steps and one of three rows.
STEPS_PER_EPOCH = 6
# The ids that docs/data.md promises for these words.
IDS = {
    "a": 0xE6C632B61E964E1F,
    "42": 0x1217CB28C0EF2191,
    "68fd1e64": 0x00B0431058060B4D,
    "Köln": 0x3CE872F0477464B0,
}
FEATURES = [0, 1, 2, 3, 5, 8, 13, 2**32 + 2, 2**53 + 1, 2**63, 2**64 - 1]
HEADER = ["key", "clicked", "price", "age", "city", "item", "kind", "amount"]

FORMATS = {
    "csv": {
        "data.train": "train.csv",
        "data.label": "clicked",
        "data.dense": ["price", "age"],
        "data.sparse": ["city", "item"],
        "data.transform": "standardize",
    },
    "libsvm": {"data.format": "libsvm", "data.train": "train.svm"},
}


def table(count=ROWS, seed=1):
    """Rows of HEADER. `clicked`, `kind` and `amount` are labels for the three losses."""
    random = np.random.default_rng(seed)
    words = list(IDS)
    rows = []
    for i in range(count):
        price, age = round(random.normal(50, 20), 2), int(random.integers(18, 80))
        city, item = random.integers(4, size=2)
        score = (price - 50) / 20 + city - item + random.normal(0, 0.5)
        kind = int(np.digitize(score, [-1, 1]))
        rows.append(
            [f"row{i}", int(score > 0), price, age, words[city], words[item], kind, round(score, 3)]
        )
    return rows


def write_csv(path, rows, header=HEADER):
    lines = (",".join(map(str, row)) + "\n" for row in [header, *rows])
    path.write_text("".join(lines), encoding="utf-8")


def sparse_rows(count=ROWS, seed=1):
    """(label, {id: value}). Some rows have no ids."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        chosen = random.permutation(len(FEATURES))[: random.integers(6)]
        values = {FEATURES[i]: round(random.uniform(0.1, 2), 2) for i in chosen}
        rows.append((1 if sum((-1) ** i for i in chosen) + random.normal() > 0 else -1, values))
    return rows


def write_libsvm(path, rows):
    lines = ([str(label), *(f"{i}:{v}" for i, v in values.items())] for label, values in rows)
    path.write_text("".join(" ".join(line) + "\n" for line in lines))


def write_idx(path, array):
    head = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    path.write_bytes(head + array.astype(np.uint8).tobytes())


def write_toml(path, settings):
    """One line for each key, in order. Keys set to None are left out."""
    lines = (f"{key} = {json.dumps(v)}\n" for key, v in settings.items() if v is not None)
    path.write_text("".join(lines))
    return path


def write_job(folder, changes=None, data="csv", model="deepfm"):
    """Writes job.toml and its training file."""
    if data == "csv":
        write_csv(folder / "train.csv", table())
    else:
        write_libsvm(folder / "train.svm", sparse_rows())
    settings = {"seed": 7, **FORMATS[data], "model.type": model, "model.loss": "logistic"}
    if model != "linear":
        settings["model.dim"] = 5
    if model in ("mlp", "deepfm", "dlrm"):
        settings["model.hidden"] = [19, 7]
    settings |= {"optimizer.lr": 0.02, "train.epochs": 3, "train.batch": 40, "train.slices": 8}
    return write_toml(folder / "job.toml", settings | (changes or {}))


def write_idx_job(folder):
    random = np.random.default_rng(1)
    write_idx(folder / "images", random.integers(256, size=(50, 3, 4)))
    write_idx(folder / "labels", random.integers(3, size=50))
    settings = {"data.format": "idx", "data.train": "images", "data.train_labels": "labels"}
    return write_toml(folder / "job.toml", settings | {"data.scale": 0.01, "model.type": "linear"})
