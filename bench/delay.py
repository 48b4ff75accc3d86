"""Trains examples with and without train.delay, over some seeds, and gives their metrics."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from programs import HERE, overrides, run

EXAMPLES = HERE.parent / "examples"
METRICS = {"adult": "auc", "adult_buckets": "auc", "movielens": "rmse"}


def metric_of(binary: Path, name: str, seed: int, delay: int) -> float:
    keys = overrides({"seed": seed, "train.delay": delay})
    with tempfile.TemporaryDirectory() as out:
        result = run(binary, "train", EXAMPLES / f"{name}.toml", "--out", out, "--json", *keys)
    return float(json.loads(result)["valid"][METRICS[name]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="See examples/README.md for data.")
    parser.add_argument("--only", nargs="+", choices=METRICS, default=METRICS)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--binary", type=Path, default=HERE.parent / "build/bin/oarlock")
    options = parser.parse_args()
    for name in options.only:
        for delay in (0, 1):
            values = [metric_of(options.binary, name, seed, delay) for seed in range(options.seeds)]
            figures = f"{statistics.mean(values):.4f} ({min(values):.4f} to {max(values):.4f})"
            print(f"{name:<16}{METRICS[name]:<6}delay {delay}  {figures}", flush=True)


if __name__ == "__main__":
    main()
