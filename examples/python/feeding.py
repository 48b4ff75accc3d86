"""Feeds dense, integer, sparse and nested inputs: by name, by rows and by columns."""

import numpy as np
import oarlock as ol


def main() -> None:
    program = ol.Program(seed=1)
    price = program.input("price", ol.dense_vector(2))
    shop = program.input("shop", ol.integer_value(10))
    tags = program.input("tags", ol.sparse_binary_vector(1000))
    words = program.input("words", ol.sparse_float_vector())  # Any 64-bit id.
    visits = program.input("visits", ol.integer_value_sub_sequence(50))
    history = ol.pool(ol.pool(ol.embedding(visits, 4), "mean"), "last")
    features = [price, ol.embedding(shop, 4), ol.fc(tags, 4), ol.fc(words, 4), history]
    score = ol.fc(ol.concat(features), 1)
    executor = ol.Executor(program)

    # One sample has something of everything; the other's lists are empty.
    samples: list[tuple[object, ...]] = [
        ([9.5, 1.0], 3, [1, 999], [(2**40, 0.5), (7, 2.0)], [[1, 2], [3]]),
        (np.array([2.0, 0.0]), 0, [], [], []),
    ]
    columns = list(zip(*samples, strict=True))

    print("by rows   ", executor.run(samples, [score])[0].ravel())
    named = dict(zip(program.inputs, columns, strict=True))
    print("by name   ", executor.run(named, [score])[0].ravel())
    backwards = ol.Feeder(
        program.inputs, {"price": 4, "shop": 3, "tags": 2, "words": 1, "visits": 0}
    )
    print("by columns", executor.run(backwards.columns(columns[::-1]), [score])[0].ravel())

    try:
        executor.run({**named, "tags": [[1], [1000]]}, [score])
    except ol.InputError as error:
        print("refused:", error)


if __name__ == "__main__":
    main()
