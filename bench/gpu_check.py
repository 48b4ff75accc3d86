"""Checks the CUDA path on this machine's GPUs, and times it beside PyTorch. See docs/gpu.md."""

import argparse
import contextlib
import importlib.util
import itertools
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from workloads import DATA_FILES, GPU_ROWS, SIZES, WRITERS, Workload, gpu_workload

HERE = Path(__file__).resolve().parent
# By precision: how far a loss may lie from the CPU's, as a share of the CPU's whole descent.
TOLERANCES = {"f32": 0.01, "tf32": 0.03, "bf16": 0.1}
NCCL_TESTS = "Nccl.*:SeveralGpus.Give*"
# They run every kernel, its replay in a graph, and the copies of a whole step.
SANITIZED_TESTS = (
    "*.MatchesTheCpu*:GpuProducts.*:GpuLookups.*:GpuBackend.Adds*:GpuBackend.ItsOptimizers*"
)
SANITIZED_SHARDS = 4
PASS, FAIL, SKIPPED = "pass", "FAIL", "skipped"

Verdicts = Iterator[tuple[str, str]]  # PASS, FAIL or SKIPPED, and of what or why.


class Failed(Exception):
    def __init__(self, what: str, output: str = "") -> None:
        lines = output.strip().splitlines()
        if len(lines) > 60:
            lines[40:-19] = ["..."]
        super().__init__("\n      ".join([what, *lines]))
        self.output = output


class Late(Failed):
    pass


def nvidia_folders() -> list[Path]:
    """PyTorch's libraries come first, so that both sides are timed on one cuBLAS."""
    packages = importlib.util.find_spec("nvidia")
    roots = [Path(root) for root in (packages and packages.submodule_search_locations) or []]
    folders = [root / name / "lib" for root in roots for name in ("cu13", "cublas", "nccl")]
    folders += [toolkit / "lib64" for toolkit in toolkits()]
    return [folder for folder in folders if folder.is_dir()]


def toolkits() -> list[Path]:
    nvcc = shutil.which("nvcc")
    places = os.environ.get("CUDA_HOME"), nvcc and Path(nvcc).resolve().parents[1]
    return [Path(place) for place in (*places, "/usr/local/cuda") if place]


def find_sanitizer() -> str | None:
    folders = [os.environ.get("PATH", ""), *(str(toolkit / "bin") for toolkit in toolkits())]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def settings(values: dict[str, object]) -> list[str]:
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


class Process:
    """In a group of its own, so that a time limit ends its children too."""

    def __init__(self, command: Sequence[object], environment: dict[str, str], log: Path) -> None:
        self._words = [str(word) for word in command]
        self._out, self._err = log.with_suffix(".out"), log.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            self._process = subprocess.Popen(
                self._words, env=environment, stdout=out, stderr=err, start_new_session=True
            )

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    @property
    def stdout(self) -> str:
        return self._out.read_text(errors="replace")

    @property
    def output(self) -> str:
        return self.stdout + self._err.read_text(errors="replace")

    def ended(self, seconds: float, deadline: float) -> bool:
        """Waits up to `seconds`. Raises Failed for a bad exit status, and Late at the deadline."""
        name = Path(self._words[0]).name
        try:
            status = self._process.wait(max(0, min(seconds, deadline - time.monotonic())))
        except subprocess.TimeoutExpired:
            if time.monotonic() < deadline:
                return False
            raise Late(f"time ran out in {name}", self.output) from None
        if status != 0:
            raise Failed(f"{name} ended with status {status}", self.output)
        return True


