"""Scores rows with a trained model."""

import atexit
import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, ParamSpec, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from oarlock import _core
from oarlock._checks import whole
from oarlock._dense_part import DensePart
from oarlock._files import absolute, files_of, replacing
from oarlock._rows import Row, RowConverter
from oarlock.errors import Error, InputError
from oarlock.feeding import pack
from oarlock.hashing import field_text
from oarlock.input_types import InputType

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_MOST_RECOMMENDED = 1 << 20


class _NativeCalls:
    """A daemon thread that came back from native code during shutdown would abort the process.

    So shutdown waits for the calls under way, and later ones from other threads never start.
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._running = 0
        self._closer: int | None = None

    def close(self) -> None:
        with self._changed:
            self._closer = threading.get_ident()
            self._changed.wait_for(lambda: self._running == 0)

    def __call__(
        self,
        call: Callable[_Arguments, _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        with self._changed:
            while self._closer not in (None, threading.get_ident()):
                self._changed.wait()
            self._running += 1
        try:
            return call(*args, **kwargs)
        finally:
            with self._changed:
                self._running -= 1
                self._changed.notify_all()


_without_gil = _NativeCalls()
atexit.register(_without_gil.close)
os.register_at_fork(after_in_child=_without_gil.reset)


def _could_be_id(value: object) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        return False
    return -(2**63) <= int(value) < 2**64


class Sample(NamedTuple):
    """A made-up row, and the model's outputs for it."""

    row: dict[str, object]
    scores: NDArray[np.float32]


class UnseenIds(NamedTuple):
    """The share of look-ups that find no row: over all tables, and in each that was looked into."""

    share: float
    by_table: dict[str, float]


class Recommendations(NamedTuple):
    """[queries, top], best first: the places among the candidates, and the scores.

    Where the candidates run out, a place is -1 and its score minus infinity.
    """

    rows: NDArray[np.int64]
    scores: NDArray[np.float32]


