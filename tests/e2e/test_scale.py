"""Forty processes on one machine."""

import json

from generated import table, write_csv, write_job
from harness import cluster, overrides
from running import PATIENT


def test_32_workers_and_8_servers_end_with_local_modes_bytes(oarlock, tmp_path):
    # Enough dense blocks and ids for every server to hold some of each.
    settings = {"model.hidden": [512, 128], "optimizer.clip_norm": 0.5, "train.epochs": 2}
    settings |= {"data.sparse": ["key", "city"], "train.batch": 256, "train.slices": 32}
    job = write_job(tmp_path, settings | {"checkpoint.every_steps": 10})
    write_csv(tmp_path / "train.csv", table(3000))

    oarlock.train(job, "run", *cluster(32, 8), "--threads", 1, *overrides(PATIENT))

    status = json.loads((tmp_path / "run/status.json").read_text())
    roles = [node["role"] for node in status["nodes"]]
    assert (roles.count("worker"), roles.count("pserver"), status["step"]) == (32, 8, 24)
    assert all(node["rows"] > 0 for node in status["nodes"] if node["role"] == "pserver")
    assert not any(node["dropped_messages"] for node in status["nodes"])
    assert oarlock.export("run") == oarlock.trained(job, "--threads", 1)
