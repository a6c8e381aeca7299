"""TFRecord framing, and Examples with no schema from the user."""

import gzip
import random
import zlib

import numpy as np
import pytest

import warmset
from support import records
from support.records import entry, example, feature, field, table, tfrecord, write, write_examples


def kinds(dataset):
    return {name: (column.kind, tuple(column.shape)) for name, column in dataset.columns.items()}


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_features_become_typed_columns_whatever_the_compression(tmp_path, pack):
    rows = [
        {"id": i, "x": [i + 0.5, 1.0], "name": b"n%d" % i, "tags": [b"t"] * i} for i in range(1, 5)
    ]
    dataset = warmset.load(write(tmp_path / "data", pack(tfrecord(map(example, rows)))))
    assert list(dataset.columns) == ["id", "name", "tags", "x"]
    assert table(dataset) == {name: [row[name] for row in rows] for name in rows[0]}
    assert (dataset["id"].dtype, dataset["x"].dtype) == (np.int64, np.float32)
    assert [kind for kind, _ in kinds(dataset).values()] == ["fixed", "binary", "ragged", "fixed"]


def test_a_feature_that_varies_or_is_missing_in_a_later_shard_is_ragged(tmp_path):
    write_examples(tmp_path / "1.tfrec", [{"a": [1, 2, 3]}, {"a": [4, 5, 6]}])
    write_examples(tmp_path / "2.tfrec", [{"a": []}, {"a": [7] * 5}, {"new": b"x"}])
    write_examples(tmp_path / "3.tfrec", [{"new": None}])
    assert table(warmset.load(tmp_path)) == {
        "a": [[1, 2, 3], [4, 5, 6], [], [7] * 5, [], []],
        "new": [[], [], [], [], [b"x"], []],
    }


def test_empty_lists_do_not_decide_a_dtype(tmp_path):
    write_examples(tmp_path / "1.tfrec", [{"a": None, "b": [], "id": 0}])
    write_examples(tmp_path / "2.tfrec", [{"a": [], "b": None}, {"a": b"x", "b": 0.5}])
    columns = table(warmset.load(tmp_path))
    assert (columns["a"], columns["b"]) == ([[], [], [b"x"]], [[], [], [0.5]])


def test_integers_of_every_width_survive_at_every_alignment(tmp_path):
    rng = random.Random(0)

    def value(bits):
        return rng.getrandbits(bits) - (2**63 if bits == 64 else 0)

    rows = [
        [value(rng.randint(1, top)) for _ in range(n)] for n in range(99) for top in (7, 21, 64)
    ]
    rows += [[-1] * 9000, [1] * 20000, [2**63 - 1, -(2**63)]]
    dataset = warmset.load(write_examples(tmp_path / "a.tfrec", [{"v": row} for row in rows]))
    assert table(dataset)["v"] == rows


def test_a_feature_that_changes_its_type_is_named_and_can_be_left_out(tmp_path):
    path = write_examples(tmp_path / "a.tfrec", [{"id": 0, "v": 1}, {"id": 1, "v": 1.5}])
    with pytest.raises(warmset.SchemaError, match=r'a.tfrec: record 1 .*"v".*float32.*int64'):
        warmset.load(path)
    assert table(warmset.load(path, columns=["id"])) == {"id": [0, 1]}
    assert table(warmset.load(path, features={"v": "float32"}))["v"] == [1, 1.5]


def test_feature_lists_keep_their_steps(tmp_path):
    rows = [
        example({"id": 0}, {"xy": [[1.0, 2.0]], "words": [None, None], "n": [1]}),
        example({"id": 1}),
        example({"id": 2}, {"xy": [[3.0, 4.0]] * 2, "words": [[b"a", b"b"], None], "n": [2, 3]}),
    ]
    dataset = warmset.load(write(tmp_path / "a.tfrec", tfrecord(rows)))
    assert table(dataset) == {
        "id": [0, 1, 2],
        "n": [[1], [], [2, 3]],
        "words": [[[], []], [], [[b"a", b"b"], []]],
        "xy": [[[1, 2]], [], [[3, 4], [3, 4]]],
    }
    assert dataset.manifest["format"] == "sequence_example"


OTHER_RECORDS = {
    "text": [b"one", b"", b"three"],
    "empty": [b"", b""],
    "unknown fields only": [field(4, b"read") + b"\x28\x01"],
    "a string in the first field": [field(1, b"name")],
    "an example first": [example({"id": 1}), b"then something else"],
    "a cut varint": [field(1, entry("a", field(3, field(1, b"\x01\x80"))))],
    "larger than the sample": [field(1, field(1, bytes(70_000)))],
}


