"""Checks one GRU step against NumPy, then trains a GRU on sequences of different lengths.

python gru.py
oarlock launch --out RUN --workers 2 --servers 2 -- python gru.py
"""

import numpy as np
import oarlock as ol


def one_step() -> None:
    program = ol.Program()
    x = program.input("x", ol.dense_vector(5))
    h = program.input("h", ol.dense_vector(5))
    new_h = ol.gru_unit(x, h, size=5, name="gru")
    executor = ol.Executor(program)

    random = np.random.default_rng(1)
    p = {n: random.uniform(-1, 1, executor.parameters.shape(n)) for n in executor.parameters}
    for name, values in p.items():
        executor.parameters[name] = values
    xs, hs = random.uniform(-1, 1, (2, 4, 5))
    (ours,) = executor.run({"x": xs, "h": hs}, [new_h])

    gates = 1 / (1 + np.exp(-(np.hstack([xs, hs]) @ p["gru.w_0"] + p["gru.b_0"])))
    reset, update = np.split(gates, 2, axis=1)
    candidate = np.tanh(np.hstack([xs, reset * hs]) @ p["gru.w_1"] + p["gru.b_1"])
    print("matches NumPy:", np.allclose(ours, update * hs + (1 - update) * candidate, atol=1e-5))


def remember_the_first_token() -> None:
    program = ol.Program(seed=1)
    tokens = program.input("tokens", ol.integer_value_sequence(4))
    first = program.input("first", ol.integer_value(4))
    scores = ol.fc(ol.pool(ol.gru(ol.embedding(tokens, 8), 32), "last"), 4)
    program.minimize(ol.mean(ol.softmax_loss(scores, first)), ol.Adam(0.01, clip_norm=1))
    executor = ol.Executor(program, slices=4)

    random = np.random.default_rng(1)

    def sequences(count: int) -> list[list[int]]:
        return [random.integers(0, 4, random.integers(1, 10)).tolist() for _ in range(count)]

    for _ in range(300):
        executor.run([(sequence, sequence[0]) for sequence in sequences(64)])
    held_out = sequences(500)
    (predicted,) = executor.run({"tokens": held_out}, [scores])
    print("accuracy:", np.mean(predicted.argmax(1) == [sequence[0] for sequence in held_out]))


if __name__ == "__main__":
    one_step()
    remember_the_first_token()