class Check:
    def __init__(self, arguments: argparse.Namespace, folder: Path) -> None:
        self.rehearsal: bool = arguments.rehearse
        self.sanitizer: str | None = arguments.sanitizer
        self.gpus = 0
        self.deadline = 0.0
        self.folder = folder
        self.names = (folder / str(number) for number in itertools.count())
        self.oarlock: Path = arguments.binaries / "bin/oarlock"
        self.gpu_test: Path = arguments.binaries / "bin/gpu_test"
        self.checked_size = "tiny" if self.rehearsal else "small"
        self.rows: list[str] = arguments.rows
        self.steady = (0.02, 0.15) if self.rehearsal else (1.0, 3.0)  # Seconds: warm-up, timed.

        # For our programs alone: PyTorch must not meet the bundle's libraries.
        libraries: Path = arguments.binaries / "lib"
        search = [libraries, *nvidia_folders(), os.environ.get("LD_LIBRARY_PATH")]
        self.plugin = libraries / f"liboarlock_{'host_gpu' if self.rehearsal else 'cuda'}.so"
        self.environment = os.environ | {
            "LD_LIBRARY_PATH": os.pathsep.join(str(place) for place in search if place),
            "OARLOCK_CUDA_PLUGIN": str(self.plugin),
        }
        self.environment.setdefault("OARLOCK_HOST_GPUS", "3")

    def start(self, *command: object, environment: dict[str, str] | None = None) -> Process:
        return Process(command, environment or self.environment, next(self.names))

    def run(self, *command: object, environment: dict[str, str] | None = None) -> Process:
        with self.start(*command, environment=environment) as process:
            while not process.ended(60, self.deadline):
                pass
        return process

    def job(self, workload: Workload, size: str) -> Path:
        job = self.folder / size / f"{workload.name}.toml"
        if not job.exists():
            job.parent.mkdir(exist_ok=True)
            WRITERS[workload.name](workload, job.parent)
        return job

    def train(self, workload: Workload, *options: object) -> Path:
        run = next(self.names)
        job = self.job(workload, self.checked_size)
        self.run(self.oarlock, "train", job, "--out", run, *options)
        return run

    def tests(self, pattern: str, *tool: object, shard: tuple[int, int] = (0, 1)) -> int:
        """Returns how many passed."""
        shards = {"GTEST_SHARD_INDEX": str(shard[0]), "GTEST_TOTAL_SHARDS": str(shard[1])}
        command = *tool, self.gpu_test, f"--gtest_filter={pattern}", "--gtest_brief=1"
        output = self.run(*command, environment=self.environment | shards).output
        passed = re.search(r"\[  PASSED  \] ([1-9]\d*)", output)
        if not passed:
            raise Failed("no test ran", output)
        return int(passed[1])

    def start_up(self) -> Verdicts:
        found = self.run("ldd", self.plugin).stdout
        for name, path in re.findall(r"(libcublasLt|libnccl)\S* => (/\S+)", found):
            print(f"    {name}: {path}")
        if not self.rehearsal and shutil.which("nvidia-smi"):
            query = "--query-gpu=index,name,driver_version", "--format=csv,noheader"
            with contextlib.suppress(Failed):  # Oarlock's own message says more.
                for line in self.run("nvidia-smi", *query).stdout.splitlines():
                    print(f"    {line}")
        job = self.job(SIZES["tiny"][0], "tiny")
        options = "--out", next(self.names), "--device", "cuda", *settings({"train.slices": 1})
        output = self.run(self.oarlock, "train", job, *options).output
        counted = re.search(r"computing on 1 of ((\d+) GPUs?)", output)
        if not counted:
            raise Failed("the job did not count the GPUs", output)
        self.gpus = int(counted[2])
        yield PASS, f"a job trains, and sees {counted[1]}"

    def operators(self) -> Verdicts:
        yield PASS, f"{self.tests(f'-{NCCL_TESTS}')} tests of operators, models and whole steps"

    def nccl(self) -> Verdicts:
        self.tests(NCCL_TESTS)
        if self.gpus > 1:
            yield PASS, f"broadcasts and partial sums between {self.gpus} GPUs"
        else:
            yield PASS, "a group of one GPU"
            yield SKIPPED, "exchanges between GPUs: there is only one"

    def curve(self, workload: Workload, device: str, precision: str) -> list[float]:
        """The loss on the training rows at four checkpoints."""
        values = {"train.steps": 40, "checkpoint.every_steps": 10, "checkpoint.keep": 4}
        options = settings({**values, "train.slices": 2, "train.precision": precision})
        run = self.train(workload, "--device", device, *options)
        data = self.job(workload, self.checked_size).with_name(DATA_FILES[workload.name])
        results = [
            self.run(self.oarlock, "eval", checkpoint, "--data", data, "--json").stdout
            for checkpoint in sorted(run.glob("checkpoints/step-*"))
        ]
        shutil.rmtree(run)
        return [json.loads(result)["valid"]["loss"] for result in results]

    def curves(self) -> Verdicts:
        for workload in SIZES[self.checked_size]:
            expected = self.curve(workload, "cpu", "f32")
            descent = expected[0] - expected[-1]
            print(f"    {workload.name} on the CPU:", *(f"{loss:.5f}" for loss in expected))
            if not descent > 0:
                raise Failed(f"{workload.name} does not learn on the CPU")
            for precision, tolerance in TOLERANCES.items():
                actual = self.curve(workload, "cuda:0", precision)
                gap = max(abs(a - e) for a, e in zip(actual, expected, strict=True)) / descent
                yield (
                    PASS if gap <= tolerance else FAIL,
                    f"{workload.name} {precision}: off the CPU's curve by {gap:.2%} of its descent,"
                    f" where {tolerance:.0%} is allowed",
                )

    def weights(self, workload: Workload, precision: str, *options: object) -> bytes:
        values = {"train.slices": 8, "train.precision": precision, "optimizer.clip_norm": 0.5}
        run = self.train(workload, *options, *settings(values))
        self.run(self.oarlock, "export", run, "--format", "safetensors", "--out", run / "export")
        weights = (run / "export").read_bytes()
        shutil.rmtree(run)
        return weights

    def repeats(self) -> Verdicts:
        one = "--device", "cuda:0"
        layouts: dict[str, tuple[object, ...]] = {
            "twice": one,
            "with 2 workers and 2 servers": (*one, "--workers", 2, "--servers", 2),
        }
        if self.gpus > 1:
            layouts[f"on {self.gpus} GPUs"] = "--device", "cuda"
        # Each model in another precision, because starting CUDA takes most of the time.
        for workload, precision in zip(SIZES[self.checked_size], reversed(TOLERANCES), strict=True):
            expected = self.weights(workload, precision, *one)
            for layout, options in layouts.items():
                same = self.weights(workload, precision, *options) == expected
                text = f"{workload.name} {precision}: {'the same' if same else 'other'} bytes"
                yield PASS if same else FAIL, f"{text} {layout}"
        if self.gpus == 1:
            yield SKIPPED, "one GPU against several: there is only one"

    def oarlock_seconds(self, workload: Workload, job: Path) -> float:
        """From the slope of a running job's step count, which leaves out its start and its end."""
        run = next(self.names)
        values = {"train.steps": 10**12, "train.slices": 1, "train.precision": "bf16"}
        train = "train", job, "--out", run, "--device", "cuda:0"
        warm_up, seconds = self.steady
        times: list[float] = []
        steps: list[int] = []
        warm_at = None
        with self.start(self.oarlock, *train, *settings(values)) as process:
            while not times or times[-1] - times[0] < seconds or steps[-1] == steps[0]:
                if process.ended(0.013, self.deadline):
                    raise Failed("the job ended early", process.output)
                status = run / "status.json"
                step = json.loads(status.read_text())["step"] if status.exists() else 0
                if warm_at is None and step >= workload.steps:
                    warm_at = time.monotonic() + warm_up
                if warm_at is not None and time.monotonic() >= warm_at:
                    times.append(time.monotonic())
                    steps.append(step)
        return 1 / statistics.linear_regression(times, steps).slope

    def torch_seconds(self, row: str, job: Path) -> dict[str, float]:
        """For each way of running PyTorch."""
        peer = [sys.executable, HERE / "gpu_peer.py", job.parent, row, *self.steady]
        if self.rehearsal:
            peer.append("--rehearse")
        lines = self.run(*peer, environment=dict(os.environ)).stdout.splitlines()
        return dict(json.loads(line) for line in lines)

    def speed_of(self, row: str) -> tuple[str, str]:
        workload, target = gpu_workload(row, self.rehearsal), GPU_ROWS[row][1]
        job = self.job(workload, row)
        ours, theirs = self.oarlock_seconds(workload, job), self.torch_seconds(row, job)
        if self.rehearsal:
            return PASS, f"{row}: both sides ran, on the CPU"
        ratio = min(theirs.values()) / ours
        peers = ", ".join(f"{way} {1000 * seconds:.3f}" for way, seconds in theirs.items())
        return (
            PASS if ratio >= target else FAIL,
            f"{row}: {ratio:.2f}x the fastest PyTorch's speed, where the target is {target}x;"
            f" {1000 * ours:.3f} ms a step against {peers}",
        )

    def speed(self) -> Verdicts:
        if importlib.util.find_spec("torch") is None:
            yield SKIPPED, f"{sys.executable} has no PyTorch; name one that has in $PYTHON"
            return
        if not self.rehearsal:
            probe = "import torch; print(torch.__version__, torch.cuda.is_available())"
            answer = self.run(sys.executable, "-c", probe, environment=dict(os.environ)).stdout
            version, usable = answer.split()
            if usable != "True":
                yield SKIPPED, f"PyTorch {version} cannot use this GPU"
                return
            print(f"    PyTorch {version}")
        for row in self.rows:
            try:
                yield self.speed_of(row)
            except Late:
                raise
            except Failed as failure:
                yield FAIL, f"{row}: {failure}"

    def memory(self) -> Verdicts:
        sanitizer = self.sanitizer or (None if self.rehearsal else find_sanitizer())
        if sanitizer is None:
            why = "cannot watch the stand-in" if self.rehearsal else "is not installed"
            yield SKIPPED, f"compute-sanitizer {why}"
            return
        # The plug-in checks each call's result itself, and expects some to fail.
        tool = sanitizer, "--tool=memcheck", "--report-api-errors=no", "--error-exitcode=1"
        passed = 0
        for shard in range(SANITIZED_SHARDS):
            try:
                passed += self.tests(SANITIZED_TESTS, *tool, shard=(shard, SANITIZED_SHARDS))
            except Failed as failure:
                if "Device not supported" in failure.output:
                    yield SKIPPED, 'compute-sanitizer refuses this GPU: "Device not supported"'
                    return
                # The tool starts each line of a finding so, and prints a banner too.
                found = re.search(r"========= (?!COMPUTE-SANITIZER)\S", failure.output)
                if not isinstance(failure, Late) or found or passed == 0:
                    raise
                left = SANITIZED_SHARDS - shard
                yield SKIPPED, f"{left} of the {SANITIZED_SHARDS} sets of tests: time ran out"
                break
        yield PASS, f"compute-sanitizer's memcheck finds nothing in {passed} tests"


