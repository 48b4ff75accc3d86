"""A mapping from parameter names to NumPy arrays, which reads and writes Paddle's files."""

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, ClassVar, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._files import files_of
from ._sealed import Sealed
from .errors import InputError
from .paddle import files, fluid, v2

_T = TypeVar("_T")
_NO_DEFAULT = object()


class UnknownParameterError(InputError, KeyError):
    """There is no parameter of that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put the message in quotes.


class Parameters(Sealed, MutableMapping[str, NDArray[np.float32]]):
    """Named float32 arrays, in the order of their creation.

    Reading and setting both copy, so `parameters[name][0] = 1` changes nothing: assign the whole
    array. A subclass can keep the values elsewhere by overriding `_names`, `_shape`, `_read`
    and `_write`, and setting `_fixed`.
    """

    _fixed: ClassVar[bool] = False
    """Whether adding and deleting names is refused."""
    _advice = "set a parameter as parameters[name] = array"
    _sources: tuple[Path, ...] = ()
    """The files that values came from. What is written is as private as they are."""

    def __init__(self, mapping: Mapping[str, ArrayLike] | None = None) -> None:
        self._arrays: dict[str, NDArray[np.float32]] = {}
        for name, value in ({} if mapping is None else mapping).items():
            self.set(name, value)
        if isinstance(mapping, Parameters):
            self._sources = mapping._sources

    def _names(self) -> list[str]:
        return list(self._arrays)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._arrays[name].shape

    def _read(self, name: str) -> NDArray[np.float32]:
        """The values of a known name. This may be a view; callers copy it."""
        return self._arrays[name]

    def _write(self, name: str, array: NDArray[np.float32]) -> None:
        """Stores a C-contiguous array of the right shape, which nothing else refers to."""
        self._arrays[name] = array

    def names(self) -> list[str]:
        """The names, in the order of their creation."""
        return list(self._names())

    def shape(self, name: str) -> tuple[int, ...]:
        """A parameter's shape, without reading its values."""
        self._require(name)
        return tuple(self._shape(name))

    @overload
    def get(self, name: str, /) -> NDArray[np.float32]: ...
    @overload
    def get(self, name: str, /, default: _T) -> NDArray[np.float32] | _T: ...
    def get(self, name: str, /, default: object = _NO_DEFAULT) -> object:
        """A copy of a parameter. An unknown name is a KeyError, unless `default` is given."""
        return self[name] if default is _NO_DEFAULT or name in self else default

    def set(self, name: str, value: ArrayLike) -> None:
        """Stores `value` as float32. An existing parameter keeps its exact shape."""
        if not isinstance(name, str) or not name:
            raise InputError(f"a parameter's name must be a non-empty string, not {name!r}")
        if self._fixed:
            self._require(name)
        array = _as_float32(name, value)
        if name in self and array.shape != self.shape(name):
            raise InputError(f"parameter {name!r} has shape {self.shape(name)}, not {array.shape}")
        self._write(name, array)

    def __getitem__(self, name: str) -> NDArray[np.float32]:
        self._require(name)
        return np.array(self._read(name), np.float32, order="C")

    def __setitem__(self, name: str, value: ArrayLike) -> None:
        self.set(name, value)

    def __delitem__(self, name: str) -> None:
        self._require(name)
        if self._fixed:
            raise InputError(f"parameter {name!r} belongs to a program and cannot be deleted")
        del self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names()

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __len__(self) -> int:
        return len(self._names())

    def __eq__(self, other: object) -> bool:
        """Whether names, shapes and values agree, in any order. NaN equals NaN."""
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(
            _equal(self._read(name), other[name]) for name in self
        )

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {list(self._shape(name))}" for name in self)
        return f"<{type(self).__name__} {{{shapes}}}>"

    def to_tar(self, file: files.File) -> None:
        """Writes Paddle's v2 archive to a binary file object, or atomically to a path.

        A path that ends in .gz or .tgz is gzipped. The same parameters give the same bytes.
        """
        self._check_export()
        v2.write(file, self, self._sources)

    @classmethod
    def from_tar(cls, file: files.File) -> "Parameters":
        """Reads Paddle's v2 archive, gzipped or not, from a path or a binary file object."""
        return _holding(v2.read(file), file)

    def init_from_tar(self, file: files.File, exclude_params: Iterable[str] = ()) -> list[str]:
        """Sets the parameters that a v2 archive also has, and returns their names.

        Shapes must agree, except that [1, n] and [n] stand for each other. If any does not, or
        no name is on both sides, or one looks renamed, nothing changes and InputError is raised.
        """
        return self._init_from(v2.read(file), file, exclude_params)

    def to_fluid(self, folder: files.StrPath) -> None:
        """Writes fluid persistables: a file for each parameter. Other files are left alone."""
        self._check_export()
        fluid.write(folder, self, self._sources)

    @classmethod
    def from_fluid(cls, path: files.StrPath, names: Iterable[str] | None = None) -> "Parameters":
        """Reads fluid persistables: a folder, a tar of one, a combined file or a single tensor.

        For a folder, `names` picks the files to read. For a combined file it lists every
        variable, in any order; without it they come from the program file beside it.
        """
        return _holding(fluid.read(path, names), path)

    def init_from_fluid(self, path: files.StrPath, exclude_params: Iterable[str] = ()) -> list[str]:
        """Like `init_from_tar`, for anything that `from_fluid` reads."""
        return self._init_from(fluid.read(path), path, exclude_params)

    def _init_from(
        self, source: Mapping[str, NDArray[np.float32]], file: files.File, exclude: Iterable[str]
    ) -> list[str]:
        where = files.describe(file)
        excluded = {exclude} if isinstance(exclude, str) else {*exclude}
        names = [name for name in self if name in source and name not in excluded]
        for name in sorted(excluded - {*self, *source}):
            raise InputError(f"exclude_params has {name!r}, which neither side has")
        if not names:
            raise InputError(
                f"{where} sets no parameter: it has {list(source)[:8]}, and the names here are "
                f"{self.names()[:8]}; assign each one, as in parameters[OURS] = loaded[THEIRS]"
            )
        for name in names:
            ours, theirs = self.shape(name), source[name].shape
            if not _alike(ours, theirs):
                raise InputError(
                    f"{where}: parameter {name!r} has shape {theirs} there, but {ours} here"
                )
        spare = {v.shape: k for k, v in source.items() if k not in self and k not in excluded}
        for name in self:
            shape = self.shape(name)
            if name not in source and name not in excluded and len(shape) > 1 and shape in spare:
                raise InputError(
                    f"{where} has no {name!r}, but {spare[shape]!r} of the same shape would be "
                    f"left over; put {name!r} in exclude_params, and assign it by hand if need be"
                )
        for name in names:
            self._write(name, source[name].reshape(self.shape(name)))
        self._came_from(file)
        return names

    def _came_from(self, source: files.File) -> None:
        self._sources = tuple({*self._sources, *files_of(source)})

    def _check_export(self) -> None:
        """Raises InputError if Paddle's files, which have only names, would mislead."""

    def _require(self, name: str) -> None:
        if name not in self:
            nearest = get_close_matches(str(name), self._names(), 1, cutoff=0)
            hint = f"; the nearest is {nearest[0]!r}" if nearest else ""
            raise UnknownParameterError(f"there is no parameter {name!r}{hint}")


def _alike(one: tuple[int, ...], other: tuple[int, ...]) -> bool:
    shorter, longer = sorted((one, other), key=len)
    return one == other or (len(shorter) == 1 and longer == (1, *shorter))


def _holding(arrays: dict[str, NDArray[np.float32]], source: files.File) -> Parameters:
    # Never a subclass, whose names may be fixed; and arrays fresh from a file need no copy.
    parameters = Parameters()
    parameters._arrays = arrays
    parameters._came_from(source)
    return parameters


def _as_float32(name: str, value: ArrayLike) -> NDArray[np.float32]:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"parameter {name!r}: not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"parameter {name!r}: expected real numbers, got dtype {array.dtype}")
    try:
        with np.errstate(over="raise"):
            return array.astype(np.float32, order="C")
    except FloatingPointError:
        raise InputError(f"parameter {name!r}: a value is too large for float32") from None


def _equal(array: NDArray[np.float32], other: Any) -> bool:
    try:
        return np.array_equal(array, other, equal_nan=True)
    except TypeError:  # Not numbers.
        return False
