import os
import pickle
import signal
import sys
import threading

import numpy as np
import oarlock as ol
import pytest

RANDOM = np.random.default_rng(1)
FEED = {"x": RANDOM.normal(size=(9, 3)), "y": RANDOM.normal(size=(9, 1))}


def line(optimizer=None, width=1):
    program = ol.Program(seed=1)
    x = program.input("x", ol.dense_vector(3))
    prediction = ol.fc(x, width)
    loss = ol.mean(ol.square_error_cost(prediction, program.input("y", ol.dense_vector(width))))
    if optimizer is not None:
        program.minimize(loss, optimizer)
    return program, prediction, loss


def snapshot(executor):
    return ol.Parameters(executor.parameters)


@pytest.mark.parametrize("slices", [None, 4, 20])
def test_a_step_with_a_penalty_matches_numpy(slices):
    program, prediction, error = line()
    loss = 2 * error + 0.5 * ol.sum(program.parameter("fc_0.w_0", [3, 1]) ** 2)
    program.minimize(loss, ol.SGD(0.1))
    executor = ol.Executor(program, slices=slices)
    w, b = executor.parameters.values()
    predicted, cost = executor.run(FEED, [prediction, loss])

    gap = FEED["x"] @ w + b - FEED["y"]
    np.testing.assert_allclose(predicted, gap + FEED["y"], atol=1e-6)
    assert float(cost) == pytest.approx(2 * np.mean(gap**2) + 0.5 * np.sum(w**2), rel=1e-5)
    expected = w - 0.1 * (4 * FEED["x"].T @ gap / 9 + w)
    np.testing.assert_allclose(executor.parameters["fc_0.w_0"], expected, atol=1e-6)


def test_a_loss_that_slices_cannot_share_is_refused():
    program, prediction, loss = line()
    centered = ol.mean((prediction - ol.mean(prediction)) ** 2)
    for bad in (ol.sqrt(loss), loss * loss, ol.sum(prediction), prediction, centered):
        with pytest.raises(ol.InputError, match="loss"):
            program.minimize(bad, ol.SGD())
    with pytest.raises(ol.InputError, match="lr must be"):
        program.minimize(loss, ol.SGD(-1))
    with pytest.raises(ol.InputError, match=r'did you mean "weight_decay"'):
        program.minimize(loss, ol.Adam(weight_decai=1))
    assert program.loss is None


def test_it_only_computes_without_an_optimizer_or_labels_or_when_told():
    for optimizer, feed, train in [
        (None, FEED, None),
        (ol.SGD(), {"x": FEED["x"]}, None),
        (ol.SGD(), FEED, False),
    ]:
        program, prediction, _ = line(optimizer)
        executor = ol.Executor(program)
        before = snapshot(executor)
        executor.run(feed, [prediction], train=train)
        assert executor.parameters == before
        assert executor.step == 0


def test_bad_feeds_are_named_and_change_nothing():
    program, _, loss = line(ol.SGD(1e30))
    executor = ol.Executor(program)
    before = snapshot(executor)
    for feed, message in [
        ({"x": FEED["x"]}, '"y" is needed'),
        ({**FEED, "z": []}, "no input 'z'"),
        ({**FEED, "y": FEED["y"][:5]}, '"y" has 5 rows.*"x" has 9'),
        ({**FEED, "x": [[1, 2, 3], [1, 2]]}, "'x', row 1"),
    ]:
        with pytest.raises(ol.InputError, match=message):
            executor.run(feed, [loss])
    with pytest.raises(ol.NotFiniteError, match="step 1"):
        executor.run({**FEED, "x": FEED["x"] * 1e30})
    assert executor.parameters == before
    executor.run(FEED)
    assert executor.step == 1


