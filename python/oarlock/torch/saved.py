"""A trained model, from its run folder."""

import numpy as np
import torch
from torch import Tensor, nn

from oarlock import _core
from oarlock.client import AnyPath, Ids, Specs
from oarlock.errors import InputError
from oarlock.torch.embeddings import Served
from oarlock.torch.state import State


class _Saved:
    def __init__(self, path: AnyPath, specs: Specs, last: bool) -> None:
        self._specs = specs
        self.weights = _core.StoredModel(path, 0, specs.dense, specs.tables, last)

    def _read(self, name: str, ids: Ids, training: bool) -> Tensor:
        table = self._specs.table_place(name)
        rows = self._specs.room_for(table, ids)
        self.weights.read(table, ids, training, rows)
        return torch.from_numpy(rows)

    def _look_up(self, module: Served, ids: Tensor) -> Tensor:
        training = module.training and not module.freeze
        return self._read(module.name, np.asarray(ids.numpy(), order="C"), training)

    def _has_rows(self) -> bool:
        return True

    def _whole_table(self, name: str) -> tuple[Tensor, Tensor]:
        ids = np.sort(self.weights.ids(self._specs.table_place(name)))
        return torch.from_numpy(ids), self._read(name, ids, False)


def load(model: nn.Module, path: AnyPath, *, last: bool = False) -> int:
    """Gives `model` the values of a run or a checkpoint, to evaluate. Returns their step.

    Tables stay on disk, and are mapped. A run with early stopping stands for its best checkpoint,
    and with `last` for its newest.
    """
    if not str(path):
        raise InputError("the path to load is empty")
    state = State(model)
    shapes = {name: values.shape for name, values in state.read().items()}
    saved = _Saved(path, Specs(shapes, state.tables), bool(last))
    state.write([torch.from_numpy(values) for values in saved.weights.dense()])
    state.link(saved)
    return saved.weights.step()
