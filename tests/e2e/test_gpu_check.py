"""scripts/gpu-check, as far as it goes without a GPU."""

import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from harness import CHECKOUT

SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+)\.so")

pytestmark = pytest.mark.slow


def gpu_check(bundle, *arguments, expect=0, **variables):
    result = subprocess.run(
        [CHECKOUT / "scripts/gpu-check", *arguments],
        env=os.environ | {"OARLOCK_BUNDLE": str(bundle), "PYTHON": sys.executable} | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result.stdout


def summary(output):
    lines = output.partition("\nSummary\n")[2].splitlines()[:-1]
    return {line.split()[1]: line.split()[0] for line in lines}


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "bundle.tar.gz"
    gpu_check(path, "--pack")
    return path


def test_the_bundle_needs_only_the_c_libraries_and_nvidias(bundle, tmp_path):
    with tarfile.open(bundle) as archive:
        held = {Path(name).name for name in archive.getnames()}
    assert not any(name.startswith(("libcu", "libnccl")) for name in held)
    subprocess.run(["tar", "-xf", bundle, "-C", tmp_path], check=True)
    files = [*tmp_path.glob("bin/*"), *tmp_path.glob("lib/*.so*")]
    listing = subprocess.check_output(["readelf", "--dynamic", *files], text=True)
    for name in set(re.findall(r"Shared library: \[(.*)\]", listing)) - held:
        assert SYSTEM.match(name) or name.startswith(("ld-linux", "libcublas", "libnccl."))


@pytest.mark.long
def test_a_rehearsal_runs_every_part_and_gives_no_speed(bundle):
    output = gpu_check(bundle, "--rehearse", "--sanitizer", sanitizer(bundle.parent, "true"))
    parts = "start", "operators", "nccl", "curves", "repeats", "metrics", "speed", "memory"
    assert summary(output) == dict.fromkeys(parts, "pass")
    assert not re.search(r"skipped(?!:? +adult: its files are missing)", output)
    assert not re.search(r"\d ms|\dx", output.partition("speed (")[2])


def sanitizer(folder, command):
    """Runs `command`, and then the program after its options."""
    path = folder / "compute-sanitizer"
    path.write_text(f'#!/bin/bash\n{command}\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("words", "verdict"),
    [("Error: Device not supported.", "skipped"), ("Invalid __global__ write of size 4", "FAIL")],
)
def test_a_sanitizers_refusal_is_no_finding(bundle, tmp_path, words, verdict):
    # Every test then fails too, and at length.
    tool = sanitizer(tmp_path, f"echo '========= {words}'; seq 100; exit 1")
    options = "--rehearse", "--sanitizer", tool, "--only", "nccl", "memory"
    output = gpu_check(bundle, *options, expect=int(verdict == "FAIL"), OARLOCK_HOST_GPUS="1")
    assert summary(output) == {"start": "pass", "nccl": "pass", "memory": verdict}
    assert words.removeprefix("Error: ").rstrip(".") in output
    assert "skipped: exchanges between GPUs" in output


@pytest.mark.skipif(Path("/dev/nvidiactl").exists(), reason="this machine has a GPU")
def test_without_a_gpu_it_fails_and_says_why(bundle):
    output = gpu_check(bundle, expect=1)
    assert "cannot use a GPU" in output
    assert list(summary(output).values()) == ["FAIL", *["skipped"] * 7]
