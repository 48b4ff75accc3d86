"""Checks batches given as arrays or nested lists, and packs them into flat arrays."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import chain
from math import prod
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .errors import InputError
from .input_types import InputType

# The entries of one level of a batch, over all samples. An array here always has a plain dtype.
_Items: TypeAlias = Sequence[Any] | NDArray[Any]

_NUMERIC = "biuf"
_MAX_ELEMENT_RANK = 3


@dataclass(frozen=True, eq=False)
class Packed:
    """One input's batch: the elements of all samples end to end, without padding."""

    type: InputType
    samples: int
    values: NDArray[np.float32]
    """Dense: [elements, dim]. Sparse float: one for each id. Otherwise empty."""
    ids: NDArray[np.uint64]
    """The integers, or the indices of sparse vectors. Empty for dense."""
    starts: tuple[NDArray[np.uint32], ...]
    """Outermost first: `starts[d]` cuts level d + 1 into one list for each entry of level d.

    There is one for each level of nesting and then, for the sparse kinds, the CSR row offsets.
    """

    @property
    def sequence_starts(self) -> NDArray[np.uint32] | None:
        """Where each sample starts, counted in elements, then the total. None without nesting."""
        if self.type.nesting == 2:
            return self.starts[1][self.starts[0]]
        return self.starts[0] if self.type.nesting == 1 else None

    @property
    def sub_sequence_starts(self) -> NDArray[np.uint32] | None:
        """Where each inner sequence starts, counted in elements. None unless nested twice."""
        return self.starts[1] if self.type.nesting == 2 else None


def pack(name: str, type: InputType, column: object) -> Packed:
    """Packs the whole batch of the input `name`: an array or a list with one entry per sample.

    The result may share memory with an array in `column`. Indices are neither sorted nor merged.
    Raises InputError, naming the input and the row, for a wrong width, type, index or value.
    """
    if isinstance(column, Packed):
        if column.type != type:
            raise InputError(f"input {name!r} is {type}, but the batch is packed as {column.type}")
        return column
    items = _as_items(column)
    if items is None:
        raise InputError(
            f"input {name!r}: expected a list or an array of samples, got {_show(column)}"
        )
    samples = len(items)
    starts: list[NDArray[np.uint32]] = []
    values: NDArray[np.float32] = np.empty(0, np.float32)
    ids: NDArray[np.uint64] = np.empty(0, np.uint64)
    try:
        for _ in range(type.nesting + type.kind.startswith("sparse")):
            items, offsets = _flatten(items)
            starts.append(offsets)
        if type.kind == "dense":
            assert type.dim is not None
            values = _dense(items, type.dim)
        elif type.kind == "sparse_float":
            indices, weights = _unzip(items)
            ids, values = _ids(indices, type.dim), _dense(weights, 1, max_rank=0).reshape(-1)
        else:
            ids = _ids(items if starts else _unwrap(items), type.dim)
    except _BadItem as bad:
        row = bad.position
        for offsets in reversed(starts):
            row = int(np.searchsorted(offsets, row, side="right")) - 1
        raise InputError(f"input {name!r}, row {row}: {bad.reason} (the type is {type})") from None
    return Packed(type, samples, values, ids, tuple(starts))


class Feeder:
    """Packs batches that hold several inputs, given by rows or by columns.

    `feeding` maps input names to positions, or lists the names in the order of their positions.
    Only the inputs it names are fed, other positions are ignored, and two names may share a
    position. Without it, positions follow the order of `inputs`. Results always do.
    """

    def __init__(
        self,
        inputs: Mapping[str, InputType] | Iterable[tuple[str, InputType]],
        feeding: Mapping[str, int] | Sequence[str] | None = None,
    ) -> None:
        declared = list(inputs.items() if isinstance(inputs, Mapping) else inputs)
        positions = _numbered([name for name, _ in declared], "the inputs")
        if feeding is not None:
            positions = _feeding_positions(feeding, list(positions))
        self._slots = [(name, t, positions[name]) for name, t in declared if name in positions]

    def rows(self, samples: Iterable[object]) -> dict[str, Packed]:
        """Packs a list of samples, where `sample[position]` is one input of one sample."""
        batch = _as_items(samples)
        if batch is None:
            raise InputError(f"expected a list of samples, got {_show(samples)}")
        columns: list[list[object]] = [[] for _ in self._slots]
        for row, sample in enumerate(batch):
            fields = _as_items(sample)
            if fields is None:
                raise InputError(f"row {row}: expected a tuple of inputs, got {_show(sample)}")
            for (name, _, position), column in zip(self._slots, columns, strict=True):
                if position >= len(fields):
                    raise InputError(
                        f"input {name!r}, row {row}: the input is at position {position}, "
                        f"but the row's length is {len(fields)}"
                    )
                column.append(fields[position])
        return {
            name: pack(name, t, column)
            for (name, t, _), column in zip(self._slots, columns, strict=True)
        }

    def columns(self, columns: Iterable[object]) -> dict[str, Packed]:
        """Packs a list of columns, where `columns[position]` is one input's whole batch."""
        given = _as_items(columns)
        if given is None:
            raise InputError(f"expected a list of columns, got {_show(columns)}")
        packed: dict[str, Packed] = {}
        for name, t, position in self._slots:
            if position >= len(given):
                raise InputError(
                    f"input {name!r} is at position {position}, "
                    f"but the number of columns is {len(given)}"
                )
            packed[name] = pack(name, t, given[position])
            first = next(iter(packed))
            if packed[name].samples != packed[first].samples:
                raise InputError(
                    f"input {name!r} has {packed[name].samples} rows, "
                    f"but input {first!r} has {packed[first].samples}"
                )
        return packed


