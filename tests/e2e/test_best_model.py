"""Which checkpoint a run stands for."""

import json

import pytest
from generated import write_csv
from harness import cluster, overrides, steps
from logs import HEADER, log, write_log_job


@pytest.fixture(params=[{"train.early_stopping": 99}, {"train.early_stopping_metric": "loss"}])
def job(tmp_path, request):
    """It overfits long before its end."""
    write_csv(tmp_path / "valid.csv", log(600, seed=2), HEADER)
    settings = {"data.valid": "valid.csv", "train.eval_every_steps": 20, "train.steps": 200}
    return write_log_job(tmp_path, log(500), settings | {"checkpoint.keep": 2} | request.param)


def flip(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def test_every_command_opens_the_best_unless_the_last_is_asked_for(oarlock, job):
    result = oarlock.train(job, "run")
    best = result["best"]["step"]
    assert best < 150
    assert result["step"] == 200
    assert result["best"]["value"] == result["valid"]["loss"]
    assert oarlock.json("eval", "run", "--data", "valid.csv")["valid"] == result["valid"]
    for flags, step in (((), best), (("--last",), 200)):
        folder = oarlock.checkpoints("run")[step]
        assert oarlock.json("inspect", "run", *flags)["step"] == step
        assert oarlock.json("eval", "run", "--data", "valid.csv", *flags)["step"] == step
        predict = ("predict", "--data", "valid.csv", "--threads", 1)
        assert oarlock.run(*predict, "run", *flags).stdout == oarlock.run(*predict, folder).stdout
        oarlock.run("export", "run", *flags, "--out", "picked")
        assert (oarlock.folder / "picked").read_bytes() == oarlock.export(folder)
        warm = oarlock.trained(job, "--init-from", "run", *flags, *steps(1))
        assert warm == oarlock.trained(job, "--init-from", folder, *steps(1))


def test_a_resume_goes_on_from_the_newest(oarlock, job):
    oarlock.train(job, "run")
    resumed = oarlock.run("train", job, "--out", "run", "--resume", *steps(220), *cluster(2, 2))
    assert "from step 200" in resumed.stderr
    assert oarlock.export("run") == oarlock.trained(job, *steps(220))


def test_the_last_step_counts_though_it_is_off_the_period(oarlock, job):
    result = oarlock.train(job, "run", *steps(5), *overrides({"train.eval_every_steps": 2}))
    assert result["best"]["step"] == oarlock.json("inspect", "run")["step"] == 5


def test_a_damaged_best_checkpoint_is_named_and_does_not_block_a_resume(oarlock, job):
    best = oarlock.train(job, "run")["best"]["step"]
    flip(oarlock.checkpoints("run")[best] / "shard-0.safetensors")
    assert "damaged" in oarlock.refused("inspect", "run")
    result = oarlock.train(job, "run", "--resume", *steps(240))
    assert result["best"]["step"] == oarlock.json("inspect", "run")["step"] > best


def test_a_bad_line_of_the_history_costs_nothing_else(oarlock, job):
    result = oarlock.train(job, "run")
    path = oarlock.folder / "run/metrics.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    at = [json.loads(line)["step"] for line in lines].index(result["best"]["step"])
    path.write_text("".join([*lines[:at], "{oops\n", *lines[at + 1 :]]))
    assert "--last" in oarlock.refused("inspect", "run")
    assert oarlock.train(job, "run", "--resume")["best"] == result["best"]
    assert path.read_text() == "".join(lines)


@pytest.mark.parametrize("lost", ["metrics.jsonl", "run.json"])
def test_a_run_that_cannot_tell_its_best_does_not_guess(oarlock, job, lost):
    best = oarlock.train(job, "run")["best"]["step"]
    (oarlock.folder / "run" / lost).unlink()
    assert "--last" in oarlock.refused("inspect", "run")
    oarlock.train(job, "run", "--resume", "--set", "checkpoint.keep=2")
    assert oarlock.json("inspect", "run")["step"] == best


def test_an_interrupted_run_is_not_taken_for_a_finished_model(oarlock, tmp_path):
    job = write_log_job(tmp_path, log(500), {})
    step = oarlock.stop(oarlock.start_endless(job, "run"))
    export = ("export", "run", "--out", "m")
    for command in (export, ("train", job, "--out", "first", "--init-from", "run")):
        assert f"stopped at step {step} of" in oarlock.run(*command).stderr

    killed = oarlock.start("train", job, "--out", "run", "--resume")
    oarlock.await_status(killed, "run", lambda status: status["step"] > step)
    killed.close()
    for command in (export, ("train", job, "--out", "next", "--init-from", "run")):
        message = oarlock.refused(*command)
        assert f"killed at step {step} of" in message
        assert "--last" in message
        oarlock.run(*command, "--last")
    oarlock.run("export", oarlock.checkpoints("run")[step], "--out", "m")
    assert "has not finished" in oarlock.run("predict", "run", "--data", "day1.csv").stderr


def test_other_validation_rows_choose_the_best_anew(oarlock, job, tmp_path):
    first = oarlock.train(job, "run")["best"]
    write_csv(tmp_path / "valid.csv", log(500), HEADER)  # The training rows: the latest is best.
    result = oarlock.train(job, "run", "--resume", *steps(220))
    assert result["best"]["step"] == 220 > first["step"]
    write_csv(tmp_path / "valid.csv", log(600, seed=3), HEADER)  # No model does as well on these.
    result = oarlock.train(job, "run", "--resume", *steps(240))
    assert (
        result["best"]["value"]
        == oarlock.json("eval", "run", "--data", "valid.csv")["valid"]["loss"]
    )


def test_validation_rows_of_one_class_cannot_choose(oarlock, job, tmp_path):
    write_csv(tmp_path / "valid.csv", [row for row in log(600, seed=2) if row[0]], HEADER)
    assert "have the class 1" in oarlock.refused("train", job, "--out", "run")
