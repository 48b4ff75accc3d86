"""Slips in a script that would give a wrong model, or an open file, without a word."""

import json
import os
import shutil

import numpy as np
import oarlock as ol
import pytest

FEED = {"x": [[0, 1], [1, 0]], "y": [3, 5]}


def built(times=1, name=None):
    """As a notebook's program whose layer's cell has been run so many times."""
    program = ol.Program()
    x, y = program.input("x", ol.dense_vector(2)), program.input("y", ol.dense_vector(1))
    for _ in range(times):
        loss = ol.mean(ol.square_error_cost(ol.fc(x, 1, name=name), y))
        program.minimize(loss, ol.SGD(0.1))
    return program


def test_a_dead_layer_is_not_taken_for_a_trained_one(tmp_path):
    notebook = ol.Executor(built(3))
    notebook.run(FEED)
    notebook.save(tmp_path)
    scorer = ol.Program()
    ol.fc(scorer.input("x", ol.dense_vector(2)), 1)
    for program in (built(1), built(2), scorer):
        with pytest.raises(ol.InputError, match=r'did not train "fc_[01].w_0", but "fc_2.w_0"'):
            ol.Executor(program).load(tmp_path)
    with pytest.raises(ol.InputError, match="run twice"):
        notebook.parameters.to_tar(tmp_path / "m.tar")
    ol.Executor(built(3)).load(tmp_path)

    named = ol.Executor(built(2, "out"))
    named.run(FEED)
    named.save(tmp_path)
    clean = ol.Executor(built(1, "out"))
    clean.load(tmp_path)
    assert clean.parameters == named.parameters


def test_a_second_head_may_be_trained_after_the_first(tmp_path):
    program = ol.Program()
    x, y = program.input("x", ol.dense_vector(2)), program.input("y", ol.dense_vector(1))
    first, second = (ol.mean(ol.square_error_cost(ol.fc(x, 1), y)) for _ in range(2))
    program.minimize(first, ol.SGD(0.1))
    before = ol.Executor(program)
    before.run(FEED)
    before.save(tmp_path)
    program.minimize(second, ol.SGD(0.1))
    after = ol.Executor(program)
    after.load(tmp_path)
    assert after.parameters == before.parameters


def test_an_attribute_without_an_effect_is_refused():
    program = built()
    executor = ol.Executor(program)
    for thing, name in [
        (program.loss, "stop_gradient"),
        (program.loss, "program"),
        (program, "random_seed"),
        (executor, "device"),
        (executor, "program"),
        (executor.parameters, "weight"),
        (ol.Adam(), "lr"),
    ]:
        with pytest.raises(ol.InputError, match=f"'{name}'.*no effect"):
            setattr(thing, name, True)

    class Counting(ol.Executor):
        pass

    Counting(program).calls = 0


@pytest.mark.parametrize(
    "scores",
    [
        lambda x: ol.fc(x, 2, "sigmoid"),
        lambda x: ol.softmax(ol.fc(x, 2)),
        lambda x: ol.reshape(ol.dropout(ol.sigmoid(ol.fc(x, 4)), 0.1)[:, :2], [2]),
        lambda x: ol.sigmoid(x) * ol.fc(x, 2, "sigmoid"),
    ],
)
def test_a_loss_of_logits_refuses_probabilities(scores):
    program = ol.Program()
    x = program.input("x", ol.dense_vector(2))
    dense, kind = program.input("y", ol.dense_vector(2)), program.input("k", ol.integer_value(2))
    for loss, label in [(ol.logistic_loss, dense), (ol.softmax_loss, kind)]:
        with pytest.raises(ol.InputError, match="probabilities already"):
            loss(scores(x), label)
        loss(ol.fc(scores(x), 2), label)
        loss(scores(x) * x, label)


def test_a_stored_program_with_such_a_loss_still_opens(tmp_path):
    program = ol.Program()
    score = ol.fc(program.input("x", ol.dense_vector(2)), 1, "tanh")
    program.minimize(
        ol.mean(ol.logistic_loss(score, program.input("y", ol.dense_vector(1)))), ol.SGD()
    )
    path = tmp_path / "graph.json"
    program.save(path)
    path.write_text(path.read_text().replace("tanh", "sigmoid"))
    stored = ol.Program.load(path)
    (output,) = ol.Executor(stored).run({"x": [[0, 0]]}, [stored.output])
    assert output.item() == pytest.approx(1 / (1 + np.exp(-0.5)))


