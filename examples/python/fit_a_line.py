"""Fits a line to the housing data, and saves and loads all state on every pass.

python fit_a_line.py housing.data MODEL_FOLDER
oarlock launch --out RUN --workers 2 -- python fit_a_line.py housing.data MODEL_FOLDER
"""

import sys

import oarlock as ol


def main(data: str, folder: str) -> int:
    program = ol.Program(seed=1)
    x = program.input("x", ol.dense_vector(13))
    y = program.input("y", ol.dense_vector(1))
    loss = ol.mean(ol.square_error_cost(ol.fc(x, 1), y))
    program.minimize(loss, ol.SGD(0.001))

    train, _ = ol.datasets.housing(data)
    batches = ol.batch(ol.shuffle(train, buf_size=500, seed=1), 20)
    executor = ol.Executor(program, slices=2)

    for number in range(100):
        executor.save(folder)
        executor.load(folder)
        for samples in batches():
            (cost,) = executor.run(samples, fetch=[loss])
            if cost < 10:
                executor.save(folder)
                if ol.rank() == 0:
                    print(f"pass {number}: a batch has the loss {cost:.4f}")
                return 0
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 3 else __doc__)
