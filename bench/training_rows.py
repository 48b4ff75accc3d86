"""The rows that train neural networks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import machine
from programs import FBGEMM, HERE, Failed, Programs, Unavailable, Words, overrides, run
from rows import OARLOCK, Figure, Ratio, Row, speed, time_taken
from workloads import DEEPFM, GRU, WIDE, WRITERS, Workload

FASHION_MNIST = HERE.parent / "examples/fashion_mnist.toml"
WORKERS = 2
QUICK_STEPS = {"wide": 4, "deepfm": 16, "gru": 4}
# The others leave out their first steps, so they need fewer.
OTHERS_STEPS = {"wide": 8, "deepfm": 200, "gru": 60}
CALLS_OF_TENSORFLOW = 12
# About 45 of the 10,000 test images, or one and a half standard errors.
ACCURACY_KEPT = 0.995


@cache
def job_file(programs: Programs, workload: Workload) -> Path:
    if programs.quick:
        workload = replace(workload, steps=QUICK_STEPS[workload.name])
    WRITERS[workload.name](workload, programs.scratch)
    return programs.scratch / f"{workload.name}.toml"


def traced_step_seconds(run_folder: Path) -> float:
    """A short run's first steps, which touch all its memory, would weigh too much in its mean."""
    events = json.loads((run_folder / "trace.json").read_text())["traceEvents"]
    server = next(e["pid"] for e in events if e["args"].get("name") == "pserver 0")
    ends = [e["ts"] + e["dur"] for e in events if (e["pid"], e["name"]) == (server, "compute")]
    return float(max(ends) - min(ends)) / (len(ends) - 1) / 1e6


class Contest:
    """The figures of one workload. With `batches`, so many of its batches make a step."""

    def __init__(self, programs: Programs, workload: Workload, batches: int = 1) -> None:
        self.programs = programs
        self.workload = workload
        self.job = job_file(programs, workload)
        self.batch = workload.batch * batches
        self.steps = (QUICK_STEPS[workload.name] if programs.quick else workload.steps) // batches
        self.others_steps = 1 if programs.quick else OTHERS_STEPS[workload.name]

    def figure(self, name: str, step_seconds: Callable[[], float], peer: bool = False) -> Figure:
        step = self.batch * (self.workload.window or 1)
        unit = "tokens/s" if self.workload.window else "samples/s"
        return Figure(name, unit, lambda: step / step_seconds(), peer=peer, step=step)

    def peer(self, name: str, output: Callable[[], str]) -> Figure:
        return self.figure(name, lambda: float(output()), peer=True)

    def oarlock(self, settings: Mapping[str, object], workers: int = 0) -> Figure:
        settings = {"train.batch": self.batch, "train.steps": self.steps, **settings}

        def step_seconds() -> float:
            if self.workload is WIDE and not self.programs.quick:
                self.programs.train(self.job, {**settings, "cluster.trace": True}, workers)
                return traced_step_seconds(self.programs.run_folder)
            result = self.programs.train(self.job, settings, workers)
            return self.batch / float(result["samples_per_second"])

        return self.figure(OARLOCK, step_seconds)

    def second_pass(self, settings: Mapping[str, object]) -> Figure:
        """Its rows exist by then, as a peer's do from the start."""

        def step_seconds() -> float:
            programs = self.programs
            programs.train(self.job, {**settings, "train.steps": self.steps})
            words = [self.job, "--out", programs.run_folder, "--resume", "--json"]
            longer = overrides({**settings, "train.steps": 2 * self.steps})
            result = programs.oarlock("train", *words, *longer)
            return self.batch / float(json.loads(result)["samples_per_second"])

        return self.figure("Oarlock, second pass", step_seconds)

    def products(self, *options: str) -> Figure:
        workload = self.workload
        first = workload.window or int(workload.input_gradient)
        words = *options, self.others_steps, self.batch, first, *workload.widths
        return self.figure("the products", lambda: self.programs.products(*words))

    def pytorch(self, precision: str = "f32") -> Figure:
        programs = self.programs
        words = [programs.python("torch"), HERE / "torch_peer.py", self.job.parent, programs.cores]
        words += [self.workload.name, "--precision", precision, "--steps", self.others_steps]
        return self.peer("PyTorch", lambda: programs.peer(words))

    def run_ddp(self, places: Sequence[Words], steps: int, interface: str) -> str:
        """Each of `places` has the words that one process is started under."""
        store = self.job.with_name("ddp-store")
        store.unlink(missing_ok=True)
        words = [self.programs.python("torch"), "-m", "peers.torch_ddp", self.job.parent]
        words += [store, steps, len(places)]
        commands = ([*place, *words, rank, interface] for rank, place in enumerate(places))
        return self.programs.peer(*commands)

    def ddp(self) -> Figure:
        places = [()] * WORKERS
        return self.peer("PyTorch DDP", lambda: self.run_ddp(places, self.others_steps, "lo"))

    def fbgemm(self) -> Figure:
        def step_seconds() -> float:
            words = [self.programs.python(FBGEMM), HERE / "torch_trial.py", self.job.parent]
            return self.batch / float(self.programs.peer([*words, "fbgemm", "--steps", self.steps]))

        return self.figure("FBGEMM", step_seconds, peer=True)

    def tensorflow(self) -> Figure:
        def output() -> str:
            python = self.programs.python("tensorflow-cpu")
            calls = WORKERS if self.programs.quick else CALLS_OF_TENSORFLOW
            words = [python, "-m", "peers.tensorflow_deepfm", self.job.parent, WORKERS, calls]
            return self.programs.peer([*loopback_only(), *words])

        return self.peer("TensorFlow", output)


