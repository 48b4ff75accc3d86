"""Pulls and pushes for any framework. The script computes gradients, and the job does the rest."""

import atexit
import contextlib
import difflib
import itertools
import os
import re
import signal
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock import _core
from oarlock._checks import whole
from oarlock._files import absolute
from oarlock._sealed import Sealed
from oarlock._settings import overrides
from oarlock.batches import Batches
from oarlock.errors import Error, InputError
from oarlock.initializers import Normal, Uniform, rule_of

Floats: TypeAlias = NDArray[np.float32]
Ids: TypeAlias = NDArray[np.int64]
AnyPath: TypeAlias = str | os.PathLike[str]
Fetch: TypeAlias = Callable[[Ids], Any]
_Self = TypeVar("_Self", bound="Client")

USUAL_INITIALIZER = Uniform(-0.01, 0.01)


@dataclass(frozen=True)
class Table:
    """A table with a row of `dim` values for any id or, if it has `rows`, for those below that."""

    dim: int
    initializer: Uniform | Normal | float = USUAL_INITIALIZER
    rows: int = 0


class Specs:
    """A model's parameters by name, and in the native module's form."""

    def __init__(
        self,
        shapes: Mapping[str, Sequence[int]],
        tables: Mapping[str, Table | int],
        assigned: Collection[str] = (),
    ) -> None:
        self.dense = [(name, tuple(shape), name in assigned) for name, shape in shapes.items()]
        self.tables = [_native_table(name, table) for name, table in tables.items()]
        self._dense_places = {name: i for i, name in enumerate(shapes)}
        self._table_places = {name: i for i, name in enumerate(tables)}
        for name in assigned:
            self.dense_place(name)
        for name in tables:
            if name in shapes:
                raise InputError(f"{name!r} names both a table and a dense parameter")

    def dense_place(self, name: str) -> int:
        return _place(name, self._dense_places, "dense parameter")

    def table_place(self, name: str) -> int:
        return _place(name, self._table_places, "table")

    def room_for(self, table: int, ids: Ids) -> Floats:
        return np.empty((*ids.shape, self.tables[table][1]), np.float32)


def _native_table(name: str, table: Table | int) -> tuple[str, int, tuple[float, float, bool], int]:
    if not isinstance(table, Table):
        table = Table(table)
    dim = whole(f"the width of table {name!r}", table.dim)
    initial = rule_of(table.initializer)(name, [0, dim])
    assert isinstance(initial, tuple)  # The rule refuses an array for a table without a bound.
    return name, dim, initial, whole(f"the rows of table {name!r}", table.rows, least=0)


def _place(name: str, places: Mapping[str, int], kind: str) -> int:
    if name in places:
        return places[name]
    near = difflib.get_close_matches(str(name), places, 1)
    hint = f"; did you mean {near[0]!r}?" if near else f"; it has {list(places)[:8]}"
    raise InputError(f"the job has no {kind} {name!r}{hint}")


def _ids(given: ArrayLike) -> Ids:
    """An unsigned id is the signed one with the same bits."""
    if isinstance(given, list | tuple) and all(isinstance(i, int) for i in given):
        # NumPy would make floats of a list that has both negative and very large ones.
        for i in given:
            whole("an id", i, -(2**63), 2**64 - 1)
        return np.array([i % 2**64 for i in given], np.uint64).view(np.int64)
    ids = np.asarray(given)
    if ids.dtype.kind not in "iu":
        raise InputError(f"ids must be whole numbers, not {ids.dtype}; oarlock.hash takes text")
    return np.asarray(ids, np.int64, order="C")


