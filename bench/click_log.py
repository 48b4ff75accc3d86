"""Generated logs in the shape of Criteo's, in Oarlock's format and in Vowpal Wabbit's."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from workloads import ID_COLUMNS, NUMBER_COLUMNS, ZIPF

# As in Criteo's logs, columns have from a few ids to millions.
COLUMN_IDS = np.geomspace(4, 10_000_000, ID_COLUMNS).astype(np.int64)
MOST = 9999  # Of a number.
CHUNK = 100_000


def scramble(values: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """One to one, so no two ids meet."""
    for factor in (0x9E3779B1, 0x2C1B3C6D):
        values = (values ^ (values >> np.uint32(15))) * np.uint32(factor)
    return values


def as_hex(ids: NDArray[np.uint32], separator: str) -> pa.Array:
    """A text for each row."""
    digits = np.frombuffer(ids.astype(">u4").tobytes().hex().encode(), np.uint8)
    text = np.full((*ids.shape, 9), ord(separator), np.uint8)
    text[..., :8] = digits.reshape(*ids.shape, 8)
    rows = np.ascontiguousarray(text.reshape(len(ids), -1)[:, :-1])
    return pa.array(rows.view(f"S{rows.shape[1]}")[:, 0]).cast(pa.string())


def lines(columns: list[pa.Array], separator: str) -> str:
    return "\n".join(pc.binary_join_element_wise(*columns, separator).to_pylist()) + "\n"


def write_log(stem: Path, rows: int, seed: int) -> NDArray[np.bool_]:
    """Writes STEM.tsv and STEM.vw, and returns the labels. All seeds draw from one linear model."""
    random = np.random.default_rng(seed)
    number_weights = np.linspace(-0.2, 0.2, NUMBER_COLUMNS)
    counts = pa.array([str(count) for count in range(MOST + 1)])
    # Vowpal Wabbit has no transforms, so its logarithms are taken for it, outside its time.
    logarithms = pa.array([f"{np.log1p(count):.3g}" for count in range(MOST + 1)])
    features = [
        pc.binary_join_element_wise(str(column), logarithms, ":")
        for column in range(NUMBER_COLUMNS)
    ]
    labels = []
    with stem.with_suffix(".tsv").open("w") as ours, stem.with_suffix(".vw").open("w") as theirs:
        for first in range(0, rows, CHUNK):
            size = min(CHUNK, rows - first)
            numbers = np.minimum(random.lognormal(1.5, 1.5, (size, NUMBER_COLUMNS)), MOST)
            numbers = numbers.astype(np.int64)
            # The inverse of a power law's distribution function.
            shares = random.random((size, ID_COLUMNS)) * (1 - (COLUMN_IDS + 1) ** (1 - ZIPF))
            ranks = ((1 - shares) ** (1 / (1 - ZIPF))).astype(np.int64)
            ids = scramble((ranks * ID_COLUMNS + np.arange(ID_COLUMNS)).astype(np.uint32))
            id_weights = 0.8 * (scramble(ids) / 2**32 - 0.5)
            scores = id_weights.sum(1) + np.log1p(numbers) @ number_weights - 1.2
            clicked = random.random(size) < 1 / (1 + np.exp(-scores))
            labels.append(clicked)

            fields = [counts.take(column) for column in numbers.T]
            ours.write(lines([pc.if_else(clicked, "1", "0"), *fields, as_hex(ids, "\t")], "\t"))
            # No two columns share an id, so one namespace does for all, which parses quickest.
            fields = [each.take(column) for each, column in zip(features, numbers.T, strict=True)]
            start = pc.if_else(clicked, "1 |", "-1 |")
            theirs.write(lines([start, *fields, as_hex(ids, " ")], " "))
    return np.concatenate(labels)
