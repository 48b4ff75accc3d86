"""Names, shares, initialises, reads and sets parameters, and moves them through Paddle's files."""

import io
import tempfile

import numpy as np
import oarlock as ol
from numpy.typing import NDArray


def initializer(name: str) -> NDArray[np.float32]:
    print("initialising", name)
    return np.array([[1, 1], [1, 2], [1, 1]], np.float32)


def main() -> None:
    program = ol.Program(seed=1)
    left = program.input("left", ol.dense_vector(3))
    right = program.input("right", ol.dense_vector(3))
    shared = ol.Param("fc.w", initializer)
    gap = ol.fc(left, 2, weights=shared, bias=False) - ol.fc(right, 2, weights=shared, bias=False)
    ol.fc(gap, 1, name="head")

    executor = ol.Executor(program)
    parameters = executor.parameters
    for name in parameters:
        print(name, parameters.shape(name))
    print("gap", executor.run({"left": [[1, 2, 3]], "right": [[0, 0, 1]]}, fetch=[gap])[0])

    parameters["head.w_0"] = np.array([[0.5], [-0.5]])
    archive = io.BytesIO()
    parameters.to_tar(archive)
    archive.seek(0)
    print("the archive holds the same values:", ol.Parameters.from_tar(archive) == parameters)

    other = ol.Executor(program).parameters
    archive.seek(0)
    print("taken from it:", other.init_from_tar(archive, exclude_params=["head.b_0"]))

    with tempfile.TemporaryDirectory() as folder:
        parameters.to_fluid(folder)
        print("so does the fluid folder:", ol.Parameters.from_fluid(folder) == parameters)


if __name__ == "__main__":
    main()
