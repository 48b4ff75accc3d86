import pytest

pytest.register_assert_rewrite("harness", "spread")

from generated import write_job  # noqa: E402
from harness import BINARY, Oarlock  # noqa: E402
from namespaces import Network, why_no_namespaces  # noqa: E402
from stored import PrivateHosts  # noqa: E402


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


@pytest.fixture
def network(tmp_path):
    """Makes hosts that can reach each other, and nothing else."""
    if reason := why_no_namespaces():
        pytest.skip(f"cannot make network namespaces: {reason}")
    made = Network(tmp_path)
    yield made
    made.close()


@pytest.fixture
def private_hosts(network, bucket, tmp_path):
    made = PrivateHosts(network, bucket.store, tmp_path)
    yield made
    made.close()