class Model:
    """A trained model, from `load`. Any number of threads may call it at once."""

    def __init__(self, native: _core.Model, sources: Sequence[Path]) -> None:
        self._native = native
        self._sources = sources  # The files that it was loaded from.
        self._towers: dict[str, Model] = {}

    def predict(self, rows: object) -> NDArray[np.float32]:
        """The prediction, P(positive), or each class's probability: [n], or [n, outputs].

        A model with tasks gives those of each, in the order of `score_names`.

        `rows` is a list of dicts, a dict of columns, a pandas frame or an Arrow table. Values are
        as in the training files, before any transform. None, NaN and NA are missing. A whole number
        is the same id as its digits. A list column takes a list of ids, a list of (id, weight)
        pairs, a dict of weights, or the text that a file would have.
        """
        if (pieces := self._converter.pieces(rows)) is not None:
            call = self._native.predict_pieces
            parts = [_without_gil(call, columns, size, first) for first, size, columns in pieces]
        else:
            parts = [
                _without_gil(self._native.predict, chunk, first)
                for first, chunk in self._converter.chunks(rows)
            ]
        scores = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def tower(self, side: Literal["query", "candidate"]) -> "Model":
        """One side of a retrieval model, as a model that reads only that side's columns.

        Its `predict` gives their vectors, and so does the model that its `export_onnx` writes.
        """
        if side not in ("query", "candidate"):
            raise InputError(f'side must be "query" or "candidate", not {side!r}')
        if side not in self._towers:
            native = _without_gil(self._native.tower, side == "query")
            self._towers[side] = Model(native, self._sources)
        return self._towers[side]

    def embed(self, rows: object, side: Literal["query", "candidate"]) -> NDArray[np.float32]:
        """[n, dim]. A pair's score is the dot product of its query's and its candidate's vector."""
        vectors = self.tower(side).predict(rows)
        return vectors if vectors.ndim == 2 else vectors[:, None]

    def recommend(
        self, queries: object, candidates: object, top: int = 10, *, exclude_seen: bool = False
    ) -> Recommendations:
        """The `top` candidates with the highest scores for each query, by an exact search.

        Both are as `rows` for `predict`. Of several candidates with one id, the first counts.
        `exclude_seen` leaves out the candidates that are in the query's own columns.
        """
        query_rows = self.tower("query")._plain(queries)
        candidate_rows = self.tower("candidate")._plain(candidates)
        count = whole("top", top, least=1)
        if count > _MOST_RECOMMENDED:
            raise InputError(f"top passes the limit of {_MOST_RECOMMENDED}")
        call = self._native.recommend
        return Recommendations(
            *_without_gil(call, query_rows, candidate_rows, count, bool(exclude_seen))
        )

    def _plain(self, rows: object) -> list[Row]:
        return [row for _, chunk in self._converter.chunks(rows) for row in chunk]

    def unseen_ids(self, rows: object) -> UnseenIds:
        """How many of the ids in `rows` the model has no row for, and so reads as zeros.

        `rows` is as for `predict`. An id counts each time it occurs, and a missing value does not.
        """
        unseen: dict[str, float] = {}
        lookups: dict[str, float] = {}
        for first, chunk in self._converter.chunks(rows):
            shares, counts = _without_gil(self._native.unseen_ids, chunk, first)
            for table, count in counts.items():
                unseen[table] = unseen.get(table, 0) + round(shares[table] * count)
                lookups[table] = lookups.get(table, 0) + count
        by_table = {table: unseen[table] / count for table, count in lookups.items()}
        return UnseenIds(sum(unseen.values()) / max(1, sum(lookups.values())), by_table)

    def predict_class(self, rows: object) -> list[str]:
        """The name of each row's likeliest class, for a model whose labels were names."""
        if not self.class_names:
            raise InputError("the model's labels are not class names; use predict")
        scores = self.predict(rows).reshape(-1, len(self.class_names))
        return [self.class_names[best] for best in scores.argmax(axis=1)]

    @cached_property
    def class_names(self) -> list[str]:
        """In the order of `predict`'s scores. Empty unless the labels were names."""
        return self._native.class_names()

    @property
    def score_names(self) -> list[str]:
        """With tasks, the columns of `predict`: "TASK", or "TASK.CLASS". Otherwise empty."""
        return self._native.score_names()

    @property
    def columns(self) -> list[str]:
        """Those that a row must have."""
        return self._native.columns()

    @property
    def samples(self) -> list[Sample]:
        """A bundle's scores are those of the machine that exported it, to check a deployment by."""
        return [Sample(row, np.array(scores, np.float32)) for row, scores in self._native.samples()]

    @property
    def step(self) -> int:
        """How many steps it was trained for."""
        return self._native.step()

    @property
    def schema(self) -> dict[str, Any] | None:
        """The columns and their fitted transforms, unless a script trained it."""
        schema: dict[str, Any] | None = json.loads(self._native.schema())
        return schema

    @property
    def parameters(self) -> dict[str, NDArray[np.float32]]:
        """Copies of the dense parameters."""
        names = [node["parameter"] for node in self._nodes if "parameter" in node]
        return {name: self._native.parameter(name) for name in names}

    @property
    def tables(self) -> dict[str, tuple[int, int]]:
        """Each table's number of rows, and their width."""
        widths = {node["table"]: node["dim"] for node in self._nodes if "table" in node}
        return {name: (self._native.row_count(name), dim) for name, dim in widths.items()}

    def ids(self, table: str) -> NDArray[np.uint64]:
        """The ids that have a row, ascending."""
        return _without_gil(self._native.ids, table)

    def rows(self, table: str, ids: object) -> NDArray[np.float32]:
        """[ids, width] for ids such as `hash` gives, or for the column's own values.

        What has no row reads as zeros.
        """
        if not (self.schema or {}).get("column_names") or not isinstance(ids, Iterable):
            return self._rows_of_ids(table, ids)
        if isinstance(ids, str | bytes):
            raise InputError("ids must be a list or an array; put a single one in a list")
        # A hash has 64 bits, so no whole number has a row both as an id and as a value.
        values: Any = ids
        if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
            found = self._rows_of_ids(table, ids)
        else:
            plain = getattr(ids, "to_pylist", None) or getattr(ids, "tolist", None)
            values = plain() if plain else list(ids)
            given = [i for i, value in enumerate(values) if _could_be_id(value)]
            known = self._rows_of_ids(table, [values[i] for i in given])
            found = np.zeros((len(values), known.shape[1]), np.float32)
            found[given] = known
        standard = "rules" in (self.schema or {})
        for hashes in (_core.hash, _core.standard_hash) if standard else (_core.hash,):
            absent = np.flatnonzero(~found.any(axis=1))
            found[absent] = self._rows_of_ids(
                table, hashes([field_text(values[i]) for i in absent])
            )
        return found

    def _rows_of_ids(self, table: str, ids: object) -> NDArray[np.float32]:
        packed = pack("ids", InputType("integer", None), ids)
        return _without_gil(self._native.rows, table, packed.ids)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Writes all that follows the table look-ups as an ONNX model, with the output "scores".

        `onnx_inputs` gives its inputs, and docs/serving.md says how to make them without Oarlock.
        """
        try:
            from oarlock import _onnx
        except ModuleNotFoundError as error:
            if error.name != "onnx":
                raise
            raise Error("export_onnx needs the onnx package: pip install 'oarlock[onnx]'") from None
        if absolute(path) in self._sources or (
            os.path.exists(path) and any(s.exists() and s.samefile(path) for s in self._sources)
        ):
            raise InputError(f"{os.fspath(path)} would replace the model; choose another name")
        content = _onnx.to_bytes(self._native, self._dense_part)
        with replacing(path, self._sources) as stream:
            stream.write(content)

    def onnx_inputs(self, rows: object) -> dict[str, NDArray[Any]]:
        """What ONNX Runtime needs to score these rows with the model that `export_onnx` writes."""
        prepared = self._native.prepare(self._plain(rows))
        return {
            each.name: each.make(prepared, self._rows_of_ids) for each in self._dense_part.inputs
        }

    @cached_property
    def _nodes(self) -> list[dict[str, Any]]:
        nodes: list[dict[str, Any]] = json.loads(self._native.graph())["nodes"]
        return nodes

    @cached_property
    def _converter(self) -> RowConverter:
        schema, reading = (
            json.loads(text) for text in (self._native.schema(), self._native.reading())
        )
        return RowConverter(self.columns, schema, reading)

    @cached_property
    def _dense_part(self) -> DensePart:
        return DensePart(self._nodes, self._native.program())


class FollowedModel:
    """A published folder's newest model. It has the members of `Model`.

    Each call uses one step throughout. For several calls on one step, keep `current()`.
    """

    def __init__(self, native: _core.FollowedModel, sources: Sequence[Path]) -> None:
        self._native = native
        self._sources = sources
        self._model = Model(native.current(), sources)
        self._problem = ""

    def current(self) -> Model:
        """The newest step that could be opened. It warns once if a later one is damaged."""
        native = _without_gil(self._native.current)
        model = self._model
        if not native.is_same(model._native):
            model = self._model = Model(native, self._sources)
        problem, known = self._native.problem(), self._problem
        self._problem = problem
        if problem and problem != known:
            warnings.warn(f"{problem}; still using step {model.step}", stacklevel=2)
        return model

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not callable(getattr(Model, name, None)):
            return getattr(self.current(), name)
        # A method that the caller keeps must go on following.
        return lambda *args, **kwargs: getattr(self.current(), name)(*args, **kwargs)


@overload
def load(
    path: str | os.PathLike[str],
    *,
    verify: bool = ...,
    threads: int = ...,
    last: bool = ...,
    follow: Literal[False] = ...,
) -> Model: ...
@overload
def load(
    path: str | os.PathLike[str], *, verify: bool = ..., threads: int = ..., follow: Literal[True]
) -> FollowedModel: ...
def load(
    path: str | os.PathLike[str],
    *,
    verify: bool = True,
    threads: int = 1,
    last: bool = False,
    follow: bool = False,
) -> Model | FollowedModel:
    """Opens a bundle, a published folder, a checkpoint or a run.

    Its tables are mapped, and may be larger than memory. `verify=False` starts without reading a
    bundle's tables through, so damage to them goes unnoticed. `threads` share the rows of one call;
    0 means all cores. A run with early stopping stands for its best checkpoint, and with `last` for
    its newest. With `follow`, the model keeps up with a published folder.
    """
    count = whole("threads", threads, least=0)
    if follow:
        followed = _without_gil(_core.FollowedModel, os.fspath(path), bool(verify), count)
        return FollowedModel(followed, files_of(path))
    native = _without_gil(_core.Model, os.fspath(path), bool(verify), count, bool(last))
    return Model(native, files_of(path))