def _numbered(names: Iterable[str], where: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, name in enumerate(names):
        if positions.setdefault(name, position) != position:
            raise InputError(f"{name!r} appears twice in {where}")
    return positions


def _feeding_positions(
    feeding: Mapping[str, int] | Sequence[str], known: list[str]
) -> dict[str, int]:
    if isinstance(feeding, str) or not isinstance(feeding, Mapping | Sequence):
        raise InputError(f"feeding must be a mapping or a list of names, not {_show(feeding)}")
    positions = dict(feeding) if isinstance(feeding, Mapping) else _numbered(feeding, "feeding")
    for name, position in positions.items():
        if name not in known:
            nearest = get_close_matches(str(name), known, 1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"the inputs are {known}"
            raise InputError(f"feeding names {name!r}, which is not an input; {hint}")
        if not _is_integer(type(position)) or position < 0:
            raise InputError(
                f"feeding: the position of {name!r} must be an integer from 0, not {position!r}"
            )
    return positions


class _BadItem(Exception):
    """A fault at a position in the level being read, which `pack` traces back to a row."""

    def __init__(self, position: int, reason: str) -> None:
        self.position = position
        self.reason = reason


def _show(value: object) -> str:
    return reprlib.repr(value.item() if isinstance(value, np.generic) else value)


def _is_integer(cls: type) -> bool:
    return issubclass(cls, int | np.integer) and not issubclass(cls, bool | np.timedelta64)


def _as_items(value: object) -> _Items | None:
    """The entries of anything list-like, or None. Text, sets and mappings are not list-like."""
    if isinstance(value, list | tuple):
        return value
    if hasattr(value, "__array__"):
        # Masked entries become None, which is refused; asarray would expose what they hide.
        masked = isinstance(value, np.ndarray) and hasattr(value, "mask")
        array = np.asarray(value.tolist() if isinstance(value, np.ndarray) and masked else value)
        if array.ndim == 0:
            return None
        return list(array.tolist()) if array.dtype.kind in "OV" else array
    if isinstance(value, Sequence | Iterator) and not isinstance(value, str | bytes | bytearray):
        return list(value)
    return None


def _flatten(items: _Items) -> tuple[_Items, NDArray[np.uint32]]:
    """Removes one level of lists. Returns their entries, and the offsets that cut them again."""
    if isinstance(items, np.ndarray) and items.ndim >= 2:
        count, length, *rest = items.shape
        return items.reshape(count * length, *rest), _offsets(np.full(count, length))
    lists: list[Any] = list(items)
    if not set(map(type, lists)) <= {list, tuple}:
        for position, item in enumerate(lists):
            lists[position] = _as_items(item)
            if lists[position] is None:
                raise _BadItem(position, f"expected a list, got {_show(item)}")
    offsets = _offsets(np.fromiter(map(len, lists), np.int64, len(lists)))
    filled = list(filter(len, lists))
    # Joining unlike arrays would promote them, and int64 with uint64 gives float64.
    arrays = all(isinstance(item, np.ndarray) for item in filled)
    if arrays and len({(item.dtype, item.shape[1:]) for item in filled}) == 1:
        return np.concatenate(filled), offsets
    return list(chain.from_iterable(filled)), offsets


def _offsets(lengths: NDArray[np.int64]) -> NDArray[np.uint32]:
    ends = np.cumsum(lengths)
    if len(ends) and ends[-1] >= 2**32:
        raise _BadItem(int(np.argmax(ends >= 2**32)), "a batch holds at most 2**32 - 1 entries")
    offsets = np.zeros(len(lengths) + 1, np.uint32)
    offsets[1:] = ends
    return offsets


def _unwrap(items: _Items) -> _Items:
    """Turns an integer column of shape [N, 1] into [N]."""
    if isinstance(items, np.ndarray):
        return items[:, 0] if items.shape[1:] == (1,) else items
    if all(map(_is_integer, set(map(type, items)))):
        return items
    inner = map(_as_items, items)
    return [
        entries[0] if entries is not None and len(entries) == 1 else item
        for item, entries in zip(items, inner, strict=True)
    ]


def _unzip(items: _Items) -> tuple[_Items, _Items]:
    """Splits (index, value) pairs."""
    if isinstance(items, np.ndarray) and items.shape[1:] == (2,):
        return items[:, 0], items[:, 1]
    pairs: list[Any] = list(items)
    if not (set(map(type, pairs)) <= {list, tuple} and set(map(len, pairs)) <= {2}):
        for position, item in enumerate(pairs):
            pairs[position] = pair = _as_items(item)
            if pair is None or len(pair) != 2:
                raise _BadItem(position, f"expected an (index, value) pair, got {_show(item)}")
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def _ids(items: _Items, dim: int | None) -> NDArray[np.uint64]:
    if isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "iu":
        wide = np.ascontiguousarray(items, np.int64 if items.dtype.kind == "i" else np.uint64)
        ids = wide.view(np.uint64)
    else:
        ids = _listed_ids(items)
    # A negative index has wrapped to 2**63 or more, which is above every dim.
    if dim is not None and len(ids) and ids.max() >= np.uint64(dim):
        position = int(np.argmax(ids >= np.uint64(dim)))
        raise _BadItem(position, f"index {_show(items[position])} is outside 0 to {dim - 1}")
    return ids


def _listed_ids(items: _Items) -> NDArray[np.uint64]:
    if set(map(type, items)) <= {int}:
        try:
            return np.array(items, np.int64).reshape(-1).view(np.uint64)
        except OverflowError:
            pass  # Ids from 2**63 up take the loop below.
    ids = []
    for position, item in enumerate(items):
        if not _is_integer(type(item)):
            scalar = np.asarray(item) if getattr(item, "ndim", None) == 0 else None
            if scalar is None or scalar.dtype.kind not in "iu":
                raise _BadItem(position, f"expected an integer index, got {_show(item)}")
        if not -(2**63) <= int(item) < 2**64:
            raise _BadItem(position, f"index {_show(item)} does not fit in 64 bits")
        ids.append(int(item) % 2**64)
    return np.array(ids, np.uint64)


def _dense(items: _Items, dim: int, max_rank: int = _MAX_ELEMENT_RANK) -> NDArray[np.float32]:
    if len(items) == 0:
        return np.empty((0, dim), np.float32)
    array = _numbers(items)
    if array is None:
        array = _stack(items, dim, max_rank)
    _check_shape(0, array.shape[1:], dim, max_rank)
    array = array.reshape(len(items), dim)
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(array, np.float32)
    finite = np.isfinite(values)
    if not finite.all():
        position, column = divmod(int(np.argmin(finite)), dim)
        raise _BadItem(position, f"{_show(array[position, column])} is not finite in float32")
    return values


def _numbers(value: object) -> NDArray[Any] | None:
    """`value` as a numeric array, or None if it is ragged or holds anything but numbers."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and all(isinstance(x, Real) for x in array.flat):
            return array.astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        return None
    return array if array.dtype.kind in _NUMERIC else None


def _stack(items: _Items, dim: int, max_rank: int) -> NDArray[Any]:
    """Converts elements one by one, to find the one at fault."""
    elements: list[NDArray[Any]] = []
    for position, item in enumerate(items):
        element = _numbers(item)
        if element is None:
            wanted = "a number" if dim == 1 else f"{dim} numbers"
            raise _BadItem(position, f"expected {wanted}, got {_show(item)}")
        _check_shape(position, element.shape, dim, max_rank)
        # Images of one size but two shapes would be flattened in two different orders.
        if dim > 1 and elements and element.shape != elements[0].shape:
            raise _BadItem(
                position, f"shape {element.shape} differs from the first, {elements[0].shape}"
            )
        elements.append(element if dim > 1 else element.reshape(()))
    return np.stack(elements)


def _check_shape(position: int, shape: tuple[int, ...], dim: int, max_rank: int) -> None:
    if prod(shape) != dim or len(shape) > max_rank:
        wanted = "a number" if dim == 1 else f"{dim} numbers"
        if len(shape) > max_rank > 0:
            wanted += f" in at most {max_rank} dimensions"
        got = f"shape {shape}" if len(shape) > 1 else f"a list of {shape[0]}" if shape else "one"
        raise _BadItem(position, f"expected {wanted}, got {got}")
