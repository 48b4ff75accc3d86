"""One trial of a PyTorch model with tables of some kind. Prints samples a second."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch_peer import WARM_UP, fuses_adagrad, layers
from workloads import DEEPFM, DIM, ID_COLUMNS, NUMBER_COLUMNS

RATE = 0.01
SMALL_ROWS = 1000  # For each column.
SMALL_SAMPLES = 280_000


class Tables(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        vectors = torch.empty(DEEPFM.ids, DIM).uniform_(-0.01, 0.01)
        self.vectors = nn.Embedding(DEEPFM.ids, DIM, sparse=True, _weight=vectors)
        self.weights = nn.Embedding(DEEPFM.ids, 1, sparse=True, _weight=torch.zeros(DEEPFM.ids, 1))

    def forward(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        return self.vectors(ids), self.weights(ids)


def fbgemm_tables() -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Its quickest exact form: one table, with the weight as a column. Widths are multiples of 4.

    It applies Adagrad within the backward pass.
    """
    from fbgemm_gpu.split_embedding_configs import EmbOptimType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
        ComputeDevice,
        SplitTableBatchedEmbeddingBagsCodegen,
    )

    table = SplitTableBatchedEmbeddingBagsCodegen(
        [(DEEPFM.ids, DIM + 4, EmbeddingLocation.HOST, ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=RATE,
        eps=1e-10,
        stochastic_rounding=False,
    )
    table.split_embedding_weights()[0].detach().zero_()[:, :DIM].uniform_(-0.01, 0.01)
    offsets = torch.arange(DEEPFM.batch * ID_COLUMNS + 1)  # Each id is a bag of its own.

    def look_up(ids: Tensor) -> tuple[Tensor, Tensor]:
        rows = table(ids.flatten(), offsets).view(-1, ID_COLUMNS, DIM + 4)
        vectors, weights, _ = rows.split([DIM, 1, 3], 2)
        return vectors, weights

    return look_up


class DeepFM(nn.Module):
    def __init__(self, tables: Callable[[Tensor], tuple[Tensor, Tensor]]) -> None:
        super().__init__()
        self.tables = tables
        self.linear = nn.Linear(NUMBER_COLUMNS, 1)
        self.deep = layers(DEEPFM.widths, 0)

    def forward(self, ids: Tensor, numbers: Tensor) -> Tensor:
        v, w = self.tables(ids)
        pairs = (v.sum(1).square() - v.square().sum(1)).sum(1, keepdim=True) / 2
        deep = self.deep(torch.cat([v.flatten(1), numbers], 1))
        scores: Tensor = w.sum(1) + self.linear(numbers) + pairs + deep
        return scores[:, 0]


def large(way: str, run: str) -> tuple[nn.Module, list[torch.optim.Optimizer]]:
    tables = None if way == "fbgemm" else Tables()
    model = DeepFM(tables or fbgemm_tables())
    parameters = [*model.linear.parameters(), *model.deep.parameters()]
    dense = torch.optim.Adagrad(parameters, RATE, fused=fuses_adagrad() or None)
    if way == "oarlock":
        import oarlock.torch

        oarlock.torch.convert(model)
        return model, [oarlock.torch.Optimizer(model, dense, oarlock.Adagrad(RATE), out=run)]
    return model, [dense, torch.optim.Adagrad(tables.parameters(), RATE)] if tables else [dense]


def small(way: str, run: str) -> tuple[nn.Module, list[torch.optim.Optimizer]]:
    """As torchfm's own example trains it."""
    from torchfm.model.dfm import DeepFactorizationMachineModel

    model = DeepFactorizationMachineModel([SMALL_ROWS] * ID_COLUMNS, DIM, (16, 16), 0.2)
    optimizer: Any = torch.optim.Adam(model.parameters(), 0.001, weight_decay=1e-6)
    if way == "oarlock":
        import oarlock.torch

        optimizer = oarlock.torch.Optimizer(oarlock.torch.convert(model), optimizer, out=run)
    return model, [optimizer]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("way", choices=["plain", "oarlock", "fbgemm"])
    parser.add_argument("--torchfm", type=int, metavar="BATCH")
    parser.add_argument("--steps", type=int, default=DEEPFM.steps, help="without --torchfm")
    arguments = parser.parse_args()
    torch.set_flush_denormal(True)
    with np.load(arguments.folder / "deepfm.npz") as arrays:
        ids, numbers, labels = (torch.from_numpy(arrays[n]) for n in ("ids", "numbers", "labels"))
    batch = arguments.torchfm or DEEPFM.batch
    if arguments.torchfm:
        make, inputs, steps = small, [ids % SMALL_ROWS], WARM_UP + SMALL_SAMPLES // batch
        loss_of: Any = nn.functional.binary_cross_entropy
    else:
        make, inputs, steps = large, [ids, numbers / 100], arguments.steps
        loss_of = nn.functional.binary_cross_entropy_with_logits
    model, optimizers = make(arguments.way, tempfile.mkdtemp(dir=arguments.folder))
    times = []
    for step in range(steps):
        times.append(time.perf_counter())
        rows = slice(step * batch, (step + 1) * batch)
        loss_of(model(*(each[rows] for each in inputs)), labels[rows].float()).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    print((steps - WARM_UP) * batch / (time.perf_counter() - times[WARM_UP]), flush=True)
    os._exit(0)  # Without the last checkpoint, which is not timed.


if __name__ == "__main__":
    main()
