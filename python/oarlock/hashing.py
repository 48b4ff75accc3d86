"""How values become ids."""

import math
from collections.abc import Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import overload
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from oarlock import _core
from oarlock.errors import InputError


def text_of(value: object) -> str | bytes:
    """What a file would have for `value`. A whole number is its digits, whatever its type."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(timezone.utc).replace(tzinfo=None)
    if isinstance(value, Decimal | date | time):
        # As from Parquet, where the scale or the unit must not change an id.
        text = format(value, "f") if isinstance(value, Decimal) else str(value)
        return text.rstrip("0").rstrip(".") if "." in text else text
    if not isinstance(value, float | np.floating) or math.isnan(value):
        raise InputError(f"an id must be text, bytes or a number, not {value!r}")
    if abs(float(value)) >= 2 ** (np.finfo(type(value)).nmant + 1):
        raise InputError(f"the float {value} is too large to be an exact id; use integers or text")
    return str(int(value)) if value == int(value) else str(value)


def field_text(value: object) -> str | bytes:
    """`text_of`, and a spelling that models read for the types which `hash` does not take."""
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, np.datetime64):
        coarse = np.datetime_data(value.dtype)[0] in ("Y", "M", "W", "h", "m")
        return str(value.astype("datetime64[s]") if coarse else value)
    if isinstance(value, np.timedelta64):
        whole_days, rest = divmod(value, np.timedelta64(1, "D"))
        days = int(whole_days)
        nanos = int(rest.astype("timedelta64[ns]").astype(np.int64))
    elif isinstance(value, timedelta):
        days = value.days
        nanos = value.seconds * 10**9 + value.microseconds * 1000 + getattr(value, "nanoseconds", 0)
    else:
        return text_of(value)
    seconds = nanos // 10**9
    clock = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{int(days)} days {clock}.{nanos % 10**9:09}"


@overload
def hash(values: str | bytes | int | np.integer) -> int: ...  # type: ignore[overload-overlap]
@overload
def hash(values: Iterable[object]) -> NDArray[np.uint64]: ...
def hash(values: object) -> int | NDArray[np.uint64]:
    """The id of a sparse column's value: XXH3 (64 bits, seed 0) of its UTF-8 text.

    A whole number is the same id as its digits. A sequence or an array gives an array of uint64.
    """
    if isinstance(values, np.ndarray):
        return _core.hash([text_of(value) for value in values.flat]).reshape(values.shape)
    if isinstance(values, bytearray | memoryview):
        values = bytes(values)
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        return int(_core.hash([text_of(values)])[0])
    items = values.to_pylist() if hasattr(values, "to_pylist") else values  # From Arrow.
    return _core.hash([text_of(value) for value in items])
