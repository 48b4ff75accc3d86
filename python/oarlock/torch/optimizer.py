"""The optimizer that lets a script's own loop train a model with tables."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from oarlock import optimizers
from oarlock._checks import whole
from oarlock._files import absolute
from oarlock._settings import overrides
from oarlock.client import AnyPath, default_run
from oarlock.errors import InputError
from oarlock.executor import workers
from oarlock.torch import guards, torchrun
from oarlock.torch.converted import table_parameters
from oarlock.torch.loop import Loop, Sized
from oarlock.torch.parameters import Parameters
from oarlock.torch.passes import Pass
from oarlock.torch.run import Run
from oarlock.torch.state import State
from oarlock.torch.table_optimizers import TableRule

_open: list[Run] = []


class Optimizer(guards.TableOptimizer):
    """Steps the dense parameters with `optimizer`, and the model's tables on the servers.

    `tables` is their optimizer, by default the like of `optimizer`. `out` is the run folder, by
    default runs/SCRIPT, and `resume` continues it; under `oarlock launch` its own options decide
    both. `slices` is the number of batches that make a step, by default one for each worker, and
    `threads` is PyTorch's. `set` takes the [checkpoint] keys: `{"checkpoint.every_steps": 100}`.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        tables: optimizers.Optimizer | None = None,
        *,
        out: AnyPath | None = None,
        resume: bool = False,
        slices: int | None = None,
        threads: int | None = None,
        set: Mapping[str, object] | None = None,
    ) -> None:
        for name, count in (("slices", slices), ("threads", threads)):
            whole(name, 1 if count is None else count)
        model, ddp = _unwrapped(model)
        state = State(model, table_parameters(model))
        _require_fit(model, ddp, optimizer)
        rule = TableRule(optimizer, tables, state.weights)
        if torchrun.is_in_charge():
            torchrun.join(out, resume or torchrun.has_restarted())
        if ddp is not None and ddp.process_group.size() != workers():
            raise InputError(
                f"DistributedDataParallel has {ddp.process_group.size()} processes, but the job "
                f"has {workers()} workers; start the script with torchrun"
            )
        script = Path(getattr(sys.modules["__main__"], "__file__", "model"))
        folder = default_run(script, resume) if out is None else Path(out)
        for earlier in list(_open):  # As when a notebook's cell is run again.
            if earlier.model is model or Path(earlier.native.run()) == absolute(folder):
                _close(earlier)
        parameters = Parameters(
            model, state, rule.options, folder, bool(resume), overrides(set or {}), ddp is not None
        )
        try:
            self._run = Run(model, optimizer, rule, parameters, slices, threads)
        except BaseException:
            parameters.native.release("failed")
            raise
        self._rule = rule
        self._loop = Loop(self._run, [self, optimizer])
        self.__setstate__({})  # The base class makes its tables of hooks there.
        _open.append(self._run)
        # Exit handlers run last to first, and torchrun's must follow this one.
        atexit.unregister(_close_all)
        atexit.register(_close_all)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return self._run.inner.param_groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self._run.inner.param_groups = groups

    @property
    def state(self) -> Any:
        return self._run.inner.state

    @state.setter
    def state(self, state: Any) -> None:
        self._run.inner.state = state

    @property
    def defaults(self) -> dict[str, Any]:  # type: ignore[override]
        return self._run.inner.defaults

    @property
    def run(self) -> Path:
        """The run folder."""
        return Path(self._run.native.run())

    @property
    def steps(self) -> int:
        """How many steps the run has made. It is the same on any layout."""
        return self._run.native.step()

    @property
    def slices(self) -> int:
        return self._run.slices

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler then calls `step` whatever it has found, so that all workers get the error."""
        return self.slices > 1

    def epochs(self, count: int) -> Sized:
        """As range(count), but a resumed run goes on where it was."""
        count = whole("count", count, least=0)
        return Sized(lambda: self._loop.epochs(count), lambda: count)

    def shard(self, loader: Iterable[Any]) -> Sized:
        """This worker's batches of `loader`. Its length is the number that each slice gets."""

        def length() -> int:
            return -(-len(loader) // self.slices)  # type: ignore[arg-type]

        return Sized(lambda: Pass(self._loop, loader), length, loader)

    def clip_grad_norm_(self, max_norm: float) -> Tensor | None:
        """Clips the step's whole gradient, that of the tables too, by its 2-norm.

        With one slice it returns that norm. With several, the clipping is done in `step`.
        """
        if not max_norm > 0:
            raise InputError(f"max_norm must be above 0, not {max_norm}")
        if self.slices == 1:
            return nn.utils.clip_grad_norm_(self._run.model.parameters(), max_norm)
        self._run.clip = min(float(max_norm), self._run.clip or float("inf"))
        return None

    def zero_grad(self, set_to_none: bool = True) -> None:
        parameters = self._run.parameters
        for link in parameters.links:
            link.gradient.clear()
        parameters.has_gradients = False
        self._run.inner.zero_grad(set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if vars(self).pop("found_inf", None) is not None:
            raise InputError(
                "GradScaler needs one slice, since it skips steps by one slice's gradient; use "
                "torch.autocast with bfloat16, which needs no scaling"
            )
        with torch.enable_grad():
            loss = None if closure is None else closure()
        run = self._run
        if run.step() and run.save_is_due and run.turn is None:
            self._loop.save(None, False)
        return loss

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For validation and other long work, which all workers must enter.

        The job has no deadline meanwhile, and each worker can read whole growing tables.
        """
        with self._run.without_deadline():
            if workers() > 1:
                self._run.parameters.list_ids()
            yield

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._rule.add_group(param_group)
        _require_fit(self._run.model, None, self._run.inner)

    def state_dict(self) -> dict[str, Any]:
        """That of the dense parameters' optimizer. The tables' is in the run's checkpoints."""
        return {**self._run.inner.state_dict(), "table_steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        own = dict(state_dict)
        if own.pop("table_steps", None) != self.steps and self._rule.has_state():
            raise InputError(
                "the tables' optimizer state is not in a state_dict, so it would start anew; to "
                "continue a run, give resume=True and loop over optimizer.epochs(N)"
            )
        self._run.inner.load_state_dict(own)

    def close(self) -> None:
        """Saves the model and frees the run folder, as the script's end does."""
        _close(self._run)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is of the dense parameters' optimizer alone."""
        return _itself, (self._run.inner,)


def _itself(value: object) -> object:
    return value


def _unwrapped(model: Any) -> tuple[nn.Module, DistributedDataParallel | None]:
    ddp = None
    while isinstance(model, DistributedDataParallel) or hasattr(model, "_orig_mod"):
        if isinstance(model, DistributedDataParallel):
            ddp, model = model, model.module
        else:
            model = model._orig_mod
    if not isinstance(model, nn.Module):
        raise InputError(f"expected a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.DataParallel):
        raise InputError("DataParallel cannot copy tables; start one worker for each GPU instead")
    return model, ddp


def _require_fit(
    model: nn.Module, ddp: DistributedDataParallel | None, optimizer: torch.optim.Optimizer
) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(optimizer, Optimizer):
        raise InputError(f"expected one of PyTorch's optimizers, not {type(optimizer).__name__}")
    if isinstance(optimizer, torch.optim.LBFGS):
        raise InputError(
            "LBFGS computes the loss several times in a step, which tables cannot follow"
        )
    own = set(map(id, model.parameters()))
    if any(id(p) not in own for group in optimizer.param_groups for p in group["params"]):
        raise InputError(
            "the optimizer has a parameter that is not the model's, and would be neither averaged "
            "nor saved; put all modules into one, such as a ModuleDict"
        )
    if ddp is not None and not table_parameters(model).keys() <= set(ddp.parameters_to_ignore):
        raise InputError("call convert on the whole model before DistributedDataParallel wraps it")


def _close(run: Run, has_failed: bool = False) -> None:
    if run in _open:
        _open.remove(run)
    run.close(has_failed)


def _close_all() -> None:
    """Python would print an error from here, and then exit as if all was well."""
    has_failed = hasattr(sys, "last_value") and not hasattr(sys, "ps1")
    try:
        for run in list(_open):
            _close(run, has_failed)
    except (Exception, SystemExit) as error:
        if has_failed:
            return
        print(f"error: {str(error) or 'the job has been stopped'}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        os._exit(1)


os.register_at_fork(after_in_child=_open.clear)
