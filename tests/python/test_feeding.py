"""Packing batches of the twelve input types."""

import numpy as np
import pytest
from oarlock import input_types as t
from oarlock.errors import InputError
from oarlock.feeding import Feeder, pack

# Three elements of each kind, then their values, ids and row offsets.
KINDS = {
    "dense_vector": (2, [[1, 2], [3, 4], [5, 6.5]], [[1, 2], [3, 4], [5, 6.5]], [], []),
    "integer_value": (9, [7, 0, 8], [], [7, 0, 8], []),
    "sparse_binary_vector": (9, [[4, 1, 4], [], [2]], [], [4, 1, 4, 2], [[0, 3, 3, 4]]),
    "sparse_float_vector": (
        9,
        [[(4, 0.5), (1, -2)], [], [(2, 3)]],
        [0.5, -2, 3],
        [4, 1, 2],
        [[0, 2, 2, 3]],
    ),
}
NESTINGS = {
    "": (lambda a, b, c: [a, b, c], []),
    "_sequence": (lambda a, b, c: [[a, b], [], [c]], [[0, 2, 2, 3]]),
    "_sub_sequence": (lambda a, b, c: [[[a], [], [b]], [], [[c]]], [[0, 3, 3, 4], [0, 1, 1, 2, 3]]),
}


