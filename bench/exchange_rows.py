"""The rows that pull and push, with no model."""

from collections.abc import Callable
from functools import partial

import machine
from programs import Programs, Unavailable
from rows import OARLOCK, Figure, Ratio, Row, speed
from workloads import DIM

TABLE_ROWS = 10_000_000
QUICK_TABLE_ROWS = 100_000
MEGABYTES = 64
PEER_STEPS = 60
MOST_BYTES_A_ROW = {DIM: 160, 1: 40}
SPARE_BYTES = 2**30


def table_rows(programs: Programs) -> int:
    return QUICK_TABLE_ROWS if programs.quick else TABLE_ROWS


def run_table(programs: Programs, way: str, rows: int, dim: int) -> dict[str, float]:
    needed, available = rows * MOST_BYTES_A_ROW[dim] + SPARE_BYTES, machine.available_bytes()
    if needed > available:
        raise Unavailable(f"it needs {needed / 1e9:.1f} GB, and {available / 1e9:.1f} are free")
    return programs.exchange("table", way, rows, dim, programs.cores)


def table(way: str, title: str, least: float, programs: Programs) -> Row:
    rows = table_rows(programs)

    def rate(way: str) -> float:
        return run_table(programs, way, rows, DIM)["rows_per_second"]

    steps = 2 if programs.quick else PEER_STEPS
    words = [programs.python("torch"), "-m", "peers.torch_table", rows, DIM, steps]
    ours = Figure(OARLOCK, "rows/s", lambda: rate(way))
    peer = Figure("PyTorch in process", "rows/s", lambda: float(programs.peer(words)), peer=True)
    limit = Figure("a bare table", "rows/s", lambda: rate("bare"))
    return Row(
        f"Pull and push of 65,536 ids in {rows:,} rows of {DIM}, Adagrad, {title}",
        [ours, peer, limit],
        [speed(ours, peer, least), speed(ours, limit)],
    )


def table_memory(programs: Programs) -> Row:
    rows = table_rows(programs)

    def peak(name: str, way: str, dim: int) -> Figure:
        def take() -> float:
            return run_table(programs, way, rows, dim)["peak_bytes_per_row"]

        return Figure(f"{name}, width {dim}", "B a row", take, once=True)

    row = Row(f"Peak memory of {rows:,} rows with Adagrad")
    for dim, most in MOST_BYTES_A_ROW.items():
        ours = peak(OARLOCK, "local", dim)
        row.figures += [ours, peak("a bare table", "bare", dim)]
        row.ratios.append(Ratio(f"memory at width {dim}", ours, most=most))
    return row


def dense(way: str, title: str, least: float, programs: Programs) -> Row:
    megabytes = 1 if programs.quick else MEGABYTES

    def rate(way: str) -> float:
        return programs.exchange("dense", way, megabytes)["bytes_per_second"] / 1e9

    ours = Figure(OARLOCK, "GB/s", lambda: rate(way))
    limit = Figure("a ZeroMQ echo", "GB/s", lambda: rate("echo"))
    title = f"Dense push and pull of {megabytes} MB, {title}"
    return Row(title, [ours, limit], [speed(ours, limit, least)])


ROWS: dict[str, Callable[[Programs], Row]] = {
    "table": partial(table, "local", "in process", 3),
    "table-tcp": partial(table, "tcp", "over TCP", 4),
    "table-memory": table_memory,
    "dense-tcp": partial(dense, "tcp", "over TCP", 0.8),
    "dense-host": partial(dense, "host", "on one host", 2),
}
