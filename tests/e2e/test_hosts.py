"""Jobs on several hosts, each a network namespace with an address of its own."""

import pytest
from harness import wait_for
from running import COORDINATOR, SAVE_OFTEN, activity, nodes, pids, server, worker
from spread import STEADY, Spread, error_of, host_of, srun

pytestmark = pytest.mark.slow

WATCHFUL = SAVE_OFTEN | {"cluster.suspect_seconds": 1, "cluster.heartbeat_seconds": 3}
NAMES = [server(0), server(1), worker(0), worker(1)]


def start(oarlock, job, hosts, settings, *arguments):
    """One task on each, in the order of NAMES."""
    spread = Spread(oarlock, job, settings)
    places = [(*host.enter, *srun(index, len(hosts))) for index, host in enumerate(hosts)]
    tasks = spread.tasks(places, "--servers", 2, *arguments)
    spread.settles()
    return spread, tasks


def four(network, **options):
    return [network.host(name, **options) for name in ("ash", "birch", "cedar", "damson")]


def is_on(status, name, host):
    return nodes(status).get(name, {}).get("host") == host.name


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_a_short_cut_costs_no_node(oarlock, job, network, ipv6):
    hosts = four(network, ipv6=ipv6)
    spread, _ = start(oarlock, job, hosts, STEADY | {"cluster.suspect_seconds": 1})
    before = spread.advances()
    own = hosts[1].addresses[0]
    assert host_of(before, server(1)) == (f"[{own}]" if ipv6 else own)
    assert all(is_on(before, name, host) for name, host in zip(NAMES, hosts, strict=True))

    network.cut(hosts[1])
    spread.until(lambda status: "silent" in activity(status, server(1)), "the cut to show")
    network.heal(hosts[1])
    after = spread.advances()
    assert (after["generation"], pids(after)) == (before["generation"], pids(before))
    spread.assert_undisturbed()


def test_a_long_cut_and_then_a_lost_host(oarlock, job, network):
    hosts = four(network)
    spread, tasks = start(oarlock, job, hosts, WATCHFUL)
    spread.saves()

    network.cut(hosts[3])
    spread.advances()
    spread.until(
        lambda s: worker(1) in nodes(s) and not is_on(s, worker(1), hosts[3]), "the worker to move"
    )
    network.heal(hosts[3])
    spread.runs_under(worker(1), tasks[3])
    before = spread.advances()

    network.cut(hosts[1])
    spread.lose(tasks[1])
    spread.until(lambda s: s["generation"] > before["generation"] and s["settled"], "a restore")
    assert not is_on(spread.advances(), server(1), hosts[1])
    spread.assert_undisturbed()


def test_a_host_that_is_cut_off_learns_of_the_end_from_the_folder(oarlock, job, network):
    hosts = four(network)
    spread, tasks = start(oarlock, job, hosts, STEADY | {"cluster.suspect_seconds": 1})
    hosts[3].run("mount", "--bind", "train.csv", "run/coordinator.json")  # It fails too, at first.
    network.cut(hosts[3])
    wait_for(lambda: "does not answer" in tasks[3].stderr, "the warning")
    hosts[3].run("umount", "run/coordinator.json")
    spread.advances()
    spread.assert_undisturbed()


def test_a_coordinators_host_serves_both_of_its_subnets(oarlock, job, network):
    subnets = {"ash": (1, 2), "birch": (1,), "cedar": (2,)}
    hosts = [network.host(name, each) for name, each in subnets.items()]
    spread = Spread(oarlock, job, length=None)
    spread.tasks([(*host.enter, *srun(index, 3)) for index, host in enumerate(hosts)])
    spread.assert_finishes()


def test_a_server_with_two_interfaces_uses_the_one_that_it_is_told(oarlock, job, network):
    head, both, named = (network.host(name, (1, 2)) for name in ("ash", "birch", "cedar"))
    far = network.host("damson", (2, 1))
    spread = Spread(oarlock, job)
    spread.coordinator(1, 2, "--coordinator", "ash:7700", under=head.enter)
    spread.agent(server(0), "--interface", "eth1", under=both.enter)
    spread.agent(server(1), "--advertise", "cedar", under=named.enter)
    spread.agent(worker(0), "--coordinator", "ash:7700", under=far.enter)
    status = spread.settles()
    assert host_of(status, COORDINATOR) == "ash"
    assert host_of(status, server(0)) == both.addresses[1]
    assert host_of(status, server(1)) == "cedar"
    both.ip("link set eth0 down")
    spread.advances()
    spread.assert_undisturbed()


def test_hosts_that_do_not_fit_say_why(oarlock, tmp_path, job, network):
    head, apart, keyed, inward = four(network)
    for key in ("key", "other-key"):
        (tmp_path / key).touch(0o600)
        (tmp_path / key).write_text(key * 10)
    spread = Spread(oarlock, job, STEADY | {"cluster.start_seconds": 3600})
    spread.coordinator(1, 1, "--coordinator", "ash:7700", "--key-file", "key", under=head.enter)
    apart.run("mount", "-t", "tmpfs", "private", spread.folder)
    keyed.run("mount", "--bind", "other-key", "key")
    role = ("--role", "pserver", "--rank", 0)
    misfits = [
        (spread.extra(*role, "--coordinator", "ash:7700", under=apart.enter), "is not shared"),
        (spread.extra(*role, under=keyed.enter), "that file differs between the hosts"),
        (spread.extra(*role, "--interface", "lo", under=inward.enter), "at 127.0.0.1"),
    ]
    unknown = spread.extra(*role, "--advertise", "absent.invalid", under=inward.enter)
    wait_for(lambda: "warning: absent.invalid is not known" in unknown.stderr, "the warning")
    for misfit, named in misfits:
        assert named in error_of(misfit)