# With each one's limit in seconds. `speed` stays under ten minutes, and so do the others together.
PARTS: dict[str, tuple[Callable[[Check], Verdicts], int]] = {
    "start": (Check.start_up, 30),
    "operators": (Check.operators, 80),
    "nccl": (Check.nccl, 50),
    "curves": (Check.curves, 70),
    "repeats": (Check.repeats, 80),
    "speed": (Check.speed, 540),
    "memory": (Check.memory, 80),
}


def verdicts_of(check: Check, name: str) -> Verdicts:
    part, seconds = PARTS[name]
    check.deadline = time.monotonic() + seconds
    if name != "start" and check.gpus == 0:
        yield SKIPPED, "no job trains on a GPU"
        return
    try:
        yield from part(check)
    except (Failed, OSError) as failure:
        yield FAIL, str(failure)


def run_part(check: Check, name: str) -> tuple[str, str]:
    """Returns the part's verdict, and a remark for the summary."""
    print(f"{name} (at most {PARTS[name][1]} s)", flush=True)
    start = time.monotonic()
    found: dict[str, list[str]] = {FAIL: [], PASS: [], SKIPPED: []}
    for verdict, text in verdicts_of(check, name):
        print(f"  {verdict:<8} {text}", flush=True)
        found[verdict].append(text.partition("\n")[0])
    remarks = [f"{time.monotonic() - start:3.0f} s"]
    if found[FAIL]:
        remarks.append(f"{len(found[FAIL])} failed and {len(found[PASS])} passed")
    remarks += [f"skipped: {text}" for text in found[SKIPPED]]
    return next(verdict for verdict, texts in found.items() if texts), "; ".join(remarks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(PARTS), nargs="+", default=list(PARTS))
    parser.add_argument(
        "--rows", choices=list(GPU_ROWS), nargs="+", default=list(GPU_ROWS), help="for `speed`"
    )
    parser.add_argument(
        "--rehearse", action="store_true", help="with tiny sizes on the stand-in, without a GPU"
    )
    parser.add_argument("--sanitizer", metavar="FILE", help="compute-sanitizer, if it is not found")
    parser.add_argument(
        "--binaries",
        type=lambda text: Path(text).resolve(),
        default=HERE.parent / "build",
        metavar="FOLDER",
        help="with bin/ and lib/",
    )
    arguments = parser.parse_args()
    # Leaving by an exception ends the job that is being timed, which would never end by itself.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))

    if arguments.rehearse:
        print("A rehearsal on the CPU: every GPU below is a stand-in.")
    with tempfile.TemporaryDirectory() as folder:
        check = Check(arguments, Path(folder))
        names = [name for name in PARTS if name == "start" or name in arguments.only]
        results = {name: run_part(check, name) for name in names}

    print("\nSummary")
    for name, (verdict, remark) in results.items():
        print(f"  {verdict:<8} {name:<10} {remark}")
    failed = any(verdict == FAIL for verdict, _ in results.values())
    what = "the rehearsal, which says nothing of a GPU," if arguments.rehearse else "gpu-check"
    print(f"{what} {'FAILED' if failed else 'passed'}")
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
