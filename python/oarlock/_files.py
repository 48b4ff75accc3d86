"""Writes a file whole or not at all, and as private as the files that it is made from."""

import glob
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock.errors import Error, InputError

PARTIAL_SUFFIX = ".oarlock-partial"  # As in common/core/partial_file.cc.


def absolute(path: str | os.PathLike[str]) -> Path:
    """pathlib joins the two slashes of a URL, and the native code takes it either way."""
    return Path(path) if _core.is_url(path) else Path(path).absolute()


def files_of(source: object) -> list[Path]:
    """The files that a model is read from: of a run, a checkpoint, a folder or a single file."""
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if not isinstance(name, str | os.PathLike):
        return []
    path = absolute(name)
    if _core.is_url(path):
        return [path]
    pattern = "checkpoints/step-*/*" if (path / "checkpoints").is_dir() else "*"
    # Unlike Path.glob, this passes over a checkpoint that another process has just replaced.
    return [path, *(path / name for name in glob.glob(pattern, root_dir=path))]


class _Stream(io.RawIOBase):
    def __init__(self, writer: _core.FileWriter) -> None:
        self._writer: _core.FileWriter | None = writer

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        assert self._writer is not None
        whole = bytes(data)
        self._writer.append(whole)
        return len(whole)

    def commit(self) -> None:
        assert self._writer is not None
        self._writer.commit()

    def close(self) -> None:
        self._writer = None  # Without a commit, this removes what was written.
        super().close()


@contextmanager
def replacing(file: str | os.PathLike[str], sources: Sequence[Path]) -> Iterator[io.RawIOBase]:
    """Opens a file that takes the place of `path` only once it is complete.

    Nobody may read it who cannot read `sources`, or the file that it replaces.
    """
    _core.refuse_unknown_url(file)
    path = Path(file)
    try:
        if not _core.is_url(path):
            path.parent.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from error
    with _Stream(_core.FileWriter(path, list(sources))) as stream:
        yield stream
        stream.commit()
