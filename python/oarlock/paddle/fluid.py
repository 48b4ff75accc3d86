"""Fluid persistables: a folder or tar with a file for each variable, or one combined file."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._files import PARTIAL_SUFFIX, replacing
from ..errors import InputError
from . import files, records
from .protobuf import Message

_Arrays: TypeAlias = dict[str, NDArray[np.float32]]
# Gives at most so many bytes of the file of that name, or all for None.
_Load: TypeAlias = Callable[[str, int | None], bytes]

_DENSE_TENSOR = 7
_HEAD = 16


def read(path: files.StrPath, names: Iterable[str] | None = None) -> _Arrays:
    """The variables of a folder, a tar of one, a combined file or a single record."""
    _core.require_local(path, "Fluid's variables")
    path = Path(path)
    wanted = None if names is None else list(names)
    if isinstance(names, str) or (wanted and len(set(wanted)) != len(wanted)):
        raise InputError(f"names must be a list of different names, not {names!r}")
    if path.suffix == ".pdmodel":
        path = path.with_suffix(".pdiparams")
    with files.located(path):
        if path.is_dir():
            return _read_folder(_walk(path), _loader(path), wanted)
        data = path.read_bytes()
        if _is_combined(path.name) or not any(data[:4]):
            beside = [name for name in _programs(path.name) if (path.parent / name).is_file()]
            return _read_file(path.name, data, beside, _loader(path.parent), wanted)
        members, top = files.read_tar(data)
        if any(name.endswith(".protobuf") for name in members):
            raise InputError("this is a v2 archive; use from_tar")
        listing = sorted(name.removeprefix(top) for name in members)
        return _read_folder(listing, lambda name, size: members[top + name][:size], wanted)


def write(
    folder: files.StrPath, arrays: Mapping[str, NDArray[np.float32]], sources: Sequence[Path]
) -> None:
    """Writes a file for each variable, after checking every name."""
    _core.require_local(folder, "Fluid's folder")
    root = Path(folder).resolve()
    for name in arrays:
        odd = {"", ".", ".."} & set(name.split("/")) or "\0" in name
        if odd or not (root / name).parent.resolve().is_relative_to(root):
            raise InputError(f"parameter {name!r} does not name a file inside {folder}")
        if _is_combined(name):
            raise InputError(f"parameter {name!r} would be read back as a combined file")
        for parent in map(str, PurePosixPath(name).parents):
            if parent in arrays:
                raise InputError(f"parameter {name!r} needs a folder where {parent!r} is a file")
    for name, array in arrays.items():
        with replacing(root / name, sources) as stream:
            stream.write(records.encode(array))


def _walk(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    paths = (Path(top, name) for top, _, names in os.walk(folder, onerror=fail) for name in names)
    return sorted(path.relative_to(folder).as_posix() for path in paths if path.is_file())


def _loader(folder: Path) -> _Load:
    def load(name: str, size: int | None) -> bytes:
        with (folder / name).open("rb") as stream:
            return stream.read(size)

    return load


def _is_combined(name: str) -> bool:
    return name == "__params__" or name.endswith(".pdiparams")


def _programs(name: str) -> list[str]:
    """Where the program of a combined file may be."""
    return [os.path.splitext(name)[0] + ".pdmodel", "__model__", "model"]


def _read_folder(listing: list[str], load: _Load, names: list[str] | None) -> _Arrays:
    present = set(listing)
    combined = [name for name in listing if _is_combined(name) and "/" not in name]
    if not combined and "params" in present and present & set(_programs("params")):
        combined = ["params"]
    if len(combined) > 1:
        raise InputError(f"there are several combined files; give the path of one of {combined}")
    if combined:
        with files.located(combined[0]):
            return _read_file(combined[0], load(combined[0], None), present, load, names)
    arrays: _Arrays = {}
    for name in listing if names is None else names:
        with files.located(name):
            if name not in present:
                raise InputError("there is no such file")
            if names is not None or not _is_stray(name, load(name, _HEAD)):
                arrays[name] = records.decode(load(name, None))
    if not arrays and names is None:
        raise InputError("it holds no fluid tensors")
    return arrays


def _is_stray(name: str, head: bytes) -> bool:
    if name.endswith(PARTIAL_SUFFIX):
        return True
    if not head:  # A marker such as .gitkeep; any other empty file is a record that was cut.
        base = PurePosixPath(name).name
        return base.startswith(".") or base == "_SUCCESS"
    return not records.resembles_record(head)


def _read_file(
    name: str, data: bytes, beside: Collection[str], load: _Load, names: list[str] | None
) -> _Arrays:
    arrays = records.decode_all(data)
    shapes: dict[str, tuple[int, ...]] = {}
    if names is None:
        if len(arrays) == 1 and not _is_combined(name) and name != "params":
            return {name: arrays[0]}
        program = next((program for program in _programs(name) if program in beside), None)
        if program is None:
            raise InputError(
                f"a combined file holds no names, and none of {_programs(name)} is beside it; "
                "pass names="
            )
        with files.located(f"cannot take the names from {program}, so pass names="):
            shapes = _persistables(load(program, None))
        names = list(shapes)
    if len(names) != len(arrays):
        raise InputError(f"it holds {len(arrays)} tensors, but there are {len(names)} names")
    named = dict(zip(sorted(names), arrays, strict=True))
    for key, shape in shapes.items():
        # A dimension of -1, here unsigned, is one that the program leaves open.
        if named[key].shape != shape and shape and max(shape) < 2**63:
            raise InputError(f"{key!r} has shape {named[key].shape}, but {shape} in the program")
    return named


def _persistables(program: bytes) -> dict[str, tuple[int, ...]]:
    """The names and shapes of a ProgramDesc's saved tensors. Early pickled programs fail here."""
    shapes = {}
    for block in Message(program).messages(1):
        for variable in block.messages(3):
            name, kind, persistable = variable.text(1), variable.message(2), variable.integer(3)
            if name and persistable and kind.integer(1) == _DENSE_TENSOR:
                shapes[name] = tuple(kind.message(3).message(1).integers(2))
    if not shapes:
        raise InputError("it lists no persistable tensors")
    return shapes
