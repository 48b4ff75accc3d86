"""Measures how cost grows with the rows and with the workers, and the least cost of a step."""

from functools import partial

import numpy as np
from driver import make_parser, run_rows
from exchange_rows import run_table
from programs import Programs, Unavailable
from rows import OARLOCK, Figure, Ratio, Row, time_taken
from training_rows import Contest
from workloads import DEEPFM, DIM

TABLE_ROWS = (1_000_000, 10_000_000, 100_000_000)
WORKERS = (1, 2, 4, 8, 16)
TINY_STEPS = 10_000
TINY_JOB = """
data = { train = "tiny.csv", header = false, label = 0 }
model = { type = "linear", loss = "squared" }
optimizer = { type = "sgd" }
train = { batch = 8, slices = 1 }
"""


def against_first(figures: list[Figure]) -> list[Ratio]:
    first, *others = figures
    return [Ratio(f"{each.name} against {first.name}", each, first) for each in others]


def tables(programs: Programs) -> Row:
    peaks: dict[int, float] = {}

    def rate(way: str, rows: int) -> float:
        result = run_table(programs, way, rows, DIM)
        if way == "local":
            peaks[rows] = result["peak_bytes_per_row"]
        return result["rows_per_second"]

    def peak(rows: int) -> float:
        if rows not in peaks:
            raise Unavailable("it did not run")
        return peaks[rows]

    sizes = [rows // 100 if programs.quick else rows for rows in TABLE_ROWS]
    names = {rows: f"{rows / 1e6:g} M rows" for rows in sizes}
    ours = [Figure(names[n], "rows/s", partial(rate, "local", n)) for n in sizes]
    bare = [Figure(f"{names[n]}, a bare table", "rows/s", partial(rate, "bare", n)) for n in sizes]
    memory = [Figure(f"{names[n]}, peak", "B a row", partial(peak, n), once=True) for n in sizes]
    title = f"Pull and push of 65,536 ids in rows of {DIM}, Adagrad, in process"
    return Row(title, ours + bare + memory, against_first(ours))


def workers(programs: Programs) -> Row:
    contest = Contest(programs, DEEPFM, batches=2)
    figures = [contest.oarlock({"train.slices": max(WORKERS)}, count) for count in WORKERS]
    for figure, count in zip(figures, WORKERS, strict=True):
        figure.name = f"{count} worker{'s' if count > 1 else ''}"
    title = f"DeepFM with batch {contest.batch} in {max(WORKERS)} slices, on 1 server"
    return Row(title, figures, against_first(figures))


def tiny_step(programs: Programs) -> Row:
    job = programs.scratch / "tiny.toml"
    job.write_text(TINY_JOB)
    np.savetxt(job.with_suffix(".csv"), np.random.default_rng(1).random((4096, 5)), "%.3f", ",")
    settings = {"train.steps": 200 if programs.quick else TINY_STEPS}

    def step_rate() -> float:
        result = programs.train(job, settings, workers=1)
        return float(result["samples_per_second"] * result["step"] / result["samples"])

    def trip_rate() -> float:
        return 1 / programs.exchange("round-trip")["seconds"]

    ours = Figure(OARLOCK, "steps/s", step_rate, step=1)
    limit = Figure("a ZeroMQ round trip", "trips/s", trip_rate, step=1)
    title = "A linear model of 4 numbers with batch 8, on 1 worker and 1 server"
    return Row(title, [ours, limit], [time_taken(ours, limit)])


ROWS = {"tables": tables, "workers": workers, "tiny-step": tiny_step}

if __name__ == "__main__":
    run_rows(ROWS, make_parser(__doc__, list(ROWS)).parse_args())