def test_forged_packed_input_is_checked_natively():
    program = ol.Program()
    value = ol.embedding(program.input("s", ol.sparse_binary_vector(5)), 2)
    kind, none = program.inputs["s"], np.zeros(0, np.float32)
    for ids, starts, message in [([1, 9], [0, 1, 2], "row 1"), ([1], [0, 7], "starts")]:
        packed = ol.Packed(kind, 2, none, np.uint64(ids), (np.uint32(starts),))
        with pytest.raises(ol.InputError, match=message):
            ol.Executor(program).run({"s": packed}, [value])


@pytest.mark.parametrize("nesting", ["", "_sequence", "_sub_sequence"])
@pytest.mark.parametrize(
    "kind", ["dense_vector", "integer_value", "sparse_binary_vector", "sparse_float_vector"]
)
def test_fc_trains_on_every_input_type_as_on_its_dense_form(kind, nesting):
    elements, dense = {
        "dense_vector": ([[0, 1, 0, 0, 2, 0], [0] * 6, [3, 0, 0, 0, 0, 0]],) * 2,
        "integer_value": ([4, 1, 4], np.eye(6)[[4, 1, 4]]),
        "sparse_binary_vector": ([[4, 1], [], [0]], [[0, 1, 0, 0, 1, 0], [0] * 6, np.eye(6)[0]]),
        "sparse_float_vector": (
            [[(4, 0.5), (4, 1)], [], [(0, 3)]],
            np.eye(6)[[4, 1, 0]] * [[1.5], [0], [3]],
        ),
    }[kind]
    a, b, c = elements
    column = {
        "": [a, b, c],
        "_sequence": [[a, b], [], [c]],
        "_sub_sequence": [[[a], [], [b]], [], [[c]]],
    }[nesting]
    program = ol.Program()
    out = ol.fc(program.input("x", getattr(ol, kind + nesting)(6)), 2)
    program.minimize(ol.mean(out * out), ol.SGD(0.5))
    executor = ol.Executor(program, slices=2)
    w = executor.parameters["fc_0.w_0"]

    (actual,) = executor.run({"x": column}, [out])
    np.testing.assert_allclose(actual, dense @ w, atol=1e-6)
    expected = w - 0.5 * np.transpose(dense) @ (2 * actual / 6)
    np.testing.assert_allclose(executor.parameters["fc_0.w_0"], expected, atol=1e-6)


def test_sparse_gradients_leave_other_rows_alone_and_ids_distinct():
    program = ol.Program()
    bounded = ol.fc(program.input("a", ol.sparse_binary_vector(5)), 1, bias=False, name="a")
    free = ol.embedding(program.input("b", ol.sparse_float_vector()), 1, weights=ol.Param("b", 0))
    program.minimize(ol.mean(bounded + free), ol.SGD(1, weight_decay=0.5))
    executor = ol.Executor(program)
    before = executor.parameters["a.w_0"]
    ids = [0, 2, 2**32 + 2, 2**53 + 1, 2**63, 2**64 - 1]
    executor.run({"a": [[3]], "b": [[(i, k + 1) for k, i in enumerate(ids)]]})

    assert list(np.flatnonzero(executor.parameters["a.w_0"] != before)) == [3]
    assert list(executor.rows("b", [*ids, 77]).ravel()) == [-1, -2, -3, -4, -5, -6, 0]
    assert executor.rows("b", np.int64([-1])) == -6
    assert "b" not in executor.parameters


