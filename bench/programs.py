"""Runs the benchmark's programs: Oarlock, its peers and its limits."""

import json
import os
import select
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

HERE = Path(__file__).resolve().parent
DEADLINE_SECONDS = 900  # Only a hang comes near it.
FBGEMM = "fbgemm-gpu-cpu"
OUR_AVX2 = {"OARLOCK_MAX_ISA": "avx2"}
OTHERS_AVX2 = {
    "DNNL_MAX_CPU_ISA": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
PEER_VARIABLES = {
    "PYTHONPATH": str(HERE),
    # Without huge pages, PyTorch spends much of a large step in faults on its fresh gradients.
    "THP_MEM_ALLOC_ENABLE": "1",
}

Words = Sequence[object]


class Unavailable(Exception):
    """This machine cannot give a figure. The text says why."""


class Failed(Exception):
    """A program ended badly."""


def last_words(log: IO[str]) -> str:
    log.seek(0)
    lines = [line.strip() for line in log if line.strip()]
    errors = [line for line in lines if "error" in line.lower()]
    return (errors or lines or ["no message"])[-1][:300]


def run_together(commands: Sequence[Words], variables: Mapping[str, str]) -> str:
    """The first one's output. If one fails the rest are killed, since they would wait for it."""
    with ExitStack() as stack:
        output = stack.enter_context(tempfile.TemporaryFile("w+"))
        running: dict[subprocess.Popen[bytes], tuple[str, IO[str]]] = {}
        for command in commands:
            words = [str(word) for word in command]
            name = Path(words[0]).name
            log = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            try:
                process = subprocess.Popen(
                    words,
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=log if running else output,
                    stderr=log,
                )
            except OSError as error:
                raise Failed(f"{words[0]}: {error.strerror}") from None
            stack.enter_context(process)
            stack.callback(process.kill)
            running[process] = name, log

        deadline = time.monotonic() + DEADLINE_SECONDS
        while running:
            if not (ended := wait_for_any(list(running), deadline)):
                raise Failed(f"no result within {DEADLINE_SECONDS} s")
            name, errors = running.pop(ended)
            if ended.returncode != 0:
                raise Failed(f"{name} ended with {ended.returncode}: {last_words(errors)}")
        output.seek(0)
        return output.read()


def wait_for_any(
    processes: list[subprocess.Popen[bytes]], deadline: float
) -> subprocess.Popen[bytes] | None:
    """Without polling, which would take time from the cores and blur a process's wall time."""
    with ExitStack() as stack:
        handles = {os.pidfd_open(process.pid): process for process in processes}
        for handle in handles:
            stack.callback(os.close, handle)
        ready, _, _ = select.select(list(handles), [], [], max(0, deadline - time.monotonic()))
        if not ready:
            return None
        handles[ready[0]].wait()
        return handles[ready[0]]


def run(*words: object, variables: Mapping[str, str] | None = None) -> str:
    return run_together([words], variables or {})


def overrides(settings: Mapping[str, object]) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


@dataclass(frozen=True)
class Programs:
    """Every program inherits this process's cores."""

    binaries: Path
    peer_venv: Path
    scratch: Path
    cores: int
    avx2: bool
    quick: bool

    @property
    def our_variables(self) -> dict[str, str]:
        return OUR_AVX2 if self.avx2 else {}

    def other_variables(self, threads: int) -> dict[str, str]:
        return {"OMP_NUM_THREADS": str(threads), **(OTHERS_AVX2 if self.avx2 else {})}

    @property
    def run_folder(self) -> Path:
        return self.scratch / "run"

    def new_run(self) -> Path:
        shutil.rmtree(self.run_folder, ignore_errors=True)
        return self.run_folder

    def oarlock(self, *words: object) -> str:
        return run(self.binaries / "oarlock", *words, variables=self.our_variables)

    def train(self, job: Path, settings: Mapping[str, object], workers: int = 0) -> Any:
        """Without workers in one process, and otherwise with one server."""
        layout = ["--workers", workers, "--servers", 1] if workers else ["--threads", self.cores]
        words = [job, "--out", self.new_run(), *layout, *overrides(settings)]
        return json.loads(self.oarlock("train", *words, "--json"))

    def products(self, *words: object) -> float:
        """Seconds for a step."""
        variables = self.other_variables(self.cores)
        return float(run(self.binaries / "products", *words, variables=variables))

    def exchange(self, *words: object) -> dict[str, float]:
        output = run(self.binaries / "bench_exchange", *words, variables=self.our_variables)
        return dict(json.loads(output))

    def python(self, package: str) -> Path:
        """The one that has this peer. The tests need PyTorch too, so it is in our own."""
        if package == "torch":
            return Path(sys.executable)
        # FBGEMM has no release for the PyTorch of the tests, so it has an environment to itself.
        venv = self.peer_venv.with_name("fbgemm-venv") if package == FBGEMM else self.peer_venv
        log = venv / f"{package}.failed"
        if log.exists():
            with log.open(errors="replace") as file:
                raise Unavailable(f"pip could not install {package}: {last_words(file)}")
        if not (venv / "bin/python").exists():
            raise Unavailable(f"there is no {venv}; scripts/bench makes it")
        return venv / "bin/python"

    def peer(self, *commands: Words) -> str:
        """Its processes share out the cores."""
        threads = max(1, self.cores // len(commands))
        return run_together(commands, PEER_VARIABLES | self.other_variables(threads))

    def version(self, package: str) -> str:
        script = f"import importlib.metadata as m; print(m.version({package!r}))"
        try:
            return run(self.python(package), "-c", script).strip()
        except (Unavailable, Failed) as error:
            return f"missing ({error})"
