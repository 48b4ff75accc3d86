"""A Python program on a cluster: as a script under `launch`, and saved for native workers."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import oarlock as ol
import pytest

MODEL = """
import os, sys, time
import numpy as np
import oarlock as ol

program = ol.Program(seed=1)
ids = program.input("ids", ol.sparse_binary_vector())
tokens = program.input("tokens", ol.integer_value_sequence(30))
y = program.input("y", ol.dense_vector(1))
x = ol.concat([ol.fc(ids, 3), ol.pool(ol.gru(ol.embedding(tokens, 4, name="e"), 100), "last")])
score = ol.fc(ol.dropout(x, 0.25), 1)
loss = ol.mean(ol.logistic_loss(score, y))
program.minimize(loss, ol.Adam(0.01, clip_norm=0.1), sparse=ol.Adagrad())
executor = ol.Executor(program, slices=3)
random = np.random.default_rng(1)

def batch(size=10):
    lists = lambda: [random.integers(0, 30, random.integers(0, 4)) for _ in range(size)]
    return {"ids": lists(), "tokens": lists(), "y": random.integers(0, 2, size)}
"""

EVERYTHING = """
executor.parameters["e.w_0"] = random.normal(size=(30, 4))
seen = []
for step in range(12):
    seen += executor.run(batch(2 if step == 5 else 10), [loss, score])
    if step == 3:
        executor.save("best")
        executor.parameters["gru_0.w_0"] = executor.parameters["gru_0.w_0"] / 2
    if step == 8:
        executor.load("best")
seen += executor.run(batch(), [score], train=False) + [executor.rows("fc_0.w_0", [3, 99])]
np.save(f"seen-{ol.rank()}-of-{ol.workers()}", np.concatenate([np.ravel(v) for v in seen]))
executor.save("final")
"""


@pytest.fixture
def launch(run, command, tmp_path):
    def call(body, workers=2, servers=2, status=0, options=()):
        (tmp_path / "train.py").write_text(MODEL + body)
        layout = ["--workers", workers, "--servers", servers, *options]
        return run(
            command,
            "launch",
            "--out",
            "run",
            *layout,
            "--",
            sys.executable,
            "train.py",
            status=status,
        )

    return call


@pytest.mark.parametrize(("workers", "servers"), [(1, 1), (2, 2), (5, 3)])
def test_a_script_gives_the_bits_of_one_process(launch, run, exported, tmp_path, workers, servers):
    run(sys.executable, "-c", MODEL + EVERYTHING)
    expected, seen = exported("final"), np.load(tmp_path / "seen-0-of-1.npy")
    (tmp_path / "seen-0-of-1.npy").unlink()
    (tmp_path / "final").rename(tmp_path / "alone")

    done = launch(EVERYTHING, workers, servers, options=["--set", "checkpoint.every_steps=2"])
    assert exported("run") == expected
    assert exported("final") == expected
    for rank in range(workers):
        np.testing.assert_array_equal(np.load(tmp_path / f"seen-{rank}-of-{workers}.npy"), seen)
    assert "saved step 7" in done.stderr
    assert "dropped" not in done.stderr
    assert ("stand by" in done.stderr) == (workers > 3)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (
            "executor.run(batch())\nif ol.rank(): 1 / 0\nexecutor.run(batch())",
            1,
            ["ZeroDivisionError", "worker 1"],
        ),
        ("if ol.rank() == 0: executor.run(batch())", 1, ["worker 1 ended", "wait"]),
        ("executor.run(batch(10 + ol.rank()))", 2, ["different batches"]),
        ("executor.save('m') if ol.rank() else executor.run(batch())", 2, ["different things"]),
        ("if ol.rank(): time.sleep(600)\nexecutor.run(batch())", 1, ["waiting for worker 1"]),
        (
            "executor.parameters['fc_1.w_0'] = np.full((103, 1), 3e38)\nexecutor.run(batch())",
            1,
            ["not finite"],
        ),
        ("executor.parameters['fc_1.b_0'] = [ol.rank()]", 2, ["different things"]),
    ],
)
def test_a_script_gone_wrong_ends_the_job_by_name(launch, body, status, words):
    patience = ["--set", "cluster.stall_seconds=5"] if "sleep" in body else []
    stderr = launch(body, status=status, options=patience).stderr
    assert all(word in stderr for word in words), stderr


THREE_STEPS = "for _ in range(3): executor.run(batch())\n"
SKIPS_A_BAD_STEP = """
good = executor.parameters["fc_1.w_0"]
executor.parameters["fc_1.w_0"] = np.full_like(good, 3e38)
try: executor.run(batch())
except ol.NotFiniteError: executor.parameters["fc_1.w_0"] = good
"""
TRAINS_OTHERS = """
ol.Executor(program, local=True).run(batch(3 + ol.rank()))
child = open("train.py").read().replace("slices=3", "local=True", 1)
if len(sys.argv) == 1: assert os.spawnl(os.P_WAIT, *[sys.executable] * 2, "-c", child, "child") == 0
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("1 / 0", 1),
        ("if ol.rank(): 1 / 0\nexecutor.run(batch())", 1),
        ("os.kill(os.getpid(), 15)", 143),
        ("os.kill(os.getppid(), 15)\nwhile True: executor.run(batch(), [score], train=False)", 143),
        ("del executor\ntime.sleep(4)", 0),
        (SKIPS_A_BAD_STEP, 0),
        (TRAINS_OTHERS, 0),
    ],
)
def test_training_is_kept_however_the_scripts_end(launch, run, exported, ending, status):
    run(sys.executable, "-c", MODEL + THREE_STEPS + "executor.save('alone')")
    launch(THREE_STEPS + ending, status=status, options=["--set", "cluster.heartbeat_seconds=3"])
    assert exported("run", "--last") == exported("alone")


