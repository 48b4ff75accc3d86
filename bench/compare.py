"""Times Oarlock beside PyTorch and beside the matrix products alone, in turns."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from workloads import DEEPFM, WIDE, WRITERS, Workload

HERE = Path(__file__).resolve().parent
WORKLOADS = {workload.name: workload for workload in (WIDE, DEEPFM)}


def output(command: list[object], threads: int) -> str:
    environment = {**os.environ, "OMP_NUM_THREADS": str(threads)}
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def contenders(
    workload: Workload, folder: Path, binaries: Path, threads: int
) -> dict[str, Callable[[], float]]:
    """Each returns its mean seconds for a step."""

    def oarlock() -> float:
        shutil.rmtree(folder / "run", ignore_errors=True)
        train = [binaries / "oarlock", "train", folder / f"{workload.name}.toml"]
        result = output([*train, "--out", folder / "run", "--threads", threads, "--json"], threads)
        return workload.batch / float(json.loads(result)["samples_per_second"])

    peer = [sys.executable, HERE / "torch_peer.py", folder, threads, workload.name]
    products = [binaries / "products", workload.steps, workload.batch, int(workload.input_gradient)]
    return {
        "Oarlock": oarlock,
        "PyTorch": lambda: float(output(peer, threads)),
        "products alone": lambda: float(output([*products, *workload.widths], threads)),
    }


def compare(workload: Workload, binaries: Path, threads: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        WRITERS[workload.name](workload, Path(name))
        runs = contenders(workload, Path(name), binaries, threads)
        times: dict[str, list[float]] = {contender: [] for contender in runs}
        for _ in range(rounds):
            for contender, run in runs.items():
                times[contender].append(run())

    print(f"{workload.name}: {threads} threads, median (least to most) of {rounds} rounds")
    medians = {contender: statistics.median(seconds) for contender, seconds in times.items()}
    for contender, seconds in times.items():
        print(
            f"  {contender:<15}{1000 * medians[contender]:8.2f} ms a step"
            f" ({1000 * min(seconds):.2f} to {1000 * max(seconds):.2f}),"
            f" {workload.batch / medians[contender]:.0f} samples/s"
        )
    print(
        f"  {medians['PyTorch'] / medians['Oarlock']:.2f}x PyTorch's speed,"
        f" {medians['Oarlock'] / medians['products alone']:.2f}x the products' time",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--binaries", type=Path, default=HERE.parent / "build" / "bin")
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else WORKLOADS:
        compare(WORKLOADS[name], arguments.binaries, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
