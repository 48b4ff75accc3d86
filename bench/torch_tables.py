"""One PyTorch DeepFM, with its tables and optimizer in Oarlock and in plain PyTorch, by turns.

Each of Oarlock's trials saves 3 GB, untimed. With TMPDIR=/dev/shm that is soon done.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import oarlock.torch
import torch
from programs import PEER_VARIABLES
from torch import nn
from torch_peer import fuses_adagrad
from workloads import DEEPFM, DIM, ID_COLUMNS, NUMBER_COLUMNS, write_deepfm

sys.path.append(str(Path(__file__).resolve().parents[1] / "examples/python"))
from torch_deepfm import DeepFM

WARM_UP = 5
RATE = 0.01


class Trial:
    """The model and its data. Each way of training returns samples a second."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        with np.load(folder / "deepfm.npz") as arrays:
            self.ids = torch.from_numpy(arrays["ids"])
            self.numbers = torch.from_numpy(arrays["numbers"]) / 100
            self.labels = torch.from_numpy(arrays["labels"]).float()
        self.model = DeepFM(NUMBER_COLUMNS, ID_COLUMNS, dropout=0.2)

    def loss(self, first: int, count: int) -> torch.Tensor:
        rows = slice(first, first + count)
        scores = self.model(self.numbers[rows], self.ids[rows])
        return nn.functional.binary_cross_entropy_with_logits(scores, self.labels[rows])

    def plain(self, threads: int) -> float:
        torch.set_num_threads(threads)
        dense = torch.optim.Adagrad(self.model.parameters(), RATE, fused=fuses_adagrad() or None)
        tables = {"vectors": DIM, "weights": 1}
        for name, dim in tables.items():
            table = nn.Embedding(DEEPFM.ids, dim, sparse=True, _weight=torch.empty(DEEPFM.ids, dim))
            nn.init.uniform_(table.weight, -0.01, 0.01)
            setattr(self.model, name, table)
        sparse = torch.optim.Adagrad([getattr(self.model, name).weight for name in tables], RATE)
        times = []
        for step in range(DEEPFM.steps):
            times.append(time.perf_counter())
            torch.autograd.backward(self.loss(step * DEEPFM.batch, DEEPFM.batch))
            for optimizer in (dense, sparse):
                optimizer.step()
                optimizer.zero_grad()
        return rate(times)

    def served(self, threads: int, slices: int) -> float:
        settings = {"train.threads": threads, "train.slices": slices}
        times = []
        with tempfile.TemporaryDirectory() as run:
            job_file = self.folder / "job.toml"
            with oarlock.torch.connect(self.model, job_file, out=run, set=settings) as job:
                for s in job.slices(len(self.ids)):
                    if s.index == 0:
                        times.append(time.perf_counter())
                    s.backward(self.loss(int(s.rows[0]), len(s.rows)))
        return rate(times)


def rate(starts: list[float]) -> float:
    return (len(starts) - 1 - WARM_UP) * DEEPFM.batch / (starts[-1] - starts[WARM_UP])


def write_start(folder: Path) -> None:
    """A job file, and a run that has given each of the 10 M ids a row for it to start from."""
    job = f"""
data.shuffle_buffer = 0
optimizer = {{ type = "adagrad", lr = {RATE} }}
train.batch = {DEEPFM.batch}
"""
    (folder / "job.toml").write_text(job)
    model = DeepFM(NUMBER_COLUMNS, ID_COLUMNS, 0)
    settings = {"train.batch": 2**18, "train.slices": 1}
    with oarlock.torch.connect(
        model, folder / "job.toml", out=folder / "full", set=settings
    ) as fill:
        for s in fill.slices(DEEPFM.ids):
            s.backward(0 * (model.vectors(s.batch).sum() + model.weights(s.batch).sum()))
    (folder / "job.toml").write_text(job + 'train.init_from = "full"\n')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--trial", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.trial:
        folder, threads, slices = Path(arguments.trial[0]), *map(int, arguments.trial[1:])
        trial = Trial(folder)
        return print(trial.served(threads, slices) if slices else trial.plain(threads))

    os.environ["THP_MEM_ALLOC_ENABLE"] = PEER_VARIABLES["THP_MEM_ALLOC_ENABLE"]
    threads = arguments.threads
    ways = {
        f"plain PyTorch, {threads} threads": (threads, 0),
        f"Oarlock, 1 slice, {threads} threads": (threads, 1),
        "Oarlock, 8 slices, 1 thread (the defaults)": (1, 8),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as scratch:
        write_deepfm(DEEPFM, Path(scratch))
        write_start(Path(scratch))
        for _ in range(arguments.repeats):
            for name, way in ways.items():
                words = [sys.executable, __file__, "--trial", scratch, *map(str, way)]
                done = subprocess.run(words, capture_output=True, text=True, check=False)
                if done.returncode != 0:
                    sys.exit(done.stderr)
                rates[name].append(float(done.stdout))
                print(f"{name}: {rates[name][-1]:,.0f}", file=sys.stderr)
    plain = statistics.median(next(iter(rates.values())))
    for name, found in rates.items():
        median = statistics.median(found)
        spread = f"({min(found):,.0f} to {max(found):,.0f})"
        print(f"{name:<44} {median:>9,.0f} samples/s {spread:<22} {median / plain:.2f}x")


if __name__ == "__main__":
    main()
