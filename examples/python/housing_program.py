"""Builds a model with everyday operators, and saves it for native workers.

    python housing_program.py housing_program.json
    oarlock train examples/housing_program.toml --out RUN --workers 2 --servers 2 \\
        --set model.path=housing_program.json
"""

import sys

import oarlock as ol


def build() -> ol.Program:
    program = ol.Program(seed=1)
    x = program.input("x", ol.dense_vector(13))
    price = program.input("price", ol.dense_vector(1))

    # Each column becomes a vector, and the columns attend to each other.
    scales = program.parameter("scales", [13, 8], ol.Normal())
    places = program.parameter("places", [13, 8], ol.Normal())
    columns = ol.layer_norm(ol.reshape(x, [13, 1]) * scales + places)
    attended = ol.softmax(columns @ ol.transpose(columns) / 8**0.5) @ columns
    prediction = ol.fc(ol.fc(attended + columns, 16, "relu"), 1) + ol.fc(x[:, 5:6], 1)

    penalty = 1e-4 * ol.sum(scales**2)
    program.minimize(ol.mean(ol.square_error_cost(prediction, price)) + penalty, ol.Adam(0.01))
    return program


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    build().save(sys.argv[1])
