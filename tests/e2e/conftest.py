import pytest

pytest.register_assert_rewrite("harness")

from generated import write_job  # noqa: E402
from harness import BINARY, Oarlock  # noqa: E402


@pytest.fixture
def oarlock(tmp_path):
    """The command, run in `tmp_path`. Whatever it leaves running is ended after the test."""
    if not BINARY.is_file():
        pytest.fail(f"there is no {BINARY}; run scripts/build, or set OARLOCK", pytrace=False)
    command = Oarlock(tmp_path)
    yield command
    command.close()


@pytest.fixture
def job(tmp_path):
    """A small DeepFM job of 18 steps on train.csv."""
    return write_job(tmp_path)
