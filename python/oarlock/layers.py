"""Layers with parameters. A layer's `name` prefixes them; a name given again shares them."""

from typing import Literal

from oarlock._checks import text, whole
from oarlock.initializers import Param, native_param
from oarlock.program import Value, program_of

Reset = Literal["before", "after", "none"]


def fc(
    x: Value,
    size: int,
    activation: str | None = None,
    *,
    name: str | None = None,
    weights: Param | str | None = None,
    bias: Param | str | bool = True,
) -> Value:
    """activation(x W + b), with NAME.w_0 [inputs, size] (Xavier) and NAME.b_0 [size] (zeros).

    Each row of `x` is flattened. For a sparse or integer input, W is a table and its gradient is
    sparse. `activation` is "relu", "sigmoid", "tanh" or None. Names default to fc_0, fc_1, ...
    """
    program = program_of(x)
    node = program._native.fc(
        x._node,
        whole("size", size),
        text("activation", activation) or "none",
        text("name", name),
        native_param(weights),
        bias is not False,
        native_param(None if isinstance(bias, bool) else bias),
    )
    return Value(program, node)


def embedding(
    ids: Value,
    size: int,
    *,
    name: str | None = None,
    weights: Param | str | None = None,
    pool: Literal["sum", "mean", "none"] | None = None,
) -> Value:
    """Looks ids up in the table NAME.w_0, of width `size`. Each row is times its id's value.

    `pool` joins the rows of each innermost list. By default a sparse vector's rows are summed, and
    integers each keep their own. An empty list gives zeros.
    """
    program = program_of(ids)
    table = native_param(weights)
    node = program._native.embedding(
        ids._node, whole("size", size), text("name", name), table, text("pool", pool)
    )
    return Value(program, node)


def layer_norm(x: Value, *, name: str | None = None, epsilon: float = 1e-5) -> Value:
    """Normalises the last axis, then applies the gain NAME.w_0 and the bias NAME.b_0."""
    program = program_of(x)
    return Value(program, program._native.layer_norm(x._node, text("name", name), epsilon))


def _recurrent(
    x: Value, state: list[Value], size: int, name: str | None, reset: Reset, unit: bool
) -> Value:
    program = program_of(x)
    nodes = [program._node_of(value) for value in state]
    node = program._native.gru(
        x._node, whole("size", size), text("name", name), text("reset", reset), nodes, unit
    )
    return Value(program, node)


def gru_unit(
    x: Value, h: Value, size: int, name: str | None = None, reset: Reset = "before"
) -> Value:
    """One step of a GRU from the state `h`. With [a, b] for joining:

        r, u = sigmoid([x, h] w_0 + b_0), split in two
        c    = tanh([x, r h] w_1 + b_1)                        if reset is "before"
               tanh([x, 0] w_1 + b_1 + r ([0, h] w_1 + b_2))   if "after", as in PyTorch
               tanh([x, h] w_1 + b_1)                          if "none"
        h'   = u h + (1 - u) c

    NAME.w_0 is [inputs + size, 2 size], and NAME.w_1 is [inputs + size, size].
    """
    return _recurrent(x, [h], size, name, reset, True)


def gru(
    x: Value,
    size: int,
    name: str | None = None,
    reset: Reset = "before",
    state: Value | None = None,
) -> Value:
    """`gru_unit` along each innermost sequence of `x`, from `state` or zeros, without padding.

    Gives the state after every item; `pool(..., "last")` takes the final one.
    """
    return _recurrent(x, [] if state is None else [state], size, name, reset, False)
