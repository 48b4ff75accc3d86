"""The types of a program's inputs: four kinds of element, each at three levels of nesting."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["dense", "integer", "sparse_binary", "sparse_float"]


@dataclass(frozen=True)
class InputType:
    """What one sample holds for one input."""

    kind: Kind
    dim: int | None
    """A dense vector's width; otherwise the bound on ids, or None for any 64-bit id."""
    nesting: int = 0
    """0: one element. 1: a sequence of elements. 2: a sequence of those."""
