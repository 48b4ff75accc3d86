"""An Executor under `launch`: resumed, started from another model, and refused."""

import json
import shutil
import sys

import pytest

TOP = """
import glob, os, signal, sys, time
import numpy as np
import oarlock as ol

STEPS = int(sys.argv[1])
program = ol.Program(seed=1)
x = ol.embedding(program.input("id", ol.integer_value()), 3, name="e")
score = ol.fc(ol.dropout(x, float(os.environ.get("DROP", 0.25))), 1, name="out")
loss = ol.mean(ol.square_error_cost(score, program.input("y", ol.dense_vector(1))))
program.minimize(loss, ol.Adam(float(os.environ.get("RATE", 0.05))))
executor = ol.Executor(program, slices=2)

def batch(number):
    random = np.random.default_rng(number + int(os.environ.get("SHIFT", 0)))
    return {"id": random.integers(0, 9, 6), "y": random.normal(size=6)}

def wait_for_two_checkpoints():
    while len(glob.glob("run/checkpoints/step-*[0-9]")) < 2: time.sleep(0.01)

def after(number):
    how, _, at = os.environ.get("BREAK", "").partition(":")
    if at != str(number + 1): return
    if how == "kill": wait_for_two_checkpoints()
    if ol.rank() == 0: os.kill(os.getppid(), signal.SIGKILL if how == "kill" else signal.SIGTERM)
    if how == "kill": time.sleep(60)
"""
INITIAL = 'executor.parameters["out.w_0"] = np.full((3, 1), 0.5)\n'
# What follows a step depends on its loss, so a resume must give the true ones.
PLAIN = """
total = 0
for number in range(STEPS):
    (cost,) = executor.run(batch(number), [loss])
    total += float(cost)
    if number % 4 == 3: executor.parameters["out.b_0"] = [total / 100]
    if number == 1: executor.save("early")
    if number == 3: executor.load("early"), executor.run(batch(99)), executor.run(batch(98))
    after(number)
"""
FROM_STEP = """
if ol.rank() == 0: print("from", executor.step)
for number in range(executor.step, STEPS):
    executor.run(batch(number), [loss, score])
    after(number)
"""
SIMPLE = "for number in range(STEPS): executor.run(batch(number)), after(number)\n"


@pytest.fixture
def launch(run, command, monkeypatch):
    def call(body, steps, *options, out="run", status=0, **variables):
        script = [sys.executable, "-c", TOP + body, steps]
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return run(command, "launch", "--out", out, *options, "--", *script, status=status)

    return call


@pytest.fixture
def alone(run, exported):
    def call(body, steps):
        run(sys.executable, "-c", TOP + body + "executor.save('alone')", steps)
        return exported("alone")

    return call


@pytest.fixture
def standing(run, command, tmp_path):
    def call():
        status = json.loads(run(command, "status", "run", "--json").stdout)
        saved = sorted(path.name for path in (tmp_path / "run/checkpoints").iterdir())
        return status["state"], status["step"], saved

    return call


@pytest.mark.parametrize("loop", [PLAIN, FROM_STEP], ids=["plain", "from_step"])
@pytest.mark.parametrize(
    ("how", "steps", "status"), [("", 8, 0), ("term:6", 10**6, 143), ("kill:10", 14, -9)]
)
def test_a_resume_has_the_bits_of_a_run_without_a_break(
    launch, alone, exported, standing, loop, how, steps, status
):
    body = INITIAL + loop
    layout = "--workers", 2, "--servers", 2, "--set", "checkpoint.every_steps=4"
    launch(body, steps, *layout, status=status, BREAK=how)
    steps = max(14, standing()[1] + 3)
    done = launch(body, steps, "--resume", "--workers", 3 if how else 1)
    assert exported("run") == alone(body, steps)
    assert "from 0" not in done.stdout

    finished = standing()
    launch(body, steps, "--resume")
    assert standing() == finished


def test_a_refused_resume_leaves_the_run_as_it_was(launch, alone, exported, standing, tmp_path):
    launch(SIMPLE, 10**6, status=143, BREAK="term:3")
    before, setup = standing(), (tmp_path / "run/run.json").read_bytes()
    steps = before[1] + 3
    validates = SIMPLE.replace("after(number)", "executor.run(batch(0), [score], train=False)")
    for body, options, variables, cause in [
        (SIMPLE, [], {"SHIFT": "1"}, "step 1 another batch"),
        (SIMPLE, [], {"RATE": "0.1"}, "program or its optimizer"),
        (validates, [], {}, "more than the loss at step 1"),
        ("print(executor.step)\n" + SIMPLE, [], {}, "first batch again"),
        (SIMPLE, ["--set", "train.epochs=2"], {}, "train.epochs"),
        (SIMPLE, ["--init-from", "run"], {}, "init"),
    ]:
        stderr = launch(body, steps, "--resume", *options, status=2, **variables).stderr
        assert cause in stderr.splitlines()[-1]
        assert standing() == before
        assert (tmp_path / "run/run.json").read_bytes() == setup
    launch(SIMPLE, steps, "--resume")
    assert exported("run") == alone(SIMPLE, steps)