def _floats(name: str, given: ArrayLike, shape: Sequence[int] | None = None) -> Floats:
    try:
        values = np.asarray(given, np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(f"the values for {name!r} are not numbers: {error}") from None
    if shape is not None and values.shape != tuple(shape):
        raise InputError(f"{name!r} takes values of shape {tuple(shape)}, not {values.shape}")
    return values


def default_run(job: Path, resume: bool) -> Path:
    """Of runs/JOB, runs/JOB-2, ...: the first that is free, or to resume the last one started."""
    runs = Path("runs")
    pattern = re.compile(re.escape(job.stem) + r"(?:-([2-9]|[1-9]\d+))?")
    started: dict[Path, tuple[int, int]] = {}
    for mark in (*runs.glob("*/lock"), *runs.glob("*/run.json")):
        if match := pattern.fullmatch(mark.parent.name):
            started[mark.parent] = mark.stat().st_mtime_ns, int(match[1] or 1)
    if resume and started:
        return max(started, key=started.__getitem__)
    names = (job.stem if n == 1 else f"{job.stem}-{n}" for n in itertools.count(1))
    return next(runs / name for name in names if runs / name not in started)


class Slice:
    """One slice of one step's batch.

    `rows` are its row numbers, `batch` its data, and `seed` is for its random numbers. `step`
    counts from 0, and `index` is its place in that step.
    """

    def __init__(self, client: "Client", step: int, index: int, seed: int, rows: Ids) -> None:
        self.step = step
        self.index = index
        self.seed = seed
        self.rows = rows
        self.batch: Any = None
        self._client = client
        self._count = float(len(rows))
        self._pushed = False

    def pull(self, name: str, ids: ArrayLike | None = None) -> Floats:
        """A dense parameter, or a table's rows. An id without a row reads as its initial values."""
        return self._live().pull(name, ids, training=True)

    def push(self, name: str, *arrays: ArrayLike) -> None:
        """`push(dense, gradient)` or `push(table, ids, gradient)`, of the slice's mean loss.

        Pushes add up, as do repeated ids. For an assigned parameter, slice 0 gives the new value,
        and other slices' are ignored.
        """
        client = self._live()
        specs = client._specs
        if len(arrays) not in (1, 2):
            raise InputError("push takes a name, ids if that is a table's, and a gradient")
        if len(arrays) == 2:
            table, ids = specs.table_place(name), _ids(arrays[0])
            shape = (*ids.shape, specs.tables[table][1])
            self._push_rows(table, ids, _floats(name, arrays[1], shape))
        else:
            place = specs.dense_place(name)
            self._push_dense(place, _floats(name, arrays[0], specs.dense[place][1]))

    def report(self, loss: float, count: float | None = None) -> None:
        """Gives the slice's mean loss, for the status and the metrics.

        `count` is what that mean was divided by, if not the number of rows: a sum of weights, or of
        tokens. Give it before any push.
        """
        client = self._live()
        if count is not None and float(count) != self._count:
            if self._pushed or not 0 <= float(count) < float("inf"):
                raise InputError(f"count must be 0 or more, and precede the pushes; it is {count}")
            self._count = float(count)
        # A mean of nothing is NaN.
        client._native.set_loss(float(loss) * self._count if self._count else 0.0, self._count)

    def _live(self) -> "Client":
        if self._client._slice is not self:
            raise InputError(f"slice {self.index} of step {self.step} has ended")
        return self._client

    def _push_dense(self, place: int, values: Floats) -> None:
        self._pushed = True
        assigned = self._client._specs.dense[place][2]
        if self.index == 0 if assigned else self._count > 0:
            with self._client._lock:
                self._client._native.add_dense(place, values, 1.0 if assigned else self._count)

    def _push_rows(self, table: int, ids: Ids, values: Floats) -> None:
        self._pushed = True
        if self._count > 0:
            with self._client._lock:
                self._client._native.add_rows(table, ids, values, self._count)


class Client(Sealed):
    """A job whose gradients this script computes. `connect` makes one."""

    _fields = ("run",)
    _advice = "the job file and connect's arguments decide the job"

    def __init__(
        self,
        job: AnyPath,
        dense: Mapping[str, ArrayLike],
        tables: Mapping[str, Table | int],
        assigned: Collection[str],
        out: AnyPath | None,
        resume: bool,
        settings: Mapping[str, object],
    ) -> None:
        if not isinstance(job, str | os.PathLike):
            raise InputError(
                f"the job is the path of a job file, not a {type(job).__name__}; give keys in `set`"
            )
        self._initial = [_floats(name, values) for name, values in dense.items()]
        shapes = {name: values.shape for name, values in zip(dense, self._initial, strict=True)}
        self._specs = Specs(shapes, tables, assigned)
        self._launched = "OARLOCK_RUN" in os.environ
        if (
            not self._launched
            and "TORCHELASTIC_RUN_ID" in os.environ
            and os.environ.get("WORLD_SIZE", "1") != "1"
        ):
            raise InputError(
                "under torchrun each process would train a whole job of its own; start the script "
                "with `oarlock launch --workers N`, or use oarlock.torch.Optimizer"
            )
        self._native = _core.ScriptJob(
            job,
            overrides(settings),
            default_run(Path(job), resume) if out is None else out,
            bool(resume),
            self._specs.dense,
            self._specs.tables,
        )
        self.run = Path(self._native.run())
        self._length = (0, 0)
        self._folder = absolute(self.run)
        self._lock = threading.RLock()
        self._dense = self._native.dense()
        self._slice: Slice | None = None
        self._begun = self._running = False
        self._stored: _core.StoredModel | None = None
        self._signal = 0
        self._handled: list[int] = []
        self._failure: Error | None = None
        if self._launched:
            atexit.register(self.close)  # This also keeps its heartbeats going until then.

    @property
    def steps(self) -> int:
        """The run's length, once the loop has begun."""
        return self._length[0]

    @property
    def steps_per_epoch(self) -> int:
        """Known once the loop has begun."""
        return self._length[1]

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, trace: TracebackType | None
    ) -> None:
        if kind is None:
            return self.close()
        failed = issubclass(kind, Exception) or (isinstance(error, SystemExit) and error.code)
        # The script's own exception is the one to see.
        with contextlib.suppress(Error, SystemExit):
            self._finish(f"its script raised {kind.__name__}: {error}" if failed else None)
        self._native.release()

    def close(self) -> None:
        """Ends the job, with a checkpoint, if the loop has not. The model can still be read."""
        try:
            self._finish()
        finally:
            self._native.release()

    def slices(self, count: int | None = None, fetch: Fetch | None = None) -> Iterator[Slice]:
        """This worker's slices, for the whole run. Each one's pushes count once the next is asked
        for.

        The data is the job file's, unless `count` gives the number of your own rows. `fetch` then
        turns an array of row numbers into `batch`.
        """
        return self._with_batches(count, fetch)

    def batches(
        self, size: int = 1024, files: AnyPath | Sequence[AnyPath] = (), *, labels: bool = True
    ) -> Iterator[dict[str, Any]]:
        """The job's validation rows in order, or those of `files`. The loop must have begun."""
        return self._other_batches(size, files, labels, np.asarray)

    def pull(self, name: str, ids: ArrayLike | None = None, *, training: bool = False) -> Floats:
        """As a slice's, but at any time. An id without a row reads as zeros, unless `training`."""
        if ids is not None:
            table, wanted = self._specs.table_place(name), _ids(ids)
            rows = self._specs.room_for(table, wanted)
            self._read([(table, wanted, rows)], training)
            return rows
        place = self._specs.dense_place(name)
        if self._slice is not None:
            return self._dense[place].copy()
        return (self._weights().dense() if self._begun else self._initial)[place].copy()

    def table(self, name: str) -> tuple[Ids, Floats]:
        """All of a table's ids, in ascending order, and their rows. Not within the loop."""
        ids = self._ids_of(name)
        return ids, self.pull(name, ids)

    def _ids_of(self, name: str) -> Ids:
        place = self._specs.table_place(name)
        if self._slice is not None:
            raise InputError(f"table {name!r} is on the servers until the loop has ended")
        return np.sort(self._weights().ids(place)) if self._begun else np.empty(0, np.int64)

    def _read(self, lookups: Sequence[tuple[int, Ids, Floats]], training: bool) -> None:
        """Fills in the rows of each (table, ids, rows)."""
        with self._lock:
            if self._slice is None or not self._native.read(lookups, training):
                for table, ids, rows in lookups:
                    self._weights().read(table, ids, training, rows)

    def _weights(self) -> _core.StoredModel:
        """Those of the run's last checkpoint, or before the loop the initial ones."""
        if self._stored is None:
            if self._slice is None:
                self._finish()
            specs = self._specs
            path = self._folder if self._begun else ""
            seed = self._native.seed()
            self._stored = _core.StoredModel(path, seed, specs.dense, specs.tables, True)
        return self._stored

    def _steps(self, count: int | None, fetch: Fetch | None) -> Iterator[Slice]:
        """Begins the job, and gives its slices without their batches."""
        if self._begun:
            raise InputError("slices() covers the whole run, so call it once; see train.epochs")
        if count is None and fetch is not None:
            raise InputError("fetch needs count, the number of your rows")
        rows = 0 if count is None else whole("count", count)
        for (name, _, _), values in zip(self._specs.dense, self._initial, strict=True):
            if not np.isfinite(values).all():
                raise InputError(f"the initial values of {name!r} are not all finite")
        self._length = self._native.start(self._initial, rows)
        self._begun = self._running = True
        self._stored, self._initial = None, []
        self._catch_signals()
        return self._until_over()

    def _until_over(self) -> Iterator[Slice]:
        try:
            while self._running:
                with self._lock:
                    found = self._native.next()
                if found is None:
                    return
                step, index, seed, rows = found
                self._native.set_loss(0.0, len(rows))
                self._slice = Slice(self, step, index, seed, rows)
                yield self._slice
                self._slice = None
        except SystemExit as stopped:
            raise SystemExit(128 + self._signal if self._signal else stopped.code) from None
        finally:
            self._leave()

    def _leave(self) -> None:
        """Whether `break` or an exception has ended the loop is not known until `__exit__`, and
        other workers must not go on before it is."""
        self._slice = None
        if not self._running:
            return
        with self._lock:
            self._native.leave()
        if not self._launched:
            try:
                self._finish()
            except Error as error:
                self._failure = error  # Python would drop it here.

    def _finish(self, failure: str | None = None) -> None:
        self._slice = None
        if self._failure is not None:
            error, self._failure = self._failure, None
            raise error
        if not self._running:
            return
        self._running = False
        try:
            with self._lock:
                self._native.finish(failure and failure.encode(errors="replace").decode())
        finally:
            self._release_signals()

    def _catch_signals(self) -> None:
        owner = os.getpid()

        def stop(number: int, _frame: object) -> None:
            if os.getpid() != owner:  # A forked child, such as a pool's, is simply to end.
                signal.signal(number, signal.SIG_DFL)
                return signal.raise_signal(number)
            self._signal = number
            self._native.request_stop(number)

        for number in (signal.SIGTERM, signal.SIGHUP):
            if _on_main_thread() and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, stop)
                self._handled.append(number)

    def _release_signals(self) -> None:
        while self._handled and _on_main_thread():
            signal.signal(self._handled.pop(), signal.SIG_DFL)

    def _reader(
        self, count: int | None, fetch: Fetch | None, convert: Callable[[Any], Any]
    ) -> Fetch:
        if count is None:
            return Batches(self._native.training_data(), convert).read
        return fetch or convert

    def _with_batches(self, count: int | None, fetch: Fetch | None) -> Iterator[Slice]:
        steps = self._steps(count, fetch)
        read = self._reader(count, fetch, np.asarray)
        try:
            for part in steps:
                part.batch = read(part.rows)
                self._fetched()
                yield part
        finally:
            self._leave()

    def _fetched(self) -> None:
        """The slice's time has gone to data so far, and goes to computing from here on."""
        with self._lock:
            self._native.fetched()

    def _other_batches(
        self,
        size: int,
        files: AnyPath | Sequence[AnyPath],
        labels: bool,
        convert: Callable[[Any], Any],
    ) -> Iterator[dict[str, Any]]:
        if not self._begun:
            raise InputError("batches() reads rows as training does, so the loop must have begun")
        paths = [files] if isinstance(files, str | os.PathLike) else files
        data = self._native.other_data([os.fspath(path) for path in paths], bool(labels))
        return Batches(data, convert).in_order(whole("size", size))


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def connect(
    job: AnyPath,
    *,
    dense: Mapping[str, ArrayLike] | None = None,
    tables: Mapping[str, Table | int] | None = None,
    assigned: Collection[str] = (),
    out: AnyPath | None = None,
    resume: bool = False,
    set: Mapping[str, object] | None = None,
) -> Client:
    """Joins the job of `oarlock launch`, or else runs one in this process.

    `dense` gives initial values, and `tables` widths. No optimizer runs on the dense parameters in
    `assigned`. `out` is the run folder, by default runs/JOB, and `resume` continues it; under
    `launch` its own options decide both. `set` overrides keys: `{"optimizer.lr": 0.1}`.
    """
    return Client(job, dense or {}, tables or {}, assigned, out, resume, set or {})
