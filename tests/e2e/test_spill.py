"""Rows beyond cluster.server_memory live in files, and no bit changes."""

import os
import re
import signal

import numpy as np
import pytest
from harness import LOCAL, cluster, only_error, overrides, steps
from logs import write_log_job
from running import PATIENT, Running, nodes, server
from spread import error_of, variables
from streams import PUBLISH, Following, Logs, bundle

SPILL = {"cluster.server_memory": "1MB", "cluster.spill": "spill"}
BOUNDS = {
    "tables.user.min_count": 2,
    "tables.user.max_rows": 6000,
    "tables.item.evict_after_steps": 90,
}


@pytest.fixture
def big_job(tmp_path):
    """Its tables take about 8 MB."""
    random = np.random.default_rng(1)
    count = 40_000
    users, items = ((random.random(count) ** 3 * 30_000).astype(int) for _ in range(2))
    rows = [[u % 2, 1, u, i] for u, i in zip(users, items, strict=True)]
    keys = {"model.dim": 16, "optimizer.type": "adam", "train.batch": 200, "train.epochs": 2}
    return write_log_job(tmp_path, rows, PATIENT | keys | {"data.shuffle_buffer": None})


def spilled(status):
    return sum(node["spilled_rows"] for node in status["nodes"])


@pytest.mark.parametrize("bounds", [{}, BOUNDS], ids=["plain", "bounded"])
def test_spilling_changes_no_bit_on_any_layout(oarlock, tmp_path, big_job, bounds):
    keys = overrides(bounds | {"checkpoint.every_steps": 70, "checkpoint.deltas": True})
    expected = oarlock.trained(big_job, *keys)
    for number, layout in enumerate((LOCAL, (*cluster(3, 2), "--replicas", 2))):
        run = f"run-{number}"
        oarlock.train(big_job, run, *keys, *overrides(SPILL), *layout, *steps(230))
        assert spilled(oarlock.json("status", run)) > 5000
        oarlock.train(big_job, run, "--resume", *cluster(1, 1), *steps(400))
        assert oarlock.export(run) == expected
        assert not list((tmp_path / "spill").iterdir())
    tight = overrides({"cluster.server_memory": "1MB"})
    failed = oarlock.run("train", big_job, "--out", "full", *keys, *tight, expect=1)
    assert "cluster.spill" in only_error(failed.stderr)


def test_asynchronous_jobs_and_warm_starts_spill_too(oarlock, big_job):
    oarlock.train(big_job, "first", *steps(200))
    for keys in (("--init-from", "first"), overrides({"train.mode": "async"})):
        assert oarlock.trained(big_job, *keys, *overrides(SPILL)) == oarlock.trained(big_job, *keys)


@pytest.mark.slow  # Under a sanitizer, a new replica replays steps no faster than they are made.
def test_servers_are_lost_and_resized_with_equal_bits(oarlock, tmp_path, big_job):
    keys = SPILL | BOUNDS | {"checkpoint.every_steps": 150}
    running = Running(oarlock, big_job, *cluster(2, 1), "--replicas", 2, settings=keys)
    running.until(lambda status: status["settled"] and spilled(status) > 5000, "spilled rows")
    running.kill(server(0))
    running.kill(server(0), server(1))
    for servers in (2, 1):
        oarlock.run("scale", "run", "--servers", servers)
        running.advances()
    length = steps(running.stop())
    assert oarlock.export("run") == oarlock.trained(big_job, *overrides(BOUNDS), *length)
    assert not list((tmp_path / "spill").iterdir())


def test_published_deltas_have_the_rows_that_were_spilled_meanwhile(oarlock, tmp_path):
    small = {"cluster.server_memory": "400KB", "model.dim": 16}
    logs = Logs(tmp_path, PUBLISH | SPILL | small)
    logs.add(4000, users=50_000)
    following = Following(oarlock, logs.job)
    for _ in range(3):
        logs.add(1600, users=50_000)
        status = following.publishes(logs.rows)
    assert spilled(status) > 5000
    following.stop()
    ample = overrides({"cluster.server_memory": "1GB"})
    oarlock.train(logs.job, "again", "--replay", "run", *ample)
    assert spilled(oarlock.json("status", "again")) == 0
    assert bundle(oarlock, "published") == bundle(oarlock, "again")