def test_workers_may_save_an_executor_that_is_not_served(launch):
    launch(
        "other = ol.Program()\nother.parameter('w', [99999])\nother = ol.Executor(other)\n"
        "for _ in range(30): other.save('m'), other.load('m')"
    )


def test_a_penalty_leaves_the_other_metrics(run, command, program_job, tmp_path):
    program, _ = program_job
    program.minimize(program.loss + ol.sum(program.parameter("one", [1], 1)), ol.SGD(0))
    train = command, "train", "job.toml", "--set", "optimizer.lr=0", "--json"
    plain = json.loads(run(*train, "--out", "a").stdout)["valid"]
    program.save(tmp_path / "graph.json")
    penalised = json.loads(run(*train, "--out", "b").stdout)["valid"]
    assert penalised.pop("unseen_ids_by_table", None) == plain.pop("unseen_ids_by_table", None)
    assert penalised == pytest.approx({**plain, "loss": plain["loss"] + 1})


def test_commands_that_do_not_train(run, command):
    done = run(command, "launch", "--out", "a", "--", "printf", "%s|", "[1,2]", "--", "")
    assert done.stdout == "[1,2]|--||"
    assert "nothing was saved" in done.stderr
    assert "already holds" in run(command, "launch", "--out", "a", "--", "true", status=2).stderr
    assert (
        "cannot run nosuch" in run(command, "launch", "--out", "b", "--", "nosuch", status=2).stderr
    )
    run(command, "launch", "--out", "b", "--", "true")
    assert "needs a command" in run(command, "launch", "--out", "c", status=2).stderr


def is_alive(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_script_running(run, command, exported, tmp_path, number):
    script = [sys.executable, "-c", MODEL + "while True: executor.run(batch())"]
    words = [command, "launch", "--out", "run", "--workers", "2", "--", *script]
    with subprocess.Popen(words, cwd=tmp_path, start_new_session=True) as launcher:
        try:
            status = {"step": 0}
            while status["step"] < 3:
                assert launcher.poll() is None
                time.sleep(0.05)
                if (tmp_path / "run/status.json").exists():
                    status = json.loads(run(command, "status", "run", "--json").stdout)
            os.killpg(launcher.pid, number)
            assert launcher.wait(60) == (-number if number == signal.SIGKILL else 128 + number)
        finally:
            launcher.kill()
    deadline = time.monotonic() + 30
    while any(is_alive(node["pid"]) for node in status["nodes"]):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    if number != signal.SIGKILL:
        steps = json.loads(run(command, "inspect", "run", "--json").stdout)["step"]
        body = f"for _ in range({steps}): executor.run(batch())\nexecutor.save('alone')"
        run(sys.executable, "-c", MODEL + body)
        assert exported("run") == exported("alone")


@pytest.fixture
def program_job(tmp_path):
    random = np.random.default_rng(1)
    rows = np.hstack([random.integers(-9, 9, (48, 3)), random.integers(0, 3, (48, 1))])
    np.savetxt(tmp_path / "rows.csv", rows, "%d", ",", header="a,b,c,kind", comments="")
    program = ol.Program(seed=5)
    left, right = program.input("l", ol.dense_vector(1)), program.input("r", ol.dense_vector(2))
    scores = ol.fc(ol.dropout(ol.fc(right * left, 8, "tanh"), 0.2), 3)
    label = program.input("kind", ol.integer_value(3))
    program.minimize(ol.mean(ol.softmax_loss(scores, label)), ol.Adam(0.05))
    program.save(tmp_path / "graph.json")
    (tmp_path / "job.toml").write_text("""
        model = { type = "program", path = "graph.json" }
        train = { batch = 16, slices = 3, epochs = 2 }
        [data]
        train = "rows.csv"
        valid = "rows.csv"
        label = "kind"
        shuffle_buffer = 0
        transform = "none"
    """)
    return program, rows


def test_native_workers_give_the_executors_bits(run, command, program_job, tmp_path):
    program, rows = program_job
    executor = ol.Executor(program, slices=3)
    for batch in 2 * np.split(rows, [16, 32]):
        executor.run({"l": batch[:, :1], "r": batch[:, 1:3], "kind": batch[:, 3]})
    done = run(
        command, "train", "job.toml", "--out", "run", "--workers", 2, "--servers", 2, "--json"
    )
    assert "accuracy" in json.loads(done.stdout)["valid"]
    native = ol.Executor(program)
    native.load(tmp_path / "run")
    assert (native.step, native.parameters) == (6, executor.parameters)

    lines = run(command, "predict", "run", "--data", "rows.csv").stdout.splitlines()
    (expected,) = native.run({"l": rows[:, :1], "r": rows[:, 1:3]}, [program.output])
    np.testing.assert_allclose(np.loadtxt(lines, delimiter=","), expected, atol=1e-6)


def test_a_program_that_does_not_fit_its_job_is_refused(run, command, program_job, tmp_path):
    def refused(*options):
        return run(command, "train", "job.toml", "--out", "run", *options, status=2).stderr

    assert "take 3 values, but the data has 2" in refused("--set", 'data.dense=["a", "b"]')
    assert "rows.csv is not a valid program" in refused("--set", "model.path=rows.csv")
    run(command, "train", "job.toml", "--out", "run")
    graph = tmp_path / "graph.json"
    graph.write_text(graph.read_text().replace("tanh", "relu"))
    assert "has changed" in refused("--resume", "--set", "train.epochs=3")
    ol.Program().save(graph)
    assert "has no loss" in refused("--resume")
