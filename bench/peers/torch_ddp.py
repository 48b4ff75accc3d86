"""One process of Wide under PyTorch's DistributedDataParallel. Prints the seconds for a step."""

import argparse
import os
from pathlib import Path

import numpy as np
import torch
from torch import distributed, nn
from torch_peer import WARM_UP, layers, time_one_pass
from workloads import WIDE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("store", type=Path, help="a new file, by which the processes meet")
    for name in ("steps", "workers", "rank"):
        parser.add_argument(name, type=int)
    parser.add_argument("interface")
    options = parser.parse_args()
    torch.set_flush_denormal(True)
    os.environ["GLOO_SOCKET_IFNAME"] = options.interface
    distributed.init_process_group(
        "gloo", options.store.as_uri(), world_size=options.workers, rank=options.rank
    )

    with np.load(options.folder / "wide.npz") as arrays:
        images = torch.from_numpy(arrays["images"]) / 256
        labels = torch.from_numpy(arrays["labels"]).long()
    model = nn.parallel.DistributedDataParallel(
        layers(WIDE.widths, 0.5), gradient_as_bucket_view=True, static_graph=True
    )
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True)

    def step(rows: slice) -> None:
        torch.autograd.backward(nn.functional.cross_entropy(model(images[rows]), labels[rows]))
        optimizer.step()
        optimizer.zero_grad()

    share = WIDE.batch // options.workers
    starts = [i * WIDE.batch + options.rank * share for i in range(WARM_UP + options.steps)]
    print(time_one_pass(step, [slice(start, start + share) for start in starts]))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
