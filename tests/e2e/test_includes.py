"""The check of includes that scripts/lint runs."""

import shutil
import subprocess
import sys

import pytest
from harness import CHECKOUT


@pytest.mark.parametrize(
    ("name", "header", "fault"),
    [
        ("pserver/shard/new.cc", "pserver/store/store.h", ""),
        ("pserver/store/new.cc", "pserver/shard/shard.h", "does not come before it"),
        ("serving/new.h", "launch/run/setup.h", "does not come before it"),
        ("worker/node/new.cc", "pserver/shard/shard.h", "another role"),
        ("launch/coordinator/new.cc", "worker/node/worker.h", "another role"),
        ("worker/new.cc", "common/core/ids.h", "lies in no part"),
    ],
)
def test_an_include_must_point_to_an_earlier_part(tmp_path, name, header, fault):
    shutil.copy(CHECKOUT / "CMakeLists.txt", tmp_path)
    for top in ("common", "pserver", "worker", "serving", "launch"):
        shutil.copytree(CHECKOUT / top, tmp_path / top)
    (tmp_path / name).write_text(f'#include "{header}"\n')
    check = [sys.executable, CHECKOUT / "scripts/check_includes.py", tmp_path]
    done = subprocess.run(check, capture_output=True, text=True)
    assert done.returncode == bool(fault), done.stderr
    assert fault in done.stderr
