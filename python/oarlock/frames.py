"""Trains a job file's model from Python, on files, pandas frames or Arrow tables."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oarlock._files import absolute
from oarlock._frame_files import FrameFiles
from oarlock._settings import overrides
from oarlock.errors import Error, InputError

_COMMAND = Path(__file__).parent / "bin" / "oarlock"
_BAD_INPUT = 2
_LONGEST_ARGUMENT = 128 * 1024 - 1  # What Linux allows for one argument of a command.

_Path = str | os.PathLike[str]


def train(
    job: _Path,
    out: _Path,
    *,
    train: object = None,
    valid: object = None,
    workers: int | None = None,
    servers: int | None = None,
    resume: bool = False,
    init_from: _Path | None = None,
    last: bool = False,
    replay: _Path | None = None,
    set: Mapping[str, object] | None = None,
) -> dict[str, Any]:
    """Runs `oarlock train`, and returns what it prints with `--json`. Its log goes to stderr.

    `train` and `valid` replace the job's files. Each is a path, a list of paths, a pandas frame,
    or anything else that `pyarrow.table` takes. `set` overrides keys: `{"optimizer.lr": 0.1}`.
    `last` starts from the newest checkpoint of `init_from`, and not from its best. `replay` names
    a run that has followed a stream, whose steps are then made again.
    A KeyboardInterrupt is raised again once the job has checkpointed.
    """
    settings = dict(set or {})
    frames = None
    for name, rows in (("train", train), ("valid", valid)):
        if _names_files(rows):
            settings[f"data.{name}"] = rows
        elif rows is not None:
            frames = frames or FrameFiles(Path(job), Path(out), settings, resume)
            settings[f"data.{name}"] = frames.store(rows, name)
            if name == "train":
                settings["data.format"] = "parquet"
    if valid is not None:
        settings.setdefault("data.valid_fraction", 0)

    options = {"out": out, "workers": workers, "servers": servers, "init-from": init_from}
    options["replay"] = replay
    arguments = ["train", str(absolute(job)), "--json"]
    arguments += [flag for flag, given in (("--resume", resume), ("--last", last)) if given]
    for option, value in options.items():
        if value is not None:
            arguments += [f"--{option}", str(value)]
    for text in overrides(settings):
        if len(os.fsencode(text)) > _LONGEST_ARGUMENT:
            raise InputError(
                f"{text.partition('=')[0][:60]} passes the limit of {_LONGEST_ARGUMENT} bytes for "
                "a key that is given here; put it in the job file, or name files by a pattern"
            )
        arguments += ["--set", text]
    result: dict[str, Any] = json.loads(_run(arguments))
    return result


def _names_files(rows: object) -> bool:
    items = rows if isinstance(rows, list | tuple) else [rows]
    return all(isinstance(item, str | os.PathLike) for item in items)


def _run(arguments: list[str]) -> str:
    """The command's output. Its log is copied to sys.stderr, where a notebook can show it."""
    with subprocess.Popen(
        [_COMMAND, *arguments],
        env={"OARLOCK_PYTHON": sys.executable, **os.environ, "OARLOCK_CALLER": "python"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        assert process.stdout and process.stderr
        message = ""
        try:
            for line in process.stderr:
                if line.startswith("error: "):
                    message = line.removeprefix("error: ").rstrip()
                else:
                    sys.stderr.write(line)
        except BaseException:
            process.send_signal(signal.SIGINT)
            sys.stderr.write(process.communicate()[1])
            raise
        output: str = process.stdout.read()
    if process.returncode != 0:
        kind = InputError if process.returncode == _BAD_INPUT else Error
        raise kind(message or f"oarlock train ended with status {process.returncode}")
    return output
