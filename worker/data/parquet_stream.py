"""Streams Parquet files to parquet_reader.cc, which has this script built in.

Both sides send frames on descriptor 3: a uint64 size and that many bytes. Each of our messages
starts with a frame that is empty, or else holds an error and ends the talk.

    we say     a message, once pyarrow is loaded
    it says    the version of the reading rules, in digits
    it says    a file's path
    we say     a message: the file's rows and, unless there are none, a byte for each column, which
               has 1 set for lists and 2 for decimals with a fraction, and each column's name
    it says    any number of times, "length" and a column's position, as uint64
    we say     to each, a message: the length of that column's first list that is not empty, or 0
    it says    "rows", and the positions of the columns that it wants
    we say     a message for each batch: its rows, then each column; and last a batch of 0 rows

A column is int64 list lengths (no bytes unless it holds lists), a letter for the values' type, a
byte for each value that is 1 if it is null, int64 offsets (no bytes unless it is text), and the
values. The letters are i, u, f and d for numbers, s for text, n for numbers as text, and for a
duration the digit that says how many decimals of a second it counts. docs/data.md says what each
Arrow type becomes.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys
import uuid
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

BATCH_BYTES = 4 << 20
# Each column of a batch costs Python time, so a wide file's batches are larger.
COLUMN_BYTES = 16 << 10
ROW_BYTES = 1 << 29  # Room for the longest list that limits.h allows, at VALUE_BYTES, twice over.
BATCH_ROWS = 1 << 15
VALUE_BYTES = 32  # What a value may take once it is unpacked, however small it is in the file.
DECIMALS = {"s": b"0", "ms": b"3", "us": b"6", "ns": b"9"}
DAY_MILLIS = 86_400_000

try:
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    ABSENT = "" if int(pa.__version__.split(".")[0]) >= 15 else f"it has only {pa.__version__}"
except ImportError as error:
    ABSENT = str(error)


class Channel:
    def __init__(self) -> None:
        # 3 itself stays open to the last, so our exit status is there when it closes.
        self._file = socket.socket(fileno=os.dup(3)).makefile("rwb")

    def receive(self) -> bytes:
        size = self._file.read(8)
        if len(size) < 8:
            raise ConnectionResetError
        return self._file.read(struct.unpack("Q", size)[0])

    def send(self, *frames: bytes | memoryview, error: str = "") -> None:
        for frame in (" ".join(error.split()).encode(errors="replace"), *frames):
            self._file.write(struct.pack("Q", len(frame)))
            self._file.write(frame)
        self._file.flush()


def storage(kind: Any) -> Any:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def unwrapped(array: Any) -> Any:
    """The plain array that an extension type is stored in."""
    return array.storage if isinstance(array.type, pa.BaseExtensionType) else array


def is_list(kind: Any) -> bool:
    kind = storage(kind)
    return bool(pa.types.is_nested(kind) and kind.num_fields == 1 and hasattr(kind, "value_type"))


def kind_byte(kind: Any) -> int:
    item = storage(kind).value_type if is_list(kind) else kind
    return is_list(kind) | bool(pa.types.is_decimal(item) and item.scale > 0) << 1


def raw(array: Any, width: int, extra: int = 0) -> memoryview:
    """The first buffer after the nulls', for just this array's part of it."""
    start = array.offset * width
    return memoryview(array.buffers()[1] or b"")[start : start + (len(array) + extra) * width]


def as_text(array: Any) -> Any:
    kind = array.type
    if pa.types.is_timestamp(kind):
        array = array.cast(pa.timestamp(kind.unit))  # In UTC, without the zone.
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        # The unit or the scale that a file happens to have must not change an id.
        array = pc.replace_substring(array.cast(pa.string()), ".E", "E")  # As pyarrow 15 writes it.
        array = pc.replace_substring_regex(array, r"(\.\d*[1-9])0+$|\.0+$|^(0)E-\d+$", r"\1\2")
    return array.cast(pa.large_binary())


def with_logical_type(array: Any, logical: str) -> Any:
    """The two Parquet types that pyarrow gives as plain bytes."""
    if logical == "UUID":
        texts = [value and str(uuid.UUID(bytes=value)) for value in array.to_pylist()]
        return pa.array(texts, pa.string())
    if logical == "INTERVAL":
        parts = [value and struct.unpack("<3I", value) for value in array.to_pylist()]
        millis = [p and (30 * p[0] + p[1]) * DAY_MILLIS + p[2] for p in parts]
        return pa.array(millis, pa.duration("ms"))
    return array


def value_frames(array: Any, logical: str | None) -> list[bytes | memoryview]:
    """`logical` is the column's type in Parquet's own terms, or None under the verbatim rules."""
    array = unwrapped(array)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    array = with_logical_type(array, logical or "")
    kind = array.type
    if len(array) == 0:
        return [b"i", b"", b"", b""]
    nulls = raw(array.is_null().cast(pa.uint8()), 1)
    if kind == pa.uint64():
        return [b"u", nulls, b"", raw(array, 8)]
    if kind == pa.float64():
        return [b"d", nulls, b"", raw(array, 8)]
    if pa.types.is_floating(kind):
        return [b"f", nulls, b"", raw(array.cast(pa.float32()), 4)]
    if pa.types.is_duration(kind) and logical is not None:
        return [DECIMALS[kind.unit], nulls, b"", raw(array, 8)]
    if pa.types.is_integer(kind) or pa.types.is_duration(kind) or kind in (pa.bool_(), pa.null()):
        return [b"i", nulls, b"", raw(array.cast(pa.int64()), 8)]
    text = as_text(array)
    offsets = raw(text, 8, extra=1)
    (end,) = struct.unpack("q", offsets[-8:])
    letter = b"n" if pa.types.is_decimal(kind) else b"s"
    return [letter, nulls, offsets, memoryview(text.buffers()[2] or b"")[:end]]


def list_lengths(array: Any) -> memoryview:
    """As int64, with 0 for a null."""
    array = unwrapped(array)
    # Given a plain 0, pyarrow would load pandas only to ask whether it is one of its objects.
    zeros = pa.Array.from_buffers(
        pa.int64(), len(array), [None, pa.py_buffer(bytes(8 * len(array)))]
    )
    return raw(pc.coalesce(pc.list_value_length(array).cast(pa.int64()), zeros), 8)


def items_of(array: Any) -> Any:
    """The items of all its lists, or the array itself if it holds no lists."""
    return unwrapped(array).flatten() if is_list(array.type) else array


def reconcile_int96(micros: Any, nanos: Any) -> Any:
    """The true timestamps, given one column's readings in both units.

    Older pyarrow writes a moment before 1970 with a negative time of day, which only the reading in
    nanoseconds gets right. That one wraps round after 2262, but so does `micros` times 1000.
    """
    agree = pc.equal(pc.multiply(micros.cast(pa.int64()), 1000), nanos.cast(pa.int64()))
    return pc.if_else(agree, micros, pc.floor_temporal(nanos, unit="microsecond").cast(micros.type))


def column_frames(array: Any, logical: str | None, nanos: Any) -> list[bytes | memoryview]:
    """`nanos` is None, or a second reading for reconcile_int96."""
    items = items_of(array) if nanos is None else reconcile_int96(items_of(array), items_of(nanos))
    return [list_lengths(array) if is_list(array.type) else b"", *value_frames(items, logical)]


def check_type(field: Any) -> None:
    kind = storage(field.type)
    if pa.types.is_nested(storage(kind.value_type) if is_list(kind) else kind):
        raise ValueError(
            f'the column "{field.name}" has the type {kind}, but must hold plain values or lists '
            "of them; flatten it, or leave it out of data.dense and data.sparse"
        )


def leaves_by_name(file: Any) -> dict[str, list[int]]:
    """The positions of the stored columns that make up each of the file's columns."""
    schema, found = file.schema, defaultdict(list)
    names = set(file.schema_arrow.names)
    for position in range(len(schema)):
        name = schema.column(position).path
        while name not in names and "." in name:
            name = name.rpartition(".")[0]
        found[name].append(position)
    return found


