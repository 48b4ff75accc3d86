"""Measures what messages, rows and heartbeats cost, models larger jobs from that, and checks the
model against real jobs of 32 workers and 8 servers. docs/scaling.md explains it."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

CHECKOUT = Path(__file__).resolve().parents[1]
DIM = 16  # As in costs.cc.
ROW_BYTES = 2 * (8 + 4 * DIM)  # On the wire: an id and its values, pulled and pushed.
LINK = 25e9 / 8  # Bytes a second, each way.
UNITS = {
    "message": ("A message in or out, among 32 workers'", 1e6, "µs"),
    "lone message": ("The same, if each request wakes the server", 1e6, "µs"),
    "table": ("Each table in a message", 1e9, "ns"),
    "byte": ("A dense byte in or out, with its sum", 1e9, "ns"),
    "pull": ("A row pulled", 1e9, "ns"),
    "push": ("A row pushed, with its sum", 1e9, "ns"),
    "apply": ("A row applied", 1e9, "ns"),
    "heartbeat": ("A heartbeat and its acknowledgement, among 1,100 nodes", 1e6, "µs"),
    "plan": ("The same, answered with a plan of 100 servers", 1e6, "µs"),
}

Costs = dict[str, float]


@dataclass(frozen=True)
class Job:
    workers: int
    servers: int
    tables: int
    dense_bytes: int
    rows: float  # Different ones, of one worker in one step.
    applied: float  # Different ones, of all workers.

    def link_bytes(self) -> float:
        """Of one server in one step, each way."""
        return self.workers * (self.dense_bytes + self.rows * ROW_BYTES / 2) / self.servers

    def server_seconds(self, costs: Costs, message: str = "message") -> dict[str, float]:
        """Of one server's processor in one step."""
        rows = self.workers * self.rows * (costs["pull"] + costs["push"])
        return {
            "messages": 4 * self.workers * (costs[message] + self.tables * costs["table"]),
            "bytes": 2 * self.link_bytes() * costs["byte"],
            "rows": (rows + self.applied * costs["apply"]) / self.servers,
        }


def measure_costs(program: Path, rounds: int) -> Costs:
    samples: dict[str, list[float]] = {}
    for _ in range(rounds):
        for line in subprocess.check_output([program], text=True).splitlines():
            cost = json.loads(line)
            samples.setdefault(cost["name"], []).append(cost["seconds"])
    print(f"| Measured: median (range) of {rounds} | Not encrypted | Encrypted |\n|---|---|---|")
    for name, (text, scale, unit) in UNITS.items():
        cells = ["", ""]
        for i, key in enumerate([name, f"{name} encrypted"]):
            if key in samples:
                least, median, most = np.quantile(samples[key], [0, 0.5, 1]) * scale
                cells[i] = f"{median:.3g} {unit} ({least:.3g} to {most:.3g})"
        print(f"| {text} | {cells[0]} | {cells[1]} |")
    return {name: float(np.median(values)) for name, values in samples.items()}


def encrypted(costs: Costs) -> Costs:
    return {name: costs.get(f"{name} encrypted", costs[name]) for name in UNITS}


def print_model(costs: Costs) -> None:
    """DeepFM on 26 columns. At worst no two workers share a row."""
    print("\n| Modelled, ms a step | Messages | Bytes | Rows | A server's processor ", end="")
    print("| The same, encrypted | Its link |\n|---|---|---|---|---|---|---|")
    for workers, servers in [(8, 2), (32, 8), (32, 32), (128, 32), (1000, 100), (1000, 1000)]:
        job = Job(workers, servers, 26, 570_000, rows=10_000, applied=10_000 * workers)
        parts = list(job.server_seconds(costs).values())
        sealed = sum(job.server_seconds(encrypted(costs)).values())
        seconds = [*parts, sum(parts), sealed, job.link_bytes() / LINK]
        cells = " | ".join(f"{each * 1e3:.1f}" for each in seconds)
        print(f"| {workers:,} workers, {servers:,} servers | {cells} |")


def write_job(folder: Path, hidden: list[int]) -> Job:
    """An MLP on uniform ids. All its rows exist after the first epoch, of 16 steps."""
    workers, samples, columns, ids = 32, 128, 8, 20_000
    batch = workers * samples
    random = np.random.default_rng(1)
    labels = random.integers(2, size=(16 * batch, 1))
    table = np.hstack([labels, random.integers(ids, size=(len(labels), columns))])
    np.savetxt(folder / "log.csv", table, "%d", ",")
    (folder / "job.toml").write_text(f"""
data = {{ train = "log.csv", header = false, label = 0, sparse = ["1-{columns}"] }}
model = {{ type = "mlp", loss = "logistic", dim = {DIM}, hidden = {hidden} }}
optimizer = {{ type = "adagrad", lr = 0.01 }}
train = {{ batch = {batch}, slices = {workers}, steps = 1000000 }}
cluster = {{ encrypt = false, suspect_seconds = 0, heartbeat_seconds = 0 }}
""")

    def different(drawn: int) -> float:
        return columns * ids * -math.expm1(-drawn / ids)

    floats = sum((a + 1) * b for a, b in pairwise([columns * DIM, *hidden, 1]))
    return Job(workers, 8, columns, 4 * floats, different(samples), different(batch))


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def sample(process: subprocess.Popen[bytes], run: Path, step: int) -> dict[str, float]:
    """Once the job has got so far: its step, the time, and each role's processor time."""
    status: dict[str, Any] = {"step": 0}
    while status["step"] < step:
        if process.poll() is not None:
            sys.exit(f"the job failed:\n{(run.parent / 'output').read_text()}")
        time.sleep(0.02)
        with suppress(FileNotFoundError):
            status = json.loads((run / "status.json").read_text())
    totals = {"step": status["step"], "clock": time.monotonic()}
    for node in status["nodes"]:
        totals[node["role"]] = totals.get(node["role"], 0) + processor_seconds(node["pid"])
    return totals


def check_model(command: Path, costs: Costs, steps: int) -> None:
    print("\n| 32 workers and 8 servers, ms a step | A server, modelled | If each request ", end="")
    print("wakes it | A server, measured | A worker, measured | Clock, measured |")
    print("|---|---|---|---|---|---|")
    for hidden in ([16], [512, 256]):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            job = write_job(folder, hidden)
            arguments = [str(command), "train", "job.toml", "--out", "run", "--threads", "1"]
            arguments += ["--workers", str(job.workers), "--servers", str(job.servers)]
            with (
                (folder / "output").open("w") as log,
                subprocess.Popen(arguments, cwd=folder, stdout=log, stderr=log) as process,
            ):
                try:
                    first = sample(process, folder / "run", 20)
                    last = sample(process, folder / "run", 20 + steps)
                finally:
                    process.terminate()
        a_step = {key: (last[key] - first[key]) / (last["step"] - first["step"]) for key in first}
        seconds = [
            sum(job.server_seconds(costs).values()),
            sum(job.server_seconds(costs, "lone message").values()),
            a_step["pserver"] / job.servers,
            a_step["worker"] / job.workers,
            a_step["clock"],
        ]
        cells = " | ".join(f"{each * 1e3:.1f}" for each in seconds)
        print(f"| {job.dense_bytes / 1000:.0f} kB of dense parameters | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=50, help="timed in each real job")
    parser.add_argument("--programs", type=Path, default=CHECKOUT / "build/bin")
    options = parser.parse_args()

    costs = measure_costs(options.programs / "bench_costs", options.rounds)
    print_model(costs)
    check_model(options.programs.resolve() / "oarlock", costs, options.steps)


if __name__ == "__main__":
    main()
