"""Measures what CURVE costs: the same job of `oarlock node`, by turns with it and without."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from workloads import WORKLOADS, WRITERS

CHECKOUT = Path(__file__).resolve().parents[1]
DEADLINE = 600  # Seconds for one job.
TASKS = 3  # A server, which also coordinates, and two workers.
# Steps at full size. The one sends rows, and the other 145 MB of dense values each way.
STEPS = {"deepfm": 150, "wide": 6}


def speed(binary: Path, file: Path, encrypt: bool) -> float:
    """In samples a second."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        command = [str(binary), "node", str(file), "--out", f"{name}/run", "--json"]
        command += ["--set", f"cluster.encrypt={json.dumps(encrypt)}"]
        command += ["--set", "cluster.shared_memory=false"]  # As between hosts.
        log = stack.enter_context(Path(name, "log").open("a+"))
        tasks = []
        for index in range(TASKS):
            place = {"SLURM_PROCID": str(index), "SLURM_STEP_NUM_TASKS": str(TASKS)}
            task = subprocess.Popen(
                command, env=os.environ | place, stdout=subprocess.PIPE, stderr=log
            )
            tasks.append(stack.enter_context(task))
            stack.callback(task.kill)
        outputs = [task.communicate(timeout=DEADLINE)[0] for task in tasks]
        if any(task.returncode != 0 for task in tasks):
            log.seek(0)
            sys.exit(f"the job failed:\n{log.read()}")
        if json.loads(Path(name, "run/coordinator.json").read_text())["encrypt"] != encrypt:
            sys.exit(f"the job did not follow cluster.encrypt = {encrypt}")
        return float(json.loads(outputs[0])["samples_per_second"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oarlock", type=Path, default=CHECKOUT / "build/bin/oarlock")
    parser.add_argument("--size", choices=list(WORKLOADS), default="full")
    parser.add_argument("--rounds", type=int, default=5, help="pairs of runs of each model")
    arguments = parser.parse_args()

    print("| Model | Samples/s, not encrypted | Encrypted | Ratio, median (range) |")
    print("|---|---|---|---|")
    for name, steps in STEPS.items():
        workload = WORKLOADS[arguments.size][name]
        with tempfile.TemporaryDirectory() as folder:
            WRITERS[name](replace(workload, steps=min(steps, workload.steps)), Path(folder))
            file = Path(folder, f"{name}.toml")
            speeds: dict[bool, list[float]] = {False: [], True: []}
            for turn in range(arguments.rounds):
                # Neither always goes first, so a drift in the machine's speed favours neither.
                for encrypt in (False, True) if turn % 2 == 0 else (True, False):
                    speeds[encrypt].append(speed(arguments.oarlock, file, encrypt))
        ratios = [on / off for on, off in zip(speeds[True], speeds[False], strict=True)]
        print(
            f"| {name} | {statistics.median(speeds[False]):,.0f} "
            f"| {statistics.median(speeds[True]):,.0f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
