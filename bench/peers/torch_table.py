"""A table in PyTorch: looks uniform ids up, and applies Adagrad to them. Prints rows a second."""

import argparse

import torch
from torch import nn
from torch_peer import WARM_UP, time_one_pass

IDS = 65_536


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("rows", "dim", "steps"):
        parser.add_argument(name, type=int)
    options = parser.parse_args()
    torch.set_flush_denormal(True)

    weights = torch.full((options.rows, options.dim), 0.01)
    table = nn.Embedding(options.rows, options.dim, sparse=True, _weight=weights)
    optimizer = torch.optim.Adagrad(table.parameters(), 0.01)
    steps = WARM_UP + options.steps
    ids = torch.randint(options.rows, (steps * IDS,))
    gradient = torch.randn(IDS, options.dim)

    def step(part: slice) -> None:
        table(ids[part]).backward(gradient)
        optimizer.step()
        optimizer.zero_grad()

    print(IDS / time_one_pass(step, [slice(i * IDS, (i + 1) * IDS) for i in range(steps)]))


if __name__ == "__main__":
    main()