def loopback_only() -> list[str]:
    """TensorFlow's servers listen on every interface, and run the code of whoever connects."""
    script = 'ip link set lo up && exec "$@"'
    words = ["unshare", "--map-root-user", "--net", "sh", "-c", script, "sh"]
    try:
        run(*words, "true")
    except Failed as error:
        raise Unavailable(f"its open ports need a network namespace: {error}") from None
    return words


def wide(programs: Programs) -> Row:
    contest = Contest(programs, WIDE)
    ours, peer, limit = contest.oarlock({"train.slices": 1}), contest.pytorch(), contest.products()
    ratios = [speed(ours, peer, 1.8), time_taken(ours, limit, 1.25)]
    return Row("Wide in one process and one slice, f32", [ours, peer, limit], ratios)


def wide_bf16(programs: Programs) -> Row:
    title = "Wide in one process and one slice, bf16"
    if programs.avx2 or not machine.has_flag("avx512_bf16"):
        cause = "--avx2 rules out" if programs.avx2 else "this processor lacks"
        return Row(title, skipped=f"{cause} avx512_bf16")

    def accuracy(precision: str) -> Figure:
        settings = {"train.precision": precision, **({"train.steps": 20} if programs.quick else {})}
        return Figure(
            f"Fashion-MNIST in {precision}",
            "accuracy",
            lambda: float(programs.train(FASHION_MNIST, settings)["valid"]["accuracy"]),
            once=True,
        )

    contest = Contest(programs, WIDE)
    ours = contest.oarlock({"train.slices": 1, "train.precision": "bf16"})
    peer, limit = contest.pytorch("bf16"), contest.products("--bf16")
    lowered, full = accuracy("bf16"), accuracy("f32")
    kept = Ratio("accuracy against f32", lowered, full, least=ACCURACY_KEPT)
    ratios = [speed(ours, peer, 1.3), time_taken(ours, limit), kept]
    return Row(title, [ours, peer, limit, lowered, full], ratios)


def wide_cluster(programs: Programs) -> Row:
    contest = Contest(programs, WIDE)
    ours = contest.oarlock({"train.slices": WORKERS}, WORKERS)
    peer, limit = contest.ddp(), contest.products()
    ratios = [speed(ours, peer), time_taken(ours, limit, 1.1)]
    return Row("Wide on 2 workers and 1 server, 128 samples a worker", [ours, peer, limit], ratios)


def deepfm(programs: Programs) -> Row:
    contest = Contest(programs, DEEPFM)
    settings = {"train.slices": programs.cores}
    ours, peer, limit = contest.oarlock(settings), contest.fbgemm(), contest.products()
    plain = contest.pytorch()
    again = contest.second_pass(settings)
    usual = replace(contest.oarlock({}), name="Oarlock, default slices")
    ratios = [speed(ours, peer, 2.3), speed(ours, plain), time_taken(ours, limit)]
    ratios.append(Ratio("second pass against FBGEMM", again, peer))
    ratios.append(Ratio("default slices against FBGEMM", usual, peer))
    return Row("DeepFM in one process", [ours, peer, plain, limit, again, usual], ratios)


def deepfm_cluster(programs: Programs) -> Row:
    contest = Contest(programs, DEEPFM, batches=WORKERS)
    ours, peer = contest.oarlock({"train.slices": WORKERS}, WORKERS), contest.tensorflow()
    limit = contest.products()
    title = "DeepFM on 2 workers and 1 server, 1024 samples a worker"
    return Row(title, [ours, peer, limit], [speed(ours, peer, 2.6), time_taken(ours, limit)])


def gru(programs: Programs) -> Row:
    contest = Contest(programs, GRU)
    ours, peer, limit = contest.oarlock({}), contest.pytorch(), contest.products("--gru")
    ratios = [speed(ours, peer, 1.5), time_taken(ours, limit, 1.15)]
    return Row("GRU of 256 units, 35 steps, batch 64", [ours, peer, limit], ratios)


ROWS = {
    "wide": wide,
    "wide-bf16": wide_bf16,
    "wide-cluster": wide_cluster,
    "deepfm": deepfm,
    "deepfm-cluster": deepfm_cluster,
    "gru": gru,
}
