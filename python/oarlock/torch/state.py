"""A model's parameters, buffers and tables, in the form that servers hold."""

import torch
from torch import Tensor, nn

from oarlock.client import Floats, Table
from oarlock.errors import InputError
from oarlock.torch.embeddings import Served, Source


class Kept:
    """A buffer, or a frozen parameter that is not float32. It is found by name each time, as a
    module may replace it.

    Servers hold finite float32 values. Any other tensor travels as its bytes, one for each value.
    """

    def __init__(self, model: nn.Module, name: str) -> None:
        path, _, self._attribute = name.rpartition(".")
        self.name = name
        self._module = model.get_submodule(path)
        tensor = self._tensor()
        self._form = (tensor.dtype, tensor.shape)
        self._as_bytes = tensor.dtype != torch.float32 or not bool(tensor.isfinite().all())

    def _tensor(self) -> Tensor:
        tensor: Tensor = getattr(self._module, self._attribute)
        return tensor.detach()

    def read(self) -> Floats:
        tensor = self._tensor()
        if (tensor.dtype, tensor.shape) != self._form:
            raise InputError(f"buffer {self.name!r} has changed its type or shape")
        tensor = tensor.cpu().contiguous()
        return (tensor.reshape(-1).view(torch.uint8).float() if self._as_bytes else tensor).numpy()

    def write(self, values: Tensor) -> None:
        dtype, shape = self._form
        if self._as_bytes:
            values = values.to(torch.uint8).view(dtype).reshape(shape)
        self._tensor().copy_(values)


class State:
    """Dense values are in the order of `parameters`, and then of `kept`."""

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
        self.parameters: dict[str, nn.Parameter] = {}
        self.kept: list[Kept] = []
        for name, tensor in (*model.named_parameters(), *model.named_buffers()):
            if nn.parameter.is_lazy(tensor):
                raise InputError(f"{name!r} has no shape yet; run its lazy module once first")
            if tensor.numel() == 0:
                continue
            if isinstance(tensor, nn.Parameter) and tensor.dtype == torch.float32:
                self.parameters[name] = tensor
            elif tensor.requires_grad:
                raise InputError(f"{name!r} is {tensor.dtype}, and only float32 can be trained")
            else:
                self.kept.append(Kept(model, name))

        self.modules = [module for module in model.modules() if isinstance(module, Served)]
        self.tables: dict[str, Table] = {}
        for module in self.modules:
            first = self.tables.setdefault(module.name, module.table)
            if first != module.table:
                raise InputError(f"table {module.name!r} is both {first} and {module.table}")

    def read(self) -> dict[str, Floats]:
        values = {name: p.detach().cpu().numpy() for name, p in self.parameters.items()}
        return values | {kept.name: kept.read() for kept in self.kept}

    def write(self, values: list[Tensor]) -> None:
        for parameter, value in zip(self.parameters.values(), values, strict=False):
            parameter.detach().copy_(value)
        for kept, value in zip(self.kept, values[len(self.parameters) :], strict=True):
            kept.write(value)

    def link(self, source: Source) -> None:
        for module in self.modules:
            module._link.source = source