@pytest.mark.parametrize("by", ["rows", "columns"])
@pytest.mark.parametrize("suffix", NESTINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_type(kind, suffix, by):
    dim, elements, values, ids, offsets = KINDS[kind]
    nest, starts = NESTINGS[suffix]
    column = nest(*elements)
    feed = getattr(Feeder({"x": getattr(t, kind + suffix)(dim)}), by)
    packed = feed([(sample,) for sample in column] if by == "rows" else [column])["x"]
    assert packed.samples == 3
    assert (packed.values.dtype, packed.values.tolist()) == (np.float32, values)
    assert (packed.ids.dtype, packed.ids.tolist()) == (np.uint64, ids)
    assert [level.tolist() for level in packed.starts] == starts + offsets
    assert all(level.dtype == np.uint32 for level in packed.starts)

    empty = feed([] if by == "rows" else [[]])["x"]
    assert (empty.samples, empty.values.size, empty.ids.size) == (0, 0, 0)
    assert [level.tolist() for level in empty.starts] == [[0]] * len(packed.starts)


def test_start_positions_count_elements():
    nested = pack("x", t.integer_value_sub_sequence(7), [[[1, 2], [3]], [[4, 5, 6]]])
    assert nested.sequence_starts.tolist() == [0, 3, 6]
    assert nested.sub_sequence_starts.tolist() == [0, 2, 3, 6]
    flat = pack("x", t.integer_value_sequence(10), [np.array([7, 8, 9]), np.array([5])])
    assert (flat.sequence_starts.tolist(), flat.sub_sequence_starts) == ([0, 3, 4], None)


def test_arrays():
    images = np.arange(24, dtype=np.float32).reshape(2, 3, 2, 2)
    packed = pack("x", t.dense_vector(12), images)
    assert np.shares_memory(packed.values, images) and packed.values.shape == (2, 12)
    assert pack("x", t.dense_vector(12), packed) is packed
    assert pack("x", t.dense_vector_sequence(4), images).starts[0].tolist() == [0, 3, 6]
    turned = pack("x", t.dense_vector(2), np.arange(4).reshape(2, 2).T).values
    assert turned.flags.c_contiguous and turned.tolist() == [[0, 2], [1, 3]]
    assert pack("x", t.dense_vector(1), [1, [2]]).values.tolist() == [[1], [2]]
    for column in ([[1], [2]], np.array([[1], [2]], np.uint8), np.array([1, 2], ">i4")):
        assert pack("x", t.integer_value(3), column).ids.tolist() == [1, 2]


def test_64_bit_ids_stay_exact():
    ids = [2**64 - 1, 2**53 + 1, 0]
    for column in (ids, [-1, *ids[1:]], np.array(ids, np.uint64), np.array([-1, *ids[1:]])):
        assert pack("x", t.integer_value(), column).ids.tolist() == ids
    mixed = [np.array(ids[:1], np.uint64), np.array([]), np.array(ids[1:])]
    assert pack("x", t.sparse_binary_vector(), mixed).ids.tolist() == ids
    assert pack("x", t.sparse_float_vector(), [[(i, 0.5) for i in ids]]).ids.tolist() == ids


@pytest.mark.parametrize(
    ("type", "column", "row", "reason"),
    [
        (t.dense_vector(2), [[1, 2], [3]], 1, "expected 2 numbers, got a list of 1"),
        (t.dense_vector(2), np.zeros((2, 3)), 0, "a list of 3"),
        (t.dense_vector(2), [[1, 2], ["3", "4"]], 1, "expected 2 numbers"),
        (t.dense_vector(2), [[1, 2], [3, None]], 1, "None"),
        (t.dense_vector(2), [[1, 2], [3, 1e39]], 1, "not finite"),
        (t.dense_vector(1), np.array([0, 1, np.nan]), 2, "not finite"),
        (t.dense_vector(1), np.ma.array([0, 1], mask=[0, 1]), 1, "None"),
        (t.dense_vector(6), [np.ones((2, 3)), np.ones((3, 2))], 1, "differs"),
        (t.dense_vector_sequence(1), [[1, 2], [], ["a"]], 2, "'a'"),
        (t.integer_value(3), [0, 3], 1, "index 3 is outside 0 to 2"),
        (t.integer_value(3), np.array([0, -1], np.int8), 1, "index -1"),
        (t.integer_value(3), [0, 1.0], 1, "integer"),
        (t.integer_value(3), [0, True], 1, "integer"),
        (t.integer_value(3), np.zeros(2), 0, "integer"),
        (t.integer_value(3), [0, [1, 2]], 1, "integer"),
        (t.integer_value(), [0, 2**64], 1, "64 bits"),
        (t.integer_value_sequence(3), [[0], 1], 1, "expected a list"),
        (t.sparse_binary_vector(3), [[0], "12"], 1, "expected a list"),
        (t.sparse_binary_vector_sub_sequence(3), [[[[0, 1], []]], [], [[], [[5]]]], 2, "index 5"),
        (t.sparse_float_vector(3), [[(0, 1)], [1, 2]], 1, "pair"),
        (t.sparse_float_vector(3), [[(0, 1)], [(1, np.inf)]], 1, "not finite"),
        (t.sparse_float_vector(3), [[(0, 1)], [(1, [2])]], 1, "a number"),
    ],
)
def test_errors_name_the_input_and_row(type, column, row, reason):
    with pytest.raises(InputError, match=f"input 'x', row {row}: .*{reason}"):
        pack("x", type, column)


@pytest.mark.parametrize("dim", [0, -1, 1.5, True, "3", None, 2**63])
def test_bad_dim(dim):
    with pytest.raises(InputError, match="dim must be"):
        t.dense_vector(dim)


INPUTS = [(name, t.integer_value()) for name in ("left", "right", "label")]


@pytest.mark.parametrize(
    ("feeding", "expected"),
    [
        (None, [("left", 5), ("right", 6), ("label", 7)]),
        (["label", "left"], [("left", 6), ("label", 5)]),
        ({"label": 2, "left": 2}, [("left", 7), ("label", 7)]),
    ],
)
def test_feeding_map(feeding, expected):
    feeder = Feeder(INPUTS, feeding)
    for fed in (feeder.rows([(5, 6, 7, "x")]), feeder.columns([[5], [6], [7], None])):
        assert [(name, packed.ids[0]) for name, packed in fed.items()] == expected


def test_feeder_errors():
    with pytest.raises(InputError, match="did you mean 'label'"):
        Feeder(INPUTS, {"labl": 0})
    with pytest.raises(InputError, match="position of 'label'"):
        Feeder(INPUTS, {"label": -1})
    with pytest.raises(InputError, match="input 'label', row 1"):
        Feeder(INPUTS).rows([(1, 2, 3), (1, 2)])
    with pytest.raises(InputError, match="'right' has 2 rows, but input 'left' has 1"):
        Feeder(INPUTS).columns([[1], [1, 2], [1]])
    with pytest.raises(InputError, match="number of columns is 2"):
        Feeder(INPUTS).columns([[1], [1]])
