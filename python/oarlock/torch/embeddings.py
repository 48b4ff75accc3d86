"""Embedding tables for any int64 id, whose rows live outside the module."""

from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor, nn

from oarlock._checks import whole
from oarlock.batches import Lists
from oarlock.client import USUAL_INITIALIZER, Table
from oarlock.errors import InputError
from oarlock.initializers import Normal, Uniform
from oarlock.torch.lookups import find_rows, pool

_Served = TypeVar("_Served", bound="Served")


class Source(Protocol):
    """Where a model's rows are: with a job, in a checkpoint, or in memory."""

    def _look_up(self, module: "Served", ids: Tensor) -> Tensor: ...

    def _has_rows(self) -> bool: ...

    def _whole_table(self, name: str) -> tuple[Tensor, Tensor]: ...


class _InMemory:
    def __init__(self, ids: Tensor, weight: Tensor) -> None:
        self._ids, order = ids.sort()
        self._weight = weight.detach()[order]

    def _look_up(self, module: "Served", ids: Tensor) -> Tensor:
        return find_rows(self._ids, self._weight, ids)

    def _has_rows(self) -> bool:
        return len(self._ids) > 0

    def _whole_table(self, name: str) -> tuple[Tensor, Tensor]:
        return self._ids.clone(), self._weight.clone()


class _Link:
    """Holds a module's source. A copy shares it, and a pickle takes the rows along."""

    def __init__(self, name: str, source: Source | None = None) -> None:
        self.name = name
        self.source = source

    def __deepcopy__(self, memo: object) -> "_Link":
        return _Link(self.name, self.source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Link, (self.name, self.source and _InMemory(*self.source._whole_table(self.name)))


class Served(nn.Module):
    """What both kinds share. Modules with one name share a table."""

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        padding_idx: int | None,
        initializer: Uniform | Normal | float,
        freeze: bool,
    ) -> None:
        super().__init__()
        if not isinstance(name, str) or not name:
            raise InputError(f"a table needs a name, and no number of rows; {name!r} is not one")
        self.name = name
        self.embedding_dim = whole("embedding_dim", embedding_dim)
        if padding_idx is not None:
            padding_idx = whole("padding_idx", padding_idx, -(2**63), 2**63 - 1)
        self.padding_idx = padding_idx
        self.freeze = freeze
        self.table = Table(self.embedding_dim, initializer)
        self._link = _Link(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("weight", "requires_grad"):
            raise InputError(
                f"setting {name!r} on table {self.name!r} would have no effect; freeze it with "
                "requires_grad_(False), and start from trained rows with train.init_from"
            )
        super().__setattr__(name, value)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.name!r}, {self.embedding_dim}{padding}"

    def requires_grad_(self: _Served, requires_grad: bool = True) -> _Served:
        self.freeze = not requires_grad
        return self

    def rows(self) -> tuple[Tensor, Tensor]:
        """The ids that have a row, in ascending order, and those rows. Not within the loop."""
        if self._link.source is None:
            return torch.empty(0, dtype=torch.int64), torch.empty(0, self.embedding_dim)
        return self._link.source._whole_table(self.name)

    def _look_up(self, ids: Tensor) -> Tensor:
        if not isinstance(ids, Tensor) or ids.is_floating_point() or ids.dtype == torch.bool:
            found = ids.dtype if isinstance(ids, Tensor) else type(ids).__name__
            raise InputError(f"table {self.name!r} takes a tensor of whole numbers, not {found}")
        source = self._link.source
        if source is None:
            raise InputError(
                f"table {self.name!r} has no rows yet; give its model to oarlock.torch.connect or "
                "oarlock.torch.load"
            )
        if not ids.is_cpu:
            return self._look_up(ids.cpu()).to(ids.device)
        rows = source._look_up(self, ids if ids.dtype == torch.int64 else ids.long())
        if self.padding_idx is None:
            return rows
        return rows.masked_fill((ids == self.padding_idx).unsqueeze(-1), 0)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination[prefix + "ids"], destination[prefix + "weight"] = self.rows()

    def _load_from_state_dict(
        self,
        state_dict: Any,
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        absent = [key for key in (prefix + "ids", prefix + "weight") if key not in state_dict]
        if absent:
            return missing_keys.extend(absent)
        ids, weight = state_dict[prefix + "ids"], state_dict[prefix + "weight"]
        if weight.shape != (len(ids), self.embedding_dim):
            error_msgs.append(
                f"{prefix}weight is {tuple(weight.shape)}, for {len(ids)} ids in table "
                f"{self.name!r} of width {self.embedding_dim}"
            )
        elif len(ids) > 0 or self._link.source is None:
            self._link.source = _InMemory(ids, weight)


class Embedding(Served):
    """As `torch.nn.Embedding`, with a table's name in place of its number of rows.

    `padding_idx` is an id, even if it is negative. It reads as zeros and is never trained. Under
    `eval()` an id without a row reads as zeros too. A table that is frozen reads so always.
    """

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        initializer: Uniform | Normal | float = USUAL_INITIALIZER,
        freeze: bool = False,
    ) -> None:
        super().__init__(name, embedding_dim, padding_idx, initializer, freeze)

    def forward(self, input: Tensor) -> Tensor:
        rows = self._look_up(input)
        # A leaf could not be changed in place.
        return rows.clone() if rows.requires_grad and rows.is_leaf else rows


class EmbeddingBag(Served):
    """As `torch.nn.EmbeddingBag`, and likewise. An empty bag gives zeros.

    It also takes a batch's `Lists` as they are. With "mean", weights multiply the rows, and the
    divisor is still the number of ids.
    """

    def __init__(
        self,
        name: str,
        embedding_dim: int,
        mode: str = "mean",
        *,
        padding_idx: int | None = None,
        include_last_offset: bool = False,
        initializer: Uniform | Normal | float = USUAL_INITIALIZER,
        freeze: bool = False,
    ) -> None:
        super().__init__(name, embedding_dim, padding_idx, initializer, freeze)
        if mode not in ("sum", "mean", "max"):
            raise InputError(f"mode is 'sum', 'mean' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"

    def forward(
        self,
        input: Tensor | Lists,
        offsets: Tensor | None = None,
        per_sample_weights: Tensor | None = None,
    ) -> Tensor:
        ids, weights = input, per_sample_weights
        if isinstance(ids, Lists):
            ids, offsets, weights = ids
        assert not isinstance(ids, Lists)
        rows = self._look_up(ids)
        if ids.dim() != (2 if offsets is None else 1):
            raise InputError(
                f"bag {self.name!r} takes ids of two axes, or of one with offsets; these are "
                f"{tuple(ids.shape)}"
            )
        if weights is not None and weights.shape != ids.shape:
            raise InputError(
                f"bag {self.name!r} has ids of shape {tuple(ids.shape)}, and weights of shape "
                f"{tuple(weights.shape)}"
            )
        last = self.include_last_offset and not isinstance(input, Lists)
        return pool(rows, ids, offsets, weights, self.mode, self.padding_idx, last)