def test_a_run_without_its_record_resumes_only_from_its_step(launch, alone, exported, tmp_path):
    body = INITIAL + "for n in range(executor.resume(), STEPS): executor.run(batch(n % 3))\n"
    launch(body, 3)
    (tmp_path / "run/calls.log").unlink()
    assert "no record" in launch(SIMPLE, 9, "--resume", status=2).stderr
    launch(body, 6, "--resume")
    launch(body, 9, "--resume")
    assert exported("run") == alone(body, 9)


def test_a_damaged_checkpoint_gives_way_to_the_one_before(launch, alone, exported, tmp_path):
    launch(SIMPLE, 5, "--set", "checkpoint.every_steps=3")
    (tmp_path / "run/checkpoints/step-000000005/shard-0.safetensors").write_bytes(b"cut")
    assert "resuming from step 3" in launch(SIMPLE, 7, "--resume").stderr
    assert exported("run") == alone(SIMPLE, 7)


def test_init_from_goes_on_with_the_weights_and_the_optimizers_counts(launch, run, monkeypatch):
    def values(model):
        arrays = "*executor.parameters.values(), executor.rows('e.w_0', range(9))"
        code = f"print([array.tobytes() for array in ({arrays})])"
        return run(sys.executable, "-c", f"{TOP}executor.load({model!r})\n{code}", 0).stdout

    monkeypatch.setenv("DROP", "0")  # Dropout is keyed by the step, which a new run counts from 0.
    body = INITIAL + "for n in range(executor.resume(), STEPS): executor.run(batch(n))\n"
    run(sys.executable, "-c", TOP + body + "executor.save('whole')", 9)
    launch(body, 3, out="old")
    launch(body, 2, "--init-from", "old", "--workers", 2, "--servers", 2, SHIFT="3")

    loads = "executor.load('run')\n" + FROM_STEP
    monkeypatch.setenv("SHIFT", "3")
    run(sys.executable, "-c", TOP + loads + "executor.save('saved')", 4)
    launch(loads.replace("'run'", "'saved'"), 5, out="loaded")
    launch(FROM_STEP, 6, "--resume", out="loaded")
    launch(body, 6, "--resume")
    assert values("run") == values("loaded") == values("whole")

    skips = "--init-from", "old", "--init-skip", "out.w_0"
    launch(INITIAL + "assert (executor.parameters['out.w_0'] == 0.5).all()", 0, *skips, out="new")


def test_what_an_executor_cannot_carry_out_is_refused_before_it_trains(launch, tmp_path):
    launch(SIMPLE + "executor.save('old')", 2, out="first")
    for body, options, cause in [
        (SIMPLE, ["--set", "optimizer.lr=0.1"], "optimizer.lr"),
        (SIMPLE, ["--set", "tables.min_count=2"], "tables.min_count"),
        (SIMPLE, ["--replicas", 2], "--replicas"),
        (SIMPLE, ["--init-from", "old", "--init-skip", "nosuch"], "nosuch"),
        ("executor.load('first')\n" + SIMPLE, ["--init-from", "old"], "would undo --init-from"),
        ("ol.Executor(program).run(batch(0))\n" + SIMPLE, [], "local=True"),
    ]:
        done = launch(body + "print('trained')", 2, *options, status=2)
        assert cause in done.stderr.splitlines()[-1]
        assert "trained" not in done.stdout
        shutil.rmtree(tmp_path / "run", ignore_errors=True)


CONNECTS = """
import sys, oarlock
with oarlock.connect("job.toml", dense={"b": 0.0}) as job:
    for s in job.slices(4):
        s.push("b", float(sys.argv[1]) if s.step == 1 else 1.0)
"""


def test_a_job_of_connect_keeps_its_warm_start_and_its_standing(
    run, command, launch, standing, tmp_path
):
    def connects(out, gradient, *options, status=0):
        script = sys.executable, "-c", CONNECTS, gradient
        return run(command, "launch", "--out", out, *options, "--", *script, status=status)

    (tmp_path / "job.toml").write_text("train.epochs = 3")
    connects("old", 1)
    connects("run", "nan", "--init-from", "old", status=1)
    shutil.rmtree(tmp_path / "old")
    connects("run", 1, "--resume")
    before = standing()
    assert before[:2] == ("finished", 3)
    refused = connects("run", 1, "--resume", "--set", "optimizer.lr=1", status=1)
    assert "different job" in refused.stderr
    assert "a job file trained" in launch(SIMPLE, 5, "--resume", status=2).stderr
    assert standing() == before
