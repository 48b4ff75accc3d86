"""`oarlock node` on one host: how nodes learn their roles, and find each other."""

import os
import signal
import socket

import pytest
from harness import wait_for
from running import COORDINATOR, nodes, server, worker
from spread import LOOPBACK, Spread, error_of, free_port, host_of, srun, variables


def open_mpi(index, count):
    # Within a Slurm job, whose variables are the same for all.
    return (*srun(0, 1), *variables(OMPI_COMM_WORLD_RANK=index, OMPI_COMM_WORLD_SIZE=count))


def mpich(index, count):
    return variables(PMI_RANK=index, PMI_SIZE=count)


def srun_step(index, count):
    return variables(SLURM_PROCID=index, SLURM_STEP_NUM_TASKS=count, SLURM_NTASKS=50)


def kubernetes(index, _):
    return variables(JOB_COMPLETION_INDEX=index)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("launcher", [srun, srun_step, open_mpi, mpich, kubernetes])
def test_roles_come_from_the_launcher(oarlock, job, launcher):
    spread = Spread(oarlock, job, length=None)
    counts = ("--servers", 2, *(("--workers", 2) if launcher is kubernetes else ()))
    tasks = spread.tasks([launcher(index, 4) for index in range(4)], *counts, *LOOPBACK)
    spread.assert_finishes()
    assert "with 2 workers and 2 servers" in tasks[0].stderr
    for task, name in zip(tasks[1:], ["pserver 1", "worker 0", "worker 1"], strict=True):
        assert f"{name}, with the coordinator at" in task.stderr
        assert task.stdout == ""


def test_replicas_take_tasks_too(oarlock, job):
    spread = Spread(oarlock, job, length=None)
    spread.tasks([srun(index, 3) for index in range(3)], "--replicas", 2, *LOOPBACK)
    spread.assert_finishes()
    assert "with 1 worker and 1 server with 2 replicas each" in spread.log


@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ((), "4 workers and 4 servers"),
        (("--servers", 1), "4 workers and 1 server"),
        (("--replicas", 2), "4 workers and 2 servers with 2 replicas each"),
    ],
)
def test_with_colocate_every_task_is_a_worker(oarlock, job, options, layout):
    spread = Spread(oarlock, job, length=None)
    spread.tasks([srun(index, 4) for index in range(4)], "--colocate", *options, *LOOPBACK)
    spread.assert_finishes()
    assert f"with {layout}" in spread.log


def test_colocate_on_a_worker_alone_is_refused(oarlock, job):
    spread = Spread(oarlock, job)
    spread.coordinator(1, 1, *LOOPBACK)
    alone = spread.extra("--role", "worker", "--rank", 0, "--colocate", *LOOPBACK)
    assert "the coordinator was started without it" in error_of(alone)


def test_a_server_lives_beside_its_worker_and_both_outlast_their_node(oarlock, job):
    deadlines = {"cluster.suspect_seconds": 1, "cluster.heartbeat_seconds": 2}
    spread = Spread(oarlock, job, deadlines | {"checkpoint.every_steps": 50})
    spread.coordinator(2, 2, "--colocate", *LOOPBACK)
    agents = [spread.agent(worker(rank), *LOOPBACK) for rank in range(2)]
    for rank, agent in enumerate(agents):
        spread.runs_under(server(rank), agent)
    lost = nodes(spread.runs_under(worker(1), agents[1]))[worker(1)]["pid"]
    os.kill(lost, signal.SIGKILL)
    spread.replaces(worker(1), lost)
    spread.advances()
    assert "going back" not in spread.log
    spread.lose(agents[1])
    spread.runs_under(server(1), agents[0])
    spread.runs_under(worker(1), agents[0])
    spread.runs_under(worker(1), spread.agent(worker(1), *LOOPBACK))
    spread.advances()
    spread.assert_undisturbed()
    refused = oarlock.refused("node", job, "--out", "run", "--role", "pserver", "--colocate")
    assert "start no --role pserver" in refused


@pytest.mark.parametrize("by_address", [False, True], ids=["folder", "address"])
def test_nodes_may_come_before_and_after_their_coordinator(oarlock, job, by_address):
    where = ("--coordinator", f"localhost:{free_port()}") if by_address else LOOPBACK
    spread = Spread(oarlock, job, length=None)
    early = spread.agent(worker(1), *where)
    wait_for(lambda: "waiting for the coordinator" in early.stderr, "it to wait")
    spread.coordinator(2, 1, *where)
    wait_for(lambda: "with the coordinator at" in early.stderr, "them to meet")
    spread.agent(server(0), *where)
    spread.agent(worker(0), *where)
    spread.assert_finishes()
    assert "dropped" not in spread.log


