"""Installing as users do: the wheel that scripts/test builds, a git URL, and the C++ library."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FASHION = Path("/usr/share/datasets/fashion-mnist")
# What every manylinux system has.
SYSTEM = re.compile(r"(linux-vdso|ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|z))\.so")

pytestmark = pytest.mark.slow

STEP = """
import oarlock as ol
program = ol.Program()
x = program.input("x", ol.dense_vector(300))
program.minimize(ol.mean(ol.fc(x, 300) ** 2), ol.SGD())
executor = ol.Executor(program)
executor.run({"x": [[1] * 300] * 300})
print(executor.parameters["fc_0.b_0"].tobytes().hex())
"""


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_a_clean_environment_gets_the_module_and_the_command(run, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    (wanted,) = ROOT.glob("dist/oarlock-*.whl") if source == "wheel" else [f"git+{ROOT.as_uri()}"]
    run(sys.executable, "-m", "venv", "clean")
    tools = tmp_path / "clean/bin"
    run(tools / "pip", "install", wanted)

    bare = {"env": {"PATH": str(tools)}}
    where = run("python", "-c", "import oarlock; print(oarlock.__path__[0])", **bare).stdout
    package = Path(where.strip())
    assert package.is_relative_to(tmp_path)
    assert (package / "py.typed").exists()
    assert (package / "lib/licenses/libzmq5.txt").exists() or not Path("/usr/bin/dpkg").exists()
    (description,) = package.parent.glob("oarlock-*.dist-info/WHEEL")
    assert re.search(r"^Tag: .*-manylinux_", description.read_text(), re.MULTILINE)
    private = package.resolve().with_name("oarlock.libs")
    assert not [path for path in private.iterdir() if re.match("lib(cu|nccl|nv)", path.name)]
    if "VERSION_CODENAME=bookworm" in Path("/etc/os-release").read_text():
        assert "manylinux_2_35" in description.read_text()  # Which Ubuntu 22.04 takes.
        assert (package / "lib/licenses/libarchive.txt").exists()
    for binary in (*package.glob("_core*.so"), package / "bin/oarlock"):
        for name, path in re.findall(r"(\S+) => (\S+)", run("ldd", binary).stdout):
            if not SYSTEM.match(name):
                assert Path(path).resolve().parent == private, (name, path)
                assert re.search(r"-[0-9a-f]{8}\.", name)

    job = ROOT / "examples/fashion_mnist.toml", "--set", "train.epochs=1"
    done = run(
        "oarlock", "train", *job, "--out", "a", "--workers", 2, "--servers", 2, "--json", **bare
    )
    assert json.loads(done.stdout)["valid"]["accuracy"] > 0.8
    launched = run("oarlock", "launch", "--out", "b", "--", "python", "-c", STEP, **bare)
    assert launched.stdout == run("python", "-c", STEP, **bare).stdout


@pytest.mark.parametrize("library", ["libkrb5.so.3", "libzmq.so.5"])
def test_another_package_keeps_its_own_copy_of_a_library(run, tmp_path, library):
    """The loader takes any library that it has loaded under the wanted name, wherever that lies."""
    shared = "cc", "-shared", "-fPIC", "-xc", "-"
    run(*shared, f"-Wl,-soname,{library}", "-o", library, input="int only_theirs() { return 7; }")
    source = "int only_theirs(); int call() { return only_theirs(); }"
    run(*shared, "-xnone", library, "-Wl,-rpath,$ORIGIN", "-o", "theirs.so", input=source)
    theirs = "import ctypes\nassert ctypes.CDLL('./theirs.so').call() == 7\n"
    assert run(sys.executable, "-c", STEP + theirs).stdout == (
        run(sys.executable, "-c", theirs + STEP).stdout
    )


def test_a_missing_library_is_named_with_its_package(run, tmp_path):
    without = {**os.environ, "CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_spdlog=ON"}
    build = f"--config-settings=build-dir={tmp_path / 'build'}"
    done = run(
        sys.executable, "-m", "pip", "wheel", "--no-deps", build, ROOT, status=1, env=without
    )
    assert re.search(r"apt-get\s+install\s+libspdlog-dev", done.stdout + done.stderr)


def test_it_shares_a_process_with_pytorch_in_either_order(run):
    pytest.importorskip("torch")
    theirs = """
import torch
torch.set_num_threads(2)
assert (torch.ones(300, 300) @ torch.ones(300, 300)).mean() == 300
"""
    threads_kept = "assert torch.get_num_threads() == 2\n"
    alone = run(sys.executable, "-c", STEP).stdout
    assert run(sys.executable, "-c", theirs + STEP + threads_kept).stdout == alone
    assert run(sys.executable, "-c", STEP + theirs + STEP + threads_kept).stdout == 2 * alone


def test_the_wide_network_links_the_installed_library(run, tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", tmp_path / "prefix")
    prefix = f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}"
    run("cmake", "-G", "Ninja", "-S", ROOT / "examples/wide", "-B", "wide", prefix)
    run("cmake", "--build", "wide")
    files = FASHION / "t10k-images-idx3-ubyte.gz", FASHION / "t10k-labels-idx1-ubyte.gz"
    *steps, accuracy, verdict = run("wide/wide", *files, "model", 20).stdout.splitlines()
    assert float(steps[-1].split()[-1]) < float(steps[0].split()[-1]) / 2
    assert float(accuracy.split()[-1]) > 0.55
    assert verdict.endswith("the same bits")
    (serving,) = tmp_path.glob("prefix/**/liboarlock-serving.so")
    assert "zmq" not in run("ldd", serving).stdout
    symbols = run("nm", "--demangle", serving).stdout
    assert "oarlock::Model::predict" in symbols
    assert "Coordinator" not in symbols
    inspected = json.loads(run("prefix/bin/oarlock", "inspect", "model", "--json").stdout)
    assert inspected["tensors"][4]["shape"] == [4024, 4048]
    assert json.loads((tmp_path / "model/graph.json").read_text())["seed"] == 1234


@pytest.mark.skipif(
    not (ROOT / "build/lib/liboarlock_cuda.so").exists(), reason="the CUDA plug-in was not built"
)
def test_the_installed_command_and_library_find_the_cuda_plugin(run, tmp_path):
    run("cmake", "--install", ROOT / "build", "--prefix", "prefix")
    (library,) = tmp_path.glob("prefix/**/liboarlock.so")
    (tmp_path / "main.cc").write_text("""
#include <oarlock/oarlock.h>
#include <cstdio>
int main() try {
  oarlock::Session(oarlock::Program(), {.device = "cuda"});
} catch (const std::exception& error) {
  std::puts(error.what());
}
""")
    headers = "-Iprefix/include", "-Iprefix/include/oarlock"
    run("c++", "-std=c++20", *headers, "main.cc", library, "-lfmt", f"-Wl,-rpath,{library.parent}")
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    assert "cannot use a GPU" in run("./a.out", env=hidden).stdout
    train = "train", ROOT / "examples/fashion_mnist.toml", "--out", "run", "--device", "cuda"
    assert "cannot use a GPU" in run("prefix/bin/oarlock", *train, status=1, env=hidden).stderr
