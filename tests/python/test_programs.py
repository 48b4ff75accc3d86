"""The examples, as a user runs them."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import oarlock as ol
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
IMAGES = "/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"


def script(name):
    return sys.executable, EXAMPLES / "python" / f"{name}.py"


def housing_line():
    program = ol.Program(seed=1)
    x, y = program.input("x", ol.dense_vector(13)), program.input("y", ol.dense_vector(1))
    return program, ol.mean(ol.square_error_cost(ol.fc(x, 1), y))


def test_fit_a_line(run, command, exported, shared_data, tmp_path):
    data = shared_data / "housing/housing.data"
    printed = run(*script("fit_a_line"), data, "model").stdout
    number, cost = re.fullmatch(r"pass (\d+): .* ([\d.]+)\n", printed).groups()
    assert int(number) < 100
    assert float(cost) < 10

    # The same steps, without saving and loading.
    program, loss = housing_line()
    program.minimize(loss, ol.SGD(0.001))
    straight, saved = ol.Executor(program, slices=2), ol.Executor(program)
    saved.load(tmp_path / "model")
    batches = ol.batch(ol.shuffle(ol.datasets.housing(data)[0], 500, seed=1), 20)
    for samples in [batch for _ in range(int(number) + 1) for batch in batches()][: saved.step]:
        straight.run(samples)
    assert saved.step > 21 * int(number)
    assert straight.parameters == saved.parameters

    layout = "--workers", 2, "--servers", 2
    launched = run(
        command, "launch", "--out", "run", *layout, "--", *script("fit_a_line"), data, "m"
    )
    assert launched.stdout == printed
    assert exported("run") == exported("model")


def test_paddles_weights_give_their_known_errors(shared_data):
    program, loss = housing_line()
    executor = ol.Executor(program)
    # Paddle scaled the features by all rows, the test rows included.
    table = np.loadtxt(shared_data / "housing/housing.data")
    x = (table[:, :-1] - table[:, :-1].mean(axis=0)) / np.ptp(table[:, :-1], axis=0)
    samples = list(zip(x, table[:, -1:], strict=True))

    def errors():
        return [float(executor.run(part, [loss])[0]) for part in (samples[:404], samples[404:])]

    executor.parameters.init_from_fluid(shared_data / "paddle/fit_a_line.fluid.tar")
    assert errors() == pytest.approx([83.9350, 23.1420], abs=1e-3)
    v2 = ol.Parameters.from_tar(shared_data / "paddle/fit_a_line.tar")
    executor.parameters["fc_0.w_0"] = v2["___fc_layer_0__.w0"]
    executor.parameters["fc_0.b_0"] = v2["___fc_layer_0__.wbias"][0]
    assert errors() == pytest.approx([36.5843, 13.3257], abs=1e-3)


def test_parameters(run):
    assert run(*script("parameters")).stdout.splitlines() == [
        "initialising fc.w",
        "fc.w (3, 2)",
        "head.w_0 (2, 1)",
        "head.b_0 (1,)",
        "gap [[5. 7.]]",
        "the archive holds the same values: True",
        "taken from it: ['fc.w', 'head.w_0']",
        "so does the fluid folder: True",
    ]


def test_feeding(run):
    *scores, refusal = run(*script("feeding")).stdout.splitlines()
    assert len(scores) == 3
    assert len({line[line.index("[") :] for line in scores}) == 1
    assert "'tags', row 1" in refusal


def test_gru(run, command):
    printed = run(*script("gru")).stdout
    assert printed.startswith("matches NumPy: True\n")
    assert float(printed.split()[-1]) > 0.95
    launched = run(command, "launch", "--out", "run", "--servers", 2, "--", *script("gru"))
    assert launched.stdout == printed


def test_a_new_model_beats_least_squares(run, command, shared_data):
    data = shared_data / "housing/housing.data"
    run(*script("housing_program"), "graph.json")
    settings = "--set", "model.path=graph.json", "--set", f"data.train={data}"
    run(
        command,
        "train",
        EXAMPLES / "housing_program.toml",
        "--out",
        "run",
        "--workers",
        2,
        *settings,
    )
    assert (
        json.loads(run(command, "eval", "run", "--data", data, "--json").stdout)["valid"]["loss"]
        < 18
    )


@pytest.mark.slow
def test_the_wide_network_as_a_job(run, command):
    result = json.loads(
        run(command, "train", EXAMPLES / "wide.toml", "--out", "run", "--json").stdout
    )
    assert result["valid"]["accuracy"] > 0.6
    tensors = json.loads(run(command, "inspect", "run", "--json").stdout)["tensors"]
    assert sum(np.prod(tensor["shape"]) for tensor in tensors) == 35_689_130
    predicted = np.loadtxt(
        run(command, "predict", "run", "--data", IMAGES).stdout.splitlines(), delimiter=","
    )
    labels = ol.datasets.read_idx(IMAGES.replace("images-idx3", "labels-idx1"))
    assert np.mean(predicted.argmax(1) == labels) == pytest.approx(
        result["valid"]["accuracy"], abs=1e-3
    )


@pytest.mark.long
def test_shakespeare(run, command, exported, shared_data):
    data = f"data.train={shared_data / 'shakespeare/input.txt'}"
    train = command, "train", EXAMPLES / "shakespeare.toml", "--set", data, "--json"
    assert json.loads(run(*train, "--out", "local").stdout)["valid"]["loss"] <= 1.66
    run(*train, "--out", "cluster", "--workers", 2, "--servers", 2)
    assert exported("cluster") == exported("local")


@pytest.mark.parametrize("labelled", [False, True])
def test_the_gru_model_on_words(run, command, exported, tmp_path, labelled):
    random = np.random.default_rng(1)
    lines = [random.choice(["ay", "bee", "sea"], random.integers(1, 6)) for _ in range(400)]
    if labelled:  # Whether a line starts with "ay".
        text = "".join(f"{int(line[0] == 'ay')}\t{' '.join(line)}\n" for line in lines)
    else:  # After "one" or "two" and a filler, that word comes again.
        text = " ".join(f"{word} and {word}" for word in random.choice(["one", "two"], 3000))
    (tmp_path / "text").write_text(text)
    keys = "label = 0" if labelled else "window = 12"
    (tmp_path / "job.toml").write_text(f"""
        data = {{ format = "text", train = "text", tokens = "words", valid_fraction = 0.2, {keys} }}
        model = {{ type = "gru", loss = "softmax", hidden = [16, 16], dropout = 0.1 }}
        optimizer = {{ lr = 0.02 }}
        train = {{ batch = 32, slices = 5, epochs = 8 }}
    """)
    result = json.loads(run(command, "train", "job.toml", "--out", "a", "--json").stdout)
    assert result["valid"]["accuracy"] > (0.97 if labelled else 0.78)  # At best 5/6 of tokens.
    layout, whole = ("--workers", 3, "--servers", 2), ("--set", "train.epochs=8")
    run(command, "train", "job.toml", "--out", "b", "--set", "train.steps=7", *layout)
    run(command, "train", "job.toml", "--out", "b", "--resume", *whole, "--threads", 3)
    assert exported("a") == exported("b")

    (tmp_path / "new").write_text("ay unheard\nsea ay\n" if labelled else "two and")
    lines = run(command, "predict", "a", "--data", "new").stdout.splitlines()
    best = np.loadtxt(lines, delimiter=",", ndmin=2).argmax(1).tolist()
    if labelled:
        assert best == [1, 0]
    else:
        (manifest,) = tmp_path.glob("a/checkpoints/*/manifest.json")
        assert best == [json.loads(manifest.read_text())["schema"]["vocabulary"].index("two") + 1]
