"""Runs a program, and holds its parameters and optimizer state."""

import atexit
import difflib
import os
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock import _core
from oarlock._checks import whole
from oarlock._files import absolute
from oarlock._sealed import Sealed
from oarlock.errors import InputError
from oarlock.feeding import Feeder, Packed, pack
from oarlock.input_types import InputType
from oarlock.parameters import Parameters
from oarlock.program import Program, Value

_executors: "weakref.WeakSet[Executor]" = weakref.WeakSet()


@atexit.register
def _hold_other_threads() -> None:
    """A daemon thread that came back from native code during shutdown would abort the process."""
    for executor in list(_executors):
        executor._lock.acquire()


os.register_at_fork(after_in_child=_executors.clear)  # Their locks may be held for good there.


def _from_launcher(ours: str, torchruns: str, alone: int) -> int:
    usual = os.environ[torchruns] if "TORCHELASTIC_RUN_ID" in os.environ else alone
    return int(os.environ.get(ours, usual))


def rank() -> int:
    """This worker's number under `oarlock launch` or torchrun, and otherwise 0."""
    return _from_launcher("OARLOCK_RANK", "RANK", 0)


def workers() -> int:
    """The number of workers under `oarlock launch` or torchrun, and otherwise 1."""
    return _from_launcher("OARLOCK_WORKERS", "WORLD_SIZE", 1)


class RowGradient(NamedTuple):
    """The gradient of a table without a bound: a row for each id of the batch."""

    ids: NDArray[np.uint64]
    rows: NDArray[np.float32]


def _patterns(names: str | Iterable[str]) -> list[str]:
    patterns = (
        list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    )
    for name in patterns:
        if not isinstance(name, str):
            raise InputError(f'parameters go by names, such as "fc_0.*", and not by {name!r}')
    return patterns


def _number(what: str, value: object) -> float:
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{what} must be one number, not {value!r}")
    return float(array.item())


class _LiveParameters(Parameters):
    _fixed = True

    def __init__(self, session: _core.Session, lock: "threading.RLock", dead: list[str]) -> None:
        self._dead = dead
        self._session = session
        self._lock = lock
        self._shapes = {name: tuple(shape) for name, shape in session.parameters()}

    def __reduce__(self) -> tuple[type[Parameters], tuple[dict[str, NDArray[np.float32]]]]:
        return Parameters, (dict(self),)  # A copy or a pickle is a snapshot.

    def _names(self) -> list[str]:
        return list(self._shapes)

    def _shape(self, name: str) -> tuple[int, ...]:
        return self._shapes[name]

    def _read(self, name: str) -> NDArray[np.float32]:
        with self._lock:
            return self._session.get(name)

    def _write(self, name: str, array: NDArray[np.float32]) -> None:
        with self._lock:
            self._session.set(name, array)

    def _check_export(self) -> None:
        if self._dead:
            raise InputError(
                f"the loss does not train {self._dead[0]!r}, as happens when a notebook's cell is "
                "run twice, and a clean script would load it for a trained layer; build the "
                "program once, from Program(), or name its layers"
            )


