"""The workloads in PyTorch. Prints the mean seconds for a step.

torch_peer.py WORKLOAD FOLDER THREADS
"""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from workloads import DEEPFM, DIM, IDS, NUMBER_COLUMNS, WIDE, WORKLOADS

WARM_UP = 3
Step = Callable[[slice], None]


def layers(widths: tuple[int, ...], dropout: float) -> nn.Module:
    parts: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        parts += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        if dropout:
            parts.append(nn.Dropout(dropout))
    return nn.Sequential(*parts, nn.Linear(widths[-2], widths[-1]))


def descend(loss: torch.Tensor, *optimizers: torch.optim.Optimizer) -> None:
    torch.autograd.backward(loss)
    for optimizer in optimizers:
        optimizer.step()
        optimizer.zero_grad()


def wide(folder: Path) -> Step:
    data = np.load(folder / "wide.npz")
    images = torch.from_numpy(data["images"]) / 256
    labels = torch.from_numpy(data["labels"]).long()
    model = layers(WIDE.widths, 0.5)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return lambda rows: descend(
        nn.functional.cross_entropy(model(images[rows]), labels[rows]), optimizer
    )


def deepfm(folder: Path) -> Step:
    data = np.load(folder / "deepfm.npz")
    ids = torch.from_numpy(data["ids"])
    numbers = torch.from_numpy(data["numbers"]) / 100
    labels = torch.from_numpy(data["labels"]).float()
    # One table for all columns is PyTorch's quickest form.
    vectors = nn.Embedding(IDS, DIM, sparse=True)
    weights = nn.Embedding(IDS, 1, sparse=True)
    nn.init.uniform_(vectors.weight, -0.01, 0.01)
    nn.init.zeros_(weights.weight)
    linear = nn.Linear(NUMBER_COLUMNS, 1)
    deep = layers(DEEPFM.widths, 0)
    sparse = torch.optim.Adagrad([vectors.weight, weights.weight], 0.01)
    dense = torch.optim.Adagrad([*linear.parameters(), *deep.parameters()], 0.01, fused=True)

    def step(rows: slice) -> None:
        v, x = vectors(ids[rows]), numbers[rows]
        pairs = (v.sum(1).square() - v.square().sum(1)).sum(1, keepdim=True) / 2
        score = weights(ids[rows]).sum(1) + linear(x) + pairs
        score = score + deep(torch.cat([v.flatten(1), x], 1))
        loss = nn.functional.binary_cross_entropy_with_logits(score[:, 0], labels[rows])
        descend(loss, sparse, dense)

    return step


def main() -> None:
    workload = WORKLOADS[sys.argv[1]]
    torch.set_num_threads(int(sys.argv[3]))
    torch.set_flush_denormal(True)
    step = {"wide": wide, "deepfm": deepfm}[workload.name](Path(sys.argv[2]))
    batches = [slice(i * workload.batch, (i + 1) * workload.batch) for i in range(workload.steps)]
    for rows in batches[:WARM_UP]:
        step(rows)
    start = time.perf_counter()
    for rows in batches[WARM_UP:]:
        step(rows)
    print((time.perf_counter() - start) / (workload.steps - WARM_UP))


if __name__ == "__main__":
    main()
