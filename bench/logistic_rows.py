"""The rows of logistic regression. Each times a whole process: one pass, and saving the model."""

import shutil
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from click_log import write_log
from numpy.typing import NDArray
from programs import Programs, Unavailable
from rows import OARLOCK, Figure, Ratio, Row, speed

TRAINING_ROWS = 1_000_000
QUICK_TRAINING_ROWS = 20_000
# An epsilon of about 1 / batch keeps an id's first sample from moving its weight by the whole rate.
JOB = """
model = { type = "linear", loss = "logistic" }
optimizer = { type = "adagrad", lr = 0.1, sparse = { epsilon = 2.5e-4 } }
train = { epochs = 1, batch = 4096, slices = 2 }
[data]
train = "train.tsv"
cache = "cache"
header = false
label = 0
dense = ["1-13"]
sparse = ["14-39"]
transform = "log1p"
shuffle_buffer = 0  # Vowpal Wabbit keeps the file's order too.
"""
# The least loss found at its default of 2^18 weights. More gain about 0.001, and are slower.
VOWPAL_SETTINGS = ("--loss_function=logistic", "--ftrl", "--ftrl_alpha=0.08", "--ftrl_beta=1")


class Logs:
    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.rows = QUICK_TRAINING_ROWS if programs.quick else TRAINING_ROWS
        self.folder = programs.scratch / "logistic"
        self.folder.mkdir()
        (self.folder / "job.toml").write_text(JOB)
        write_log(self.folder / "train", self.rows, seed=1)
        self.held_out: NDArray[np.bool_] = write_log(self.folder / "test", self.rows // 10, seed=2)

    def rate(self, work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return self.rows / (time.perf_counter() - start)

    def loss(self, chances: NDArray[np.float64]) -> float:
        chances = chances.clip(1e-7, 1 - 1e-7)
        return float(-np.log(np.where(self.held_out, chances, 1 - chances)).mean())

    def oarlock_rate(self, cached: bool) -> float:
        job, cache = self.folder / "job.toml", self.folder / "cache"
        if not cached:
            shutil.rmtree(cache, ignore_errors=True)
        elif not cache.exists():
            self.programs.train(job, {})
        self.programs.new_run()  # Removing the last one is not this one's work.
        return self.rate(lambda: self.programs.train(job, {}))

    def oarlock_loss(self) -> float:
        test, predictions = self.folder / "test.tsv", self.folder / "predictions"
        model = self.programs.run_folder
        self.programs.oarlock("predict", model, "--data", test, "--out", predictions)
        return self.loss(np.loadtxt(predictions))

    def vowpal(self, *words: object) -> None:
        python = self.programs.python("vowpalwabbit")
        self.programs.peer([python, "-m", "peers.vowpal", "--quiet", *words])

    def vowpal_rate(self, cached: bool) -> float:
        model, cache = self.folder / "vw.model", self.folder / "vw.cache"
        words: list[object] = [*VOWPAL_SETTINGS, "--data", self.folder / "train.vw"]
        words += ["--final_regressor", model, "--predict_only_model"]
        if cached:
            words += ["--cache_file", cache]
            if not cache.exists():
                self.vowpal(*words)
        model.unlink(missing_ok=True)
        return self.rate(lambda: self.vowpal(*words))

    def vowpal_loss(self) -> float:
        model, scores = self.folder / "vw.model", self.folder / "vw.scores"
        if not model.exists():
            raise Unavailable("it trained no model")
        words = ["--initial_regressor", model, "--testonly", "--data", self.folder / "test.vw"]
        self.vowpal(*words, "--predictions", scores)
        return self.loss(1 / (1 + np.exp(-np.loadtxt(scores))))


@cache
def shared_logs(programs: Programs) -> Logs:
    return Logs(programs)


def logistic(cached: bool, programs: Programs) -> Row:
    logs = shared_logs(programs)
    ours = Figure(OARLOCK, "rows/s", lambda: logs.oarlock_rate(cached))
    peer = Figure("Vowpal Wabbit", "rows/s", lambda: logs.vowpal_rate(cached), peer=True)
    our_loss = Figure("Oarlock, held out", "log loss", logs.oarlock_loss, once=True)
    its_loss = Figure("Vowpal Wabbit, held out", "log loss", logs.vowpal_loss, peer=True, once=True)
    return Row(
        f"Logistic regression on {logs.rows:,} rows, from {'the cache' if cached else 'text'}",
        [ours, peer, our_loss, its_loss],
        [
            speed(ours, peer, 4 if cached else 3),
            Ratio("loss against Vowpal Wabbit", our_loss, its_loss, most=1),
        ],
    )


ROWS = {"logistic-text": partial(logistic, False), "logistic-cache": partial(logistic, True)}
