"""Writes made-up click logs for the tutorial: monday.csv, and tuesday.parquet."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

USERS, ITEMS, NEW_ITEMS = 2000, 1500, 300


def day(number: int, rows: int) -> pa.Table:
    """People click what suits them, at middling prices. Each day some items come and go."""
    world = np.random.default_rng(0)
    taste = world.normal(size=(USERS, 2))
    appeal = world.normal(size=(ITEMS + NEW_ITEMS, 3))
    random = np.random.default_rng(number + 1)
    users = (USERS * random.random(rows) ** 2).astype(np.int64)
    items = number * NEW_ITEMS + (ITEMS * random.random(rows)).astype(np.int64)
    prices = random.lognormal(3, 1, rows).round(2)
    scores = (taste[users] * appeal[items, 1:]).sum(1) / 2 + appeal[items, 0]
    scores -= np.abs(np.log(prices) - 3) * 1.5
    clicked = random.random(rows) < 1 / (1 + np.exp(-scores))
    seen: dict[int, list[int]] = {}
    histories = []
    for user, item, click in zip(users.tolist(), items.tolist(), clicked, strict=True):
        histories.append(seen.setdefault(user, [])[-5:])
        if click:
            seen[user].append(item)
    return pa.table(
        {
            "clicked": clicked.astype(np.int8),
            "user": [f"u{user}" for user in users],
            "item": items,
            "history": histories,
            "price": prices,
            "position": random.integers(1, 11, rows),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path())
    parser.add_argument("--rows", type=int, default=60_000)
    arguments = parser.parse_args()
    monday = day(0, arguments.rows)
    joined = pc.binary_join(monday["history"].cast(pa.list_(pa.string())), "|")
    pyarrow.csv.write_csv(monday.set_column(3, "history", joined), arguments.out / "monday.csv")
    pyarrow.parquet.write_table(day(1, arguments.rows), arguments.out / "tuesday.parquet")


if __name__ == "__main__":
    main()
