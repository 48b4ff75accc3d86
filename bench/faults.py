"""Measures what deaths, checkpoints and a slow worker cost a real `oarlock train`."""

import argparse
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from workloads import DEEPFM, ID_COLUMNS, Workload, write_deepfm, write_sweep

CHECKOUT = Path(__file__).resolve().parents[1]
DEADLINE = 300  # Seconds for one job.
Settings = dict[str, object]


@dataclass(frozen=True)
class Size:
    workload: Workload
    deaths: int  # Of each kind.
    saves: int
    fashion_steps: int


FULL = Size(DEEPFM, deaths=3, saves=2, fashion_steps=314)
QUICK = Size(
    replace(DEEPFM, ids=260_000, batch=256, steps=150), deaths=1, saves=1, fashion_steps=30
)


class Job:
    def __init__(self, process: subprocess.Popen[bytes], run: Path) -> None:
        self.process = process
        self.run = run
        self.deadline = time.monotonic() + DEADLINE

    def alive(self) -> bool:
        if time.monotonic() > self.deadline:
            sys.exit(f"gave up on a job after {DEADLINE} s: {self.status()}\n{self.log()}")
        return self.process.poll() is None

    def log(self) -> str:
        return self.run.with_suffix(".log").read_text()

    def status(self) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return dict(json.loads((self.run / "status.json").read_text()))
        return {"step": 0, "settled": False, "nodes": []}

    def sleep(self, seconds: float) -> None:
        if not self.alive():
            sys.exit(f"the job ended early:\n{self.log()}")
        time.sleep(seconds)

    def until(self, condition: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        while not condition(status := self.status()):
            self.sleep(0.01)
        return status

    def pid(self, role: str, rank: int) -> int:
        nodes = self.status()["nodes"]
        return next((n["pid"] for n in nodes if (n["role"], n["rank"]) == (role, rank)), 0)

    def wait_for_pid(self, role: str, rank: int) -> int:
        while not (pid := self.pid(role, rank)):
            self.sleep(0.01)
        return pid


@contextmanager
def training(binary: Path, file: Path, layout: str, settings: Settings) -> Iterator[Job]:
    with tempfile.TemporaryDirectory() as name:
        run = Path(name) / "run"
        command = [str(binary), "train", str(file), "--out", str(run), "--json", *layout.split()]
        for key, value in settings.items():
            command += ["--set", f"{key}={json.dumps(value)}"]
        with run.with_suffix(".log").open("w") as log:
            process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )
        with process:
            try:
                yield Job(process, run)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


@dataclass(frozen=True)
class Death:
    standstill: float  # The longest time in which the job reached no new step.
    whole_after: float
    replayed: int


def watch_death(job: Job, role: str | None) -> Death:
    """Kills rank 1 of `role`, or nobody, and watches until the job has been whole for a second."""
    victim = job.pid(role, 1) if role else 0
    before = job.status()
    furthest = before["step"]
    start = time.monotonic()
    if victim:
        os.kill(victim, signal.SIGKILL)
    rises, whole, replayed = [start], 0.0, 0
    while not whole or rises[-1] < whole + 1:
        job.sleep(0.005)
        status, now = job.status(), time.monotonic()
        replayed = max(replayed, furthest - status["step"])
        if status["step"] > furthest:
            furthest = status["step"]
            rises.append(now)
        if not whole and status["settled"] and all(n["pid"] != victim for n in status["nodes"]):
            whole = now
    return Death(max(b - a for a, b in pairwise(rises)), whole - start, replayed)


def deaths(binary: Path, folder: Path, size: Size) -> None:
    period = size.workload.steps // 3
    print(
        f"Deaths: DeepFM on 2 workers and 2 shards, median (least to most) of {size.deaths}.\n"
        "  Steps are seen through status.json, which is up to 0.1 s behind: see 'nobody'."
    )
    cases: dict[int, dict[str, str | None]] = {
        1: {"nobody": None, "a worker": "worker", "a server": "pserver"},
        2: {"a replicated server": "pserver"},
    }
    for replicas, victims in cases.items():
        layout = f"--workers 2 --servers 2 --replicas {replicas}"
        settings: Settings = {"train.steps": 10**9, "checkpoint.every_steps": period}
        with training(binary, folder / "deepfm.toml", layout, settings) as job:
            job.until(lambda status: status["step"] > period and status["settled"])
            for name, role in victims.items():
                seen = [watch_death(job, role) for _ in range(size.deaths)]
                line = f"  {name:<20} no new step for {spread([d.standstill for d in seen])}"
                if role:
                    line += f"; whole after {spread([d.whole_after for d in seen])}"
                if replayed := [d.replayed for d in seen if d.replayed]:
                    line += f"; replayed {replayed} steps, saving every {period}"
                print(line, flush=True)


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


@dataclass(frozen=True)
class Stretch:
    seconds: float
    steps: int
    longest_pause: float


def watch_worker(job: Job, done: Callable[[int], bool]) -> Stretch:
    """A pause is a time in which the worker computes for under half a millisecond."""
    clock = Path(f"/proc/{job.pid('worker', 0)}/schedstat")
    first = step = job.status()["step"]
    start = since = time.monotonic()
    computed, longest = 0, 0.0
    while not done(step):
        for _ in range(5):
            job.sleep(0.002)
            nanoseconds, now = int(clock.read_text().split()[0]), time.monotonic()
            longest = max(longest, now - since)
            if nanoseconds - computed > 500_000:
                computed, since = nanoseconds, now
        step = job.status()["step"]
    return Stretch(time.monotonic() - start, step - first, longest)


