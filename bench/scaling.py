"""Checks on generated logs that time grows no faster than the rows, and memory not at all."""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

CHECKOUT = Path(__file__).resolve().parents[1]
CHUNK = 100_000
IDS = 100_000  # In each column.
NOISE = 1.25  # By which a figure may pass its bound.
JOB = """
model = { type = "deepfm", loss = "logistic", dim = 8, hidden = [32] }
optimizer = { type = "adagrad", lr = 0.02 }
train = { batch = 4096, slices = 4 }
[data]
train = "log.csv"
label = "clicked"
dense = ["price", "age"]
sparse = ["user", "item", "site", "history"]
transform = "standardize"
columns.age.buckets = 16
columns.history = { split = "|", table = "item", pool = "mean" }
"""


@dataclass
class Figures:
    rows: int
    cache_seconds: float = 0
    training_seconds: float = 0
    processor_seconds: float = 0
    launcher_bytes: int = 0  # It builds the cache.
    worker_bytes: int = 0


def make_chunk(random: np.random.Generator) -> pa.Table:
    def draw(count: int) -> pa.Array:
        """Log-uniform, so that a few ids are common and most are rare."""
        return pa.array((IDS ** random.random(count)).astype(np.int64))

    item = draw(CHUNK)
    starts = np.r_[0, np.cumsum(random.integers(6, size=CHUNK))].astype(np.int32)
    history = pa.ListArray.from_arrays(starts, draw(int(starts[-1])).cast(pa.string()))
    columns = {
        "clicked": (random.random(CHUNK) < 0.1 + 0.3 * (item.to_numpy() % 2)).astype(np.int8),
        "price": random.lognormal(3, 1, CHUNK).round(2),
        "age": random.integers(18, 90, CHUNK),
        "user": draw(CHUNK),
        "item": item,
        "site": draw(CHUNK),
        "history": pc.binary_join(history, "|"),
    }
    return pa.table(columns)


def write_log(path: Path, rows: int) -> None:
    random = np.random.default_rng(1)
    with path.open("wb") as file:
        for first in range(0, rows, CHUNK):
            options = pyarrow.csv.WriteOptions(include_header=first == 0)
            pyarrow.csv.write_csv(make_chunk(random).slice(0, rows - first), file, options)


def own_memory(pid: int) -> int:
    """Without the mapped cache, whose pages the system may take back. 0 if it has ended."""
    with suppress(OSError):
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def worker_pid(run: Path) -> int | None:
    with suppress(FileNotFoundError):
        for node in json.loads((run / "status.json").read_text())["nodes"]:
            if node["role"] == "worker" and node["pid"]:
                return int(node["pid"])
    return None


def measure(command: Path, rows: int, folder: Path) -> Figures:
    write_log(folder / "log.csv", rows)
    (folder / "job.toml").write_text(JOB)
    arguments = [str(command), "train", "job.toml", "--out", "run", "--workers", "1"]
    figures = Figures(rows, processor_seconds=-processor_seconds())
    start = time.monotonic()
    with (
        (folder / "output").open("w") as log,
        subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log) as job,
    ):
        while job.poll() is None:
            figures.launcher_bytes = max(figures.launcher_bytes, own_memory(job.pid))
            if worker := worker_pid(folder / "run"):
                figures.cache_seconds = figures.cache_seconds or time.monotonic() - start
                figures.worker_bytes = max(figures.worker_bytes, own_memory(worker))
            time.sleep(0.02)
    if job.returncode != 0 or figures.worker_bytes == 0:
        sys.exit(f"the job failed, or was too short to watch:\n{(folder / 'output').read_text()}")
    figures.training_seconds = time.monotonic() - start - figures.cache_seconds
    figures.processor_seconds += processor_seconds()
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    # A worker reads a cache of under 100 MB in place, and copies a shuffle window of a larger one.
    parser.add_argument("--rows", type=int, nargs=2, default=[2_000_000, 20_000_000])
    parser.add_argument("--oarlock", type=Path, default=CHECKOUT / "build/bin/oarlock")
    options = parser.parse_args()

    print("| Rows | Cache | Training | Processor time | Launcher's memory | Worker's memory |")
    print("|---|---|---|---|---|---|")
    results = []
    for rows in sorted(options.rows):
        with tempfile.TemporaryDirectory() as folder:
            f = measure(options.oarlock.resolve(), rows, Path(folder))
        results.append(f)
        print(
            f"| {f.rows:,} | {f.cache_seconds:.2f} s | {f.training_seconds:.1f} s "
            f"| {f.processor_seconds:.1f} s | {f.launcher_bytes / 2**20:.1f} MiB "
            f"| {f.worker_bytes / 2**20:.1f} MiB |",
            flush=True,
        )

    small, large = results
    growth = large.rows / small.rows
    # Time on the clock also shows whatever else the machine is doing.
    work = large.processor_seconds / small.processor_seconds
    memory = large.worker_bytes / small.worker_bytes
    print(f"\n{growth:g} times the rows: {work:.1f} times the processor time, ", end="")
    print(f"and {memory:.2f} times the worker's memory")
    if work > growth * NOISE or memory > NOISE:
        sys.exit("that is too much")


if __name__ == "__main__":
    main()
