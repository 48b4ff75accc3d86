"""Runs the oarlock command in a scratch folder, as a user would."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("OARLOCK", CHECKOUT / "build/bin/oarlock")).resolve()
DEADLINE = int(os.environ.get("OARLOCK_DEADLINE", 180))  # Seconds. Only a hang comes near it.
ENDLESS = 10**12  # Steps.
LOCAL = ()


def cluster(workers, servers):
    return ("--workers", workers, "--servers", servers)


def overrides(settings):
    """{"train.steps": 5} as arguments."""
    pairs = (("--set", f"{key}={json.dumps(value)}") for key, value in settings.items())
    return tuple(itertools.chain.from_iterable(pairs))


def steps(count):
    return overrides({"train.steps": count})


def wait_for(condition, what):
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def only_error(stderr):
    errors = [line for line in stderr.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1, stderr
    assert "json.exception" not in errors[0]
    return errors[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def peak_memory(pid):
    """In bytes; 0 if the process has ended."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0


class Background:
    """A command in a session of its own, so that all of its processes can be found."""

    def __init__(self, arguments, folder, name):
        self._out = folder / f"{name}.stdout"
        self._err = folder / f"{name}.stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                arguments, cwd=folder, stdout=out, stderr=err, start_new_session=True
            )
        self.pid = self.process.pid

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()

    def live_pids(self):
        pids = set()
        for path in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                state, _, _, session = (path / "stat").read_bytes().rpartition(b")")[2].split()[:4]
                if int(session) != self.pid:
                    continue
                # A zombie's other threads hold its files and locks until they too have ended.
                if state not in b"ZX" or len(os.listdir(path / "task")) > 1:
                    pids.add(int(path.name))
        return pids

    def wait(self):
        return self.process.wait(DEADLINE)

    def close(self):
        if self.live_pids():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()


class Oarlock:
    def __init__(self, folder):
        self.folder = folder
        self._started = []
        self._numbers = itertools.count()

    def close(self):
        for process in self._started:
            process.close()

    def run(self, *arguments, expect=0, **options):
        """`expect` is the exit status."""
        result = subprocess.run(
            [BINARY, *map(str, arguments)],
            cwd=self.folder,
            capture_output=True,
            text=True,
            errors="backslashreplace",
            timeout=DEADLINE,
            **options,
        )
        assert result.returncode == expect, result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def refused(self, *arguments):
        """The one message of a command that must exit as for bad input."""
        result = self.run(*arguments, expect=2)
        assert result.stdout == ""
        return only_error(result.stderr)

    def train(self, job, run, *arguments):
        return self.json("train", job, "--out", run, *arguments)

    def export(self, model, *options):
        path = self.folder / "export.safetensors"
        path.unlink(missing_ok=True)
        self.run("export", model, "--format", "safetensors", "--out", path, *options)
        return path.read_bytes()

    def trained(self, job, *arguments):
        """The export of a new run."""
        run = f"fresh-{next(self._numbers)}"
        self.train(job, run, *arguments)
        return self.export(run)

    def checkpoints(self, run):
        """Folders by step. Unfinished and set-aside ones have a suffix, and are left out."""
        paths = sorted((self.folder / run / "checkpoints").glob("step-*"))
        return {int(path.name.removeprefix("step-")): path for path in paths if not path.suffix}

    def start(self, *arguments, under=()):
        """`under` is a command that runs the words after it, as env does."""
        name = f"process-{next(self._numbers)}"
        words = [*map(str, under), BINARY, *map(str, arguments)]
        self._started.append(Background(words, self.folder, name))
        return self._started[-1]

    def start_endless(self, job, run, *arguments):
        """Returns once the job has taken a step."""
        process = self.start("train", job, "--out", run, "--json", *steps(ENDLESS), *arguments)
        wait_for(
            lambda: (self.folder / run / "status.json").exists() or process.process.poll(),
            "the job to start",
        )
        self.await_status(process, run, lambda status: status["step"] > 0)
        return process

    def await_status(self, process, run, condition):
        def reached():
            assert process.process.poll() is None, process.stderr
            status = self.json("status", run)
            return status["state"] == "running" and condition(status) and status

        return wait_for(reached, f"the status of {run}")

    def stop(self, process, number=signal.SIGTERM):
        """Returns the step reached."""
        os.kill(process.pid, number)
        assert process.wait() == 128 + number, process.stderr
        return json.loads(process.stdout)["step"]

    def assert_resumes_undisturbed(self, job, run, *layout, settings=()):
        """Takes `run` a little past its newest checkpoint, and compares it with a new run."""
        last = max(self.checkpoints(run))
        length = (*settings, *steps(last + 7))
        result = self.run("train", job, "--out", run, "--resume", *layout, *length)
        assert f"resuming from step {last} " in result.stderr
        assert self.export(run) == self.trained(job, "--threads", 1, *length)
