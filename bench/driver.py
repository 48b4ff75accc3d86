"""The command line and the run that compare.py, growth.py, reading.py and hosts.py share."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import machine
from programs import HERE, Programs
from report import row_json, row_text
from rows import Row

QUICK = "--quick only shows that the programs run. These figures are NOT A MEASUREMENT."

Rows = Mapping[str, Callable[[Programs], Row]]


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def make_parser(description: str | None, names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, allow_abbrev=False)
    add = parser.add_argument
    add("--only", nargs="+", choices=names, default=names, metavar="ROW", help=", ".join(names))
    add("--rounds", type=positive, help="default: 5, or 1 with --quick")
    add("--no-peers", action="store_true", help="run only Oarlock and its limits")
    add("--avx2", action="store_true", help="keep all programs from using AVX-512")
    add("--cores", type=positive, help="use only so many; default: all")
    add("--quick", action="store_true", help="few steps and rows: a trial, not a measurement")
    add("--json", type=Path, metavar="FILE", help="also write every round's figures here")
    add("--binaries", type=Path, default=HERE.parent / "build/bin", metavar="FOLDER")
    add("--peer-venv", type=Path, default=HERE.parent / "build/bench-venv", metavar="FOLDER")
    return parser


def take_cores(count: int | None) -> int:
    cores = sorted(os.sched_getaffinity(0))
    if count and count > len(cores):
        sys.exit(f"error: --cores {count}, but there are only {len(cores)}")
    os.sched_setaffinity(0, cores[:count])
    return count or len(cores)


def run_rows(rows: Rows, options: argparse.Namespace, peers: Sequence[str] = ()) -> None:
    """Exits with 1 if one of our own programs failed. A row that falls short is only reported."""
    rounds = options.rounds or (1 if options.quick else 5)
    cores = take_cores(options.cores)
    with tempfile.TemporaryDirectory(prefix="oarlock-bench-") as scratch:
        folders = options.binaries.resolve(), options.peer_venv.resolve(), Path(scratch)
        programs = Programs(*folders, cores, options.avx2, options.quick)
        versions = {} if options.no_peers else {peer: programs.version(peer) for peer in peers}
        results: dict[str, object] = {}
        document = {
            "processor": machine.processor(),
            "cores": cores,
            "avx2": options.avx2,
            "quick": options.quick,
            "rounds": rounds,
            "peers": versions,
            "rows": results,
        }

        def save() -> None:
            if options.json:
                options.json.write_text(json.dumps(document, indent=2) + "\n")

        try:
            save()
        except OSError as error:
            sys.exit(f"error: {options.json}: {error.strerror}")
        print(f"{machine.processor()}, {cores} cores{', held to AVX2' if options.avx2 else ''}")
        for peer, version in versions.items():
            print(peer, version)
        print(QUICK if options.quick else f"Median (least to most) of {rounds} rounds", flush=True)

        summary = []
        broken = False
        for name in options.only:
            start = time.monotonic()
            row = rows[name](programs)
            row.measure(rounds, peers=not options.no_peers)
            print(f"\n{row_text(name, row)}", flush=True)
            results[name] = row_json(row)
            save()
            summary.append(f"  {name:<16}{time.monotonic() - start:5.0f} s  {row.verdict}".rstrip())
            broken |= row.verdict == "failed"

    print("\nSummary", *summary, *([QUICK] if options.quick else []), sep="\n")
    sys.exit(int(broken))
