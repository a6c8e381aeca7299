"""Other libraries read a dataset through the Arrow C stream interface."""

import datetime
import gc
import weakref

import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest

import warmset
from support.counted import counted


def table_of(dataset):
    table = pa.table(dataset)
    table.validate(full=True)
    return table


@pytest.fixture
def mixed():
    return counted(
        11,
        image=np.arange(66, dtype=np.float16).reshape(11, 3, 2),
        even=np.arange(11) % 2 == 0,
        word=["é" * i for i in range(11)],
        blob=[b"\0" * i for i in range(11)],
        tokens=[np.arange(i, dtype=np.int32) for i in range(11)],
        flags=[np.arange(i) % 3 == 0 for i in range(11)],
        words=[["a" * i] * (i % 3) for i in range(11)],
    )


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
def test_every_kind_of_column_arrives_from_datasets_subsets_and_joins(
    mixed, monkeypatch, chunk_bytes
):
    monkeypatch.setattr("warmset.adapters.arrow._COPIED_BYTES", chunk_bytes)
    subset = mixed.select([9, 0, 9, 4]).assign(fold=np.arange(4))
    for dataset in mixed, subset, warmset.concat([mixed, mixed]), mixed.select([]):
        expected = {name: dataset.to_numpy(name).tolist() for name in dataset.columns}
        assert table_of(dataset).to_pydict() == expected


def test_columns_that_lie_as_arrow_wants_them_are_not_copied(mixed):
    table = table_of(warmset.concat([mixed, mixed]))
    stored = {"id": mixed["id"], "image": mixed["image"]}
    stored |= {name: mixed[name].values for name in ("word", "blob", "tokens")}
    for name, array in stored.items():
        addresses = [chunk.buffers()[-1].address for chunk in table[name].chunks]
        assert addresses == [array.ctypes.data] * 2


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.array([1.5, -2], ml_dtypes.bfloat16), [1.5, -2]),
        (np.array([1 + 2j], np.complex64), [{"real": 1, "imag": 2}]),
        (np.array([2**64 - 1], np.uint64), [2**64 - 1]),
        (np.array(["é", ""]), ["é", ""]),
        (np.array([b"a\0b", b"c"]), [b"a\0b", b"c"]),
        (np.array(["2020-02-03", "NaT"], "M8[D]"), [datetime.date(2020, 2, 3), None]),
        (np.array(["NaT", "2020-02-03T04"], "M8[h]"), [None, datetime.datetime(2020, 2, 3, 4)]),
        (np.array([5], "m8[ms]"), [datetime.timedelta(milliseconds=5)]),
    ],
    ids=lambda value: str(getattr(value, "dtype", "")),
)
def test_types_that_arrow_lacks_keep_their_values(values, expected):
    assert table_of(warmset.put("odd", {"x": values}))["x"].to_pylist() == expected


def test_a_type_with_no_counterpart_is_refused_by_name():
    with pytest.raises(warmset.UsageError, match=r"'fine' is .*Arrow has no type"):
        pa.table(counted(1).assign(fine=np.array([1], "M8[ps]")))


def test_windows_that_overlap_are_exported_as_rows():
    windows = warmset.put("text", {"t": np.arange(5)}).windows("t", 3, stride=1)
    assert table_of(windows)["t"].to_pylist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]


def test_a_table_keeps_the_memory_for_as_long_as_it_lives():
    dataset = counted(1000)
    mapping = weakref.ref(dataset._table.sources["id"].whole)
    table = pa.table(dataset)
    dataset.__arrow_c_stream__()  # which no one takes
    dataset.close()
    warmset.stop()
    gc.collect()
    assert table["id"].to_pylist() == list(range(1000))
    del table
    gc.collect()
    assert mapping() is None


def test_a_failure_in_mid_stream_reaches_the_reader(monkeypatch):
    def fail(*_):
        raise MemoryError("no room for rows")

    monkeypatch.setattr("warmset.adapters.arrow._slice", fail)
    with pytest.raises(OSError, match="no room for rows"):
        pa.table(counted(3))


@pytest.mark.frameworks
def test_polars_and_duckdb_query_the_cache(mixed):
    import duckdb
    import polars

    frame = polars.DataFrame(mixed.select(columns=["id", "even", "word", "tokens"]))
    assert frame.filter("even")["id"].sum() == 30
    assert frame["tokens"][3].to_list() == [0, 1, 2]
    events = mixed.select(range(1, 11), columns=["id", "even", "word"])  # noqa: F841
    query = "select sum(id), max(length(word)) from events where not even"
    assert duckdb.sql(query).fetchall() == [(25, 9)]
