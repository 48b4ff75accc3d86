"""Python's fronts with their runs and models in S3."""

import json
import sys

import numpy as np
import oarlock as ol
import pytest
from test_executor_resume import PLAIN, TOP
from test_frames import clicks
from test_script_jobs import JOB, SCRIPT
from test_torch_workers import SCRIPT as TORCH_SCRIPT


def test_a_frame_trains_there_and_its_model_scores_and_exports(tmp_path, bucket, exported):
    job = bucket.put(
        "job.toml",
        b'data = { label = "y", dense = ["x"], sparse = ["item", "city"] }\n'
        b'model = { type = "fm", loss = "logistic" }\n',
    )
    frame = clicks()
    for out in (bucket / "run", tmp_path / "run"):
        ol.train(job, out, train=frame, set={"train.epochs": 1})
        ol.train(job, out, train=frame, resume=True, set={"train.epochs": 2}, workers=2, servers=1)
    assert exported(bucket / "run") == exported("run")
    remote, local = ol.load(bucket / "run"), ol.load(tmp_path / "run")
    assert np.array_equal(remote.predict(frame), local.predict(frame))
    remote.export_onnx(bucket / "model.onnx")
    local.export_onnx(tmp_path / "model.onnx")
    assert bucket.get("model.onnx") == (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(ol.InputError, match="absent"):
        ol.load(bucket / "absent")


def test_an_executor_saves_logs_and_loads_there(bucket):
    program = ol.Program(seed=1)
    score = ol.fc(ol.embedding(program.input("id", ol.integer_value()), 3, name="e"), 1, name="out")
    program.minimize(ol.mean(score), ol.Adam(0.05))
    executor = ol.Executor(program, log_dir=bucket / "logs")
    for step in range(3):
        executor.run({"id": [step, 7]})
        executor.log({"seen": step})
        executor.save(bucket / "saved")
    other = ol.Executor(program)
    other.load(bucket / "saved")
    assert other.step == 3 and bucket.checkpoints("saved") == [3]
    assert np.array_equal(other.parameters["out.w_0"], executor.parameters["out.w_0"])
    del executor
    assert len(bucket.get("logs/metrics.jsonl").splitlines()) == 3


def test_a_launched_executor_is_stopped_and_resumed(run, command, exported, bucket, monkeypatch):
    body = TOP + PLAIN.replace('"early"', repr(bucket / "early"))
    launch = (command, "launch", "--out", bucket / "run", "--workers", 2, "--servers", 2)
    with monkeypatch.context() as patch:
        patch.setenv("BREAK", "stop:6")
        run(*launch, "--", sys.executable, "-c", body, 40, status=143)
    run(*launch, "--resume", "--", sys.executable, "-c", body, 40)
    run(sys.executable, "-c", TOP + PLAIN + "executor.save('alone')", 40)
    assert exported(bucket / "run") == exported("alone")


@pytest.mark.parametrize("front", ["connect", pytest.param("torch", marks=pytest.mark.long)])
def test_a_script_gives_the_local_bits(run, command, exported, tmp_path, bucket, front):
    (tmp_path / "job.toml").write_text(JOB)
    script = SCRIPT.format(inside="pass", after="") if front == "connect" else TORCH_SCRIPT

    def words(out):
        text = script.replace('out="run"', f"out={out!r}")
        return sys.executable, "-c", text, json.dumps({"slices": 2})

    run(*words("run"))
    run(*words(bucket / "alone"))
    launched = bucket / "launched"
    run(
        command, "launch", "--out", launched, "--workers", 2, "--servers", 2, "--", *words(launched)
    )
    assert exported(bucket / "alone") == exported(launched) == exported("run")


def test_a_scripts_tables_spill_with_equal_bits(run, command, exported, tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    script = SCRIPT.format(inside="pass", after="").replace('{"t": 2}', '{"t": 512}')
    run(sys.executable, "-c", script)
    spill = ("--set", "cluster.spill=spill", "--set", "cluster.server_memory=250KB")
    run(command, "launch", "--out", "spilled", *spill, "--", sys.executable, "-c", script)
    status = json.loads(run(command, "status", "spilled", "--json").stdout)
    assert sum(node["spilled_rows"] for node in status["nodes"]) > 0
    assert exported("spilled") == exported("run")
