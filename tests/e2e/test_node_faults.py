"""A job of `oarlock node` through deaths and pre-emptions."""

import os
import signal

import pytest
from harness import wait_for
from running import SAVE_OFTEN, pids, server, worker
from spread import LOOPBACK, STEADY, Spread, error_of, free_port, srun, variables

NAMES = [server(0), server(1), worker(0), worker(1)]
WATCHFUL = SAVE_OFTEN | {"cluster.suspect_seconds": 1, "cluster.heartbeat_seconds": 3}


def start(oarlock, job, settings, where=LOOPBACK):
    spread = Spread(oarlock, job, settings)
    spread.coordinator(2, 2, *where)
    agents = {name: spread.agent(name, *where) for name in NAMES}
    spread.settles()
    return spread, agents


def test_a_killed_child_is_started_again_by_its_agent(oarlock, job):
    spread, agents = start(oarlock, job, STEADY | SAVE_OFTEN)
    spread.saves()
    for name in (worker(1), server(0)):
        os.kill(pid := pids(spread.runs_under(name, agents[name]))[name], signal.SIGKILL)
        spread.replaces(name, pid)
        spread.runs_under(name, agents[name])
        spread.advances()
        assert f"{name[0]} {name[1]} (pid {pid}) was killed by signal 9" in spread.log
    spread.assert_undisturbed()


@pytest.mark.parametrize("name", [worker(0), server(1)], ids=["worker", "pserver"])
def test_a_new_agent_takes_the_place_of_a_killed_one(oarlock, job, name):
    spread, agents = start(oarlock, job, STEADY | SAVE_OFTEN | {"cluster.suspect_seconds": 2})
    spread.lose(agents[name])
    spread.runs_under(name, spread.agent(name, *LOOPBACK))
    spread.advances()
    spread.assert_undisturbed()


def test_others_take_in_the_nodes_of_killed_agents(oarlock, job):
    spread, agents = start(oarlock, job, WATCHFUL)
    spread.saves()
    before = pids(spread.settles())
    for name in (worker(0), server(1)):
        spread.lose(agents[name])
    for name in (worker(0), server(1)):
        spread.replaces(name, before[name])
    spread.logs("pserver 1 will run on")
    spread.advances()
    spread.runs_under(worker(0), spread.agent(worker(0), *LOOPBACK))
    spread.advances()
    spread.assert_undisturbed()


@pytest.mark.parametrize("by_address", [False, True], ids=["folder", "address"])
def test_agents_follow_the_successor_of_a_killed_coordinator(oarlock, job, by_address):
    where = ("--coordinator", f"127.0.0.1:{free_port()}") if by_address else LOOPBACK
    spread, _ = start(oarlock, job, STEADY | SAVE_OFTEN, where)
    spread.saves()
    spread.lose(spread.process)
    spread.coordinator(2, 2, "--resume", *where)
    spread.logs("resuming from step")
    spread.advances()
    spread.assert_undisturbed()


def test_agents_do_not_outlive_a_coordinator_without_a_successor(oarlock, job):
    spread, agents = start(oarlock, job, WATCHFUL)
    spread.lose(spread.process)
    for agent in agents.values():
        assert "has gone" in error_of(agent, 1)
        assert not agent.live_pids()


def test_a_signal_to_any_task_checkpoints_and_a_requeue_resumes(oarlock, job):
    spread = Spread(oarlock, job)
    saved = 0
    for restarts in range(3):
        count = variables(SLURM_RESTART_COUNT=restarts)
        tasks = spread.tasks([(*srun(i, 3), *count) for i in range(3)], "--servers", 2, *LOOPBACK)
        seen = spread.advances()["step"]
        assert (f"resuming from step {saved} " in spread.log) == (restarts > 0)
        if restarts < 2:
            saved = spread.stop(by=tasks[2 - restarts])
            assert max(oarlock.checkpoints("run")) == saved >= seen
    spread.assert_undisturbed()


def test_an_agent_outlives_the_reader_of_its_log(oarlock, job):
    spread = Spread(oarlock, job, length=None)
    spread.coordinator(1, 1, *LOOPBACK)
    spread.agent(server(0), under=("bash", "-c", 'exec 2> >(true); wait $!; exec "$@"', "-"))
    spread.agent(worker(0))
    spread.assert_finishes()


def test_a_signal_while_nodes_gather(oarlock, job):
    spread = Spread(oarlock, job)
    spread.coordinator(2, 1, *LOOPBACK)
    agents = [spread.agent(name) for name in (server(0), worker(0))]
    wait_for(lambda: all("with the coordinator" in each.stderr for each in agents), "them to meet")
    agents[1].process.terminate()
    spread.all_exit(128 + signal.SIGTERM)