def batches(
    file: Any, names: list[str], leaves: dict[str, list[int]], only: list[str] | None = None
) -> Iterator[Any]:
    """With `only`, the batches have the same rows but just those of the columns."""
    budget = max(BATCH_BYTES, COLUMN_BYTES * len(names))
    for index in range(file.num_row_groups):
        group = file.metadata.row_group(index)
        chunks = [group.column(position) for name in names for position in leaves[name]]
        size = sum(max(c.total_uncompressed_size, c.num_values * VALUE_BYTES) for c in chunks)
        if size > ROW_BYTES * max(group.num_rows, 1):
            raise ValueError(f"its rows unpack to more than the limit of {ROW_BYTES} bytes each")
        rows = min(BATCH_ROWS, 1 + budget * group.num_rows // max(size, 1))
        yield from file.iter_batches(rows, [index], only or names, use_threads=False)


def first_length(file: Any, name: str, leaves: dict[str, list[int]]) -> int:
    for batch in batches(file, [name], leaves):
        for (length,) in struct.iter_unpack("q", list_lengths(batch[name])):
            if length > 0:
                return int(length)
    return 0


def logical_types(file: Any) -> dict[str, str]:
    """Of each column's values, by its name."""
    leaves = (file.schema.column(i) for i in range(len(file.schema)))
    # pyarrow has no logical type for an interval.
    return {
        leaf.path.rsplit(".list.", 1)[0]: (
            "INTERVAL" if leaf.converted_type == "INTERVAL" else leaf.logical_type.type
        )
        for leaf in leaves
    }


def open_file(source: Any, int96_unit: str) -> Any:
    return pq.ParquetFile(
        source,
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit=int96_unit,
    )


def doubtful_int96(file: Any, names: list[str], leaves: dict[str, list[int]]) -> list[str]:
    """Those of the columns that need reconcile_int96."""
    if not (file.metadata.created_by or "").startswith("parquet-cpp"):
        return []
    schema = file.schema
    return [n for n in names if any(schema.column(i).physical_type == "INT96" for i in leaves[n])]


def stream(source: Any, channel: Channel, verbatim: bool) -> None:
    # Spark's timestamps count microseconds. As nanoseconds they would wrap round after 2262.
    file = open_file(source, "ns" if verbatim else "us")
    if file.metadata.num_rows == 0:
        channel.send(struct.pack("Q", 0))
        return
    # pandas stores an index without a name as one more column.
    fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
    channel.send(
        struct.pack("Q", file.metadata.num_rows),
        bytes(kind_byte(field.type) for field in fields),
        *(field.name.encode() for field in fields),
    )
    leaves = leaves_by_name(file)
    while channel.receive() == b"length":
        (position,) = struct.unpack("Q", channel.receive())
        channel.send(struct.pack("Q", first_length(file, fields[position].name, leaves)))
    wanted = [fields[position] for (position,) in struct.iter_unpack("Q", channel.receive())]
    for field in wanted:
        check_type(field)
    known = logical_types(file)
    types = [(field.name, None if verbatim else known.get(field.name, "")) for field in wanted]
    names = [field.name for field in wanted]
    doubtful = [] if verbatim else doubtful_int96(file, names, leaves)
    in_nanos = batches(open_file(source, "ns"), names, leaves, doubtful) if doubtful else iter(())
    for batch in batches(file, names, leaves):
        again = next(in_nanos, None)
        nanos = {name: again[name] for name in doubtful} if again is not None else {}
        if batch.num_rows > 0:
            frames = [
                frame
                for name, kind in types
                for frame in column_frames(batch[name], kind, nanos.get(name))
            ]
            channel.send(struct.pack("Q", batch.num_rows), *frames)
    channel.send(struct.pack("Q", 0))


def serve(channel: Channel) -> None:
    if ABSENT:
        channel.send(
            error=f"reading Parquet needs pyarrow 15 or later in {sys.executable} ({ABSENT}); run "
            f"`{sys.executable} -m pip install pyarrow`, or name another Python in OARLOCK_PYTHON"
        )
        return
    channel.send()
    verbatim = channel.receive() == b"1"
    while True:
        path = channel.receive()
        try:
            # Given a name, pyarrow might take it for an address.
            with pa.OSFile(path) as source:
                stream(source, channel, verbatim)
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            channel.send(error=str(error) or type(error).__name__)
            return


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        serve(Channel())
    os._exit(0)  # What could not be sent must not be tried again, aloud, on the way out.
