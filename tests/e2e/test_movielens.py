"""The MovieLens examples. Their data may not be passed on, so OARLOCK_MOVIELENS names a copy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import CHECKOUT, overrides

EXAMPLES = CHECKOUT / "examples"


def test_the_examples_reach_their_figures(oarlock, tmp_path):
    if "OARLOCK_MOVIELENS" not in os.environ:
        pytest.skip("OARLOCK_MOVIELENS does not name an unpacked ml-100k")
    folder = Path(os.environ["OARLOCK_MOVIELENS"]).resolve()

    def rmse(name, train, valid):
        files = overrides({"data.train": str(train), "data.valid": str(valid)})
        figure = oarlock.train(EXAMPLES / f"{name}.toml", name, *files)["valid"]["rmse"]
        print(f"{name}: RMSE {figure:.4f}")
        return figure

    assert rmse("movielens", folder / "u1.base", folder / "u1.test") <= 0.955
    script = EXAMPLES / "python/movielens_genres.py"
    subprocess.run([sys.executable, script, folder, "--out", tmp_path], check=True)
    assert rmse("movielens_genres", "u1.base.csv", "u1.test.csv") <= 0.955
    assert "1,1,Animation|Children's|Comedy,5\n" in (tmp_path / "u1.base.csv").read_text()
    tables = oarlock.json("inspect", "movielens_genres")["tables"]
    assert {"name": "genres", "rows": 19, "dim": 16} in tables
