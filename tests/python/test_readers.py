"""Readers and data sets."""

import gzip
import struct

import numpy as np
import pytest
from oarlock.datasets import housing, read_idx
from oarlock.errors import InputError
from oarlock.readers import batch, shuffle


def numbers():
    return range(25)


def test_shuffle_keeps_samples_in_their_block():
    order = list(shuffle(numbers, 10)())
    assert order != list(numbers())
    assert [n for at in (0, 10, 20) for n in sorted(order[at : at + 10])] == list(numbers())


def test_passes_differ_and_depend_only_on_the_seed():
    reader, again = shuffle(numbers, 25, seed=3), shuffle(numbers, 25, seed=3)
    first, second = list(reader()), list(reader())
    assert first != second and first != list(shuffle(numbers, 25, seed=4)())
    assert next(again()) == first[0]
    assert list(again()) == second


def test_batch():
    assert list(batch(lambda: range(5), 2)()) == [[0, 1], [2, 3], [4]]
    assert list(batch(lambda: range(5), 2, drop_last=True)()) == [[0, 1], [2, 3]]
    assert list(batch(list, 2)()) == []


@pytest.mark.parametrize("decorator", [shuffle, batch])
def test_bad_arguments(decorator):
    with pytest.raises(InputError, match="positive integer"):
        decorator(numbers, 0)
    with pytest.raises(InputError, match="a reader is a function"):
        decorator([1, 2], 1)


def test_housing(shared_data):
    train, test = (list(reader()) for reader in housing(shared_data / "housing/housing.data"))
    assert (len(train), len(test)) == (404, 102)
    for (x, y), first, price in (
        (train[0], [-0.02146321, 0.03767327, -0.28552309], 24.0),
        (test[0], [0.44524395, -0.14232673, 0.34131295], 8.5),
    ):
        assert (x.shape, x.dtype, y.tolist()) == ((13,), np.float64, [price])
        np.testing.assert_allclose(x[:3], first, atol=1e-8)


def test_housing_text(tmp_path):
    path = tmp_path / "housing.data"
    path.write_bytes(
        ("\ufeff" + "".join("7 " + f"{n}\t" * 13 + "\r\n\r\n" for n in range(5))).encode()
    )
    [(x, y)] = housing(path)[1]()
    assert (x.tolist(), y.tolist()) == ([0] + [2.5 / 3] * 12, [4])
    for line in ("1 " * 13, "1 " * 13 + "nan", "1 " * 13 + "2,5"):
        path.write_text("1 " * 14 + "\n" + line)
        with pytest.raises(InputError, match="line 2"):
            housing(path)


@pytest.mark.parametrize("name", ["a.idx", "a.idx.gz"])
@pytest.mark.parametrize(
    ("code", "kind"), [(8, "B"), (9, "b"), (11, "h"), (12, "i"), (13, "f"), (14, "d")]
)
def test_idx(tmp_path, name, code, kind):
    data = struct.pack(f">HBBII6{kind}", 0, code, 2, 2, 3, *range(6))
    encode = gzip.compress if name.endswith(".gz") else bytes
    path = tmp_path / name
    path.write_bytes(encode(data))
    array = read_idx(path)
    assert (array.dtype, array.tolist()) == (np.dtype(kind), [[0, 1, 2], [3, 4, 5]])
    for bad in (encode(data)[:-1], encode(data + b"\0"), encode(data[:6]), encode(b"text"), b""):
        path.write_bytes(bad)
        with pytest.raises(InputError, match=name):
            read_idx(path)
