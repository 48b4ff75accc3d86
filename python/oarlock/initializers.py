"""How parameters are named, and the values that they start with."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock.errors import InputError


@dataclass(frozen=True)
class Uniform:
    """Values drawn evenly from [low, high), by the program's seed and the parameter's name."""

    low: float
    high: float


@dataclass(frozen=True)
class Normal:
    """Values drawn from a normal distribution, by the program's seed and the parameter's name."""

    mean: float = 0.0
    std: float = 1.0


Initializer: TypeAlias = Uniform | Normal | ArrayLike | Callable[[str], ArrayLike]
"""A distribution, one number, an array, or a function from the parameter's name to an array."""


@dataclass(frozen=True)
class Param:
    """Options for one of a layer's parameters. Layers that give one name share the parameter."""

    name: str | None = None
    initializer: Initializer | None = None


Initial: TypeAlias = tuple[float, float, bool] | NDArray[np.float32]
Rule: TypeAlias = Callable[[str, list[int]], Initial]


def rule_of(initializer: Initializer) -> Rule:
    """The native form. It is called once, when the parameter is made and its shape is known."""

    def rule(name: str, shape: list[int]) -> Initial:
        if isinstance(initializer, Uniform):
            low, high = float(initializer.low), float(initializer.high)
            return (low + high) / 2, (high - low) / 2, False
        if isinstance(initializer, Normal):
            return float(initializer.mean), float(initializer.std), True
        given = initializer(name) if callable(initializer) else initializer
        if isinstance(given, Real):
            return float(given), 0.0, False
        if shape[:1] == [0]:
            raise InputError(f"{name!r} has a row for any id, so an array cannot initialise it")
        try:
            values = np.asarray(given, dtype=np.float32, order="C")
        except (TypeError, ValueError) as error:
            raise InputError(f"the initial values of {name!r} are not numbers: {error}") from None
        if values.shape != tuple(shape):
            raise InputError(f"{name!r} is {tuple(shape)}, but its initializer gave {values.shape}")
        return values

    return rule


def native_param(param: Param | str | None) -> tuple[str, Rule | None]:
    """A layer's `weights` or `bias` argument, for the native module."""
    if param is None or isinstance(param, str):
        return param or "", None
    if not isinstance(param, Param):
        raise InputError(f"expected a Param or a name, not {type(param).__name__}")
    return param.name or "", None if param.initializer is None else rule_of(param.initializer)
