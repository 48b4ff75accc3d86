"""Job files and stored files past a limit are refused by name, in little memory."""

import json
import resource
import shutil
import struct

import pytest
from harness import CHECKOUT, only_error

FIXTURES = CHECKOUT / "tests/e2e/fixtures"
CAP = 400 << 20  # Of address space. Parsing any of the large cases would take far more.

pytestmark = pytest.mark.slow  # A sanitizer cannot start in so little address space.


@pytest.fixture
def refusal(oarlock):
    def refused(*words):
        def cap():
            resource.setrlimit(resource.RLIMIT_AS, (CAP, CAP))

        message = only_error(oarlock.run(*words, expect=2, preexec_fn=cap).stderr)
        assert len(message) < 1000
        return message

    return refused


def dotted(count, part="a"):
    return ".".join([part] * count)


TOML = {
    "key": (lambda: dotted(40_000) + " = 1", "32 parts"),
    "quoted key": (lambda: dotted(20_000, " '=' ") + " = 1", "32 parts"),
    "header": (lambda: f"[{dotted(40_000)}]", "32 parts"),
    "list of tables": (lambda: "[[{}]]".format(dotted(20_000, '"]"')), "32 parts"),
    "inline key": (lambda: f"x = {{{dotted(40_000)} = 1}}", "32 parts"),
    "after strings": (lambda: f"x = '''\"''''\ny = \"\\\\\" # '\n{dotted(40_000)} = 1", "32 parts"),
    "lists": (lambda: "x = " + "[" * 40_000, "32 deep"),
    "inline tables": (lambda: "x = " + "{a=" * 30_000, "32 deep"),
    "many tables": (lambda: "".join(f"[t{i}.{dotted(30)}]\n" for i in range(9000)), "in all"),
    "long table": (
        lambda: f"[{'a' * 500_000}]\n" + "".join(f"k{i}=1\n" for i in range(50_000)),
        "1024 bytes",
    ),
    "large": (lambda: "#" * (1 << 20), "1048576"),
}


@pytest.mark.parametrize("case", TOML)
def test_job_file(refusal, job, case):
    text, limit = TOML[case]
    job.write_text(f"{job.read_text()}{text()}\n")
    for words in (["check"], ["train", "--out", "run"]):
        message = refusal(*words, job)
        assert "job.toml" in message and limit in message


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        (f"seed={{{dotted(40_000)}=1}}", "--set: seed: a key passes the limit of 32 parts"),
        (f"seed=1\n{dotted(40_000)}=1", "32 parts"),
        ("seed=" + "[" * 40_000, "32 deep"),
        (f"{dotted(40_000)}=1", "1024 bytes"),
        (f"data.train={'*/' * 40_000}", "4095 bytes"),
        ('data.train="train.csv\\u0000"', "NUL"),
        ("seed=1\ntrain.epochs=2", "other keys"),
    ],
    ids=range(7),
)
def test_set(refusal, job, override, expected):
    assert expected in refusal("check", job, "--set", override)


def test_dots_and_brackets_in_values_and_comments_count_for_nothing(oarlock, job):
    odd = f"{dotted(50)} = {'[' * 50}"
    cuts = [i + 0.5 for i in range(100)]
    job.write_text(
        f"{job.read_text()}# {odd}\ndata.columns.age.boundaries = {cuts}\n"
        f"data.missing = ['{odd}', \"\\\"{odd}\", '''\n'{odd}'''', \"\"\"\"{odd}\n\"\"\"]\n"
    )
    report = oarlock.json("check", job, "--set", f"data.comment={dotted(50)}")
    assert [column["boundaries"] for column in report["columns"] if "boundaries" in column] == [
        cuts
    ]


def test_a_key_in_two_spellings_is_refused(oarlock, job):
    job.write_text(job.read_text() + '"train.epochs" = 5\n')
    assert "train.epochs is also set" in oarlock.refused("check", job)


JSON = {
    "deep": (lambda: b"[" * 100_000, "64 deep"),
    "values": (lambda: b"[" + b"0," * 20_000_000 + b"0]", "values"),
    "objects": (lambda: b"[" + b"{}," * 5_000_000 + b"0]", "4194304 lists, objects and keys"),
    "token": (lambda: b'"' + b"a" * 1_000_000, "missing closing quote"),
}


@pytest.mark.parametrize("case", JSON)
def test_stored_json(refusal, job, tmp_path, case):
    text, limit = b'{"a":' + JSON[case][0]() + b"}", JSON[case][1]
    run = shutil.copytree(FIXTURES / "run-v2", tmp_path / "run")
    for name in ("run.json", "status.json"):
        (run / name).write_bytes(text)
    (tmp_path / "program.json").write_bytes(text)
    (tmp_path / "bundle").write_bytes(struct.pack("<Q", len(text)) + text)
    program = ("--set", "model.type=program", "--set", "model.path=program.json")
    for name, words in {
        "status.json": ("status", "run"),
        "run.json": ("export", "run", "--out", "model"),
        "program.json": ("check", job, *program),
        "bundle": ("inspect", "bundle"),
    }.items():
        message = refusal(*words)
        assert name in message and limit in message


@pytest.mark.parametrize(
    ("name", "words", "limit"),
    [
        ("status.json", ("status",), "100000000"),
        ("checkpoints/step-000000012/manifest.json", ("inspect", "--last"), "100000000"),
        ("metrics.jsonl", ("inspect",), "16777216"),
    ],
)
def test_endless_file_of_a_run(refusal, tmp_path, name, words, limit):
    run = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    with (run / name).open("r+b") as file:
        file.truncate(8 << 30)  # A hole takes no disk.
    message = refusal(*words, "run")
    assert name in message and limit in message


def test_a_line_of_the_history_that_lacks_a_member_is_damage(refusal, tmp_path):
    history = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run") / "metrics.jsonl"
    history.write_text(history.read_text().replace("loss_sum", "other", 1))
    assert "metrics.jsonl is damaged" in refusal("inspect", "run")


def test_program_of_too_many_nodes(refusal, job, tmp_path):
    program = {"format": "oarlock-program", "version": 1, "seed": 0, "nodes": [0] * 131_073}
    (tmp_path / "p.json").write_text(json.dumps(program))
    words = ("--set", "model.type=program", "--set", "model.path=p.json")
    assert "131072 nodes" in refusal("check", job, *words)
