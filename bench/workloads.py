"""The benchmark's models and generated data, shared by Oarlock and its peer."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ID_COLUMNS = 26
NUMBER_COLUMNS = 13
DIM = 16
IDS = 10_000_000
ZIPF = 1.1


@dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    steps: int
    widths: tuple[int, ...]  # Of the fully connected part.
    input_gradient: bool  # Whether its first layer passes a gradient on.


WIDE = Workload("wide", 256, 20, (784, 4024, 4024, 4048, 10), False)
DEEPFM = Workload("deepfm", 1024, 300, (ID_COLUMNS * DIM + NUMBER_COLUMNS, 256, 128, 1), True)
WORKLOADS = {workload.name: workload for workload in (WIDE, DEEPFM)}


def write_wide(folder: Path) -> None:
    random = np.random.default_rng(1)
    rows = WIDE.batch * WIDE.steps
    images = random.integers(0, 256, (rows, 784), dtype=np.uint8)
    labels = random.integers(0, 10, rows, dtype=np.uint8)
    np.savez(folder / "wide.npz", images=images, labels=labels)
    (folder / "images").write_bytes(struct.pack(">III", 0x802, rows, 784) + images.tobytes())
    (folder / "labels").write_bytes(struct.pack(">II", 0x801, rows) + labels.tobytes())
    (folder / "wide.toml").write_text(f"""
data = {{ format = "idx", train = "images", train_labels = "labels", scale = {1 / 256} }}
model = {{ type = "mlp", loss = "softmax", hidden = {list(WIDE.widths[1:-1])}, dropout = 0.5 }}
optimizer = {{ type = "sgd", lr = 0.01, momentum = 0.9 }}
train = {{ batch = {WIDE.batch}, steps = {WIDE.steps} }}
""")


def write_deepfm(folder: Path) -> None:
    """Each column draws Zipf ranks from its own share of the ids, which lie scattered."""
    random = np.random.default_rng(1)
    rows = DEEPFM.batch * DEEPFM.steps
    share = IDS // ID_COLUMNS
    cumulative = np.cumsum(np.arange(1, share + 1) ** -ZIPF)
    ranks = np.searchsorted(cumulative, random.random((rows, ID_COLUMNS)) * cumulative[-1])
    ids = random.permutation(IDS)[ranks + share * np.arange(ID_COLUMNS)]
    numbers = random.integers(0, 100, (rows, NUMBER_COLUMNS))
    labels = (random.random(rows) < np.where(ranks[:, 0] % 2 == 0, 0.4, 0.1)).astype(np.int64)
    np.savez(folder / "deepfm.npz", ids=ids, numbers=numbers, labels=labels)
    np.savetxt(folder / "clicks.tsv", np.column_stack([labels, numbers, ids]), "%d", "\t")
    (folder / "deepfm.toml").write_text(f"""
model = {{ type = "deepfm", loss = "logistic", dim = {DIM}, hidden = {list(DEEPFM.widths[1:-1])} }}
optimizer = {{ type = "adagrad", lr = 0.01 }}
train = {{ batch = {DEEPFM.batch}, steps = {DEEPFM.steps} }}
[data]
train = "clicks.tsv"
cache = "cache"
header = false
label = 0
dense = ["1-{NUMBER_COLUMNS}"]
sparse = ["{NUMBER_COLUMNS + 1}-{NUMBER_COLUMNS + ID_COLUMNS}"]
scale = 0.01
""")


WRITERS = {"wide": write_wide, "deepfm": write_deepfm}
