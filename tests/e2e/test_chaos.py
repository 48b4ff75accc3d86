"""Random kills and pauses change no bit.

Set OARLOCK_SEED for another schedule, and OARLOCK_KILLS for that many kills in each case.
"""

import contextlib
import os
import random
import signal
import time

import pytest
from harness import cluster
from running import SAVE_OFTEN, Running, server, worker

HASTY = {"cluster.suspect_seconds": 0.15, "cluster.heartbeat_seconds": 0.8}


@pytest.mark.parametrize(
    ("replicas", "kills", "settings"),
    [(2, 25, {}), (1, 7, {}), (2, 7, {"train.delay": 1, "cluster.spares": 1})],
    ids=["replicas", "rollbacks", "delay"],
)
def test_random_kills_and_stops(oarlock, job, replicas, kills, settings):
    kills = int(os.environ.get("OARLOCK_KILLS", kills))
    choose = random.Random(int(os.environ.get("OARLOCK_SEED", 1)))
    names = [*map(worker, range(3)), *map(server, range(2 * replicas))]
    fates = ["killed", "killed", "killed", "woken", "woken", "left"]
    layout = (*cluster(3, 2), "--replicas", replicas)
    running = Running(oarlock, job, *layout, settings=HASTY | SAVE_OFTEN | settings)
    running.settles()
    # Two at a time, so that the second falls into the recovery from the first. Three could be
    # taken for rows that kill whoever computes them.
    while kills > 0:
        harmed = []
        for name in choose.sample(names, 2):
            fate = choose.choice(fates)
            pid = running.send(name, signal.SIGKILL if fate == "killed" else signal.SIGSTOP)
            print(name, pid, fate)
            kills -= fate == "killed"
            harmed.append((name, pid, fate))
            time.sleep(choose.uniform(0, 0.2))
        for name, pid, fate in harmed:
            if fate == "woken" and pid in running.process.live_pids():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
            else:
                running.replaces(name, pid)
        running.advances()
    running.settles()
    running.assert_undisturbed()
