"""Which parameters weight decay shrinks, and what FTRL does with values that it is given."""

import numpy as np
import oarlock as ol
import pytest


def test_weight_decay_spares_what_a_stored_program_uses_as_biases(tmp_path):
    program = ol.Program()
    x = program.input("x", ol.dense_vector(3))
    state = ol.gru_unit(x, x, 3, name="cell")
    hidden = ol.layer_norm(ol.fc(state, 3, name="fc"), name="norm")
    shift, scale = program.parameter("shift", [3]), program.parameter("b", [3])
    program.minimize(ol.mean((hidden * scale - shift) * 0), ol.SGD(1, weight_decay=0.5))
    program.save(tmp_path / "graph.json")
    executor = ol.Executor(ol.Program.load(tmp_path / "graph.json"))
    for name in executor.parameters:
        executor.parameters[name] = np.ones_like(executor.parameters[name])
    executor.run({"x": [[1, 2, 4]]})
    spared = {"cell.b_0", "cell.b_1", "fc.b_0", "norm.b_0", "shift"}
    assert spared < set(executor.parameters)
    for name, values in executor.parameters.items():
        assert (values == (1 if name in spared else 0.5)).all(), name


def test_ftrl_goes_on_from_a_parameter_that_is_set():
    program = ol.Program()
    x = program.input("x", ol.dense_vector(2))
    program.minimize(ol.mean(ol.sum(x * program.parameter("w", [2]), 1)), ol.FTRL(0.1, l1=0.5))
    executor = ol.Executor(program)
    executor.run({"x": [[3, 3]]})
    executor.parameters["w"] = [7, 0]
    executor.run({"x": [[4, 0.25]]})
    assert executor.parameters["w"].tolist() == [pytest.approx(7 - 0.1 * 4 / (1 + 5)), 0]