@pytest.mark.parametrize(
    ("names", "exclude", "cause"),
    [
        (["___fc_layer_0__.w0"], [], "sets no parameter"),
        (["fc_0.w_0"], ["fc_0.w_0"], "sets no parameter"),
        (["fc_0.w_0"], ["fc_0.b0"], "neither side"),
        (["fc_0.b_0", "weights"], [], "left over"),
    ],
)
def test_paddle_files_whose_names_do_not_fit_are_refused(tmp_path, names, exclude, cause):
    source = ol.Parameters({name: [7] if "b_0" in name else [[7], [7]] for name in names})
    source.to_tar(tmp_path / "m.tar")
    source.to_fluid(tmp_path / "m")
    parameters = ol.Executor(built()).parameters
    before = ol.Parameters(parameters)
    for method, path in [(parameters.init_from_tar, "m.tar"), (parameters.init_from_fluid, "m")]:
        with pytest.raises(ol.InputError, match=cause):
            method(tmp_path / path, exclude)
    assert parameters == before


def test_what_is_written_from_a_private_model_is_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executor = ol.Executor(built())
    executor.save("private")
    os.chmod("private/checkpoints", 0o700)
    executor.load("private")
    executor.save("copy")
    executor.parameters.to_tar("m.tar")
    ol.Parameters.from_tar("m.tar").to_fluid("fluid")
    ol.Executor(built()).parameters.to_tar("m.tar")
    for path in ("copy/checkpoints", "m.tar", "fluid/fc_0.w_0"):
        assert os.stat(path).st_mode & 0o077 == 0, path

    parameters = executor.parameters
    for write in (executor.save, parameters.to_tar, parameters.to_fluid):
        with pytest.raises(ol.InputError, match="gs://"):
            write("gs://bucket/model")
    assert not os.path.exists("s3:")


def test_resume_without_a_folder_takes_the_run_that_started_last(tmp_path, monkeypatch):
    def train(**options):
        with ol.connect("job.toml", dense={"b": 0.0}, **options) as job:
            for s in job.slices(4):
                s.push("b", 1.0)
        return job.run.name

    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").write_text("train.epochs = 2")
    assert [train(), train(), train()] == ["job", "job-2", "job-3"]
    shutil.rmtree("runs/job")
    assert train(resume=True) == "job-3"
    assert train() == "job"
    assert train(resume=True, set={"train.epochs": 3}) == "job"
    assert json.loads((tmp_path / "runs/job/status.json").read_text())["step"] == 3


def test_a_job_does_not_guess_which_of_two_heads_to_serve(tmp_path):
    program = ol.Program()
    x, y = program.input("x", ol.dense_vector(1)), program.input("y", ol.dense_vector(1))
    main, helper = ol.fc(x, 1), ol.fc(x, 1)
    losses = ol.mean(ol.square_error_cost(main, y)) + ol.mean(ol.square_error_cost(helper, y))
    program.minimize(losses, ol.SGD(0.1))
    program.save(tmp_path / "model.json")
    (tmp_path / "rows.csv").write_text("y,x\n1,0.5\n2,1\n")
    job = tmp_path / "job.toml"
    job.write_text("""
        data = { train = "rows.csv", label = "y", dense = ["x"] }
        model = { type = "program", path = "model.json", loss = "squared" }
    """)
    with pytest.raises(ol.InputError, match="set_output"):
        ol.train(job, tmp_path / "run")
    program.set_output(main)
    program.save(tmp_path / "model.json")
    ol.train(job, tmp_path / "run")


@pytest.mark.parametrize("setting", [{"model.dim": 4}, {"model.type": "fm"}])
def test_connect_refuses_a_key_of_a_built_in_model(tmp_path, setting):
    job = tmp_path / "job.toml"
    job.write_text("train.epochs = 2")
    with (
        pytest.raises(ol.InputError, match=next(iter(setting))),
        ol.connect(job, dense={"b": 0.0}, out=tmp_path / "run", set=setting) as connected,
    ):
        next(connected.slices(4))
