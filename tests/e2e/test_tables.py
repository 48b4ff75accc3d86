"""Tables stay within their bounds, with the same bits on any layout."""

import os
import signal
from collections import Counter

import pytest
from generated import write_csv, write_toml
from harness import LOCAL, cluster, only_error, overrides, steps
from logs import BATCH, log, table_sizes, write_log_job

ROWS = log(2000)
ALL_BOUNDS = {
    "tables.min_count": 2,
    "tables.evict_after_steps": 9,
    "tables.item.max_rows": 60,
    "optimizer.type": "rowwise_adagrad",
    "optimizer.clip_norm": 0.3,
}


def test_min_count_counts_occurrences_in_each_table(oarlock, tmp_path):
    job = write_log_job(tmp_path, ROWS, {"tables.min_count": 3, "tables.item.min_count": 9})
    oarlock.train(job, "run")
    users = sum(n >= 3 for n in Counter(row[2] for row in ROWS).values())
    items = sum(n >= 9 for n in Counter(row[3] for row in ROWS).values())
    assert 0 < items < 200
    assert table_sizes(oarlock, "run") == {
        "user": users,
        "user.linear": users,
        "item": items,
        "item.linear": items,
    }


def test_rows_go_once_they_have_not_been_used_for_so_many_steps(oarlock, tmp_path):
    oarlock.train(write_log_job(tmp_path, ROWS, {"tables.item.evict_after_steps": 3}), "run")
    sizes = table_sizes(oarlock, "run")
    recent = {row[3] for row in ROWS[-3 * BATCH :]}
    assert (sizes["item"], sizes["user"]) == (len(recent), len({row[2] for row in ROWS}))
    unseen = oarlock.json("eval", "run", "--data", "day1.csv")["valid"]["unseen_ids_by_table"]
    assert unseen["item"] == pytest.approx(sum(row[3] not in recent for row in ROWS) / len(ROWS))


@pytest.mark.parametrize("layout", [LOCAL, cluster(2, 3)])
def test_no_row_goes_before_the_table_is_full(oarlock, tmp_path, layout):
    items = len({row[3] for row in ROWS})
    job = write_log_job(tmp_path, ROWS)
    enough = overrides({"tables.item.max_rows": items})
    assert oarlock.trained(job, *enough, *layout) == oarlock.trained(job)
    oarlock.train(job, "run", *overrides({"tables.item.max_rows": items - 1}), *layout)
    assert table_sizes(oarlock, "run")["item"] == items - 1


def test_bounds_give_the_same_bits_on_any_layout_and_through_a_restore(oarlock, tmp_path):
    job = write_log_job(tmp_path, ROWS, ALL_BOUNDS)
    oarlock.train(job, "run", *steps(17), *cluster(2, 3))
    whole = overrides({"train.epochs": 1})
    oarlock.train(job, "run", "--resume", *whole, *cluster(3, 2), "--replicas", 2)
    assert oarlock.export("run") == oarlock.trained(job, "--threads", 1)
    assert oarlock.export("run") != oarlock.trained(job, *overrides({"tables.item.max_rows": 0}))


def test_bounds_give_the_same_bits_through_saves_and_lost_servers(oarlock, tmp_path):
    job = write_log_job(tmp_path, ROWS, ALL_BOUNDS | {"checkpoint.every_steps": 7})
    process = oarlock.start_endless(job, "run", *cluster(2, 1), "--replicas", 2)
    for rank in (0, 1):
        status = oarlock.await_status(process, "run", lambda status: status["settled"])
        pid = next(n["pid"] for n in status["nodes"] if (n["role"], n["rank"]) == ("pserver", rank))
        os.kill(pid, signal.SIGKILL)
        oarlock.await_status(
            process, "run", lambda s, p=pid: p not in [n["pid"] for n in s["nodes"]]
        )
    oarlock.await_status(process, "run", lambda status: status["settled"])
    reached = oarlock.stop(process)
    assert "differs" not in process.stderr
    assert oarlock.export("run") == oarlock.trained(job, *steps(reached))


def test_a_name_that_fits_no_table_is_refused(oarlock, tmp_path):
    job = write_log_job(tmp_path, ROWS, {"tables.itme.max_rows": 20000})
    assert 'did you mean "item"' in oarlock.refused("train", job, "--out", "run")
    job = write_log_job(tmp_path, ROWS, {"tables.item.max_row": 20000})
    assert 'did you mean "max_rows"' in oarlock.refused("train", job, "--out", "run")


@pytest.fixture
def growing(tmp_path):
    """Each step adds 100 rows of 1,048 bytes, and as many of 32."""
    write_csv(tmp_path / "ids.csv", ([i % 2, i] for i in range(40_000)), ["y", "id"])
    settings = {"data.train": "ids.csv", "data.label": "y", "data.sparse": ["id"]}
    settings |= {"model.type": "fm", "model.loss": "logistic", "model.dim": 128}
    settings |= {"optimizer.type": "adagrad", "train.batch": 100}
    return write_toml(tmp_path / "job.toml", settings | {"cluster.server_memory": "5MB"})


@pytest.mark.parametrize(("layout", "servers"), [(LOCAL, 1), (cluster(1, 2), 2)])
def test_a_full_server_stops_with_a_good_checkpoint(oarlock, growing, layout, servers):
    error = only_error(oarlock.run("train", growing, "--out", "run", *layout, expect=1).stderr)
    assert "cluster.server_memory" in error
    assert "the last good checkpoint is" in error
    assert 0.9 < table_sizes(oarlock, "run")["id"] * 1080 / (servers * 5e6) <= 1

    less = overrides({"cluster.server_memory": "1MB"})
    stderr = oarlock.run("train", growing, "--out", "run", "--resume", *less, expect=1).stderr
    assert "memory limit" in only_error(stderr)
    roomy = overrides({"cluster.server_memory": "1GiB"})
    oarlock.train(growing, "run", "--resume", *roomy)
    assert oarlock.export("run") == oarlock.trained(growing, *roomy)


def test_a_full_run_can_go_on_with_bounds(oarlock, growing):
    stderr = oarlock.run(
        "train", growing, "--out", "run", "--set", "train.mode=async", expect=1
    ).stderr
    assert "memory limit" in only_error(stderr)
    bounded = {"train.mode": "async", "tables.max_rows": 2048, "cluster.server_memory": "4MB"}
    assert oarlock.train(growing, "run", "--resume", *overrides(bounded))["step"] == 400
    assert table_sizes(oarlock, "run")["id"] == 2048


def test_a_size_that_is_not_one_is_refused(oarlock, growing):
    setting = overrides({"cluster.server_memory": "8 gigs"})
    assert '"8GiB", not "8 gigs"' in oarlock.refused("train", growing, "--out", "run", *setting)
