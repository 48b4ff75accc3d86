"""The tutorial works as it is written, and what it says of its results is true."""

import json
import os
import re
import sys
from pathlib import Path

import oarlock as ol

ROOT = Path(__file__).resolve().parents[2]


def test_every_block_runs(run, command, tmp_path):
    folders = (Path(command).parent, Path(sys.executable).parent, os.environ["PATH"])
    environment = os.environ | {"CHECKOUT": str(ROOT), "PATH": ":".join(map(str, folders))}
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    printed = []
    for language, text in blocks:
        if language == "toml":
            (tmp_path / "clicks.toml").write_text(text)
        else:
            interpreter = {"sh": ["bash", "-e"], "python": [sys.executable]}[language]
            printed.append(run(*interpreter, "-c", text, env=environment))
    assert "stopped early" in printed[2].stderr

    stale = json.loads(printed[3].stdout)["valid"]
    fresh = json.loads(
        run(command, "eval", "runs/tuesday", "--data", "tuesday.parquet", "--json").stdout
    )["valid"]
    assert 0.7 < stale["auc"] < fresh["auc"]
    assert stale["unseen_ids"] > 0.05 > fresh["unseen_ids"]
    items = [
        set(ol.load(tmp_path / day).ids("item").tolist())
        for day in ("runs/monday", "model.safetensors")
    ]
    gone, new = ol.hash(5), ol.hash(1750)
    assert (gone in items[0] - items[1], new in items[1] - items[0]) == (True, True)
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 60_000
