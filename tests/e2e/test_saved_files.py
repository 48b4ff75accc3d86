"""Text files as people really save them."""

import itertools

import pytest
from generated import HEADER, table, write_job
from harness import overrides

ROWS = [[str(value) for value in row] for row in table()]
BY_POSITION = {"data.label": 1, "data.dense": ["2-3"], "data.sparse": [4, 5]}


def saved(delimiter=",", end="\n", field="{}", header=HEADER, rows=ROWS):
    return "".join(delimiter.join(map(field.format, row)) + end for row in [header, *rows])


CHANGES = {
    "tabs": saved("\t"),
    "semicolons": saved(";"),
    "quotes": saved(field='"{}"'),
    "CRLF": saved(end="\r\n"),
    "byte-order mark": "\ufeff" + saved(),
    "blank rows": "\n" + saved(end="\n\n,,,,,,,\n"),
    "spaces": saved(field=" {}  "),
    "title": "Clicks, by day\n\n" + saved(),
    "padded title": "Clicks,,,,,,,\n" + saved(),
    "upper case": saved(header=[name.upper() for name in HEADER]),
    "no last newline": saved()[:-1],
    "empty columns": saved(end=",,\n"),
    "all at once": "\ufeffClicks\r\n"
    + saved(";", "\r\n\r\n", ' "{}" ', [name.title() for name in HEADER]).rstrip(),
}


@pytest.mark.parametrize("columns", [{}, BY_POSITION], ids=["by name", "by position"])
def test_each_form_gives_the_clean_model(oarlock, tmp_path, columns):
    job = write_job(tmp_path, columns | {"train.epochs": 1})
    clean = oarlock.trained(job)
    reordered = {"other order": saved(header=HEADER[:0:-1], rows=[row[:0:-1] for row in ROWS])}
    for name, text in (CHANGES | ({} if columns else reordered)).items():
        (tmp_path / "train.csv").write_bytes(text.encode())
        assert oarlock.trained(job) == clean, name


def test_a_header_that_lacks_a_name_is_refused(oarlock, job, tmp_path):
    lenient = overrides({"data.max_bad_rows": 1000})
    some_fit = [row[1:] if i % 3 == 0 else row for i, row in enumerate(ROWS)]
    for rows, settings in [(ROWS, ()), (ROWS, lenient), (some_fit, lenient)]:
        for title, columns in itertools.product(["", "Clicks\n"], [{}, BY_POSITION]):
            (tmp_path / "train.csv").write_text(title + saved(header=HEADER[1:], rows=rows))
            message = oarlock.refused("check", job, *settings, *overrides(columns))
            assert "the row has 8 fields, but the header has 7" in message


def test_an_unchanged_file_is_not_parsed_again(oarlock, job, tmp_path):
    settings = overrides({"data.cache": "cache", "data.max_bad_rows": 1})
    (tmp_path / "train.csv").write_text(saved() + "cut,1\n")
    logs = [oarlock.run("train", job, "--out", run, *settings).stderr for run in "ab"]
    (tmp_path / "train.csv").write_text(saved() + "cut,1,2\n")
    logs.append(oarlock.run("train", job, "--out", "c", *settings).stderr)
    assert ["not parsed again" in log for log in logs] == [False, True, False]
    assert all("skipped 1 bad row" in log and "train.csv:205" in log for log in logs)
    assert "train.csv:205" in oarlock.refused("predict", "a", "--data", "train.csv")
