"""The parameter mapping and Paddle's file formats."""

import gzip
import io
import json
import math
import struct
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
from oarlock.errors import InputError
from oarlock.parameters import Parameters


@pytest.fixture
def sample():
    cube = np.arange(24).reshape(2, 3, 4)
    return Parameters({"w": [[1, 2], [3, np.nan]], "b": [5, 6], "gru/" + "é" * 70: cube, "s": 7})


def tar_bytes(parameters):
    stream = io.BytesIO()
    parameters.to_tar(SimpleNamespace(write=stream.write))
    return stream.getvalue()


def archive(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return io.BytesIO(stream.getvalue())


def record(values, code=5, lod=bytes(8), legacy=False):
    tensor = struct.pack("<i4B", 4, 0x08, code, 0x10, 2) + values
    return bytes(4) + (tensor + lod if legacy else lod + bytes(4) + tensor)


PAIR = struct.pack("<2f", 1, 2)


def test_mapping(sample):
    sample["b"][0] = 0
    assert sample.get("b").tolist() == [5, 6] and sample["b"].dtype == np.float32
    assert sample.shape("w") == (2, 2) and sample.get("none", 1) == 1
    assert sample == Parameters(sample) and sample != {**sample, "b": [5, 7]}
    for bad in ([[5, 6]], ["5", "6"], [1, 1e39], [1, [2]]):
        with pytest.raises(InputError, match="parameter 'b'"):
            sample["b"] = bad
    with pytest.raises(KeyError, match="nearest is 'w'"):
        sample.get("w0")
    del sample["w"]
    assert sample.names()[0] == "b"


def test_fixed_subclass():
    class Fixed(Parameters):
        _fixed = True

        def _names(self):
            return ["w"]

        def _read(self, name):
            raise AssertionError("values were read")

    fixed = Fixed()
    assert "w" in fixed and list(fixed.keys()) == ["w"] and len(fixed) == 1
    with pytest.raises(KeyError):
        fixed["new"] = 1
    with pytest.raises(InputError, match="cannot be deleted"):
        del fixed["w"]


@pytest.mark.parametrize("name", ["p.tar", "p.tar.gz"])
def test_tar_round_trip(sample, tmp_path, name):
    sample.to_tar(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    assert (gzip.decompress(data) if name.endswith("gz") else data) == tar_bytes(sample)
    for source in (tmp_path / name, SimpleNamespace(read=io.BytesIO(data).read)):
        loaded = Parameters.from_tar(source)
        assert loaded == sample and loaded.names() == sample.names()
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_tar_members():
    config = {"w.protobuf": b"\x0a\x01w\x10\x02", "README": b"hello"}
    good = struct.pack("<IIQ", 0, 4, 2) + PAIR
    assert Parameters.from_tar(archive({**config, "w": good})) == {"w": [[1, 2]]}
    headers = [(1, 4, 2), (0, 8, 2), (0, 4, 2**60)]
    for bad in [good[:-1], good + PAIR, b"", *(struct.pack("<IIQ", *h) + PAIR for h in headers)]:
        with pytest.raises(InputError, match="member 'w'"):
            Parameters.from_tar(archive({**config, "w": bad}))
    with pytest.raises(InputError, match="no member 'w'"):
        Parameters.from_tar(archive(config))


def test_cut_or_damaged_tar():
    parameters = Parameters({"a": [1], "b": [2]})
    data = tar_bytes(parameters)[:4096]
    assert Parameters.from_tar(io.BytesIO(data)) == parameters
    zipped = gzip.compress(data)
    cuts = [data[:size] for size in range(0, 4096, 64) if size != 2048]
    for bad in [*cuts, data[:2048] + b"x" + data[2049:], zipped[:-4], zipped[:-8] + bytes(8)]:
        with pytest.raises(InputError, match="the archive"):
            Parameters.from_tar(io.BytesIO(bad))


def test_init_from(tmp_path):
    source = Parameters({"b": [[1, 2]], "v": [3], "w": [[4], [5]], "other": 6})
    source.to_tar(tmp_path / "p.tar")
    source.to_fluid(tmp_path / "p")
    for method, path in (("init_from_tar", "p.tar"), ("init_from_fluid", "p")):
        before = {"b": [0, 0], "v": [[0]], "w": [0, 0], "own": 0}
        target = Parameters(before)
        with pytest.raises(InputError, match="'w' has shape"):
            getattr(target, method)(tmp_path / path)
        assert target == before
        assert getattr(target, method)(tmp_path / path, exclude_params=["w"]) == ["b", "v"]
        assert target == {**before, "b": [1, 2], "v": [[3]]}


def test_fluid_round_trip(sample, tmp_path):
    folder = tmp_path / "model"
    sample.to_fluid(folder)
    (folder / "__model__").write_bytes(b"(dp0\n")
    (folder / ".gitkeep").touch()
    assert Parameters.from_fluid(folder) == sample
    assert Parameters.from_fluid(folder, names=["b"]) == {"b": [5, 6]}
    for top in ("model", "."):
        with tarfile.open(tmp_path / "model.tgz", "w:gz") as tar:
            tar.add(folder, top)
        assert Parameters.from_fluid(tmp_path / "model.tgz") == sample


@pytest.mark.parametrize("name", ["../out", "a/../../out", "a//b", "good/b", "{}/out"])
def test_fluid_refuses_names(tmp_path, name):
    with pytest.raises(InputError):
        Parameters({"good": 1, name.format(tmp_path): 2}).to_fluid(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("lod", [bytes(8), struct.pack("<4Q", 1, 16, 0, 2)])
@pytest.mark.parametrize(
    ("code", "values"),
    [(5, PAIR), (3, struct.pack("<2q", 1, 2)), (4, b"\0\x3c\0\x40"), (22, b"\x80\x3f\0\x40")],
)
def test_records(tmp_path, legacy, lod, code, values):
    data = record(values, code, lod, legacy)
    (tmp_path / "w").write_bytes(data)
    assert Parameters.from_fluid(tmp_path) == {"w": [1, 2]}
    for bad in [data + b"\0", *(data[:size] for size in range(len(data)))]:
        (tmp_path / "w").write_bytes(bad)
        with pytest.raises(InputError, match=": w: "):
            Parameters.from_fluid(tmp_path)


def test_refused_records(tmp_path):
    for data, reason in (
        (record(PAIR * 2, code=23), "complex64"),
        (record(struct.pack("<2d", 1, 1e300), code=6), "too large"),
        (b"\1" + record(PAIR)[1:], "version 0"),
        (record(PAIR, lod=struct.pack("<2Q", 2**60, 2**60)), "LoD"),
    ):
        (tmp_path / "w").write_bytes(data)
        with pytest.raises(InputError, match=reason):
            Parameters.from_fluid(tmp_path)


def test_combined_file(tmp_path):
    path = tmp_path / "__params__"
    path.write_bytes(record(PAIR) + record(bytes(8)))
    for source in (path, tmp_path):
        assert Parameters.from_fluid(source, ["fc_2", "fc_10"]) == {"fc_10": [1, 2], "fc_2": [0, 0]}
    with pytest.raises(InputError, match="2 tensors, but there are 1 names"):
        Parameters.from_fluid(path, ["a"])
    with pytest.raises(InputError, match="pass names="):
        Parameters.from_fluid(path)
    (tmp_path / "__model__").write_bytes(b"(dp0\nS'program'\n.")
    with pytest.raises(InputError, match="pass names="):
        Parameters.from_fluid(path)


def test_paddle_files(shared_data, tmp_path):
    folder = shared_data / "paddle"
    for entry in json.loads((folder / "expected.json").read_text())["files"]:
        load = Parameters.from_tar if entry["format"] == "v2-tar" else Parameters.from_fluid
        loaded = load(folder / entry["file"])
        shapes = [(t["name"], tuple(t["shape"])) for t in entry["tensors"] or entry["persistables"]]
        assert [(name, loaded.shape(name)) for name in loaded] == shapes
        for tensor in entry["tensors"]:
            values = loaded[tensor["name"]].ravel().tolist()
            assert (values[:3], math.fsum(values)) == (tensor["first3"], tensor["sum"])

    Parameters.from_fluid(folder / "fit_a_line.inference.model").to_fluid(tmp_path)
    for original in (folder / "fit_a_line.inference.model").iterdir():
        assert (tmp_path / original.name).read_bytes() == original.read_bytes()


def test_fit_a_line_weights(shared_data):
    w2, b2 = Parameters.from_tar(shared_data / "paddle/fit_a_line.tar").values()
    b, w = Parameters.from_fluid(shared_data / "paddle/fit_a_line.fluid.tar").values()
    # These weights were trained on features that had been scaled by the statistics of all rows.
    x, y = np.hsplit(np.loadtxt(shared_data / "housing/housing.data"), [13])
    x = (x - x.mean(0)) / np.ptp(x, axis=0)
    for weight, bias, expected in ((w2, b2, [36.5843, 13.3257]), (w, b, [83.9350, 23.1420])):
        errors = [part.mean() for part in np.split((x @ weight + bias - y) ** 2, [404])]
        assert errors == pytest.approx(expected, abs=1e-4)
