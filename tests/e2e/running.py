"""An endless job to do harm to, and then to compare with one that was left alone."""

import contextlib
import json
import os
import signal

from harness import ENDLESS, only_error, overrides, steps, wait_for

# With these only a process's exit counts as a failure, however loaded the machine is.
PATIENT = {"cluster.suspect_seconds": 0, "cluster.heartbeat_seconds": 0}
SAVE_OFTEN = {"checkpoint.every_steps": 50}
COORDINATOR = ("coordinator", 0)


def worker(rank):
    return ("worker", rank)


def server(rank):
    return ("pserver", rank)


def nodes(status):
    return {(node["role"], node["rank"]): node for node in status["nodes"]}


def pids(status):
    return {name: node["pid"] for name, node in nodes(status).items()}


def activity(status, name):
    return nodes(status).get(name, {}).get("activity", "")


class Running:
    def __init__(self, oarlock, job, *arguments, settings=None, run="run"):
        self.oarlock, self.job, self.run = oarlock, job, run
        self.folder = oarlock.folder / run
        self.settings = overrides(settings or {})
        self.process = oarlock.start(
            *("train", job, "--out", run, "--json", "--threads", 1),
            *(*steps(ENDLESS), *self.settings, *arguments),
        )

    @property
    def log(self):
        return self.process.stderr

    def ended(self):
        return self.process.process.poll() is not None

    def status(self):
        """None until this very coordinator reports. From the file, as polling must be cheap."""
        with contextlib.suppress(FileNotFoundError):
            status = json.loads((self.folder / "status.json").read_text())
            if pids(status).get(COORDINATOR) == self.process.pid:
                return status
        return None

    def until(self, condition, what):
        """Returns the first status that meets the condition."""

        def reached():
            assert not self.ended(), self.log
            status = self.status()
            return status and condition(status) and status

        try:
            return wait_for(reached, what)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.status()}\n{self.log}") from None

    def logs(self, text):
        return self.until(lambda _: text in self.log, repr(text))

    def advances(self):
        """Three rises, since reports that were already on their way may account for two."""
        seen = []

        def rose(status):
            if seen and status["step"] < seen[-1]:
                seen.clear()
            if status["step"] not in seen:
                seen.append(status["step"])
            return len(seen) > 3

        return self.until(rose, "more steps")

    def settles(self):
        return self.until(lambda status: status["settled"] and status["step"] > 0, "all nodes")

    def saves(self, count=1):
        self.until(lambda _: len(self.oarlock.checkpoints(self.run)) >= count, "checkpoints")

    def pid(self, name):
        """Of a live process of this job, which a stale report need not give."""
        status = self.until(lambda s: pids(s).get(name) in self.process.live_pids(), name)
        return pids(status)[name]

    def send(self, name, number):
        pid = self.pid(name)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
        return pid

    def replaces(self, name, pid):
        return self.until(lambda status: pids(status).get(name, pid) != pid, f"a new {name}")

    def kill(self, *names):
        """Returns once they have been replaced, and the job is whole and training again."""
        victims = {name: self.pid(name) for name in names}
        for pid in victims.values():
            os.kill(pid, signal.SIGKILL)
        for name, pid in victims.items():
            self.replaces(name, pid)
        self.settles()
        return self.advances()

    def join(self, role, *arguments):
        """Returns the process of a node that has been let in."""
        joiner = self.oarlock.start("node", "--out", self.run, "--role", role, *arguments)

        def joined(status):
            assert joiner.process.poll() is None, joiner.stderr
            return joiner.pid in pids(status).values()

        self.until(joined, f"a {role} to join")
        return joiner

    def stop(self):
        step = self.oarlock.stop(self.process)
        assert not self.process.live_pids()
        return step

    def failure(self):
        assert self.process.wait() == 1, self.log
        assert not self.process.live_pids()
        return only_error(self.log)

    def assert_undisturbed(self):
        """Stops the job. Its export must be that of a local run of as many steps."""
        length = steps(self.stop())
        calm = overrides({"checkpoint.every_steps": 0})
        expected = self.oarlock.trained(self.job, "--threads", 1, *self.settings, *calm, *length)
        assert self.oarlock.export(self.run) == expected, self.log