def watch_save(job: Job, step: int, lead: int) -> None:
    checkpoints = job.run / "checkpoints"
    finished = checkpoints / f"step-{step:09}"
    job.until(lambda status: status["step"] >= step - lead)
    server = job.pid("pserver", 0)
    Path(f"/proc/{server}/clear_refs").write_text("5")  # Forgets the peak so far.
    # The snapshot comes before the file and before the report of its step, so stop well short.
    calm = watch_worker(job, lambda now: now >= step - lead // 4)
    if calm.steps == 0:
        sys.exit(f"the save before that of step {step} lasted too long to time a step without one")
    before = peak_bytes(server)
    began: list[float] = []

    def committed(_: int) -> bool:
        if not began and (any(checkpoints.glob("parts.tmp/*")) or finished.exists()):
            began.append(time.monotonic())
        return finished.exists()

    saving = watch_worker(job, committed)
    writing = max(time.monotonic() - began[0], 0.01)
    extra = peak_bytes(server) - before
    step_time = calm.seconds / calm.steps
    lost = saving.seconds - saving.steps * step_time
    size = sum(path.stat().st_size for path in finished.iterdir())
    print(
        f"  step {step}: {size / 1e6:.0f} MB in {writing:.2f} s\n"
        f"    longest pause {1000 * saving.longest_pause:.0f} ms,"
        f" {saving.longest_pause / writing:.1%} of that"
        f" (without a save: {1000 * calm.longest_pause:.0f} ms)\n"
        f"    steps lost in all: {lost / step_time:.0f} of {1000 * step_time:.1f} ms each,"
        f" {lost / writing:.0%} of that time\n"
        f"    the server's peak memory: {before / 1e6:.0f} MB and {extra / 1e6:.0f} more,"
        f" {extra / before:.1%}",
        flush=True,
    )


def checkpoint(binary: Path, folder: Path, size: Size) -> None:
    workload = size.workload
    share = write_sweep(workload, folder)
    # Long enough that a save ends well before the next, even where steps are quick.
    period = share // workload.batch + 6 * workload.steps
    # The sweep must not come round again before the last save has ended.
    passes = (size.saves + 1) * period // workload.steps
    settings: Settings = {
        "data.train": [str(folder / name) for name in ["sweep.tsv", *["clicks.tsv"] * passes]],
        "data.shuffle_buffer": 0,
        "train.steps": 10**9,
        "checkpoint.every_steps": period,
    }
    print(
        f"Checkpoints: DeepFM with {share * ID_COLUMNS:,} ids, on 1 worker and 1 server.\n"
        "  Pauses are from the worker's CPU time, read every 2 ms; lost time is good to 0.1 s."
    )
    with training(binary, folder / "deepfm.toml", "--workers 1 --servers 1", settings) as job:
        for save in range(1, size.saves + 1):
            watch_save(job, save * period, workload.steps)


def slow_worker(binary: Path, folder: Path, size: Size) -> None:
    stopped, running = 0.04, 0.01
    print(
        f"A slow worker: Fashion-MNIST, {size.fashion_steps} steps of 3 slices on 3 workers.\n"
        f"  One is stopped for {1000 * stopped:.0f} ms in every {1000 * (stopped + running):.0f}."
    )
    common: Settings = {"train.batch": 384, "train.slices": 3, "train.steps": size.fashion_steps}
    common["data.cache"] = str(folder / "fashion-cache")
    modes: dict[str, Settings] = {
        "sync": {},
        "sync, with a spare": {"cluster.spares": 1},
        "async": {"train.mode": "async"},
        "async, staleness 8": {"train.mode": "async", "train.staleness": 8},
        "async, staleness 1": {"train.mode": "async", "train.staleness": 1},
    }
    file = CHECKOUT / "examples" / "fashion_mnist.toml"
    for name, mode in modes.items():
        line = f"  {name:<20}"
        layout = f"--workers {4 if 'cluster.spares' in mode else 3} --servers 1"
        for slowed in (False, True):
            with training(binary, file, layout, common | mode) as job:
                # By a descriptor, which cannot come to mean another process once this one ends.
                victim = os.pidfd_open(job.wait_for_pid("worker", 2))
                while job.alive():
                    for number, seconds in ((signal.SIGSTOP, stopped), (signal.SIGCONT, running)):
                        with suppress(ProcessLookupError):
                            signal.pidfd_send_signal(victim, number if slowed else 0)
                        time.sleep(seconds)
                os.close(victim)
                output, _ = job.process.communicate()
                if job.process.returncode != 0:
                    sys.exit(f"the job failed:\n{job.log()}")
            result = json.loads(output)
            line += (
                f" {'slowed' if slowed else 'even'}: {result['samples_per_second']:6.0f} samples/s,"
                f" accuracy {result['valid']['accuracy']:.4f};"
            )
        print(line.rstrip(";"), flush=True)


def main() -> None:
    parts = {"deaths": deaths, "checkpoint": checkpoint, "slow": slow_worker}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(parts))
    parser.add_argument("--quick", action="store_true", help="only to see that it works")
    parser.add_argument("--binaries", type=Path, default=CHECKOUT / "build" / "bin")
    arguments = parser.parse_args()
    size = QUICK if arguments.quick else FULL
    with tempfile.TemporaryDirectory() as name:
        if arguments.only != "slow":
            write_deepfm(size.workload, Path(name))
        for part in [arguments.only] if arguments.only else parts:
            parts[part](arguments.binaries / "oarlock", Path(name), size)


if __name__ == "__main__":
    main()
