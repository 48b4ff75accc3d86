"""The paddle.v2 tar: for each parameter, a member of values and one that holds its config."""

import gzip
import io
import os
import struct
import tarfile
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._files import replacing
from ..errors import InputError
from . import files
from .protobuf import Message, field

_HEADER = struct.Struct("<IIQ")  # Version, bytes per value, number of values.
_CONFIG_SUFFIX = ".protobuf"
_NAME, _SIZE, _DIMS = 1, 2, 9
# Our own field, which Paddle skips: no dims would otherwise mean [1, size] rather than rank 0.
_IS_SCALAR = 1000


def read(file: files.File) -> dict[str, NDArray[np.float32]]:
    """Every parameter in an archive, in the order of their configs."""
    with files.located(files.describe(file)):
        members, _ = files.read_tar(files.read_all(file))
        arrays: dict[str, NDArray[np.float32]] = {}
        for member in [name for name in members if name.endswith(_CONFIG_SUFFIX)]:
            with files.located(f"member {member!r}"):
                name, shape = _parse_config(members.pop(member))
                if name in arrays:
                    raise InputError(f"parameter {name!r} appears twice")
                if name not in members:
                    raise InputError(f"there is no member {name!r} with its values")
            with files.located(f"member {name!r}"):
                arrays[name] = _parse_values(members.pop(name), shape)
        for name, data in members.items():
            # Paddle writes no end blocks, so this is the only sign of a cut before a config.
            if data.startswith(_HEADER.pack(0, 4, 0)[:8]):
                raise InputError(f"member {name!r} has no {name + _CONFIG_SUFFIX!r}; is it cut?")
        if members and not arrays:
            raise InputError("it holds no v2 parameters; for fluid files, use from_fluid")
        return arrays


def write(
    file: files.File, arrays: Mapping[str, NDArray[np.float32]], sources: Sequence[Path]
) -> None:
    """Writes an archive whose bytes depend only on the parameters. A .gz path is gzipped."""
    for name in arrays:
        if name.endswith(_CONFIG_SUFFIX) or name.startswith("./") or "\0" in name:
            raise InputError(f"a v2 archive cannot hold a parameter named {name!r}")
    if not isinstance(file, str | os.PathLike):
        files.check_binary(file, "write")
        _write_tar(file, arrays)
        return
    with replacing(file, sources) as stream:
        if Path(file).suffix in (".gz", ".tgz"):
            with gzip.GzipFile("", "wb", fileobj=stream, mtime=0) as compressed:
                _write_tar(compressed, arrays)
        else:
            _write_tar(stream, arrays)


def _write_tar(stream: Any, arrays: Mapping[str, NDArray[np.float32]]) -> None:
    with tarfile.open(
        fileobj=stream, mode="w|", format=tarfile.GNU_FORMAT, encoding="utf-8"
    ) as tar:
        for name, array in arrays.items():
            values = _HEADER.pack(0, 4, array.size) + array.astype("<f4", copy=False).tobytes()
            config = field(_NAME, name.encode()) + field(_SIZE, array.size)
            config += b"".join(field(_DIMS, dim) for dim in array.shape) or field(_IS_SCALAR, 1)
            for member, data in ((name, values), (name + _CONFIG_SUFFIX, config)):
                info = tarfile.TarInfo(member)
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))


def _parse_config(data: bytes) -> tuple[str, tuple[int, ...]]:
    config = Message(data)
    name, size, shape = config.text(_NAME), config.integer(_SIZE), tuple(config.integers(_DIMS))
    if not name or size is None:
        raise InputError("the config lacks a name or a size")
    if not shape and not config.integer(_IS_SCALAR):
        shape = (1, size)
    if prod(shape) != size:
        raise InputError(f"dims {shape} do not make the size, {size}")
    return name, shape


def _parse_values(data: bytes, shape: tuple[int, ...]) -> NDArray[np.float32]:
    if len(data) < _HEADER.size:
        raise InputError("it ends inside its header")
    version, width, count = _HEADER.unpack_from(data)
    if version != 0:
        raise InputError(f"format version {version} is not supported, only 0")
    if width != 4:
        raise InputError(f"values of {width} bytes are not supported, only float32")
    if count != prod(shape):
        raise InputError(f"its header counts {count} values, but its config has shape {shape}")
    if len(data) - _HEADER.size != 4 * count:
        raise InputError(f"expected {4 * count} bytes of values, found {len(data) - _HEADER.size}")
    try:
        return np.frombuffer(data, "<f4", offset=_HEADER.size).astype(np.float32).reshape(shape)
    except ValueError as error:
        raise InputError(f"shape {shape} is not supported: {error}") from None
