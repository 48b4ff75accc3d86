"""Times one of gpu-check's rows in PyTorch, in bf16, in each way that may be the fastest.

It prints a line of JSON as each way finishes. `eager` is torch_peer.py's step. `graph` is a step of
fixed shapes in a CUDA graph, and `compiled` is that with its loss under torch.compile. Data and
tables are on the GPU.
"""

import argparse
import itertools
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import torch_peer
from torch import Tensor, nn
from workloads import GPU_ROWS, NUMBER_COLUMNS, Workload, gpu_workload

Loss = Callable[..., Tensor]
Wrap = Callable[[Loss], Loss]  # Adds autocast, and perhaps compiles.
# Each input for all rows, and a step on one batch of each, which returns the loss.
Trainer = tuple[list[Tensor], Callable[..., Tensor]]
RATE = 0.01


def descending(loss_of: Loss, optimizer: torch.optim.Optimizer) -> Callable[..., Tensor]:
    def step(*batch: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*batch)
        torch.autograd.backward(loss)
        optimizer.step()
        return loss.detach()

    return step


def wide(workload: Workload, data: dict[str, Tensor], wrap: Wrap) -> Trainer:
    model = torch_peer.layers(workload.widths, 0.5)
    loss_of = wrap(lambda images, labels: nn.functional.cross_entropy(model(images), labels))
    optimizer = torch.optim.SGD(model.parameters(), RATE, momentum=0.9, fused=True)
    return [data["images"] / 256, data["labels"].long()], descending(loss_of, optimizer)


def gru(workload: Workload, data: dict[str, Tensor], wrap: Wrap) -> Trainer:
    dim, hidden, classes = workload.widths
    vectors, cell, scores = (
        nn.Embedding(classes, dim),
        nn.GRU(dim, hidden),
        nn.Linear(hidden, classes),
    )
    cell.flatten_parameters()

    def loss_of(tokens: Tensor, labels: Tensor) -> Tensor:
        # Indexing, because Embedding's backward pass waits for the GPU, which a graph cannot do.
        states, _ = cell(vectors.weight[tokens.T])
        return nn.functional.cross_entropy(scores(states.flatten(0, 1)), labels.T.flatten())

    parameters = nn.ModuleList([vectors, cell, scores]).parameters()
    optimizer = torch.optim.Adam(parameters, 0.003, fused=True, capturable=scores.weight.is_cuda)
    inputs = [part.view(-1, workload.window) for part in (data["tokens"][:-1], data["tokens"][1:])]
    return inputs, descending(wrap(loss_of), optimizer)


def deepfm(workload: Workload, data: dict[str, Tensor], wrap: Wrap) -> Trainer:
    """Sparse gradients have no fixed shape, so Adagrad is written out. It adds atomically."""
    dim = workload.dim
    table = torch.empty(workload.ids, dim + 1).uniform_(-0.01, 0.01)  # Last comes the linear term.
    squares, sums = torch.zeros_like(table), torch.zeros_like(table)
    linear, deep = nn.Linear(NUMBER_COLUMNS, 1), torch_peer.layers(workload.widths, 0)
    dense: list[Tensor] = [*linear.parameters(), *deep.parameters()]
    dense_squares = [torch.zeros_like(parameter) for parameter in dense]

    @wrap
    def loss_of(rows: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        v = rows[..., :dim]
        pairs = (v.sum(1).square() - v.square().sum(1)).sum(1) / 2
        score = linear(numbers) + deep(torch.cat([v.flatten(1), numbers], 1))
        score = score[:, 0] + pairs + rows[..., dim].sum(1)
        return nn.functional.binary_cross_entropy_with_logits(score, labels)

    def step(ids: Tensor, numbers: Tensor, labels: Tensor) -> Tensor:
        rows = table[ids].requires_grad_()
        loss = loss_of(rows, numbers, labels)
        of_rows, *gradients = torch.autograd.grad(loss, [rows, *dense])
        with torch.no_grad():
            torch._foreach_addcmul_(dense_squares, gradients, gradients)
            roots = torch._foreach_add(torch._foreach_sqrt(dense_squares), 1e-10)
            torch._foreach_addcdiv_(dense, gradients, roots, -RATE)
            used = ids.flatten()
            # Every use of an id then holds its whole gradient, and writes the same values.
            whole = sums.index_add_(0, used, of_rows.flatten(0, 1))[used]
            squares[used] = new_squares = squares[used] + whole * whole
            table[used] = rows.flatten(0, 1) - RATE * whole / (new_squares.sqrt() + 1e-10)
            sums.index_fill_(0, used, 0)
        return loss.detach()

    return [data["ids"], data["numbers"] / 100, data["labels"].float()], step


def captured(call: Callable[[], object]) -> Callable[[], object]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        for _ in range(torch_peer.WARM_UP):
            call()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def fixed_step(workload: Workload, folder: Path, device: str, compiled: bool) -> torch_peer.Step:
    def wrap(loss_of: Loss) -> Loss:
        inner = torch.compile(loss_of, dynamic=False) if compiled else loss_of
        lowered: Loss = torch.autocast(device, torch.bfloat16, cache_enabled=False)(inner)
        return lowered

    with torch.device(device), np.load(folder / f"{workload.name}.npz") as arrays:
        data = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        build = {"wide": wide, "deepfm": deepfm, "gru": gru}[workload.name]
        inputs, train = build(workload, data, wrap)
    batch = [values[: workload.batch].clone() for values in inputs]
    if not train(*batch).isfinite():
        raise RuntimeError("the loss is not finite")

    def once() -> object:
        return train(*batch)

    run = captured(once) if device == "cuda" else once

    def step(rows: slice) -> None:
        torch._foreach_copy_(batch, [values[rows] for values in inputs])
        run()

    return step


def seconds_a_step(
    step: torch_peer.Step, workload: Workload, device: str, periods: Sequence[float]
) -> float:
    """After one pass over the data, goes round it for each period. The last one counts."""
    size = workload.batch
    batches = itertools.cycle([slice(i * size, (i + 1) * size) for i in range(workload.steps)])
    for period in (0.0, *periods):
        start = time.perf_counter()
        steps = 0
        while steps == 0 or time.perf_counter() - start < period:
            for rows in itertools.islice(batches, workload.steps):
                step(rows)
            steps += workload.steps
            if device == "cuda":
                torch.cuda.synchronize()
    return (time.perf_counter() - start) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("row", choices=list(GPU_ROWS))
    parser.add_argument("periods", type=float, nargs=2, help="seconds to warm up, and to time")
    parser.add_argument("--rehearse", action="store_true", help="tiny, on the CPU, with no graph")
    arguments = parser.parse_args()
    workload = gpu_workload(arguments.row, arguments.rehearse)
    device = "cpu" if arguments.rehearse else "cuda"
    # torch.compile leaves cuDNN's GRU as it is, and takes minutes on a CPU.
    compiles = workload.name != "gru" and not arguments.rehearse
    for way in ("eager", "graph", "compiled")[: 3 if compiles else 2]:
        if way == "eager":
            step = torch_peer.make_step(workload, arguments.folder, device, "bf16")
        else:
            step = fixed_step(workload, arguments.folder, device, way == "compiled")
        seconds = seconds_a_step(step, workload, device, arguments.periods)
        print(json.dumps([way, seconds]), flush=True)
        del step  # Its tables take gigabytes.


if __name__ == "__main__":
    main()
