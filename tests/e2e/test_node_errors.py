"""A job of `oarlock node` that cannot start says why."""

import shutil
import socket

import pytest
from harness import BINARY, cluster, overrides, wait_for
from running import server, worker
from spread import LOOPBACK, STEADY, Spread, error_of, srun, variables

WORKER = ("--role", "worker", "--rank", 0)
# An error that only this deadline brings would take longer than a test may.
UNHURRIED = STEADY | {"cluster.start_seconds": 3600}


@pytest.fixture
def spread(oarlock, job):
    return Spread(oarlock, job, UNHURRIED, length=None)


@pytest.fixture
def taken():
    """A port that listens, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def test_mistakes_on_the_command_line(spread):
    pod = variables(JOB_COMPLETION_INDEX=5)
    for under, arguments, named in [
        ((), (), "needs --role and --rank"),
        (srun("x", 2), (), 'SLURM_PROCID must be a whole number, not "x"'),
        (srun(0, 2), ("--servers", 2), "srun has started 2 tasks, but the job needs 2 for servers"),
        (srun(0, 4), cluster(2, 1), "started 4 tasks"),
        (srun(0, 2), ("--rank", 1), "--rank needs --role"),
        (pod, (), "Kubernetes does not say how many nodes there are; add --workers"),
        (pod, cluster(2, 1), "as node 5, but the job has only 3"),
        ((), ("--role", "coordinator"), "needs --workers"),
        ((), (*WORKER, "--coordinator", "localhost"), "HOST:PORT"),
        ((), (*WORKER, "--coordinator", "::1:80"), "[IPV6]:PORT"),
        ((), (*WORKER, "--port", 65536), "--port"),
        ((), (*WORKER, "--advertise", "0.0.0.0"), "--advertise"),
        ((), (*WORKER, "--advertise", "127.0.0.2:80"), "with no port"),
        ((), (*WORKER, "--interface", "absent0"), 'no interface "absent0"'),
        (srun(0, 2), ("--interface", "absent0"), 'no interface "absent0"'),
    ]:
        assert named in error_of(spread.extra(*arguments, under=under))
        assert not spread.folder.exists()


def test_a_taken_port_of_the_coordinator(spread, taken):
    for where in (("--coordinator", f"127.0.0.1:{taken}"), (*LOOPBACK, "--port", taken)):
        message = error_of(spread.coordinator(1, 1, *where))
        assert f"127.0.0.1:{taken}: Address already in use" in message


def test_a_taken_port_of_a_server_ends_every_node(spread, taken):
    spread.coordinator(1, 1, *LOOPBACK)
    for node in (spread.agent(server(0), "--port", taken), spread.agent(worker(0)), spread.process):
        message = error_of(node)
        assert "pserver 0" in message
        assert f"127.0.0.1:{taken}: Address already in use" in message
        assert not node.live_pids()


def test_misfits_are_turned_away_and_the_job_goes_on(oarlock, tmp_path, job, spread):
    spread.coordinator(2, 1, *LOOPBACK)
    address = ("--coordinator", f"127.0.0.1:{spread.contact['port']}")
    first = spread.agent(worker(0))
    other = Spread(oarlock, job, UNHURRIED, length=None, run="other")
    other.coordinator(1, 1, *LOOPBACK)
    shutil.copytree(spread.folder, tmp_path / "copy")
    build = tmp_path / "build"
    build.write_bytes(BINARY.read_bytes() + b"\0")
    build.chmod(0o700)

    def at(run, *arguments):
        return Spread(oarlock, job, UNHURRIED, length=None, run=run).extra(*WORKER, *arguments)

    misfits = [
        (at("private", *address), "that folder is not shared"),
        (at("other", *address), "belongs to another job"),
        (at("copy"), "every host must share it, under one path"),
        (
            at("run", *overrides({"optimizer.lr": 0.5})),
            "another job than this node's: optimizer.lr",
        ),
        (at("run", "--workers", 3), "it has 2 workers and 1 server"),
        (at("run", "--", "true"), "it runs no command"),
        (spread.extra("--role", "pserver", "--rank", 1), "--rank must be from 0 to 0"),
        (spread.extra("--role", "coordinator", *cluster(2, 1)), "a job is running in it"),
        # The shell puts the other build in the place of ours.
        (spread.extra(*WORKER, under=("sh", "-c", 'exec ./build "$@"')), "another build"),
    ]
    for misfit, named in misfits:
        assert named in error_of(misfit)
    repeated = error_of(spread.extra(*WORKER))
    assert "worker 0 was started twice" in repeated
    assert f"(pid {first.pid}), and then" in repeated

    spread.agent(worker(1))
    spread.agent(server(0))
    spread.assert_finishes()


def test_a_job_file_does_not_join_a_job_of_scripts(oarlock, spread):
    words = ("node", "--out", "run", "--role", "coordinator", *cluster(1, 1), *LOOPBACK)
    oarlock.start(*words, "--", "sleep", 600)
    assert "it runs `sleep 600`" in error_of(spread.extra(*WORKER))


def test_a_server_is_told_that_the_workers_run_the_servers(spread):
    spread.coordinator(2, 2, "--colocate", *LOOPBACK)
    assert "has --colocate" in error_of(spread.extra("--role", "pserver", "--rank", 0))


def test_those_that_never_come_are_named(oarlock, job, taken):
    hasty = STEADY | {"cluster.start_seconds": 3}
    alone = Spread(oarlock, job, hasty, run="alone").extra(*WORKER)
    deaf = Spread(oarlock, job, hasty, run="deaf").extra(
        *WORKER, "--coordinator", f"127.0.0.1:{taken}"
    )
    present = Spread(oarlock, job, UNHURRIED).agent(worker(1))
    wait_for(lambda: present.stderr, "it to wait")
    coordinator = Spread(oarlock, job, hasty).coordinator(3, 1, *LOOPBACK)
    for node in (coordinator, present):
        assert "pserver 0, worker 0, worker 2 did not come within 3 s" in error_of(node, 1)
    assert "is that folder shared" in error_of(alone, 1)
    assert f"has answered on port {taken} of 127.0.0.1 within 3 s" in error_of(deaf, 1)


def test_bad_data_ends_every_node(spread, tmp_path):
    (tmp_path / "train.csv").write_text("clicked\n1\n")
    early = spread.node(*LOOPBACK, under=srun(1, 2))
    wait_for(lambda: early.stderr, "it to wait")
    for node in (spread.node(*LOOPBACK, under=srun(0, 2)), early):
        assert "train.csv" in error_of(node)