class Executor(Sealed):
    """Runs a finished program. Calls release the GIL, and take turns if threads share one.

    `threads` defaults to all cores and never changes a result. `slices` is the job file's
    `train.slices`, and defaults in the same way from each batch's size.

    `device` is "cpu", "cuda" for all GPUs, or some of them as in "cuda:0,1". It uses at most one
    for each slice. `precision` may round the operands of products to "bf16", or on GPUs "tf32".

    Under `oarlock launch`, the first executor whose program has an optimizer keeps its parameters
    on the job's servers. Every worker must then train on the same whole batches, and set
    parameters and rates, freeze, save and load alike.
    Each computes its share of the slices, and all get the bits of one process. No other executor
    may train there, unless it is `local`: the worker's own, and no part of the run.

    `log_dir` is a folder for what `log` is given. Methods that take `names` take a name or a list
    of them, in which `*` matches any text.
    """

    _fields = ("program",)
    _advice = "give it to Executor(), or use set_lr, freeze or load"

    def __init__(
        self,
        program: Program,
        device: str = "cpu",
        *,
        threads: int | None = None,
        slices: int | None = None,
        precision: str = "f32",
        local: bool = False,
        log_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(program, Program):
            raise InputError(f"an Executor takes a Program, not {type(program).__name__}")
        self.program = program
        self._lock = threading.RLock()  # A signal handler may call us.
        self._session = _core.Session(
            program._native,
            0 if threads is None else whole("threads", threads),
            0 if slices is None else whole("slices", slices),
            str(device),
            str(precision),
            bool(local),
            "" if log_dir is None else str(absolute(log_dir)),
        )
        dead = program._native.dead_parameters()
        self._parameters = _LiveParameters(self._session, self._lock, dead)
        _executors.add(self)

    @property
    def parameters(self) -> Parameters:
        """The dense parameters and the bounded tables, by name. Reading gives a copy."""
        return self._parameters

    @property
    def step(self) -> int:
        """How many times the optimizer has run."""
        with self._lock:
            return self._session.step()

    def resume(self) -> int:
        """The step for the loop to begin at: 0, or under `oarlock launch --resume` the run's.

        A script that calls neither this nor `step` before it trains starts from the top, and the
        steps that the run has made are passed over. They give their loss, and nothing else.
        """
        with self._lock:
            return self._session.resume()

    def run(
        self,
        feed: Mapping[str, object] | Iterable[Sequence[object]] | None = None,
        fetch: Sequence[Value] = (),
        *,
        feeding: Mapping[str, int] | Sequence[str] | None = None,
        train: bool | None = None,
    ) -> list[NDArray[np.float32]]:
        """Computes the values in `fetch` and, if it trains, then makes one step of the optimizer.

        `feed` maps each input's name to its whole batch, as an array or as lists. It may instead be
        a list of samples, whose positions follow the inputs' order or the `feeding` map.

        By default it trains if the program has an optimizer, unless `feed` has only what `fetch`
        needs and lacks something that the loss does. `train=False` only computes, with dropout off.
        A value with a row for each item of a sequence comes back with all samples' items joined.
        """
        if not isinstance(fetch, Sequence):
            raise InputError("fetch takes a list of values")
        nodes = [self.program._node_of(value) for value in fetch]
        packed = self._pack({} if feed is None else feed, feeding)
        native = self.program._native
        terms = native.loss()
        if train is None:
            train = terms is not None and not (nodes and set(native.inputs_of(terms)) - set(packed))

        # The step itself gives its loss, which saves a second forward pass.
        loss = self.program._loss
        free = loss._node if train and loss is not None else None
        arrays = {name: (p.values, p.ids, p.starts) for name, p in packed.items()}
        with self._lock:
            self._session.adopt(native)
            mean, fetched = self._session.run(arrays, [n for n in nodes if n != free], bool(train))
        return [
            np.full(value._row_shape, mean, np.float32) if node == free else fetched.pop(0)
            for value, node in zip(fetch, nodes, strict=True)
        ]

    def gradients(
        self,
        feed: Mapping[str, object] | Iterable[Sequence[object]],
        names: str | Iterable[str] = "*",
        *,
        feeding: Mapping[str, int] | Sequence[str] | None = None,
    ) -> dict[str, NDArray[np.float32] | RowGradient]:
        """The gradients that `run(feed)` would now compute, before clipping and weight decay.

        Each has its parameter's shape, or for a table without a bound is `(ids, rows)`. This costs
        a forward and a backward pass, and changes nothing.
        """
        arrays = {
            name: (p.values, p.ids, p.starts) for name, p in self._pack(feed, feeding).items()
        }
        with self._lock:
            found = self._session.gradients(arrays, _patterns(names))
        return {
            name: rows if ids is None else RowGradient(np.array(ids, np.uint64), rows)
            for name, (ids, rows) in found.items()
        }

    def set_lr(self, lr: float, names: str | Iterable[str] = "*") -> None:
        """Replaces the optimizer's `lr` from the next step on. A schedule still multiplies it."""
        with self._lock:
            self._session.set_lr(_number("lr", lr), _patterns(names))

    @property
    def learning_rates(self) -> dict[str, float]:
        """Each parameter's and table's `lr`, without the schedule."""
        with self._lock:
            return self._session.learning_rates()

    def freeze(self, names: str | Iterable[str]) -> None:
        """Makes steps leave these parameters, and their optimizer state, as they are."""
        with self._lock:
            self._session.freeze(_patterns(names))

    def unfreeze(self, names: str | Iterable[str] = "*") -> None:
        """Lets these parameters learn again, at the rates that they had."""
        with self._lock:
            self._session.unfreeze(_patterns(names))

    @property
    def frozen(self) -> list[str]:
        """The names of the frozen parameters and tables."""
        with self._lock:
            return self._session.frozen()

    def log(self, metrics: Mapping[str, float] | None = None, /, **more: float) -> None:
        """Records metrics of the present step, as in `log(auc=0.8)` or `log({"valid/auc": 0.8})`.

        They go to metrics.jsonl and TensorBoard: in `log_dir`, and under `oarlock launch` in the
        run, where worker 0's count. Without either they are printed.
        """
        if not isinstance(metrics, Mapping | None):
            raise InputError(f"log takes metrics by name, as in log(auc=0.8), not {metrics!r}")
        named = {**(metrics or {}), **more}
        values = {str(name): _number(f"metric {name!r}", value) for name, value in named.items()}
        with self._lock:
            self._session.log(values)

    def rows(self, table: str, ids: object) -> NDArray[np.float32]:
        """[ids, width] of a table. In one without a bound, an id never trained reads as zeros."""
        packed = pack("ids", InputType("integer", None), ids)
        with self._lock:
            return self._session.rows(table, packed.ids)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Saves the parameters, the optimizer's state and the step, in FOLDER/checkpoints.

        An earlier save there is replaced once this one is safely on disk.
        """
        with self._lock:
            self._session.save(os.fspath(folder))

    def load(
        self,
        path: str | os.PathLike[str],
        *,
        state: bool | None = None,
        last: bool = False,
        skip: str | Iterable[str] = (),
    ) -> None:
        """Loads what `save` wrote, a run or a checkpoint.

        It must have all of our parameters but those that `skip` names, which keep their weights.
        With `skip` or `state=False` only weights come, and the optimizer starts afresh at step 0.
        A run with early stopping stands for its best checkpoint, and with `last` for its newest.
        """
        skipped = _patterns(skip)
        with_state = not skipped if state is None else bool(state)
        with self._lock:
            self._session.load(os.fspath(path), with_state, bool(last), skipped)
        self._parameters._came_from(path)

    def _pack(
        self,
        feed: Mapping[str, object] | Iterable[Sequence[object]],
        feeding: Mapping[str, int] | Sequence[str] | None,
    ) -> dict[str, Packed]:
        inputs = self.program.inputs
        if not isinstance(feed, Mapping):
            return Feeder(inputs, feeding).rows(feed)
        if feeding is not None:
            raise InputError("feeding maps positions, so it goes with a list of samples")
        for name in feed:
            if name not in inputs:
                near = difflib.get_close_matches(str(name), inputs, 1)
                hint = f"; did you mean {near[0]!r}?" if near else f"; it has {list(inputs)}"
                raise InputError(f"the program has no input {name!r}{hint}")
        return {name: pack(name, inputs[name], column) for name, column in feed.items()}
