"""Reads files and archives, with errors that say where."""

import io
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TypeAlias

from .. import _core
from ..errors import InputError

StrPath: TypeAlias = str | os.PathLike[str]
File: TypeAlias = StrPath | IO[bytes] | io.BufferedIOBase | io.RawIOBase

_CHUNK = 1 << 20


@contextmanager
def located(where: object) -> Iterator[None]:
    """Starts the message of any failure to read with `where`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"{where}: {error.strerror or error}") from error


def describe(file: File) -> str:
    """What to call a path or a file object in a message."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    return os.fspath(name) if name and isinstance(name, str | os.PathLike) else "the archive"


def read_all(file: File) -> bytes:
    """The content of a path, or the rest of a binary file object."""
    if isinstance(file, str | os.PathLike):
        return _core.read_file(file) if _core.is_url(file) else Path(file).read_bytes()
    check_binary(file, "read")
    return file.read() or b""


def check_binary(file: object, method: str) -> None:
    """Refuses anything but a binary file object that has `method`."""
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise InputError(f"expected a path or a binary file object, not {type(file).__name__}")


def read_tar(data: bytes) -> tuple[dict[str, bytes], str]:
    """The files of a tar, compressed or not, and its top folder with a final "/", or ""."""
    members: dict[str, bytes] = {}
    top = ""
    where = "not a tar archive, or a damaged one"
    try:
        with tarfile.open(fileobj=io.BytesIO(data), encoding="utf-8") as tar:
            for index, member in enumerate(tar):
                where = f"cut or damaged at or after member {member.name!r}"
                if member.isdir():
                    top = member.name.removeprefix("./") + "/" if index == 0 else top
                    continue
                name = member.name.removeprefix("./")
                if name in members:
                    raise InputError(f"member {name!r} appears twice")
                if not member.isfile() or member.issparse() or member.size < 0:
                    raise InputError(f"member {name!r} is not a plain file")
                content = tar.extractfile(member)
                assert content is not None
                members[name] = b"".join(_chunks(content))
            # tarfile takes a bad header for the end. Reading on also checks gzip's checksum.
            rest: IO[bytes] = tar.fileobj  # type: ignore[assignment]
            rest.seek(tar.offset)
            if any(chunk.strip(b"\0") for chunk in _chunks(rest)):
                raise InputError(where)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Each decompressor has its own, and all read from memory.
        raise InputError(where) from error
    return members, top if all(name.startswith(top) for name in members) else ""


def _chunks(stream: IO[bytes]) -> Iterator[bytes]:
    # A single read would allocate whatever size a damaged header claims.
    while chunk := stream.read(_CHUNK):
        yield chunk
