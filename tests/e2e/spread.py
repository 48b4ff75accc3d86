"""A job whose nodes are each started by hand, as `oarlock node`."""

import contextlib
import json
import os
import signal
import socket

from harness import ENDLESS, cluster, only_error, overrides, steps, wait_for
from running import Running, nodes

LOOPBACK = ("--interface", "lo")
# No node is moved for being slow, however loaded the machine is.
STEADY = {"cluster.suspect_seconds": 60, "cluster.heartbeat_seconds": 120}


def free_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def variables(**values):
    return ("env", *(f"{name}={value}" for name, value in values.items()))


def srun(index, count):
    return variables(SLURM_PROCID=index, SLURM_NTASKS=count)


def error_of(process, status=2):
    assert process.wait() == status, process.stderr
    return only_error(process.stderr)


def host_of(status, name):
    """On which it is reached."""
    return nodes(status)[name]["endpoint"].removeprefix("tcp://").rpartition(":")[0]


class Spread(Running):
    """`process` is the node that coordinates. With `length=None` the job file's holds."""

    def __init__(self, oarlock, job, settings=STEADY, length=ENDLESS, run="run"):
        self.oarlock, self.job, self.run = oarlock, job, run
        self.folder = oarlock.folder / run
        self.settings = overrides(settings)
        self.words = (job, "--out", run, "--json", "--threads", 1, *self.settings)
        self.words += steps(length) if length else ()
        self.process = None
        self.members = []  # Those that are to last as long as the job.

    def extra(self, *arguments, under=()):
        return self.oarlock.start("node", *self.words, *arguments, under=under)

    def node(self, *arguments, under=()):
        self.members.append(self.extra(*arguments, under=under))
        return self.members[-1]

    def agent(self, name, *arguments, under=()):
        return self.node("--role", name[0], "--rank", name[1], *arguments, under=under)

    def coordinator(self, workers, servers, *arguments, under=()):
        layout = cluster(workers, servers)
        self.process = self.node("--role", "coordinator", *layout, *arguments, under=under)
        wait_for(lambda: "coordinating at" in self.log or self.ended(), "the coordinator")
        return self.process

    def tasks(self, places, *arguments):
        """Starts a launcher's tasks, the last one first."""
        started = [self.node(*arguments, under=place) for place in reversed(places)][::-1]
        self.process = started[0]
        return started

    @property
    def contact(self):
        return json.loads((self.folder / "coordinator.json").read_text())

    def runs_under(self, name, agent):
        """Waits until that agent has the node."""
        return self.until(
            lambda status: nodes(status).get(name, {}).get("pid") in agent.live_pids(),
            f"{name} to run under process {agent.pid}",
        )

    def lose(self, agent):
        self.members.remove(agent)
        os.kill(agent.pid, signal.SIGKILL)
        agent.wait()
        wait_for(lambda: not agent.live_pids(), "its children to go")

    def all_exit(self, status):
        for member in self.members:
            assert member.wait() == status, member.stderr
            assert not member.live_pids()
        self.members = []

    def stop(self, by=None):
        os.kill((by or self.process).pid, signal.SIGTERM)
        self.all_exit(128 + signal.SIGTERM)
        return json.loads(self.process.stdout)["step"]

    def assert_finishes(self):
        self.all_exit(0)
        assert self.oarlock.export(self.run) == self.oarlock.trained(self.job, "--threads", 1)


def reported(run):
    """The run's status, whoever coordinates it. Empty if there is none."""
    with contextlib.suppress(FileNotFoundError):
        return json.loads((run / "status.json").read_text())
    return {}


def trains_past(run, step):
    status = reported(run)
    return status.get("state") == "running" and status["step"] > step and status


def assert_stopped_whole(oarlock, job, seen):
    """The run has saved a step no earlier than one that was seen, with local mode's bytes."""
    step = max(oarlock.checkpoints("run"))
    assert step == reported(oarlock.folder / "run")["step"] >= seen["step"]
    assert oarlock.export("run", "--last") == oarlock.trained(job, "--threads", 1, *steps(step))
