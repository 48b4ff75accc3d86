"""Values against NumPy and PyTorch. The C++ tests check every gradient."""

import numpy as np
import oarlock as ol
import pytest

RANDOM = np.random.default_rng(1)
A = RANDOM.uniform(0.5, 2, (4, 2, 3))
W = RANDOM.uniform(-1, 1, (3, 5))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


CASES = {
    "arithmetic": (lambda a, w: (2 - a) * a[:, :1] / (a + 1) + 1 / a - -(a**3), None),
    "numpy_scalar": (lambda a, w: np.float32(2) * a, None),
    "with_parameter": (lambda a, w: a * w[:, 0], None),
    "matmul": (lambda a, w: a @ w, None),
    "indexing": (lambda a, w: a[..., 1:] + a[:, 0:1, -2:], None),
    "index": (lambda a, w: a[:, 1, -1], None),
    "by_row": (lambda a, w: a @ ol.transpose(a), A @ A.transpose(0, 2, 1)),
    "reshape": (lambda a, w: ol.reshape(a, [-1, 2]), A.reshape(4, 3, 2)),
    "reshape_with_rows": (lambda a, w: ol.reshape(a, [-1, 6]), A.reshape(4, 6)),
    "slice": (lambda a, w: ol.slice(a, 1, 2, axis=1), A[:, 1:2]),
    "sum": (lambda a, w: ol.sum(a, 1), A.sum(1)),
    "mean": (lambda a, w: ol.mean(a, -1, keepdims=True), A.mean(-1, keepdims=True)),
    "max": (lambda a, w: ol.max(a), A.max(-1)),
    "all": (lambda a, w: ol.sum(a) - ol.mean(w), A.sum() - W.mean()),
    "softmax": (lambda a, w: ol.softmax(a), softmax(A)),
    "layer_norm": (lambda a, w: ol.layer_norm(a), normalized(A)),
    "functions": (
        lambda a, w: ol.exp(a) + ol.log(a) + ol.sqrt(a) + ol.tanh(a) * ol.sigmoid(ol.relu(a - 1)),
        np.exp(A) + np.log(A) + np.sqrt(A) + np.tanh(A) * sigmoid(np.maximum(A - 1, 0)),
    ),
    "fm": (lambda a, w: ol.fm_interaction(a), (A[:, 0] * A[:, 1]).sum(1, keepdims=True)),
    "concat": (lambda a, w: ol.concat([a[:, 1], a[:, 0]]), A[:, ::-1].reshape(4, 6)),
}


@pytest.mark.parametrize("name", CASES)
def test_values_match_numpy(name):
    build, expected = CASES[name]
    expected = build(A, W) if expected is None else expected
    program = ol.Program()
    a = ol.reshape(program.input("a", ol.dense_vector(6)), [2, 3])
    value = build(a, program.parameter("w", [3, 5], W))
    (actual,) = ol.Executor(program).run({"a": A}, [value])
    assert actual.shape == np.shape(expected)
    assert value.shape[1:] == actual.shape[1:]
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-5)


def test_exp_and_log_at_their_edges():
    program = ol.Program()
    x = program.input("x", ol.dense_vector(4))
    e, n = ol.Executor(program).run({"x": [[-200, 0, 88.5, 100]]}, [ol.exp(x), ol.log(x)])
    np.testing.assert_allclose(e[0], [0, 1, np.exp(88.5), np.inf], rtol=1e-5)
    np.testing.assert_allclose(n[0], [np.nan, -np.inf, np.log(88.5), np.log(100)], rtol=1e-5)


def test_a_misfit_names_its_shapes_and_leaves_nothing_behind():
    program = ol.Program()
    x = program.input("x", ol.dense_vector(3))
    for build, message in [
        (lambda: x + program.input("y", ol.dense_vector(4)), r"\[samples, 3\] and \[samples, 4\]"),
        (lambda: ol.fc(x, 2, "swish"), "swish"),
        (lambda: ol.fc(x, -1), "size"),
        (lambda: ol.gru(x, 2), "sequence"),
        (lambda: ol.reshape(x, [2]), r"\[2\]"),
        (lambda: ol.sum(x, 0), "rows"),
        (lambda: x[:, 3], "index"),
        (lambda: x + np.ones(3), "ndarray"),
        (lambda: x + ol.Program().input("x", ol.dense_vector(3)), "another program"),
    ]:
        with pytest.raises(ol.InputError, match=message):
            build()
    ol.fc(x, 2)
    assert ol.Executor(program).parameters.names() == ["fc_0.w_0", "fc_0.b_0"]