def test_by_default_any_interface_serves_and_is_encrypted(oarlock, job):
    spread = Spread(oarlock, job, length=None)
    spread.tasks([srun(index, 2) for index in range(2)])
    spread.assert_finishes()
    assert ", encrypted" in spread.log


def test_servers_listen_where_they_are_told(oarlock, job):
    spread = Spread(oarlock, job)
    first, second = free_port(), free_port()
    spread.coordinator(1, 4, *LOOPBACK, "--port", first)
    spread.agent(server(0), "--advertise", "127.0.0.2")
    spread.agent(server(1), "--advertise", "127.0.0.3", "--port", second)
    spread.agent(server(2), "--advertise", "localhost")
    spread.agent(server(3), *LOOPBACK)
    spread.agent(worker(0))
    status = spread.settles()
    hosts = [host_of(status, server(rank)) for rank in range(4)]
    assert hosts == ["127.0.0.2", "127.0.0.3", "localhost", "127.0.0.1"]
    assert nodes(status)[COORDINATOR]["endpoint"] == f"tcp://127.0.0.1:{first}"
    assert nodes(status)[server(1)]["endpoint"] == f"tcp://127.0.0.3:{second}"
    socket.create_server(("127.0.0.2", second)).close()  # So it has bound that address alone.
    spread.assert_undisturbed()


@pytest.mark.skipif(not has_ipv6(), reason="the loopback has no IPv6 address")
def test_ipv6(oarlock, job):
    spread = Spread(oarlock, job)
    spread.tasks([srun(index, 3) for index in range(3)], "--coordinator", f"[::1]:{free_port()}")
    status = spread.settles()
    assert host_of(status, COORDINATOR) == host_of(status, server(0)) == "[::1]"
    spread.assert_undisturbed()


def test_joined_nodes_join_and_end_with_the_job(oarlock, job):
    spread = Spread(oarlock, job)
    spread.tasks([srun(index, 2) for index in range(2)], *LOOPBACK)
    spread.settles()
    joiners = [spread.join("worker"), spread.join("pserver", "--advertise", "127.0.0.2")]
    joiners.append(spread.extra("--role", "worker", "--rank", 5))
    status = spread.until(
        lambda s: (s["workers"], s["servers"], s["settled"]) == (3, 2, True), "the nodes to join"
    )
    assert host_of(status, server(1)) == "127.0.0.2"
    assert nodes(status)[worker(5)]["pid"] == joiners[2].pid
    spread.advances()
    spread.assert_undisturbed()
    for joiner in joiners:
        assert joiner.wait() == 0, joiner.stderr


def test_scale_puts_new_nodes_beside_the_old(oarlock, job):
    spread = Spread(oarlock, job)
    tasks = spread.tasks([srun(index, 2) for index in range(2)], *LOOPBACK)
    spread.settles()
    oarlock.run("scale", "run", "--workers", 2, "--servers", 2)
    spread.runs_under(worker(1), tasks[0])
    spread.runs_under(server(1), tasks[1])
    spread.advances()
    spread.assert_undisturbed()


def test_resuming_a_finished_run_ends_every_node(oarlock, job):
    oarlock.train(job, "run")
    spread = Spread(oarlock, job, length=None)
    spread.tasks([srun(index, 3) for index in range(3)], "--resume", *LOOPBACK)
    spread.assert_finishes()
    assert "is finished" in spread.log


def test_what_an_earlier_start_has_left_does_not_mislead(oarlock, job):
    first = Spread(oarlock, job, length=5)
    first.tasks([srun(index, 2) for index in range(2)], *LOOPBACK)
    first.all_exit(0)
    (first.folder / "key").unlink()  # As in a copy that another user has made.
    spread = Spread(oarlock, job, length=18)
    early = spread.node("--resume", *LOOPBACK, under=srun(1, 2))
    wait_for(lambda: early.stderr, "it to wait")
    spread.process = spread.node("--resume", *LOOPBACK, under=srun(0, 2))
    spread.assert_finishes()
