"""Trains across links that are slow or long, between hosts made of namespaces."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

from driver import make_parser, positive, run_rows
from programs import Programs, Unavailable, overrides, run_together
from rows import OARLOCK, Figure, Ratio, Row, speed
from shaped_link import INTERFACE, Host, distant_hosts, switched_hosts
from training_rows import FASHION_MNIST, WORKERS, Contest, traced_step_seconds
from workloads import DEEPFM, WIDE

RING_HOSTS = 4
DDP_STEPS = 5
LATENCY_STEPS = 150

Nodes = Sequence[tuple[Host, Sequence[object]]]  # Each with the words that follow --role.


def train(programs: Programs, job: Path, settings: Mapping[str, object], nodes: Nodes) -> Any:
    """The first node is the coordinator. Each has one thread."""
    # Encryption would make the processor the limit, and nobody else is on these links.
    keys = overrides({"cluster.encrypt": False, **settings})
    node = [programs.binaries / "oarlock", "node", job, "--out", programs.new_run(), *keys]
    node += ["--interface", INTERFACE, "--threads", 1, "--json", "--role"]
    commands = [[*host.enter, *node, *role] for host, role in nodes]
    return json.loads(run_together(commands, programs.our_variables))


def apart(near: Host, far: Host, workers: int, servers: int) -> Nodes:
    """The coordinator and the servers are on one side, and the workers on the other."""
    return [
        (near, ["coordinator", "--workers", workers, "--servers", servers]),
        *((near, ["pserver", "--rank", rank]) for rank in range(servers)),
        *((far, ["worker", "--rank", rank]) for rank in range(workers)),
    ]


def refusal_of(hosts: AbstractContextManager[object]) -> str:
    try:
        with hosts:
            return ""
    except Unavailable as error:
        return str(error)


def noted(notes: Mapping[str, float], name: str, unit: str) -> Figure:
    """A figure that the latest timed run has left in `notes`."""

    def take() -> float:
        if name not in notes:
            raise Unavailable("it did not run")
        return notes[name]

    return Figure(name, unit, take, once=True)


def slow_link(megabits: int, epochs: int, programs: Programs) -> Row:
    title = f"Fashion-MNIST on 2 workers, {megabits} Mbit/s away from their server"
    if reason := refusal_of(switched_hosts(2, megabits)):
        return Row(title, skipped=reason)
    length = {"train.steps": 10} if programs.quick else {"train.epochs": epochs}
    notes: dict[str, float] = {}

    def rate(wire: str) -> float:
        with switched_hosts(2, megabits) as (near, far):
            settings = {"train.wire": wire, **length}
            result = train(programs, FASHION_MNIST, settings, apart(near, far, WORKERS, 1))
            notes[f"{wire}, test set"] = result["valid"]["accuracy"]
            notes[f"{wire}, on the link"] = sum(near.bytes_carried()) / 1e6 / result["step"]
        return float(result["samples_per_second"])

    full, lowered = (Figure(wire, "samples/s", partial(rate, wire)) for wire in ("f32", "bf16"))
    others = [
        noted(notes, f"{wire}, {text}", unit)
        for text, unit in (("test set", "accuracy"), ("on the link", "MB a step"))
        for wire in ("f32", "bf16")
    ]
    return Row(title, [full, lowered, *others], [Ratio("speed of bf16 against f32", lowered, full)])


def latency(servers: int, programs: Programs) -> Row:
    title = f"DeepFM on 1 worker and {servers} server{'s' * (servers > 1)}"
    if reason := refusal_of(distant_hosts(0)):
        return Row(title, skipped=reason)
    contest = Contest(programs, DEEPFM)
    settings = {"train.slices": 1, "train.steps": min(contest.steps, LATENCY_STEPS)}

    def run(round_trip: float, delay: int) -> Any:
        with distant_hosts(round_trip) as (near, far):
            keys = {**settings, "train.delay": delay}
            return train(programs, contest.job, keys, apart(near, far, 1, servers))

    run(0, 0)
    status = json.loads(programs.oarlock("status", programs.run_folder, "--json"))
    worker = next(node for node in status["nodes"] if node["role"] == "worker")
    computing = (worker["seconds"]["data"] + worker["seconds"]["compute"]) / status["step"]

    def figure(name: str, round_trip: float, delay: int) -> Figure:
        def step_seconds() -> float:
            return contest.batch / float(run(round_trip, delay)["samples_per_second"])

        return contest.figure(name, step_seconds)

    close, distant = figure("no latency", 0, 0), figure("latency", computing / 2, 0)
    close_delayed = figure("no latency, train.delay", 0, 1)
    delayed = figure("latency, train.delay", computing / 2, 1)
    return Row(
        f"{title}, with a round trip of {500 * computing:.1f} ms: half of a step's computing",
        [close, distant, close_delayed, delayed],
        [
            Ratio("latency against none, by default", distant, close),
            Ratio("the same, both with train.delay", delayed, close_delayed, least=0.9),
            Ratio("latency and train.delay against neither", delayed, close, least=0.9),
        ],
    )


def ring(megabits: int, programs: Programs) -> Row:
    title = f"Wide on {RING_HOSTS} hosts at {megabits} Mbit/s, each with a worker and a server"
    if reason := refusal_of(switched_hosts(1, megabits)):
        return Row(title, skipped=reason)
    contest = Contest(programs, WIDE)
    notes: dict[str, float] = {}

    def our_seconds() -> float:
        settings = {"train.steps": contest.steps, "cluster.trace": not programs.quick}
        with switched_hosts(RING_HOSTS, megabits) as hosts:
            nodes = [(hosts[0], ["coordinator", "--workers", RING_HOSTS, "--colocate"])]
            nodes += [(host, ["worker", "--rank", rank]) for rank, host in enumerate(hosts)]
            result = train(programs, contest.job, {**settings, "train.slices": RING_HOSTS}, nodes)
            most = max(max(host.bytes_carried()) for host in hosts)
        notes["the busiest link"] = most / 1e6 / contest.steps
        if programs.quick:
            return contest.batch / float(result["samples_per_second"])
        return traced_step_seconds(programs.run_folder)

    def peer_output() -> str:
        with switched_hosts(RING_HOSTS, megabits) as hosts:
            steps = min(contest.others_steps, DDP_STEPS)
            return contest.run_ddp([host.enter for host in hosts], steps, INTERFACE)

    ours, peer = contest.figure(OARLOCK, our_seconds), contest.peer("PyTorch DDP", peer_output)
    floats = sum((a + 1) * b for a, b in zip(WIDE.widths, WIDE.widths[1:], strict=False))
    notes["a ring all-reduce"] = 2 * (RING_HOSTS - 1) / RING_HOSTS * 4 * floats / 1e6
    link, least = (noted(notes, n, "MB a step") for n in ("the busiest link", "a ring all-reduce"))
    ratios = [speed(ours, peer, 0.95), Ratio("bytes against a ring's", link, least, most=1.1)]
    return Row(title, [ours, peer, link, least], ratios)


def main() -> None:
    parser = make_parser(__doc__, ["slow-link", "latency", "latency-shards", "ring"])
    parser.add_argument("--megabits", type=positive, default=1000, help="a second, each way")
    parser.add_argument("--epochs", type=positive, default=2, help="of slow-link")
    options = parser.parse_args()
    rows = {
        "slow-link": partial(slow_link, options.megabits, options.epochs),
        "latency": partial(latency, 1),
        "latency-shards": partial(latency, 2),
        "ring": partial(ring, options.megabits),
    }
    run_rows(rows, options, ["torch"])


if __name__ == "__main__":
    main()
