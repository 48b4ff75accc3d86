"""The benchmark's models and generated data, shared by Oarlock and its peer."""

import string
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

ID_COLUMNS = 26
NUMBER_COLUMNS = 13
DIM = 16
ZIPF = 1.1
CHARACTERS = string.ascii_letters + string.digits + ".,"


@dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    steps: int  # In one pass over the data.
    widths: tuple[int, ...]  # Of the fully connected part, or of the embedding, GRU and scores.
    input_gradient: bool  # Whether its first layer passes a gradient on.
    ids: int = 0
    window: int = 0

    @property
    def dim(self) -> int:
        """DeepFM's embedding width."""
        return (self.widths[0] - NUMBER_COLUMNS) // ID_COLUMNS

    def resized(self, batch: int, hidden: int, ids: int = 0, window: int = 0) -> "Workload":
        widths = (self.widths[0], *[hidden] * (len(self.widths) - 2), self.widths[-1])
        return replace(self, batch=batch, steps=8, widths=widths, ids=ids, window=window)


WIDE = Workload("wide", 256, 20, (784, 4024, 4024, 4048, 10), False)
DEEPFM = Workload(
    "deepfm", 1024, 300, (ID_COLUMNS * DIM + NUMBER_COLUMNS, 256, 128, 1), True, ids=10_000_000
)
GRU = Workload("gru", 64, 100, (64, 256, len(CHARACTERS) + 1), True, window=35)
SIZES = {
    "full": [WIDE, DEEPFM, GRU],
    # A layer of over 2^20 weights leaves a GPU ahead of the rest of its push.
    "small": [WIDE.resized(128, 1100), DEEPFM.resized(256, 64, 100_000), replace(GRU, steps=8)],
    "tiny": [WIDE.resized(64, 48), DEEPFM.resized(16, 8, 1000), GRU.resized(8, 8, window=5)],
}
WORKLOADS = {size: {workload.name: workload for workload in each} for size, each in SIZES.items()}


# What gpu-check times in bf16: by name, a workload and the least ratio to the fastest PyTorch.
WIDER_DEEPFM = replace(DEEPFM, widths=(ID_COLUMNS * 64 + NUMBER_COLUMNS, 1024, 512, 256, 1))
GPU_ROWS = {
    "deepfm-8192": (replace(DEEPFM, batch=8192, steps=64), 1.5),
    "deepfm-65536": (replace(DEEPFM, batch=65536, steps=8), 1.5),
    "deepfm64-16384": (replace(WIDER_DEEPFM, batch=16384, steps=32), 1.5),
    "wide-256": (WIDE, 1.1),
    "wide-4096": (replace(WIDE, batch=4096, steps=8), 1.1),
    "gru-64": (GRU, 1.0),
}


def gpu_workload(row: str, tiny: bool) -> Workload:
    workload = GPU_ROWS[row][0]
    return (
        workload.resized(16, 8, min(workload.ids, 1000), min(workload.window, 5))
        if tiny
        else workload
    )


def write_wide(workload: Workload, folder: Path) -> None:
    """Noise, dark but for every tenth pixel, from the label's on."""
    random = np.random.default_rng(1)
    rows = workload.batch * workload.steps
    images = random.integers(0, 256, (rows, 784), dtype=np.uint8)
    labels = random.integers(0, 10, rows, dtype=np.uint8)
    images[np.arange(784) % 10 != labels[:, None]] //= 8
    np.savez(folder / "wide.npz", images=images, labels=labels)
    (folder / "images").write_bytes(struct.pack(">III", 0x802, rows, 784) + images.tobytes())
    (folder / "labels").write_bytes(struct.pack(">II", 0x801, rows) + labels.tobytes())
    hidden = list(workload.widths[1:-1])
    (folder / "wide.toml").write_text(f"""
data = {{ format = "idx", train = "images", train_labels = "labels", scale = {1 / 256} }}
model = {{ type = "mlp", loss = "softmax", hidden = {hidden}, dropout = 0.5 }}
optimizer = {{ type = "sgd", lr = 0.01, momentum = 0.9 }}
train = {{ batch = {workload.batch}, steps = {workload.steps} }}
""")


def write_deepfm(workload: Workload, folder: Path, exponent: float = ZIPF) -> None:
    """Each column draws Zipf ranks from its own share of the ids, which lie scattered."""
    random = np.random.default_rng(1)
    rows = workload.batch * workload.steps
    share = workload.ids // ID_COLUMNS
    cumulative = np.cumsum(np.arange(1, share + 1) ** -exponent)
    ranks = np.searchsorted(cumulative, random.random((rows, ID_COLUMNS)) * cumulative[-1])
    ids = random.permutation(workload.ids)[ranks + share * np.arange(ID_COLUMNS)]
    numbers = random.integers(0, 100, (rows, NUMBER_COLUMNS))
    labels = (random.random(rows) < np.where(ranks[:, 0] % 2 == 0, 0.4, 0.1)).astype(np.int64)
    np.savez(folder / "deepfm.npz", ids=ids, numbers=numbers, labels=labels)
    np.savetxt(folder / "clicks.tsv", np.column_stack([labels, numbers, ids]), "%d", "\t")
    hidden = list(workload.widths[1:-1])
    (folder / "deepfm.toml").write_text(f"""
model = {{ type = "deepfm", loss = "logistic", dim = {workload.dim}, hidden = {hidden} }}
optimizer = {{ type = "adagrad", lr = 0.01 }}
train = {{ batch = {workload.batch}, steps = {workload.steps} }}
[data]
train = "clicks.tsv"
cache = "cache"
header = false
label = 0
dense = ["1-{NUMBER_COLUMNS}"]
sparse = ["{NUMBER_COLUMNS + 1}-{NUMBER_COLUMNS + ID_COLUMNS}"]
scale = 0.01
""")


def write_sweep(workload: Workload, folder: Path) -> int:
    """Rows that use every id once, since Zipf draws would never fill the tables."""
    drawn = np.load(folder / "deepfm.npz")["ids"]
    share = workload.ids // ID_COLUMNS
    unused = np.ones(workload.ids, bool)
    unused[drawn] = False
    spare = np.flatnonzero(unused)
    columns = []
    for column in drawn.T:
        used = np.unique(column)
        more, spare = np.split(spare, [share - len(used)])
        columns.append(np.concatenate([used, more]))
    rest = np.zeros((share, 1 + NUMBER_COLUMNS), np.int64)
    rest[::4, 0] = 1
    np.savetxt(folder / "sweep.tsv", np.column_stack([rest, *columns]), "%d", "\t")
    return share


def write_gru(workload: Workload, folder: Path) -> None:
    """Each character is one of the four after the last."""
    random = np.random.default_rng(1)
    count = workload.batch * workload.steps * workload.window + 1
    tokens = np.cumsum(random.integers(1, 5, count)) % len(CHARACTERS)
    np.savez(folder / "gru.npz", tokens=tokens)
    (folder / "text").write_text("".join(CHARACTERS[token] for token in tokens))
    dim, hidden, _ = workload.widths
    (folder / "gru.toml").write_text(f"""
data = {{ format = "text", train = "text", window = {workload.window} }}
model = {{ type = "gru", dim = {dim}, hidden = [{hidden}], reset = "after" }}
optimizer = {{ type = "adam", lr = 0.003 }}
train = {{ batch = {workload.batch}, steps = {workload.steps} }}
""")


WRITERS = {"wide": write_wide, "deepfm": write_deepfm, "gru": write_gru}
DATA_FILES = {"wide": "images", "deepfm": "clicks.tsv", "gru": "text"}
