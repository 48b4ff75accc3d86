"""Readers: functions that return an iterable of samples, one call for each pass over the data."""

import random
from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from numbers import Integral
from typing import TypeAlias, TypeVar

from .errors import InputError

_T = TypeVar("_T")

Reader: TypeAlias = Callable[[], Iterable[_T]]


def shuffle(reader: Reader[_T], buf_size: int, seed: int = 0) -> Callable[[], Iterator[_T]]:
    """Shuffles each block of `buf_size` consecutive samples. No sample leaves its block.

    Every pass has a new order, which depends only on `seed` and the number of the pass.
    """
    _check(reader, "buf_size", buf_size)
    if not isinstance(seed, Integral):
        raise InputError(f"seed must be an integer, not {seed!r}")
    passes = count()

    def samples(generator: random.Random) -> Iterator[_T]:
        for block in _blocks(reader, buf_size):
            generator.shuffle(block)
            yield from block

    def shuffled() -> Iterator[_T]:
        # A generator for each pass, so that leaving one early does not change the next.
        return samples(random.Random(f"{int(seed)}/{next(passes)}"))

    return shuffled


def batch(
    reader: Reader[_T], batch_size: int, drop_last: bool = False
) -> Callable[[], Iterator[list[_T]]]:
    """Groups consecutive samples into lists. A short last one is kept unless `drop_last`."""
    _check(reader, "batch_size", batch_size)

    def batches() -> Iterator[list[_T]]:
        for block in _blocks(reader, batch_size):
            if len(block) == batch_size or not drop_last:
                yield block

    return batches


def _blocks(reader: Reader[_T], size: int) -> Iterator[list[_T]]:
    samples = iter(reader())
    while block := list(islice(samples, size)):
        yield block


def _check(reader: object, name: str, size: object) -> None:
    if not callable(reader):
        raise InputError(
            f"a reader is a function that returns samples, not a {type(reader).__name__}; "
            "for a list, pass `lambda: samples`"
        )
    if isinstance(size, bool) or not isinstance(size, Integral) or int(size) < 1:
        raise InputError(f"{name} must be a positive integer, not {size!r}")