def test_named_shared_and_initialised_parameters():
    calls = []
    values = np.array([[1, 1], [1, 2], [1, 1]], np.float32)
    shared = ol.Param("fc.w", lambda name: calls.append(name) or values)
    program = ol.Program()
    x = program.input("x", ol.dense_vector(3))
    out = ol.fc(x, 2, weights=shared, bias=False) + ol.fc(
        x, 2, weights=shared, bias=ol.Param("b", 7)
    )
    program.parameter("normal", [100, 101], ol.Normal(1, 2))
    program.parameter("uniform", [10000], ol.Uniform(2, 3))
    executor = ol.Executor(program)
    p = executor.parameters
    assert calls == ["fc.w"]
    assert p.names() == ["fc.w", "b", "normal", "uniform"]
    np.testing.assert_array_equal(executor.run({"x": [[1, 1, 1]]}, [out])[0], [[13, 15]])
    assert (p["normal"].mean(), p["normal"].std()) == pytest.approx((1, 2), abs=0.06)
    assert (p["uniform"].min(), p["uniform"].max()) == pytest.approx((2, 3), abs=0.01)
    for name, bad in [("fc.w", values.T), ("fc.w", values * np.nan), ("fc.v", values)]:
        with pytest.raises(ol.InputError, match="fc"):
            p[name] = bad
    with pytest.raises(ol.InputError, match=r"\(3, 5\).*\(3, 2\)"):
        ol.fc(x, 5, weights=ol.Param("other", values))
    with pytest.raises(ZeroDivisionError):
        ol.fc(x, 5, weights=ol.Param("other", lambda name: 1 / 0))


def test_a_saved_program_and_state_continue_bit_for_bit(tmp_path):
    program, _, loss = line(ol.Adam(0.1, schedule="cosine", decay_steps=10))
    program.parameter("given", [2], [1 / 3, 2])
    straight, interrupted = ol.Executor(program), ol.Executor(program)
    for _ in range(3):
        straight.run(FEED)
        interrupted.run(FEED)
        interrupted.save(tmp_path)
    program.save(tmp_path / "graph.json")
    interrupted.save(tmp_path)

    again = ol.Program.load(tmp_path / "graph.json")
    resumed = ol.Executor(again, threads=3)
    assert resumed.parameters["given"][0] == np.float32(1 / 3)
    resumed.load(tmp_path)
    assert resumed.run(FEED, [again.loss]) == straight.run(FEED, [loss])
    assert resumed.parameters == straight.parameters
    assert resumed.step == 4
    assert len(os.listdir(tmp_path / "checkpoints")) == 1


def test_a_load_that_does_not_fit_is_named_and_changes_nothing(tmp_path):
    trained = ol.Executor(line(ol.Adam())[0])
    trained.run(FEED)
    trained.save(tmp_path)
    with pytest.raises(ol.InputError, match=r"fc_0.w_0.*\[3, 1\].*\[3, 2\]"):
        ol.Executor(line(width=2)[0]).load(tmp_path)
    other = ol.Executor(line(ol.Adagrad())[0])
    with pytest.raises(ol.InputError, match="another optimizer"):
        other.load(tmp_path)
    other.load(tmp_path, state=False)
    assert (other.parameters, other.step) == (trained.parameters, 0)

    (part,) = tmp_path.glob("checkpoints/*/shard-0.safetensors")
    part.write_bytes(part.read_bytes()[:-1] + b"!")
    with pytest.raises(ol.InputError, match="shard-0"):
        trained.load(tmp_path)
    assert trained.parameters == other.parameters
    with pytest.raises(ol.InputError, match="cannot save"):
        trained.save(part / "below")


def test_values_may_be_added_after_the_executor_but_not_parameters():
    program, prediction, _ = line()
    executor = ol.Executor(program)
    once, twice = executor.run(FEED, [prediction, prediction * 2])
    np.testing.assert_array_equal(2 * once, twice)
    with pytest.raises(ol.InputError, match="finish the program first"):
        executor.run(FEED, [ol.fc(prediction, 1)])


def test_automatic_names_pass_over_those_in_use(tmp_path):
    line(ol.SGD())[0].save(tmp_path / "graph.json")
    program = ol.Program.load(tmp_path / "graph.json")
    ol.fc(ol.fc(program.output, 1, name="fc_1", bias=False), 1, bias=False)
    assert ol.Executor(program).parameters.names()[2:] == ["fc_1.w_0", "fc_2.w_0"]


