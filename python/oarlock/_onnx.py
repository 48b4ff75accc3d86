"""Writes a program's dense part as an ONNX model.

A value with rows has the axis "batch" first. A sequence also has its items as the second axis,
padded at the end with values that no result depends on.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from oarlock import _core
from oarlock._dense_part import DensePart, Input
from oarlock.errors import InputError

_OPSET = 17
_IR_VERSION = 8  # The oldest with that opset, so that older run-times load the file.
_MOST_BYTES = 2**31 - 2**20  # Of a protobuf message, less room for the graph.
_OPEN_GATE = 40.0  # Its sigmoid is 1 in float32.
_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}


@dataclass(frozen=True)
class _Value:
    name: str
    node: int
    lead: int  # The axes before a row's: none, the batch, or that and a sequence's items.
    shape: list[int]


@dataclass(frozen=True)
class _Call:
    inputs: list[_Value]
    attributes: Mapping[str, Any]
    lead: int  # These two are the result's.
    shape: list[int]

    @property
    def x(self) -> _Value:
        return self.inputs[0]


class _Graph:
    def __init__(self, model: _core.Model, part: DensePart) -> None:
        self._model = model
        self._part = part
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}

    def convert(self) -> str:
        """Returns the name of the output, with its rows flattened."""
        values: dict[int, _Value] = {}
        for index in self._part.needed:
            node = self._part.nodes[index]
            _, depth, shape = self._part.program.type(index)
            lead = 0 if depth is None else depth + 1
            if sources := self._part.sources[index]:
                name = self._stack(sources, shape)
            elif "parameter" in node:
                name = f"parameter/{node['parameter']}"
                self.constants[name] = self._model.parameter(node["parameter"])
            elif "op" in node:
                inputs = [values[i] for i in node["inputs"]]
                name = self._rule(node["op"])(_Call(inputs, node["attributes"], lead, shape))
            else:
                continue  # Ids or a table, which only a look-up reads.
            values[index] = _Value(name, index, lead, shape)
        return self._flat(values[self._part.output])

    def _rule(self, op: str) -> Callable[[_Call], str]:
        if op in _ARITHMETIC:
            return lambda c: self._arithmetic(_ARITHMETIC[op], c)
        rules: dict[str, Callable[[_Call], str]] = {
            "activation": lambda c: self._activate(c.x.name, c),
            "concat": lambda c: self._add("Concat", *map(self._flat, c.inputs), axis=c.lead),
            "constant": lambda c: self._floats(c.attributes["value"]),
            "dropout": lambda c: c.x.name,
            "fc": self._fc,
            "fm_interaction": self._fm_interaction,
            "gru": self._gru,
            "gru_unit": self._gru_unit,
            "last": self._last,
            "matmul": self._matmul,
            "mean": lambda c: self._add("ReduceMean", c.x.name, keepdims=0),
            "normalize": self._normalize,
            "pairwise_dots": self._pairwise_dots,
            "pool": self._pool,
            "reduce": self._reduce,
            "reshape": lambda c: self._reshape(c.x.name, c.lead, c.shape),
            "slice": self._slice,
            "softmax": lambda c: self._add("Softmax", c.x.name, axis=-1),
            "sum": lambda c: self._add("ReduceSum", c.x.name, keepdims=0),
            "transpose": lambda c: self._swap_last(c.x),
        }
        if op not in rules:
            raise InputError(f"the model's output needs the operator {op}, which has no ONNX form")
        return rules[op]

    # Pieces of ONNX.

    def _add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op}/{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant/{len(self.constants)}"
        self.constants[name] = array
        return name

    def _floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.float32))

    def _ints(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.int64))

    def _reshape(self, name: str, lead: int, shape: Sequence[int]) -> str:
        return self._add("Reshape", name, self._ints([0] * lead + list(shape)))

    def _flat(self, x: _Value) -> str:
        return x.name if len(x.shape) == 1 else self._reshape(x.name, x.lead, [math.prod(x.shape)])

    def _sum(self, name: str, axis: int, keep: bool = False) -> str:
        return self._add("ReduceSum", name, self._ints([axis]), keepdims=int(keep))

    def _swap_last(self, x: _Value) -> str:
        *outer, rows, columns = range(x.lead + len(x.shape))
        return self._add("Transpose", x.name, perm=[*outer, columns, rows])

    def _stack(self, sources: list[Input], shape: list[int]) -> str:
        if len(sources) == 1:
            return sources[0].name
        return self._reshape(self._add("Concat", *(s.name for s in sources), axis=1), 1, shape)

    def _lengths(self, x: _Value) -> str:
        """[batch, 1]"""
        return self._reshape(self._part.lengths[x.node].name, 1, [1])

    def _items_where(self, comparison: str, x: _Value) -> str:
        """Flat rows, with zeros for an item unless its place from 1 compares so with the length."""
        longest = self._add("Gather", self._add("Shape", x.name), self._ints(1))
        places = self._add("Range", self._ints(0), longest, self._ints(1))
        chosen = self._add(comparison, self._add("Add", places, self._ints(1)), self._lengths(x))
        return self._add("Where", self._reshape(chosen, 2, [1]), self._flat(x), self._floats(0))

    # The operators.

    def _activate(self, name: str, c: _Call) -> str:
        function = c.attributes["activation"]
        return name if function == "none" else self._add(function.capitalize(), name)

    def _arithmetic(self, op: str, c: _Call) -> str:
        def lined_up(x: _Value) -> str:
            ones = [1] * (len(c.shape) - len(x.shape))
            return self._reshape(x.name, x.lead, ones + x.shape) if ones and x.lead else x.name

        return self._add(op, *map(lined_up, c.inputs))

    def _fc(self, c: _Call) -> str:
        y = self._add("MatMul", self._flat(c.x), c.inputs[1].name)
        if len(c.inputs) == 3:
            y = self._add("Add", y, self._flat(c.inputs[2]))
        return self._activate(y, c)

    def _matmul(self, c: _Call) -> str:
        a, b = c.inputs
        matrix = self._reshape(a.name, a.lead, [math.prod(a.shape[:-1]), a.shape[-1]])
        return self._reshape(self._add("MatMul", matrix, b.name), c.lead, c.shape)

    def _normalize(self, c: _Call) -> str:
        # LayerNormalization may take the variance as a difference of squares, which cancels.
        centered = self._add("Sub", c.x.name, self._add("ReduceMean", c.x.name, axes=[-1]))
        variance = self._add("ReduceMean", self._add("Mul", centered, centered), axes=[-1])
        padded = self._add("Add", variance, self._floats(c.attributes["epsilon"]))
        return self._add("Div", centered, self._add("Sqrt", padded))

    def _slice(self, c: _Call) -> str:
        start, stop, axis = (int(c.attributes[key]) for key in ("start", "stop", "axis"))
        return self._add(
            "Slice", c.x.name, *(self._ints([i]) for i in (start, stop, c.lead + axis))
        )

    def _reduce(self, c: _Call) -> str:
        function, axis = c.attributes["function"], c.lead + int(c.attributes["axis"])
        if function == "sum":
            return self._sum(c.x.name, axis)
        return self._add(f"Reduce{function.capitalize()}", c.x.name, axes=[axis], keepdims=0)

    def _last(self, c: _Call) -> str:
        return self._reshape(self._sum(self._items_where("Equal", c.x), 1), 1, c.shape)

    def _groups(self, c: _Call) -> str:
        """[..., group, width], with zeros for padding."""
        if c.attributes["over"] == "fields":
            return c.x.name
        return self._items_where("LessOrEqual", c.x)

    def _pool(self, c: _Call) -> str:
        y = self._sum(self._groups(c), c.lead)
        if c.attributes["pool"] == "mean" and c.attributes["over"] == "fields":
            y = self._add("Div", y, self._floats(c.x.shape[0]))
        elif c.attributes["pool"] == "mean":
            lengths = self._add("Cast", self._lengths(c.x), to=TensorProto.FLOAT)
            y = self._add("Div", y, self._add("Max", lengths, self._floats(1)))
        return self._reshape(y, c.lead, c.shape)

    def _fm_interaction(self, c: _Call) -> str:
        x = self._groups(c)
        before = self._add("CumSum", x, self._ints(c.lead), exclusive=1)
        return self._sum(self._sum(self._add("Mul", x, before), c.lead), c.lead, keep=True)

    def _pairwise_dots(self, c: _Call) -> str:
        fields = c.x.shape[0]
        dots = self._add("MatMul", c.x.name, self._swap_last(c.x))
        rows, columns = np.tril_indices(fields, -1)
        flat = self._reshape(dots, c.lead, [fields * fields])
        return self._add("Gather", flat, self._ints(rows * fields + columns), axis=c.lead)

    def _run_gru(self, c: _Call, steps: str, state: str) -> str:
        """[steps, rows, inputs], and "" or a state [1, rows, size], give [steps, 1, rows, size]."""
        reset, size = c.attributes["reset"], c.shape[0]
        given = c.inputs[1 : 6 if reset == "after" else 5]
        if any(not value.name.startswith("parameter/") for value in given):
            raise InputError("ONNX export needs a GRU's weights to be parameters, not computed")
        gates, gate_bias, candidate, candidate_bias, *rest = (self.constants[v.name] for v in given)
        # ONNX has the update gate first, and the two kinds of input apart.
        weights = np.hstack([gates[:, size:], gates[:, :size], candidate]).T
        bias = np.zeros(6 * size, np.float32)
        bias[: 3 * size] = np.hstack([gate_bias[size:], gate_bias[:size], candidate_bias])
        if reset == "after":
            bias[5 * size :] = rest[0]
        if reset == "none":
            weights[size : 2 * size], bias[size : 2 * size] = 0, _OPEN_GATE
        arrays = (self._floats(a[None]) for a in (weights[:, :-size], weights[:, -size:], bias))
        after = int(reset == "after")
        return self._add(
            "GRU", steps, *arrays, "", state, hidden_size=size, linear_before_reset=after
        )

    def _as_one_step(self, x: _Value) -> str:
        return self._add("Reshape", x.name, self._ints([1, -1, math.prod(x.shape)]))

    def _gru(self, c: _Call) -> str:
        state = self._as_one_step(c.inputs[-1]) if c.inputs[-1].lead else ""
        steps = self._add("Transpose", self._flat(c.x), perm=[1, 0, 2])
        states = self._add("Squeeze", self._run_gru(c, steps, state), self._ints([1]))
        return self._add("Transpose", states, perm=[1, 0, 2])

    def _gru_unit(self, c: _Call) -> str:
        state = c.inputs[-1]
        after = self._run_gru(c, self._as_one_step(c.x), self._as_one_step(state))
        return self._add("Reshape", after, self._add("Shape", self._flat(state)))


def _describe(each: Input) -> onnx.ValueInfoProto:
    kind = TensorProto.INT64 if each.kind == "lengths" else TensorProto.FLOAT
    return helper.make_tensor_value_info(each.name, kind, each.shape)


def to_bytes(model: _core.Model, part: DensePart) -> bytes:
    """The ONNX file. Raises InputError, naming it, for anything that ONNX cannot hold."""
    graph = _Graph(model, part)
    last = graph.convert()
    output = "scores"
    while any(each.name == output for each in part.inputs):
        output += "_"
    nodes = [*graph.nodes, helper.make_node("Identity", [last], [output])]
    read = {name for node in nodes for name in node.input}
    constants = {name: array for name, array in graph.constants.items() if name in read}
    if (size := sum(array.nbytes for array in constants.values())) > _MOST_BYTES:
        raise InputError(f"the dense parameters have {size} bytes, and an ONNX file holds 2 GiB")

    _, depth, shape = part.program.type(part.output)
    longest = [f"{part.lengths[part.output].column}:longest"] if depth else []
    result_shape: list[int | str] = ["batch", *longest, math.prod(shape)]
    written = helper.make_model(
        helper.make_graph(
            nodes,
            "oarlock",
            [_describe(each) for each in part.inputs],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, result_shape)],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        ),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="oarlock",
        producer_version=_core.version,
    )
    inputs = json.dumps([{"name": each.name, **asdict(each)} for each in part.inputs])
    notes = {"inputs": inputs, "schema": model.schema(), "reading": model.reading()}
    helper.set_model_props(written, {f"oarlock.{key}": text for key, text in notes.items()})
    content: bytes = written.SerializeToString()
    return content
