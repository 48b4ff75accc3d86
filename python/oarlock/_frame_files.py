"""Stores a frame as the Parquet file that a job then reads."""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from oarlock import _core
from oarlock._files import absolute, replacing
from oarlock.errors import Error, InputError

_COLUMN_KEY = re.compile(
    r"data\.(label|weight|dense|sparse|valid_by|columns\..*\.weights)|tasks\..*\.label|eval\.(group|by)"
)
_RANGE = re.compile(r"([0-9]+)(?:-([0-9]+))?")


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _stored_keys(run: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(_core.stored_keys(run)))
    except InputError:
        return {}  # The command says what is wrong with the run, if anything is.


def _items(value: Any) -> list[Any]:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return list(plain) if isinstance(plain, list | tuple) else [plain]


class FrameFiles:
    """For one call of `train`. Frames lie with the caches, so jobs that share those share them."""

    def __init__(self, job: Path, out: Path, settings: Mapping[str, Any], resume: bool) -> None:
        own, given = json.loads(_core.job_keys(job)), dict(_dotted(settings))
        cache = own.get("data.cache")
        usual = job.parent / cache if isinstance(cache, str) else out / "cache"
        _core.refuse_unknown_url(out)
        _core.require_local(str(given.get("data.cache", cache or "")), "data.cache")
        self._folder = Path(given.get("data.cache", usual)) / "frames"
        # A resumed run keeps the values that it was once given.
        jobs = [own | given, _stored_keys(out) if resume else {}]
        self._takes_all = not any(
            _items(keys.get(key, [])) for keys in jobs for key in ("data.dense", "data.sparse")
        )
        self._specs = {
            str(spec).lower()
            for keys in jobs
            for key, value in keys.items()
            if _COLUMN_KEY.fullmatch(key)
            for spec in _items(value)
        }
        # A task's label is by default the column of its name.
        self._specs |= {
            key.split(".")[1].lower()
            for keys in jobs
            for key in keys
            if key.startswith("tasks.") and f"{key.rpartition('.')[0]}.label" not in keys
        }
        self._ranges = [
            range(int(found[1]), int(found[2] or found[1]) + 1)
            for spec in self._specs
            if (found := _RANGE.fullmatch(spec))
        ]
        self._training_names: set[str] = set()

    def store(self, rows: Any, name: str) -> Path:
        """Writes Parquet that is named by its content. A file that is there keeps its time."""
        try:
            import pyarrow as pa
            import pyarrow.parquet as pq
        except ImportError as error:
            raise Error("frames and tables need pyarrow: pip install 'oarlock[parquet]'") from error
        try:
            table = self._used_part(pa, rows, name == "train")
        except (pa.ArrowException, AttributeError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} is neither paths nor a table that Arrow takes: {error}"
            ) from None

        is_remote = _core.is_url(self._folder)
        if not is_remote:
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=None if is_remote else self._folder) as scratch:
            written = Path(scratch) / "rows"
            written.touch(mode=0o600)
            digest = hashlib.sha256()
            with written.open("w+b") as file:
                pq.write_table(table, file, row_group_size=1 << 16)
                file.seek(0)
                while piece := file.read(1 << 20):
                    digest.update(piece)
            path = self._folder / f"{digest.hexdigest()[:32]}.parquet"
            if _core.path_exists(path):
                return absolute(path)
            if is_remote:
                with written.open("rb") as source, replacing(path, []) as copy:
                    shutil.copyfileobj(source, copy, 1 << 20)
            else:
                written.replace(path)
        return absolute(path)

    def _used_part(self, pa: Any, rows: Any, training: bool) -> Any:
        """A table with the values of only those columns that the job reads."""
        if hasattr(rows, "iloc"):
            index = [(n, rows.index.get_level_values(n)) for n in rows.index.names if n is not None]
            columns = [*rows.items(), *(each for each in index if each[0] not in rows.columns)]
        else:
            rows = pa.table(rows)
            columns = list(zip(rows.column_names, rows.columns, strict=True))
        names = [str(name) for name, _ in columns]
        used = self._used(names, training)
        # The others stay, but empty, where positions count or a message may have to suggest one.
        found = {name.lower() for name in names}
        kept = [i for i in range(len(names)) if used[i] or self._ranges or self._specs - found]

        def values(i: int) -> Any:
            column = columns[i][1]
            if not used[i]:
                return pa.nulls(len(rows))
            return column if isinstance(column, pa.ChunkedArray) else pa.array(column)

        return pa.table([values(i) for i in kept], [names[i] for i in kept]).combine_chunks()

    def _used(self, names: Sequence[str], training: bool) -> list[bool]:
        # Later files are matched by the names that the positions had in the training file.
        by_name = training or self._training_names or not self._ranges
        used = [
            self._takes_all
            or not by_name
            or name.lower() in self._specs
            or name.lower() in self._training_names
            or (training and any(i in positions for positions in self._ranges))
            for i, name in enumerate(names)
        ]
        if training:
            self._training_names = {n.lower() for n, u in zip(names, used, strict=True) if u}
        return used
