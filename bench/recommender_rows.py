"""The rows that train recommendation models beside their PyTorch twins."""

from functools import cache, partial
from pathlib import Path

import numpy as np
from programs import HERE, Programs
from recommenders import BATCHES, JOBS, generate, write_job, write_rows
from rows import OARLOCK, Figure, Row, speed, time_taken

ROW_COUNT = 1 << 16
STEPS = 128
PEER_STEPS = 30
# Chains of layers with as many multiplications as the models that are mostly products.
WIDTHS = {"dcn": (429, 429, 429, 429, 256, 128, 1), "mmoe": (429, 1024, 128, 64, 1)}


@cache
def folder_of_rows(programs: Programs) -> Path:
    columns = generate(2048 if programs.quick else ROW_COUNT)
    np.savez(programs.scratch / "recommenders.npz", allow_pickle=False, **columns)
    write_rows(programs.scratch / "recommenders.csv", columns)
    return programs.scratch


def model_row(name: str, programs: Programs) -> Row:
    folder, batch = folder_of_rows(programs), BATCHES[name]
    steps, peer_steps = (2, 1) if programs.quick else (STEPS, PEER_STEPS)
    keys = {"data.train": "recommenders.csv", "data.cache": "cache", "optimizer.type": "adagrad"}
    job = write_job(folder / f"{name}.toml", JOBS[name] | keys | {"optimizer.lr": 0.01})
    settings = {"train.batch": batch, "train.steps": steps, "train.slices": programs.cores}

    def twin() -> float:
        words = [programs.python("torch"), HERE / "twin_peer.py", folder / "recommenders.npz"]
        return batch / float(programs.peer([*words, name, peer_steps]))

    def oarlock() -> float:
        return float(programs.train(job, settings)["samples_per_second"])

    def products() -> float:
        return batch / programs.products(peer_steps, batch, 1, *WIDTHS[name])

    ours = Figure(OARLOCK, "samples/s", oarlock, step=batch)
    peer = Figure("PyTorch", "samples/s", twin, peer=True, step=batch)
    title = f"{name} in one process, batch {batch}"
    if name not in WIDTHS:
        return Row(title, [ours, peer], [speed(ours, peer, 2)])
    limit = Figure("the products", "samples/s", products, step=batch)
    return Row(title, [ours, peer, limit], [speed(ours, peer, 2), time_taken(ours, limit)])


ROWS = {name: partial(model_row, name) for name in JOBS}