@pytest.mark.parametrize("rows", OTHER_RECORDS.values(), ids=OTHER_RECORDS)
def test_records_that_are_something_else_stay_whole(tmp_path, rows):
    assert table(warmset.load(write(tmp_path / "a.tfrec", tfrecord(rows)))) == {"record": rows}


def test_an_example_larger_than_the_sample_is_still_parsed(tmp_path):
    path = write_examples(tmp_path / "a.tfrec", [{"image": bytes(70_000), "id": 3}])
    assert table(warmset.load(path)) == {"id": [3], "image": [bytes(70_000)]}


def test_the_first_shard_decides_for_all_whether_records_are_parsed(tmp_path):
    paths = [write_examples(tmp_path / "a.tfrec", [{"id": 1}]), tmp_path / "b.tfrec"]
    write(paths[1], tfrecord([b"plain words"]))
    whole = [example({"id": 1}), b"plain words"]
    with pytest.raises(warmset.DataError, match=r'b.tfrec: record 0 .*format="tfrecord"'):
        warmset.load(paths)
    assert table(warmset.load(paths, format="tfrecord")) == {"record": whole}
    assert table(warmset.load(paths[::-1])) == {"record": whole[::-1]}
    with pytest.raises(warmset.DataError, match=r"not a well-formed tf\.train\.Example"):
        warmset.load(paths[1], format="example")


def test_a_flipped_byte_is_reported_with_its_file_record_and_offset(tmp_path):
    rows = [example({"id": i}) for i in range(10)]
    data, offset = bytearray(tfrecord(rows)), len(tfrecord(rows[:7]))
    write(tmp_path / "1.tfrec", data)
    data[offset + 15] ^= 0xFF
    write(tmp_path / "2.tfrec", data)
    with pytest.raises(warmset.DataError, match=f"2.tfrec: record 7 at offset {offset}: .*CRC"):
        warmset.load(tmp_path)
    assert not warmset.datasets()


def test_a_gzip_shard_that_is_cut_short_fails_with_its_place(tmp_path):
    data = gzip.compress(tfrecord(example({"id": i * 7919}) for i in range(999)))
    for cut in len(data) // 2, len(data) - 1:
        with pytest.raises(warmset.DataError, match=r"a.gz: record \d+ at offset \d+"):
            warmset.load(write(tmp_path / "a.gz", data[:cut]))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_no_single_flipped_bit_is_ever_served(tmp_path, pack):
    data = pack(tfrecord([example({"id": 5}), example({"id": 6})]))
    write(tmp_path / "0.tfrec", data)
    for bit in range(8 * len(data)):
        damaged = bytearray(data)
        damaged[bit // 8] ^= 1 << bit % 8
        write(tmp_path / f"{bit + 1}.tfrec", damaged)
    with pytest.warns(warmset.Warning):
        ids = table(warmset.load(tmp_path, on_error="skip"))["id"]
    # Some bits of a compressed file, such as those of gzip's time, mean nothing.
    assert ids == [5, 6] * (1 if pack is bytes else len(ids) // 2)


def test_every_cut_inside_a_record_is_noticed(tmp_path):
    data = tfrecord([example({"id": 5})])
    for cut in range(len(data)):
        write(tmp_path / f"{cut}.tfrec", data + data[:cut])
    with pytest.warns(warmset.Warning):
        assert len(warmset.load(tmp_path, on_error="skip")) == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (records.record_header(2**40), "the limit is 1 GiB"),
        (records.record_header(2**64 - 1), "the limit is 1 GiB"),
        (tfrecord([example({"n" * 1025: 1})]), "longer than 1024 bytes"),
    ],
    ids=["record", "overflow", "name"],
)
def test_limits_are_stated(tmp_path, data, cause):
    with pytest.raises(warmset.LimitError, match=cause):
        warmset.load(write(tmp_path / "a.tfrec", data))


def test_too_many_features_are_refused_unless_few_are_kept(tmp_path):
    path = write_examples(tmp_path / "a.tfrec", [{f"f{i}": i for i in range(16385)}])
    with pytest.raises(warmset.LimitError, match="16384"):
        warmset.load(path)
    assert table(warmset.load(path, columns=["f7"])) == {"f7": [7]}


def test_a_name_that_is_not_text_is_shown_escaped(tmp_path):
    record = field(1, field(1, field(1, b"\x1b[2J\xff") + field(2, feature(1))))
    with pytest.raises(warmset.DataError, match=r"\\x1b\[2J\\xff"):
        warmset.load(write(tmp_path / "a.tfrec", tfrecord([record])))
