"""Measures tables that spill beside those in memory, and checkpoints in S3 beside rclone."""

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
from dataclasses import replace
from pathlib import Path
from typing import Any

from faults import CHECKOUT, Job, Settings, training
from workloads import DEEPFM, ID_COLUMNS, ZIPF, Workload, write_deepfm, write_sweep

sys.path.append(str(CHECKOUT / "tests/support"))
from object_store import Bucket, Store

RCLONE = CHECKOUT / "build/tools/rclone/bin/rclone"
TABLE_OVER_MEMORY = 5


def summary(values: list[float], unit: str = "", digits: int = 2) -> str:
    low, middle, high = (f"{f(values):.{digits}f}" for f in (min, statistics.median, max))
    return f"{middle}{unit} ({low} to {high})"


def proc_number(pid: int, file: str, name: str) -> int:
    return int(re.findall(rf"^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.M)[0])


def drop_from_page_cache(folder: Path) -> None:
    """Starts to write the dirty pages, which a later call then drops."""
    for path in folder.glob("*/*"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def second_epoch(job: Job, steps: int, uncached: Path | None) -> dict[str, Any]:
    """The server's status at its end, with the speed, and the bytes read from the disk."""

    def mark(step: int) -> tuple[float, int, int, dict[str, Any]]:
        while (status := job.status())["step"] < step:
            job.sleep(0.1)
            if uncached:
                drop_from_page_cache(uncached)
        written = (job.run / "status.json").stat().st_mtime
        return written, status["step"], proc_number(job.process.pid, "io", "read_bytes"), status

    (began, first, read_before, _), (ended, last, read, status) = mark(steps), mark(2 * steps)
    node = next(each for each in status["nodes"] if each["role"] == "pserver")
    return dict(node) | {
        "steps_per_second": (last - first) / (ended - began),
        "index_bytes": sum(table["bytes"] for table in status["tables"]) - node["movable_bytes"],
        "read_per_step": (read - read_before) / (last - first),
        "resident": 1024 * proc_number(job.process.pid, "status", "RssAnon"),
    }


def measure_spill(binary: Path, folder: Path, base: Workload, rounds: int) -> None:
    for name, exponent, steps in (("Zipf", ZIPF, 600), ("uniform", 0.0, 100)):
        workload = replace(base, steps=steps)
        write_deepfm(workload, folder, exponent)

        def run(keys: Settings, uncached: Path | None = None, steps: int = steps) -> dict[str, Any]:
            with training(binary, folder / "deepfm.toml", "", keys | {"train.steps": 10**9}) as job:
                return second_epoch(job, steps, uncached)

        seen: dict[str, list[dict[str, Any]]] = {"memory": [], "disk": [], "page cache": []}
        for _ in range(rounds):
            seen["memory"].append(whole := run({}))
            limit = whole["parameter_bytes"] // TABLE_OVER_MEMORY
            keys: Settings = {
                "cluster.server_memory": limit,
                "cluster.spill": str(folder / "spill"),
            }
            seen["disk"].append(run(keys, folder / "spill"))
            seen["page cache"].append(run(keys))
        print(
            f"DeepFM's second epoch on {name} ids: {whole['rows'] // 2:,} ids take"
            f" {whole['parameter_bytes'] / 1e6:.0f} MB, and server_memory is {limit / 1e6:.0f} MB"
        )
        for place, runs in seen.items():
            speeds = [each["steps_per_second"] for each in runs]
            ratios = [
                a / b["steps_per_second"] for a, b in zip(speeds, seen["memory"], strict=True)
            ]
            print(
                f"  from {place:<10}  {statistics.median(speeds) * workload.batch:7.0f} samples/s,"
                f" {summary(ratios, 'x')}; miss rate {runs[-1]['miss_rate']:.1%};"
                f" {runs[-1]['read_per_step'] / 1e6:.2f} MB read a step;"
                f" {runs[-1]['resident'] / 1e6:.0f} MB resident",
                flush=True,
            )
        # An id has a row in two tables, with Adagrad's sums.
        last, id_bytes = seen["disk"][-1], 2 * 4 * (workload.dim + 1)
        ids = last["spilled_rows"] / 2
        print(
            f"  a spilled id: {last['index_bytes'] / ids:.1f} bytes of memory, and"
            f" {last['disk_bytes'] / ids / id_bytes:.2f}x its {id_bytes} bytes on the disk"
        )


def timed(work: Callable[[], object]) -> float:
    began = time.monotonic()
    work()
    return time.monotonic() - began


def wait_until(condition: Callable[[], object], process: subprocess.Popen[bytes]) -> None:
    while not condition():
        if process.poll() is not None and not condition():
            sys.exit("the job ended early")
        time.sleep(0.05)


def child_of(process: subprocess.Popen[bytes], role: str) -> int:
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    found = [pid for pid in children if f"\0{role}\0" in Path(f"/proc/{pid}/cmdline").read_text()]
    return int(found[0]) if found else 0


def longest_pause(pid: int, done: Callable[[], bool]) -> float:
    """As in faults.py. A look at the store, five times a second, is not counted."""
    computed, longest, since = 0, 0.0, time.monotonic()
    while True:
        for _ in range(100):
            time.sleep(0.002)
            nanoseconds = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
            if nanoseconds - computed > 500_000:
                computed, since = nanoseconds, time.monotonic()
            longest = max(longest, time.monotonic() - since)
        if done():
            return longest


class SavingJob:
    """DeepFM on one worker and one server, whose first steps give every id a row."""

    def __init__(self, binary: Path, folder: Path, workload: Workload) -> None:
        write_deepfm(workload, folder)
        self.filled = write_sweep(workload, folder) // workload.batch + 1
        files = [str(folder / name) for name in ["sweep.tsv", *["clicks.tsv"] * 4]]
        self.words = [str(binary), "train", str(folder / "deepfm.toml"), "--workers=1"]
        self.words += ["--servers=1", f"--set=data.train={json.dumps(files)}"]
        self.words += ["--set=data.shuffle_buffer=0", "--set=checkpoint.keep=9"]

    @contextmanager
    def running(self, out: str, steps: int, *more: str) -> Iterator[subprocess.Popen[bytes]]:
        words = [*self.words, "--out", out, "--resume", f"--set=train.steps={steps}", *more]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(words, stdout=quiet, stderr=quiet, start_new_session=True) as process:
            try:
                yield process
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)

    def restore_and_save(self, out: str, saved: Callable[[], int]) -> tuple[float, float]:
        """From the command to its first step, and from SIGTERM to the manifest."""
        began, before = time.monotonic(), saved()
        with self.running(out, 10**9) as process:
            wait_until(lambda: child_of(process, "worker"), process)
            clock = Path(f"/proc/{child_of(process, 'worker')}/schedstat")
            wait_until(lambda: int(clock.read_text().split()[0]) > 150_000_000, process)
            restored = time.monotonic() - began
            process.terminate()
            seconds = timed(lambda: wait_until(lambda: saved() > before, process))
            process.wait()
        return restored, seconds


def measure_s3(binary: Path, folder: Path, workload: Workload, rounds: int, store: Store) -> None:
    job, bucket = SavingJob(binary, folder, workload), Bucket(store)
    local = folder / "run"

    def rclone(source: object, target: object) -> float:
        remote = ":s3,provider=Other,env_auth,no_check_bucket:"
        paths = [str(path).replace("s3://", remote) for path in (source, target)]
        words = [
            str(RCLONE),
            "copyto",
            "--config=",
            "--ignore-times",
            f"--s3-endpoint={store.endpoint}",
        ]
        return timed(
            lambda: subprocess.run([*words, *paths], check=True, stderr=subprocess.DEVNULL)
        )

    def in_s3() -> int:
        return int(max(bucket.checkpoints("run"), default=0))

    def on_disk() -> int:
        return max(int(path.name[5:]) for path in local.glob("checkpoints/step-*[0-9]"))

    for out in (str(local), bucket / "run"):
        with job.running(out, job.filled) as process:
            if process.wait() != 0:
                sys.exit(f"the job in {out} failed")
    part = max(local.glob("checkpoints/*/*"), key=lambda path: path.stat().st_size)
    megabytes = part.stat().st_size / 1e6
    seconds: dict[str, list[float]] = {}
    for _ in range(rounds):
        found = {"rclone up": rclone(part, bucket / "copy")}
        found["rclone down"] = rclone(bucket / "copy", folder / "copy")
        found["restore"], found["save"] = job.restore_and_save(bucket / "run", in_s3)
        found["local restore"], found["local save"] = job.restore_and_save(str(local), on_disk)
        for name, value in found.items():
            seconds.setdefault(name, []).append(value)
    print(
        f"A checkpoint of {megabytes:.0f} MB, with {workload.ids // ID_COLUMNS * ID_COLUMNS:,} ids"
    )
    for name, peer in (("save", "rclone up"), ("restore", "rclone down")):
        ratios = [a / b for a, b in zip(seconds[peer], seconds[name], strict=True)]
        print(
            f"  {name:<8} {summary(seconds[name], ' s', 1)};"
            f" {peer} {summary(seconds[peer], ' s', 1)};"
            f" {summary(ratios, 'x')} its rate; on the local disk"
            f" {summary(seconds['local ' + name], ' s', 1)}",
            flush=True,
        )

    before = in_s3()
    with job.running(bucket / "run", 10**9, "--set=checkpoint.every_seconds=3") as process:
        wait_until(lambda: child_of(process, "worker"), process)
        worker = child_of(process, "worker")
        clock = Path(f"/proc/{worker}/schedstat")
        wait_until(lambda: int(clock.read_text().split()[0]) > 150_000_000, process)
        began = time.monotonic()
        pause = longest_pause(worker, lambda: in_s3() > before)
        print(f"  while training: longest pause {pause:.3f} s in {time.monotonic() - began:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=["spill", "s3"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="a trial, not a measurement")
    parser.add_argument("--binary", type=Path, default=CHECKOUT / "build/bin/oarlock")
    options = parser.parse_args()
    workload = replace(DEEPFM, ids=260_000, batch=256) if options.quick else DEEPFM
    with tempfile.TemporaryDirectory(prefix="oarlock-bench-") as name:
        folder = Path(name)
        if options.only != "s3":
            measure_spill(options.binary, folder, workload, options.rounds)
        if options.only == "spill":
            return
        (folder / "store").mkdir()
        store = Store(folder / "store", volume_megabytes=2000)
        try:
            store.await_start()
            for variable in [each for each in os.environ if each.startswith("AWS_")]:
                del os.environ[variable]
            os.environ.update(store.variables())
            measure_s3(options.binary, folder, workload, options.rounds, store)
        finally:
            store.close()


if __name__ == "__main__":
    main()
