"""DeepFM under TensorFlow's ParameterServerStrategy, which is asynchronous. Prints the seconds in
which the workers together do a batch each."""

import argparse
import itertools
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from workloads import DEEPFM, DIM, ID_COLUMNS, NUMBER_COLUMNS

from peers import tensorflow_cluster

STEPS_A_CALL = 20
RATE = 0.01
EPSILON = 1e-10
COLUMNS = ID_COLUMNS + NUMBER_COLUMNS + 1

# The different ids, each field's place among them, the numbers and the labels.
Batch = tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor]


def write_records(folder: Path) -> Path:
    """A batch is one record, so that reading costs the workers next to nothing."""
    path = folder / "deepfm.records"
    if not path.exists():
        with np.load(folder / "deepfm.npz") as arrays:
            columns = [arrays[name] for name in ("ids", "numbers", "labels")]
        np.column_stack(columns).astype("<i4").tofile(path)
    return path


def read_records(path: Path) -> tf.data.Dataset:
    def parse(record: tf.Tensor) -> Batch:
        rows = tf.reshape(tf.io.decode_raw(record, tf.int32), [DEEPFM.batch, COLUMNS])
        ids, places = tf.unique(tf.reshape(rows[:, :ID_COLUMNS], [-1]))
        rest = tf.cast(rows[:, ID_COLUMNS:], tf.float32)
        return ids, places, rest[:, :-1] / 100, rest[:, -1:]

    records = tf.data.FixedLengthRecordDataset(str(path), 4 * DEEPFM.batch * COLUMNS)
    # Each worker shuffles in its own way.
    return records.repeat().shuffle(64).map(parse).prefetch(2)


class Parameter:
    """Updated on the server by the fused Adagrad kernels, which Keras 3 no longer calls."""

    def __init__(self, shape: tuple[int, ...], bound: float) -> None:
        self.value = tf.Variable(lambda: tf.random.uniform(shape, -bound, bound))
        self.squares = tf.Variable(lambda: tf.zeros(shape))

    def descend(self, gradient: tf.Tensor, ids: tf.Tensor | None = None) -> None:
        state = {"var": self.value.handle, "accum": self.squares.handle}
        settings = {"lr": RATE, "epsilon": EPSILON, "grad": gradient}
        if ids is None:
            tf.raw_ops.ResourceApplyAdagradV2(**state, **settings)
        else:
            tf.raw_ops.ResourceSparseApplyAdagradV2(**state, **settings, indices=ids)


def gradients(inputs: list[tf.Tensor], numbers: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        vectors, weights, linear, *layers = inputs
        v = tf.reshape(vectors, [-1, ID_COLUMNS, DIM])
        pairs = tf.square(tf.reduce_sum(v, 1)) - tf.reduce_sum(tf.square(v), 1)
        score = tf.reduce_sum(pairs, 1, keepdims=True) / 2 + numbers @ linear
        score += tf.reduce_sum(tf.reshape(weights, [-1, ID_COLUMNS]), 1, keepdims=True)
        x = tf.concat([tf.reshape(vectors, [-1, ID_COLUMNS * DIM]), numbers], 1)
        for i in range(0, len(layers), 2):
            x = tf.nn.bias_add((tf.nn.relu(x) if i else x) @ layers[i], layers[i + 1])
        loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, score + x))
    return list(tape.gradient(loss, inputs))


def make_step() -> Callable[[Batch], None]:
    # One table for all columns takes the fewest messages.
    tables = [Parameter((DEEPFM.ids, DIM), 0.01), Parameter((DEEPFM.ids, 1), 0.01)]
    dense = [Parameter((NUMBER_COLUMNS, 1), 0.01)]
    for inputs, outputs in itertools.pairwise(DEEPFM.widths):
        bound = (6 / (inputs + outputs)) ** 0.5
        dense += [Parameter((inputs, outputs), bound), Parameter((outputs,), 0)]

    def step(batch: Batch) -> None:
        ids, places, numbers, labels = batch
        rows = [tf.gather(tf.gather(table.value, ids), places) for table in tables]
        values = [parameter.value.read_value() for parameter in dense]
        found = gradients(rows + values, numbers, labels)
        for table, gradient in zip(tables, found, strict=False):
            table.descend(tf.math.unsorted_segment_sum(gradient, places, tf.size(ids)), ids)
        for parameter, gradient in zip(dense, found[len(tables) :], strict=True):
            parameter.descend(gradient)

    return step


def time_steps(records: Path, workers: int, calls: int) -> float:
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(
        tensorflow_cluster.addresses(workers), rpc_layer="grpc"
    )
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        step = make_step()

    def steps(batches: Iterator[Batch]) -> None:
        for _ in tf.range(STEPS_A_CALL):
            strategy.run(step, args=(next(batches),))

    call = tf.function(steps)
    batches = iter(coordinator.create_per_worker_dataset(partial(read_records, records)))

    def time_calls(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            coordinator.schedule(call, args=(batches,))
        coordinator.join()
        return time.perf_counter() - start

    time_calls(2 * workers)  # Every worker builds its graph at its first call.
    return time_calls(calls) * workers / (calls * STEPS_A_CALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("workers", type=int)
    parser.add_argument("calls", type=int)
    options = parser.parse_args()
    tasks = tensorflow_cluster.start(options.workers)
    print(time_steps(write_records(options.folder), options.workers, options.calls), flush=True)
    # Gone before the next contender starts.
    for task in tasks:
        task.kill()
        task.wait()
    os._exit(0)  # The coordinator's threads would wait for them to return.


if __name__ == "__main__":
    main()
