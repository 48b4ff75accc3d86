"""The workloads in PyTorch. Prints the mean seconds for a step, for each in each precision."""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from workloads import NUMBER_COLUMNS, WORKLOADS, Workload

WARM_UP = 3
Step = Callable[[slice], None]
# The loss of some rows, and the optimizers that descend it.
Model = tuple[Callable[[slice], torch.Tensor], list[torch.optim.Optimizer]]


def layers(widths: tuple[int, ...], dropout: float) -> nn.Module:
    parts: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths[:-1]):
        parts += [nn.Linear(inputs, outputs), nn.ReLU(inplace=True)]
        if dropout:
            parts.append(nn.Dropout(dropout))
    return nn.Sequential(*parts, nn.Linear(widths[-2], widths[-1]))


def fuses_adagrad() -> bool:
    """Not every release does on a GPU."""
    weight = nn.Parameter(torch.zeros(1))
    weight.grad = torch.ones(1)
    try:
        torch.optim.Adagrad([weight], fused=True).step()
    except RuntimeError:
        return False
    return True


def wide(workload: Workload, data: dict[str, torch.Tensor]) -> Model:
    images = data["images"] / 256
    labels = data["labels"].long()
    model = layers(workload.widths, 0.5)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)
    return lambda rows: nn.functional.cross_entropy(model(images[rows]), labels[rows]), [optimizer]


def deepfm(workload: Workload, data: dict[str, torch.Tensor]) -> Model:
    ids = data["ids"]
    numbers = data["numbers"] / 100
    labels = data["labels"].float()
    # One table for all columns is PyTorch's quickest form.
    vectors = nn.Embedding(workload.ids, workload.dim, sparse=True)
    weights = nn.Embedding(workload.ids, 1, sparse=True)
    nn.init.uniform_(vectors.weight, -0.01, 0.01)
    nn.init.zeros_(weights.weight)
    linear = nn.Linear(NUMBER_COLUMNS, 1)
    deep = layers(workload.widths, 0)
    fused = fuses_adagrad() or None
    with torch.device("cpu"):  # For the step counts, which would have to be read back from a GPU.
        sparse = torch.optim.Adagrad([vectors.weight, weights.weight], 0.01)
        dense = torch.optim.Adagrad([*linear.parameters(), *deep.parameters()], 0.01, fused=fused)

    def loss(rows: slice) -> torch.Tensor:
        v, x = vectors(ids[rows]), numbers[rows]
        pairs = (v.sum(1).square() - v.square().sum(1)).sum(1, keepdim=True) / 2
        score = weights(ids[rows]).sum(1) + linear(x) + pairs
        score = score + deep(torch.cat([v.flatten(1), x], 1))
        return nn.functional.binary_cross_entropy_with_logits(score[:, 0], labels[rows])

    return loss, [sparse, dense]


def gru(workload: Workload, data: dict[str, torch.Tensor]) -> Model:
    def by_time(tokens: torch.Tensor) -> torch.Tensor:
        """cuDNN's own order, so that no step has to transpose."""
        return tokens.view(-1, workload.batch, workload.window).transpose(1, 2).contiguous()

    tokens, labels = by_time(data["tokens"][:-1]), by_time(data["tokens"][1:])
    dim, hidden, classes = workload.widths
    vectors, cell = nn.Embedding(classes, dim), nn.GRU(dim, hidden)
    scores = nn.Linear(hidden, classes)
    parameters = nn.ModuleList([vectors, cell, scores]).parameters()

    def loss(rows: slice) -> torch.Tensor:
        i = rows.start // workload.batch
        states, _ = cell(vectors(tokens[i]))
        return nn.functional.cross_entropy(scores(states.flatten(0, 1)), labels[i].flatten())

    return loss, [torch.optim.Adam(parameters, 0.003, fused=True)]


def make_step(workload: Workload, folder: Path, device: str, precision: str) -> Step:
    # By default cuDNN would use TF32 even for f32.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision != "f32"
    with torch.device(device), np.load(folder / f"{workload.name}.npz") as arrays:
        data = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        build = {"wide": wide, "deepfm": deepfm, "gru": gru}[workload.name]
        loss_of, optimizers = build(workload, data)

    def lowered(rows: slice) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16):
            return loss_of(rows)

    forward = lowered if precision == "bf16" else loss_of

    def step(rows: slice) -> None:
        torch.autograd.backward(forward(rows))
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return step


def time_one_pass(step: Step, batches: list[slice]) -> float:
    for rows in batches[:WARM_UP]:
        step(rows)
    start = time.perf_counter()
    for rows in batches[WARM_UP:]:
        step(rows)
    return (time.perf_counter() - start) / (len(batches) - WARM_UP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("workloads", choices=list(WORKLOADS["full"]), nargs="+")
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"], nargs="+", default=["f32"])
    parser.add_argument("--steps", type=int, help="time so many, and not the whole pass")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    for name, precision in itertools.product(arguments.workloads, arguments.precision):
        workload = WORKLOADS["full"][name]
        size = workload.batch
        batches = [slice(i * size, (i + 1) * size) for i in range(workload.steps)]
        step = make_step(workload, arguments.folder, "cpu", precision)
        print(time_one_pass(step, batches[: WARM_UP + (arguments.steps or workload.steps)]))


if __name__ == "__main__":
    main()
