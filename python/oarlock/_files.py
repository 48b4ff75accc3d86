"""Writes a file whole or not at all, and as private as the files that it is made from."""

import glob
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from oarlock import _core
from oarlock.errors import Error, InputError

PARTIAL_SUFFIX = ".oarlock-partial"


def files_of(source: object) -> list[Path]:
    """The files that a model is read from: of a run, a checkpoint, a folder or a single file."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if not isinstance(name, str | os.PathLike):
        return []
    path = Path(name).absolute()
    pattern = "checkpoints/step-*/*" if (path / "checkpoints").is_dir() else "*"
    # Unlike Path.glob, this passes over a checkpoint that another process has just replaced.
    return [path, *(path / name for name in glob.glob(pattern, root_dir=path))]


@contextmanager
def replacing(file: str | os.PathLike[str], sources: Sequence[Path]) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only once it is complete.

    Nobody may read it who cannot read `sources`, or the file that it replaces.
    """
    _core.refuse_url(file)
    path = Path(file)
    mode = 0o666 & _core.permissions_from([*sources, path], path.parent)
    partial = path.parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(
                partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)
            ) as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (FileExistsError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from error
