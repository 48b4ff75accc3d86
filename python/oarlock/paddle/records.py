"""Fluid's tensor record, in its current layout and in that of late 2017."""

import struct
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .protobuf import Message, field

_DATA_TYPE, _DIMS = 1, 2
_FLOAT32, _BFLOAT16 = 5, 22
_DTYPES = {
    0: "?",
    1: "<i2",
    2: "<i4",
    3: "<i8",
    4: "<f2",
    _FLOAT32: "<f4",
    6: "<f8",
    19: "<u8",
    20: "u1",
    21: "i1",
    _BFLOAT16: "<u2",
}
_UNSUPPORTED = {23: "complex64", 24: "complex128"}


def resembles_record(head: bytes) -> bool:
    """Whether a file that starts with `head` is a record, if perhaps a cut or damaged one."""
    return not any(head[:4]) or head[4:16] == bytes(12)


def encode(array: NDArray[np.float32]) -> bytes:
    """One record in the current layout, without LoD levels."""
    desc = field(_DATA_TYPE, _FLOAT32) + b"".join(field(_DIMS, dim) for dim in array.shape)
    header = struct.pack("<IQIi", 0, 0, 0, len(desc))
    return header + desc + array.astype("<f4", copy=False).tobytes()


def decode(data: bytes) -> NDArray[np.float32]:
    """The tensor of a file that holds exactly one record."""
    cursor = _Cursor(data)
    array = _record(cursor)
    if cursor.left:
        raise InputError(f"{cursor.left} bytes follow the tensor")
    return array


def decode_all(data: bytes) -> list[NDArray[np.float32]]:
    """The tensors of a file of one or more records."""
    cursor = _Cursor(data)
    arrays = [_record(cursor)]
    while cursor.left:
        arrays.append(_record(cursor))
    return arrays


class _Cursor:
    """Checks every length against what is left before anything is allocated."""

    def __init__(self, data: bytes) -> None:
        self.data = memoryview(data)
        self.at = 0

    @property
    def left(self) -> int:
        return len(self.data) - self.at

    def take(self, size: int, what: str) -> memoryview:
        if size > self.left:
            raise InputError(
                f"cut or damaged at byte {self.at}: {what} needs {size} bytes, {self.left} are left"
            )
        self.at += size
        return self.data[self.at - size : self.at]

    def unsigned(self, size: int, what: str) -> int:
        return int.from_bytes(self.take(size, what), "little")


def _record(cursor: _Cursor) -> NDArray[np.float32]:
    # Both layouts say version 0. The old one goes on with the descriptor's length and first
    # tag, where the current one has a 64-bit count of LoD levels.
    head = bytes(cursor.data[cursor.at : cursor.at + 9])
    legacy = any(head[4:8]) and head[8:] == b"\x08"
    _version(cursor)
    if not legacy:
        _skip_lod(cursor)
        _version(cursor)
    array = _tensor(cursor)
    if legacy:
        _skip_lod(cursor)
    return array


def _version(cursor: _Cursor) -> None:
    if version := cursor.unsigned(4, "the version"):
        raise InputError(f"expected version 0 at byte {cursor.at - 4}, found {version}")


def _skip_lod(cursor: _Cursor) -> None:
    for _ in range(cursor.unsigned(8, "the number of LoD levels")):
        size = cursor.unsigned(8, "a LoD level's length")
        if size == 0 or size % 8:
            raise InputError(f"damaged at byte {cursor.at - 8}: a LoD level of {size} bytes")
        cursor.take(size, "a LoD level")


def _tensor(cursor: _Cursor) -> NDArray[np.float32]:
    size = cursor.unsigned(4, "the descriptor's length")
    desc = Message(bytes(cursor.take(size, "the descriptor")))
    code, shape = desc.integer(_DATA_TYPE), tuple(desc.integers(_DIMS))
    if code is None:
        raise InputError("the descriptor has no element type")
    if code not in _DTYPES:
        raise InputError(f"element type {_UNSUPPORTED.get(code, code)} is not supported")
    dtype = np.dtype(_DTYPES[code])
    data = cursor.take(prod(shape) * dtype.itemsize, f"a tensor of shape {shape}")
    values: NDArray[Any] = np.frombuffer(data, dtype)
    if code == _BFLOAT16:
        values = (values.astype(np.uint32) << 16).view(np.float32)
    try:
        with np.errstate(over="raise", invalid="ignore"):
            return values.astype(np.float32).reshape(shape)
    except FloatingPointError:
        raise InputError("a value is too large for float32") from None
    except ValueError as error:
        raise InputError(f"shape {shape} is not supported: {error}") from None
