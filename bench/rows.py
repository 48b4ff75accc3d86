"""A row of a benchmark: figures that are taken in turns, and the ratios that they should reach."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from programs import Failed, Unavailable

OARLOCK = "Oarlock"

Verdict = Literal["met", "short", "not judged"]


@dataclass
class Figure:
    name: str
    unit: str
    take: Callable[[], float]
    peer: bool = False
    once: bool = False  # It does not vary, so it is taken after the rounds.
    step: int = 0  # How much of the unit a step does, if the time for one is of interest.
    values: list[float] = field(default_factory=list)
    missing: str = ""  # The reason.
    broken: bool = False  # One of our own programs failed.

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def add_value(self) -> None:
        if self.missing:
            return
        try:
            self.values.append(self.take())
        except (Unavailable, Failed) as error:
            self.values.clear()
            self.missing = str(error)
            self.broken = isinstance(error, Failed) and not self.peer


@dataclass(frozen=True)
class Ratio:
    """Of two figures' medians, or without `bottom` one median itself."""

    text: str
    top: Figure
    bottom: Figure | None = None
    least: float | None = None
    most: float | None = None

    @property
    def value(self) -> float | None:
        if not self.top.values or (self.bottom and not self.bottom.values):
            return None
        return self.top.median / (self.bottom.median if self.bottom else 1)

    @property
    def by_round(self) -> list[float]:
        if not self.bottom:
            return self.top.values
        return [a / b for a, b in zip(self.top.values, self.bottom.values, strict=False)]

    @property
    def verdict(self) -> Verdict | None:
        if self.least is None and self.most is None:
            return None
        if (value := self.value) is None:
            return "not judged"
        if self.most is not None and value > self.most:
            return "short"
        return "met" if self.least is None or value >= self.least else "short"


def speed(ours: Figure, other: Figure, least: float | None = None) -> Ratio:
    return Ratio(f"speed against {other.name}", ours, other, least=least)


def time_taken(ours: Figure, other: Figure, most: float | None = None) -> Ratio:
    return Ratio(f"time against {other.name}", other, ours, most=most)


@dataclass
class Row:
    title: str
    figures: list[Figure] = field(default_factory=list)
    ratios: list[Ratio] = field(default_factory=list)
    skipped: str = ""  # The reason.

    @property
    def verdict(self) -> str:
        if self.skipped:
            return "skipped"
        if any(figure.broken for figure in self.figures):
            return "failed"
        verdicts = {ratio.verdict for ratio in self.ratios}
        return next((each for each in ("short", "not judged", "met") if each in verdicts), "")

    def measure(self, rounds: int, peers: bool) -> None:
        for figure in self.figures:
            if figure.peer and not peers:
                figure.missing = "left out by --no-peers"
        timed = [figure for figure in self.figures if not figure.once]
        for turn in range(rounds):
            # None always goes first, so a drift in the machine's speed favours none.
            for figure in reversed(timed) if turn % 2 else timed:
                figure.add_value()
        for figure in self.figures:
            if figure.once:
                figure.add_value()
