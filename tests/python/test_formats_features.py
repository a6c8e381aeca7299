"""`features=` on Examples: dtypes, shapes, kinds and defaults."""

import ml_dtypes
import numpy as np
import pytest

import warmset
from support.records import example, plain, tfrecord, write, write_examples

ABSENT = object()


@pytest.fixture
def load(tmp_path):
    """Loads the column `v` from one value for each row."""

    def load(values, form):
        rows = [{"id": 0} | ({} if value is ABSENT else {"v": value}) for value in values]
        return warmset.load(write_examples(tmp_path / "a.tfrec", rows), features={"v": form})["v"]

    return load


def test_a_list_is_reshaped_and_narrowed(load):
    column = load([list(range(6)), list(range(6, 12))], ("uint8", (2, 3)))
    np.testing.assert_array_equal(column, np.arange(12, dtype="u1").reshape(2, 2, 3), strict=True)


def test_raw_bytes_are_viewed_as_an_array(load):
    array = np.arange(24, dtype="float16").reshape(2, 4, 3)
    rows = [row.tobytes() for row in array]
    np.testing.assert_array_equal(load(rows, ("float16", (4, 3))), array, strict=True)
    np.testing.assert_array_equal(load(rows, "float16"), array.reshape(2, 12), strict=True)


@pytest.mark.parametrize(
    ("values", "form", "expected"),
    [
        ([[1, 2, 3, 4], [], [5, 6]], (None, 2), [[[1, 2], [3, 4]], [], [[5, 6]]]),
        ([[1, 2, 3, 4], ABSENT], (2, None), [[[1, 2], [3, 4]], [[], []]]),
        ([1, 2], "ragged", [[1], [2]]),
        ([1, 2], ("int64", (1,)), [[1], [2]]),
        ([[1, 2], [3, 4]], "fixed", [[1, 2], [3, 4]]),
        ([b"a", "é".encode()], "text", ["a", "é"]),
        ([[b"a", b"b"]], ("text", (2,)), [["a", "b"]]),
        ([1.0, 0.0], "bool", [True, False]),
        ([ABSENT, None, [], 4], ("int32", (), -1), [-1, -1, -1, 4]),
        ([ABSENT, 0.5], {"default": 2}, [2.0, 0.5]),
        ([ABSENT, [3, 4]], ("int8", (2,), 9), [[9, 9], [3, 4]]),
        ([ABSENT, [3, 4]], ("int8", (2,), [1, 2]), [[1, 2], [3, 4]]),
        ([[], ABSENT, [3, 4]], ("int8", (None,), [7]), [[], [7], [3, 4]]),
        ([ABSENT, ABSENT], {"default": 1.5}, [1.5, 1.5]),
        ([b"a", ABSENT], ("text", (), "none"), ["a", "none"]),
        ([ABSENT, 1.0], ("float16", (), -np.inf), [-np.inf, 1.0]),
    ],
)
def test_shapes_kinds_and_defaults(load, values, form, expected):
    assert plain(load(values, form)) == expected


@pytest.mark.parametrize(
    ("values", "form", "cause"),
    [
        ([1, 256], "uint8", "record 1 .*256 does not fit in uint8"),
        ([-1], "uint64", "-1 does not fit in uint64"),
        ([2], "bool", "2 does not fit in bool"),
        ([1.5], "int32", "1.5 does not fit in int32"),
        ([float("nan")], "int64", "nan does not fit"),
        ([[1, 2, 3]], (2, 2), r"3 values, which do not make the shape \(2, 2\)"),
        ([[1, 2, 3]], (None, 2), r"shape \(None, 2\)"),
        ([[1, 2], [3]], "fixed", r"record 1 .*shape \(2,\)"),
        ([1, ABSENT], ("int64", ()), "record 1 .*Give it a default"),
        ([ABSENT], ("int64", ()), "Give it a default"),
        ([b"abc"], "int16", "3 bytes are not a whole number of int16"),
        ([b"\xff"], "text", "not UTF-8"),
        ([1], "text", "cannot be read as text"),
        ([ABSENT], ("int8", (), 300), "300 does not fit"),
        ([ABSENT], ("int8", (), "many"), "default is not of its dtype"),
    ],
)
def test_what_does_not_fit_is_refused(load, values, form, cause):
    with pytest.raises(warmset.Error, match=cause) as caught:
        load(values, form)
    assert "a.tfrec" in str(caught.value)
    assert '"v"' in str(caught.value)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_floats_round_as_numpy_rounds_them(load, dtype):
    # Every exponent, with fractions on and beside each kind of tie.
    ties = (np.array([1, 3]) << np.arange(12, 23)[:, None]).ravel()
    fractions = np.concatenate([ties - 1, ties, ties + 1, [0, 0x7FF000, 0x7FEFFF, -1]]) & 0x7FFFFF
    values = (np.arange(512)[:, None] << 23 | fractions).astype("u4").view("f4").ravel()
    values = np.append(values[~np.isnan(values)], np.float32("nan"))
    with np.errstate(over="ignore"):
        assert load([values.tolist()], dtype).tobytes() == values.astype(dtype).tobytes()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_integers_round_as_numpy_rounds_them(load, dtype):
    values = np.array([0, -2049, 2051, 65519, 65520, 2**24 + 1, 2**60 + 2**36 + 1, -(2**63)])
    with np.errstate(over="ignore"):
        assert load([values.tolist()], dtype).tobytes() == values.astype(dtype).tobytes()


def test_a_default_fills_a_shard_that_lacks_the_feature(tmp_path):
    write_examples(tmp_path / "1.tfrec", [{"id": 0}, {"id": 1}])
    write_examples(tmp_path / "2.tfrec", [{"id": 2, "w": 0.5}])
    column = warmset.load(tmp_path, features={"w": ("float32", (), 1)})["w"]
    np.testing.assert_array_equal(column, np.float32([1, 1, 0.5]), strict=True)


def test_a_feature_list_is_described_step_by_step(tmp_path):
    rows = [example({}, {"s": [None, [1, 2]]}), example({}, {"s": [[3, 4]]})]
    path = write(tmp_path / "a.tfrec", tfrecord(rows))
    column = warmset.load(path, features={"s": ("uint8", (2, 1), 9)})["s"]
    assert plain(column) == [[[[9], [9]], [[1], [2]]], [[[3], [4]]]]
    assert column.values.dtype == np.uint8


def test_features_are_refused_where_they_would_do_nothing(tmp_path):
    path = write_examples(tmp_path / "a.tfrec", [{"v": 1}])
    with pytest.raises(warmset.UsageError, match="kept whole"):
        warmset.load(path, format="tfrecord", features={"v": "int8"})
    with pytest.raises(warmset.UsageError, match='"text" and "binary"'):
        warmset.load(write(tmp_path / "a.txt", b"1\n"), features={"text": "int8"})
