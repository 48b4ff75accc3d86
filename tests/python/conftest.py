import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# A shell's background job starts with SIGINT ignored, and the tests of Ctrl-C need it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_data():
    """Public data sets, which are kept beside the checkout and not in it."""
    folder = Path(os.environ.get("OARLOCK_SHARED", ROOT.parent / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder


@pytest.fixture
def run(tmp_path):
    """Runs a command in `tmp_path`, expects its exit status, and returns what it printed."""

    def call(*words, status=0, **options):
        words = [str(word) for word in words]
        done = subprocess.run(
            words, cwd=tmp_path, capture_output=True, text=True, timeout=500, check=False, **options
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return call


@pytest.fixture
def command():
    """The `oarlock` command that came with the package."""
    return os.environ.get("OARLOCK", str(Path(sys.executable).with_name("oarlock")))


@pytest.fixture
def exported(run, command, tmp_path):
    """The bytes of a model's export."""

    def export(model, *options):
        run(command, "export", model, "--format", "safetensors", "--out", "export", *options)
        return (tmp_path / "export").read_bytes()

    return export
