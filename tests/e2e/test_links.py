"""Links between two nodes that fail while both are sound, and where replicas live."""

import contextlib
import selectors
import socket
import threading

import pytest
from running import activity, nodes, pids, server, worker
from spread import LOOPBACK, STEADY, Spread, assert_stopped_whole, free_port, srun

pytestmark = pytest.mark.slow

QUICK = STEADY | {"cluster.suspect_seconds": 0.5}


def on_hosts(oarlock, job, network, names, settings, *arguments):
    """One task for each name. Those with the same name share a host."""
    hosts = {name: network.host(name) for name in dict.fromkeys(names)}
    spread = Spread(oarlock, job, settings)
    places = [(*hosts[name].enter, *srun(i, len(names))) for i, name in enumerate(names)]
    spread.tasks(places, *arguments)
    spread.settles()
    spread.advances()
    return spread, hosts


def test_others_take_over_from_a_worker_that_cannot_reach_a_server(oarlock, job, network):
    names = ["ash", "birch", "cedar", "ash"]
    spread, hosts = on_hosts(oarlock, job, network, names, QUICK, "--servers", 2)
    before = spread.status()
    network.cut_between(hosts["birch"], hosts["cedar"])
    spread.until(lambda status: activity(status, worker(0)) == "standing by", "it to stand by")
    spread.advances()
    network.heal_between(hosts["birch"], hosts["cedar"])
    spread.until(lambda status: activity(status, worker(0)) != "standing by", "it to work")
    after = spread.advances()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    spread.assert_undisturbed()


def test_a_job_that_a_cut_stalls_saves_its_last_step(oarlock, job, network):
    settings = QUICK | {"cluster.stall_seconds": 6}
    names = ["ash", "birch", "cedar"]
    spread, hosts = on_hosts(oarlock, job, network, names, settings, "--servers", 2)
    seen = spread.status()
    network.cut_between(hosts["birch"], hosts["cedar"])
    spread.all_exit(1)
    assert "cannot reach pserver 1" in spread.log
    assert_stopped_whole(oarlock, job, seen)


def test_replicas_of_tasks_in_blocks_live_on_different_hosts(oarlock, job, network):
    names = ["ash", "ash", "birch", "birch"]
    spread, _ = on_hosts(oarlock, job, network, names, STEADY, "--replicas", 2)
    running = nodes(spread.status())
    for role in (server, worker):
        assert {running[role(rank)]["host"] for rank in (0, 1)} == {"ash", "birch"}
    spread.assert_undisturbed()


def test_a_server_goes_home_without_losing_a_step(oarlock, job, network):
    settings = {"cluster.suspect_seconds": 1, "cluster.heartbeat_seconds": 3}
    spread, hosts = on_hosts(
        oarlock, job, network, ["ash", "birch", "ash"], settings, "--servers", 2
    )

    def runs_on(name):
        spread.until(lambda s: s["settled"] and nodes(s)[server(1)]["host"] == name, "it to move")

    network.cut(hosts["birch"])
    runs_on("ash")
    network.heal(hosts["birch"])
    runs_on("birch")
    assert "going back to step" not in spread.log.partition("will go back to birch")[2]
    spread.assert_undisturbed()


class Proxy(threading.Thread):
    """Forwards connections to a port of the loopback, until it is told to forget them."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self._target = ("127.0.0.1", port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._peers = {}
        self._closed = False

    def forget(self):
        """They stay open, and what they carry is lost."""
        self._peers.clear()

    def close(self):
        self._closed = True
        self.join()

    def run(self):
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as sockets:
            selector.register(sockets.enter_context(self._listener), selectors.EVENT_READ)
            while not self._closed:
                for key, _ in selector.select(0.05):
                    with contextlib.suppress(OSError):
                        self._serve(key.fileobj, selector, sockets)

    def _serve(self, source, selector, sockets):
        if source is self._listener:
            near = sockets.enter_context(source.accept()[0])
            far = sockets.enter_context(socket.create_connection(self._target))
            self._peers.update({near: far, far: near})
            for end in (near, far):
                selector.register(end, selectors.EVENT_READ)
        elif not (data := source.recv(1 << 16)):
            selector.unregister(source)
        elif peer := self._peers.get(source):
            peer.sendall(data)


def test_a_connection_that_falls_silent_is_made_anew(oarlock, job):
    port = free_port()
    spread = Spread(oarlock, job, QUICK)
    spread.coordinator(1, 1, "--coordinator", f"127.0.0.1:{port}")
    spread.agent(server(0), *LOOPBACK)
    proxy = Proxy(port)
    proxy.start()
    with contextlib.closing(proxy):
        spread.agent(worker(0), "--coordinator", f"127.0.0.1:{proxy.port}")
        before = spread.settles()
        proxy.forget()
        spread.until(lambda status: "silent" in activity(status, worker(0)), "the silence")
        assert pids(spread.settles()) == pids(before)
        spread.assert_undisturbed()