def test_what_could_only_fail_later_or_silently_is_refused():
    program, prediction, _ = line(ol.SGD())
    for call, message in [
        (lambda: ol.Executor(program).run({"x": [], "y": []}), "at least one row"),
        (lambda: program.set_output(prediction - ol.mean(prediction)), "whole batch"),
        (lambda: ol.softmax(prediction[:, 0]), "no axis"),
        (lambda: ol.layer_norm(prediction[:, 0]), "no axis"),
        (lambda: program.parameter("big", [4_000_001], np.ones(4_000_001)), "limit"),
    ]:
        with pytest.raises(ol.InputError, match=message):
            call()


def test_the_interpreter_exits_cleanly_under_a_training_thread(run):
    script = """
import threading, time
import oarlock as ol
program = ol.Program()
program.minimize(ol.mean(ol.fc(program.input("x", ol.dense_vector(99)), 99)), ol.SGD())
executor = ol.Executor(program)
def train():
    while True: executor.run({"x": [[1] * 99]})
threading.Thread(target=train, daemon=True).start()
while executor.step < 10: time.sleep(0.01)
"""
    for _ in range(5):
        assert run(sys.executable, "-c", script).stderr == ""


def test_habits_from_elsewhere_work_or_are_named():
    program, prediction, _ = line()
    cost = ol.logistic_loss(prediction, program.input("sign", ol.dense_vector(1)))
    executor = ol.Executor(program)
    with pytest.raises(ol.InputError, match=r'"sign": row 1.*\[0, 1\]'):
        executor.run({"x": FEED["x"][:2], "sign": [1, -1]}, [cost])
    with pytest.raises(ol.InputError, match="activation must be a name"):
        ol.fc(prediction, 1, ol.relu)
    with pytest.raises(TypeError, match="NumPy"):
        np.mean(prediction)
    assert pickle.loads(pickle.dumps(executor.parameters)) == executor.parameters


def heavy():
    program = ol.Program()
    x = program.input("x", ol.dense_vector(1000))
    for _ in range(8):
        x = ol.fc(x, 1000, "tanh", name="layer")
    program.minimize(ol.mean(x * x), ol.SGD())
    return ol.Executor(program, threads=1), {"x": np.ones((2000, 1000), np.float32)}


def test_other_threads_run_while_a_step_does():
    executor, feed = heavy()
    session, seen = executor._session, []

    class Watched:
        adopt = session.adopt

        def run(self, *arguments):
            # With the interpreter's own switching off, only the native call can let go.
            interval = sys.getswitchinterval()
            sys.setswitchinterval(1000)
            started.set()
            result = session.run(*arguments)
            seen.append("step")
            sys.setswitchinterval(interval)
            return result

    started = threading.Event()
    watcher = threading.Thread(target=lambda: (started.wait(), seen.append("other")))
    watcher.start()
    executor._session = Watched()
    executor.run(feed)
    watcher.join()
    assert seen == ["other", "step"]


@pytest.mark.timeout(600, method="thread")  # The usual method needs this signal.
@pytest.mark.parametrize("error", [KeyboardInterrupt, ol.Error])
def test_a_signal_abandons_a_long_step_and_the_executor_goes_on(error):
    executor, feed = heavy()
    before = snapshot(executor)
    meddle = error is ol.Error
    handler = (lambda *_: snapshot(executor)) if meddle else signal.default_int_handler
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(error):
            executor.run({"x": np.tile(feed["x"], (4, 1))})
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert (executor.step, executor.parameters) == (0, before)
    executor.run({"x": feed["x"][:5]})
    assert executor.step == 1


def test_threads_may_share_an_executor():
    program, _, _ = line(ol.SGD())
    shared, alone = ol.Executor(program), ol.Executor(program)
    threads = [
        threading.Thread(target=lambda: [shared.run(FEED) for _ in range(50)]) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for _ in range(200):
        alone.run(FEED)
    for thread in threads:
        thread.join()
    assert shared.parameters == alone.parameters
