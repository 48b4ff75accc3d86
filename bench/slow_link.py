"""Trains on Fashion-MNIST across a slow link, with f32 and with bf16 on the wire."""

import json
from functools import partial

from driver import make_parser, positive, run_rows
from programs import Programs, Unavailable, overrides, run_together
from rows import Figure, Ratio, Row
from shaped_link import INTERFACE, shaped_link
from training_rows import FASHION_MNIST, WORKERS


def train(programs: Programs, megabits: int, epochs: int, wire: str) -> dict[str, float]:
    """The coordinator and the server are on one side, and the workers on the other."""
    length = {"train.steps": 10} if programs.quick else {"train.epochs": epochs}
    # Encryption would make the processor the limit, and nobody else is on this link.
    settings = {"train.wire": wire, "cluster.encrypt": False, **length}
    node = [programs.binaries / "oarlock", "node", FASHION_MNIST, "--out", programs.new_run()]
    node += ["--interface", INTERFACE, "--threads", max(1, programs.cores // WORKERS)]
    node += [*overrides(settings), "--json", "--role"]
    with shaped_link(megabits) as (near, far):
        commands = [
            [*near.enter, *node, "coordinator", "--workers", WORKERS, "--servers", 1],
            [*near.enter, *node, "pserver", "--rank", 0],
            *([*far.enter, *node, "worker", "--rank", rank] for rank in range(WORKERS)),
        ]
        result = json.loads(run_together(commands, programs.our_variables))
        return {
            "samples/s": result["samples_per_second"],
            "accuracy": result["valid"]["accuracy"],
            "MB a step": near.bytes_carried() / 1e6 / result["step"],
        }


def slow_link(megabits: int, epochs: int, programs: Programs) -> Row:
    title = f"Fashion-MNIST on 2 workers, {megabits} Mbit/s away from their server"
    try:
        with shaped_link(megabits):
            pass
    except Unavailable as error:
        return Row(title, skipped=str(error))

    latest: dict[str, dict[str, float]] = {}

    def rate(wire: str) -> float:
        latest[wire] = train(programs, megabits, epochs, wire)
        return latest[wire]["samples/s"]

    def of_latest(wire: str, unit: str) -> float:
        if wire not in latest:
            raise Unavailable("it did not run")
        return latest[wire][unit]

    full, lowered = (Figure(wire, "samples/s", partial(rate, wire)) for wire in ("f32", "bf16"))
    others = [
        Figure(f"{wire}, {text}", unit, partial(of_latest, wire, unit), once=True)
        for text, unit in (("test set", "accuracy"), ("on the link", "MB a step"))
        for wire in ("f32", "bf16")
    ]
    return Row(title, [full, lowered, *others], [Ratio("speed of bf16 against f32", lowered, full)])


def main() -> None:
    parser = make_parser(__doc__, ["slow-link"])
    parser.add_argument("--megabits", type=positive, default=1000, help="a second, each way")
    parser.add_argument("--epochs", type=positive, default=2)
    options = parser.parse_args()
    run_rows({"slow-link": partial(slow_link, options.megabits, options.epochs)}, options)


if __name__ == "__main__":
    main()