def gru_step(p, x, h, reset):
    r, u = np.split(sigmoid(np.hstack([x, h]) @ p["g.w_0"] + p["g.b_0"]), 2, axis=-1)
    w, recurrent = np.split(p["g.w_1"], [x.shape[-1]])
    from_state = {
        "none": lambda: h @ recurrent,
        "before": lambda: (r * h) @ recurrent,
        "after": lambda: r * (h @ recurrent + p["g.b_2"]),
    }[reset]()
    return u * h + (1 - u) * np.tanh(x @ w + p["g.b_1"] + from_state)


def randomize(executor, spread):
    random = np.random.default_rng(2)
    for name in executor.parameters:
        executor.parameters[name] = random.uniform(-spread, spread, executor.parameters.shape(name))
    return {name: values.astype(np.float64) for name, values in executor.parameters.items()}


@pytest.mark.parametrize("reset", ["none", "before", "after"])
@pytest.mark.parametrize("spread", [0.1, 1.0])
def test_gru_unit_matches_numpy(reset, spread):
    program = ol.Program()
    inputs = [program.input(name, ol.dense_vector(5)) for name in "xh"]
    out = ol.gru_unit(*inputs, size=5, name="g", reset=reset)
    executor = ol.Executor(program)
    names = ["g.w_0", "g.b_0", "g.w_1", "g.b_1"] + ["g.b_2"] * (reset == "after")
    assert executor.parameters.names() == names
    p = randomize(executor, spread)
    x, h = np.random.default_rng(3).uniform(-spread, spread, (2, 5, 5)).astype(np.float32)
    (actual,) = executor.run({"x": x, "h": h}, [out])
    np.testing.assert_allclose(actual, gru_step(p, x, h, reset), rtol=1e-4, atol=1e-7)


SEQUENCES = [RANDOM.uniform(-1, 1, (length, 3)) for length in (2, 0, 7, 1, 7, 4)]


@pytest.mark.parametrize("reset", ["none", "before", "after"])
def test_gru_is_its_unit_along_each_sequence(reset):
    program = ol.Program()
    x = program.input("x", ol.dense_vector_sequence(3))
    out = ol.gru(x, 20, "g", reset, state=program.input("h", ol.dense_vector(20)))
    executor = ol.Executor(program)
    p = randomize(executor, 0.5)
    first = RANDOM.uniform(-1, 1, (len(SEQUENCES), 20))
    expected = []
    for sequence, h in zip(SEQUENCES, first, strict=True):
        for item in sequence:
            expected.append(h := gru_step(p, item, h, reset))
    states, last = executor.run({"x": SEQUENCES, "h": first}, [out, ol.pool(out, "last")])
    np.testing.assert_allclose(states, expected, atol=1e-5)
    np.testing.assert_array_equal(last[:3], [states[1], np.zeros(20), states[8]])


def test_reset_after_trains_as_pytorch_does():
    torch = pytest.importorskip("torch")
    program = ol.Program()
    out = ol.gru(program.input("x", ol.dense_vector_sequence(3)), 6, "g", "after")
    loss = ol.mean(out * out)
    program.minimize(loss, ol.SGD(1.0))
    executor = ol.Executor(program, slices=3)
    p = randomize(executor, 0.5)

    def in_their_form(p):
        joined = np.hstack([p["g.w_0"], p["g.w_1"]])
        biases = np.hstack([p["g.b_0"], p["g.b_1"]]), np.hstack([np.zeros(12), p["g.b_2"]])
        return joined[:3].T, joined[3:].T, *biases

    theirs = torch.nn.GRU(3, 6).double()
    for parameter, values in zip(theirs.parameters(), in_their_form(p), strict=True):
        parameter.data = torch.tensor(values)
    states = torch.cat([theirs(torch.tensor(s))[0] for s in SEQUENCES if len(s)])
    states.square().mean().backward()
    theirs.bias_hh_l0.grad[:12] = 0  # Their gates have two biases where ours have one.

    ours, cost = executor.run({"x": SEQUENCES}, [out, loss])
    np.testing.assert_allclose(ours, states.detach(), atol=1e-5)
    assert cost == pytest.approx(states.square().mean().item(), rel=1e-5)
    for parameter, values in zip(
        theirs.parameters(), in_their_form(executor.parameters), strict=True
    ):
        np.testing.assert_allclose(values, (parameter - parameter.grad).detach(), atol=1e-5)
