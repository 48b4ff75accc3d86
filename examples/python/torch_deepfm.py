"""DeepFM in PyTorch, on any job file with dense and sparse columns and a 0/1 label.

python examples/python/torch_deepfm.py examples/adult.toml
oarlock launch --out runs/adult --workers 3 --servers 2 -- \\
    python examples/python/torch_deepfm.py examples/adult.toml
"""

import argparse

import oarlock as ol
import oarlock.torch
import torch
from torch import Tensor, nn
from torch.nn import functional


class DeepFM(nn.Module):
    def __init__(self, numbers: int, fields: int, dropout: float, dim: int = 16) -> None:
        super().__init__()
        # All columns share two tables, which makes two pulls a slice.
        self.vectors = oarlock.torch.Embedding("vectors", dim)
        self.weights = oarlock.torch.Embedding("weights", 1, initializer=0.0)
        self.linear = nn.Linear(numbers, 1)
        self.deep = nn.Sequential(
            *(nn.Linear(fields * dim + numbers, 256), nn.ReLU(), nn.Dropout(dropout)),
            *(nn.Linear(256, 128), nn.ReLU(), nn.Dropout(dropout)),
            nn.Linear(128, 1),
        )

    def forward(self, numbers: Tensor, ids: Tensor) -> Tensor:
        v = self.vectors(ids)
        pairs = (v.sum(1).square() - v.square().sum(1)).sum(1, keepdim=True) / 2
        deep = self.deep(torch.cat([v.flatten(1), numbers], 1))
        scores: Tensor = self.weights(ids).sum(1) + self.linear(numbers) + pairs + deep
        return scores[:, 0]


def score(model: DeepFM, batch: dict[str, Tensor]) -> Tensor:
    ids = batch["sparse"]
    # The same text in two columns has the same hash. This keeps their rows apart.
    scores: Tensor = model(batch["dense"], ids + torch.arange(ids.shape[1]))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description="DeepFM in PyTorch")
    parser.add_argument("job")
    parser.add_argument("--numbers", type=int, default=6, help="the job's dense columns")
    parser.add_argument("--fields", type=int, default=8, help="its sparse columns")
    parser.add_argument("--out", help="the run folder, without `oarlock launch`")
    arguments = parser.parse_args()

    torch.manual_seed(1)
    model = DeepFM(arguments.numbers, arguments.fields, dropout=0.2)
    with oarlock.torch.connect(model, arguments.job, out=arguments.out) as job:
        for s in job.slices():
            scores = score(model, s.batch)
            s.backward(functional.binary_cross_entropy_with_logits(scores, s.batch["label"]))

    if ol.rank() == 0:
        model.eval()
        with torch.no_grad():
            right = [(score(model, batch) > 0) == batch["label"] for batch in job.batches()]
        print(f"accuracy {torch.cat(right).float().mean():.4f}")


if __name__ == "__main__":
    main()