def test_check_foresees_what_status_reports(oarlock, big_job):
    keys = overrides(SPILL | {"cluster.server_memory": "2MB"})
    foreseen = oarlock.json("check", big_job, *keys)["memory"]["spill"]
    oarlock.train(big_job, "run", *keys)
    node = nodes(oarlock.json("status", "run"))[server(0)]
    assert foreseen["fits"] and node["parameter_bytes"] <= foreseen["server_memory"]
    assert node["spilled_rows"] == pytest.approx(foreseen["spilled_rows"], rel=0.15)
    assert node["miss_rate"] == pytest.approx(foreseen["miss_rate"], rel=0.35)
    assert foreseen["disk_bytes"] / 2 < node["disk_bytes"] < foreseen["disk_bytes"] * 2
    assert re.search(r"spill: .* on disk .* miss rate", oarlock.run("status", "run").stdout)
    assert re.search(r"spill: .* on disk .* miss rate", oarlock.run("check", big_job, *keys).stdout)

    tiny = overrides(SPILL | {"cluster.server_memory": "100KB"})
    assert "does not fit" in oarlock.run("check", big_job, *tiny).stdout
    failed = oarlock.run("train", big_job, "--out", "tiny", *tiny, expect=1)
    assert "cluster.server_memory" in only_error(failed.stderr)
    ceased = overrides({"cluster.spill": "", "cluster.server_memory": "1GB"})
    oarlock.train(big_job, "tiny", "--resume", *ceased)
    assert nodes(oarlock.json("status", "tiny"))[server(0)]["movable_bytes"] == 0
    assert oarlock.export("tiny") == oarlock.export("run")


def test_a_damaged_file_costs_its_server_and_no_bit(oarlock, tmp_path, big_job):
    keys = SPILL | {"checkpoint.every_steps": 100}
    running = Running(oarlock, big_job, *cluster(1, 1), settings=keys)
    running.saves(2)
    pid = running.send(server(0), signal.SIGSTOP)
    (file,) = (tmp_path / "spill").glob("*/*")
    with file.open("r+b") as opened:
        opened.write(bytes(file.stat().st_size // 2))
    os.kill(pid, signal.SIGCONT)
    message = running.failure()
    assert str(file) in message and "damaged" in message
    oarlock.assert_resumes_undisturbed(big_job, "run")


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 2)], ids=["local", "2x2"])
def test_a_full_disk_ends_the_job_at_a_checkpoint(oarlock, tmp_path, big_job, network, layout):
    (tmp_path / "spill").mkdir()
    host = network.host("small")
    host.run("mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", "spill")
    words = ("train", big_job, "--out", "run", *overrides(SPILL), *layout)
    assert "No space left on device" in error_of(oarlock.start(*words, under=host.enter), 1)
    step = max(oarlock.checkpoints("run"))
    assert step == oarlock.json("status", "run")["step"] > 0
    oarlock.train(big_job, "run", "--resume", *steps(step + 50))
    assert oarlock.export("run") == oarlock.trained(big_job, *steps(step + 50))


def test_a_job_with_one_small_disk_stops_while_its_checkpoint_fits(
    oarlock, tmp_path, big_job, network
):
    (tmp_path / "small").mkdir()
    host = network.host("small")
    host.run("mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", "small")
    keys = overrides(SPILL | {"cluster.spill": "small/spill", "data.cache": "cache"})
    under = (*host.enter, *variables(TMPDIR=tmp_path / "small"))
    process = oarlock.start("train", big_job, "--out", "small/run", *keys, under=under)
    assert "nearly full" in error_of(process, 1)
    host.run("cp", "-r", "small/run", "run")
    assert oarlock.export("run", "--last") == oarlock.trained(
        big_job, *steps(max(oarlock.checkpoints("run")))
    )


def test_a_folder_that_cannot_be_written_is_named(oarlock, big_job):
    keys = overrides(SPILL | {"cluster.spill": "job.toml/spill"})
    assert "job.toml/spill" in oarlock.refused("train", big_job, "--out", "run", *keys)
