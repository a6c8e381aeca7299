"""Files that TensorFlow and TFDS write, and the corpus, against their own readers."""

import gzip
import json
import shutil
import struct

import numpy as np
import pytest

import warmset
from support import corpus, records
from support.records import entry, example, feature, field, plain, table, tfrecord, write

pytestmark = pytest.mark.frameworks


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def tfds(tf):
    tfds = pytest.importorskip("tensorflow_datasets")
    # Otherwise it may look for a dataset's metadata in its public bucket.
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def values_of(message):
    kind = message.WhichOneof("kind")
    return list(getattr(message, kind).value) if kind else []


def squeezed(lists):
    return all(len(values) == 1 for values in lists)


def read_with_protobuf(tf, serialized):
    """The columns that the documented rules give, from protobuf's own parser."""
    rows = [tf.train.SequenceExample.FromString(record) for record in serialized]
    columns = {}
    for name in {name for row in rows for name in row.context.feature}:
        lists = [values_of(row.context.feature[name]) for row in rows]
        columns[name] = [values[0] for values in lists] if squeezed(lists) else lists
    for name in {name for row in rows for name in row.feature_lists.feature_list}:
        steps = [list(map(values_of, row.feature_lists.feature_list[name].feature)) for row in rows]
        single = all(map(squeezed, steps))
        columns[name] = [[values[0] for values in row] for row in steps] if single else steps
    return columns


@pytest.mark.parametrize("path", corpus.files("tfrecord/*", "tfds-bridge/*.tfrecord-*"))
def test_the_corpus_reads_as_tensorflow_reads_it(tf, path):
    compression = "GZIP" if path.read_bytes().startswith(b"\x1f\x8b") else ""
    serialized = list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())
    assert table(warmset.load(path, format="tfrecord")) == {"record": serialized}
    if path.name.startswith(("nucleus", "grain")):
        assert table(warmset.load(path)) == {"record": serialized}
    else:
        assert table(warmset.load(path)) == read_with_protobuf(tf, serialized)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_random_examples_read_as_they_were_written(tf, tmp_path, compression):
    rng = np.random.default_rng(0)
    serialized = []
    for shard in range(4):
        with tf.io.TFRecordWriter(str(tmp_path / f"part-{shard}"), compression) as writer:
            for _ in range(50 * shard):
                row = tf.train.SequenceExample()
                context, steps = row.context.feature, row.feature_lists.feature_list["steps"]
                context["id"].int64_list.value.append(len(serialized))
                context["tokens"].int64_list.value.extend(rng.integers(-9, 50_000, 192))
                context["scores"].float_list.value.extend(rng.normal(size=rng.integers(4)))
                for _ in range(rng.integers(3)):
                    context["blobs"].bytes_list.value.append(rng.bytes(rng.integers(2000)))
                    steps.feature.add().float_list.value.extend(rng.normal(size=3))
                serialized.append(row.SerializeToString())
                writer.write(serialized[-1])
    assert table(warmset.load(tmp_path)) == read_with_protobuf(tf, serialized)


def test_the_tests_own_writer_agrees_with_tensorflow(tf, tmp_path):
    record = example({"i": [1, -1], "f": 0.5, "b": b"x"}, {"s": [[1, 2], None]})
    path = write(tmp_path / "a.gz", gzip.compress(tfrecord([record])))
    serialized = tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator()
    expected = {"i": [[1, -1]], "f": [0.5], "b": [b"x"], "s": [[[1, 2], []]]}
    assert read_with_protobuf(tf, serialized) == expected


def only(body):
    return field(1, entry("a", body))


LENIENCIES = {
    "unpacked integers": only(field(3, b"\x08\x01\x08" + records.varint(-5))),
    "unpacked floats": only(field(2, b"\x0d" + struct.pack("<f", 1.5) + b"\x0d" + bytes(4))),
    "packed and unpacked": only(field(3, field(1, b"\x01\x02") + b"\x08\x03" + field(1, b""))),
    "a padded varint": only(field(3, field(1, b"\x81\x80\x00" * 5))),
    "no kind": field(1, entry("a", b"") + entry("b", feature(1))),
    "no value": field(1, field(1, field(1, b"a")) + entry("b", feature(1))),
    "the value before the name": field(1, field(1, field(2, feature(4)) + field(1, b"a"))),
    "a repeated name": field(1, entry("a", feature(b"x")) + entry("a", feature([1, 2]))),
    "a repeated list": only(feature([1, 2]) + feature(3)),
    "a replaced kind": only(feature(1) + feature(0.5) + feature([2, 3])),
    "joined examples": example({"a": 1, "b": 2}) + example({"a": [3, 4], "c": 0.5}),
    "unknown fields": b"\x28\x07" + only(feature(1)) + field(9, b"x") + b"\x35" + bytes(4),
}


@pytest.mark.parametrize("record", LENIENCIES.values(), ids=LENIENCIES)
def test_what_protobuf_accepts_is_read_the_same(tf, tmp_path, record):
    path = write(tmp_path / "a.tfrec", tfrecord([record] * 2))
    assert table(warmset.load(path)) == read_with_protobuf(tf, [record] * 2)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8", "int32", "bool"])
def test_serialized_tensors_are_viewed_as_arrays(tf, tmp_path, dtype):
    array = np.arange(24).reshape(2, 4, 3).astype(dtype)
    uneven = [array[0, :1], array[1], array[0, :0]]
    tensors = [{"even": array[i % 2], "uneven": uneven[i], "one": array[0, 0, i]} for i in range(3)]
    rows = [{k: tf.io.serialize_tensor(v).numpy() for k, v in row.items()} for row in tensors]
    path = records.write_examples(tmp_path / "a.tfrec", rows)
    expected = {name: [row[name].tolist() for row in tensors] for name in tensors[0]}
    shapes = {"even": (dtype, (4, 3)), "uneven": (dtype, (None, 3)), "one": (dtype, ())}
    for features in shapes, dict.fromkeys(shapes, dtype):
        dataset = warmset.load(path, features=features)
        assert table(dataset) == expected
        assert (dataset["even"].dtype, dataset["even"].shape) == (dtype, (3, 4, 3))
    with pytest.raises(warmset.SchemaError, match=f"tensor of {dtype}, not of int16"):
        warmset.load(path, features={"even": "int16"})
    with pytest.raises(warmset.SchemaError, match=r"shape \(4, 3\), not \(3, 4\)"):
        warmset.load(path, features={"even": (dtype, (3, 4))})


def tfds_features(tfds):
    f = tfds.features

    def tensor(shape, dtype, encoding="none"):
        return f.Tensor(shape=shape, dtype=dtype, encoding=encoding)

    return f.FeaturesDict(
        {
            "label": f.ClassLabel(names=["tabby cat", "dög"]),
            "text": f.Text(),
            "flag": np.bool_,
            "big": np.uint64,
            "maybe": f.Tensor(shape=(), dtype=np.int32, optional=True),
            "grid": tensor((2, 3), np.int16),
            "wave": tensor((None, 2), np.float64),
            "raw": tensor((3,), np.float16, "bytes"),
            "packed": tensor((None, 3), np.uint8, "zlib"),
            "free": tensor((None, None), np.int32, "zlib"),
            "objects": f.Sequence({"box": f.BBoxFeature(), "kind": f.ClassLabel(names=["x", "z"])}),
            "frames": f.Sequence(tensor((2,), np.uint8, "zlib")),
            "clips": f.Sequence(tensor((None,), np.uint8, "bytes")),
            "words": f.Sequence(f.Sequence(f.Text())),
            "deep": f.Sequence(f.Sequence(f.Sequence(tensor((2,), np.int8)))),
            "pair": f.Translation(["de", "en"]),
        }
    )


def tfds_row(i):
    return {
        "label": i % 2,
        "text": f"é{i}",
        "flag": i == 1,
        "big": np.uint64(2**64 - 1 - i),
        "maybe": i or None,
        "grid": np.arange(6, dtype=np.int16).reshape(2, 3) - i,
        "wave": np.full((i, 2), i + 0.25),
        "raw": np.float16([i, 0.1, -3]),
        "packed": np.full((i * 3000, 3), i, np.uint8),
        "free": np.arange(i * (i + 1), dtype=np.int32).reshape(i + 1, i),
        "objects": {"box": [np.float32([0, 0.25, 0.5, 1])] * i, "kind": [1] * i},
        "frames": [np.uint8([i, j]) for j in range(i)],
        "clips": [np.arange(j + 1, dtype=np.uint8) for j in range(i)],
        "words": [["w"] * j for j in range(i)],
        "deep": [[[np.int8([j, -k])] * k for k in range(j + 1)] for j in range(i)],
        "pair": {"de": "eins", "en": "one"},
    }


@pytest.fixture(scope="module")
def prepared(tf, tfds, tmp_path_factory):
    """Two shards of train and one of test, with the metadata that TFDS writes."""
    folder, features = tmp_path_factory.mktemp("tfds") / "toy" / "1.0.0", tfds_features(tfds)
    folder.mkdir(parents=True)
    splits = {"train": [[0, 1], [2, 3]], "test": [[2]]}
    for split, shards in splits.items():
        for index, ids in enumerate(shards):
            path = folder / f"toy-{split}.tfrecord-{index:05}-of-{len(shards):05}"
            with tf.io.TFRecordWriter(str(path)) as writer:
                for i in ids:
                    writer.write(features.serialize_example(tfds_row(i)))
    infos = [
        tfds.core.SplitInfo(name=split, shard_lengths=list(map(len, shards)), num_bytes=0)
        for split, shards in splits.items()
    ]
    tfds.folder_dataset.write_metadata(
        data_dir=folder, features=features, split_infos=infos, check_data=False
    )
    return folder


def flattened(tree, prefix=""):
    if not isinstance(tree, dict):
        return {prefix[:-1]: tree}
    return {k: v for key in tree for k, v in flattened(tree[key], f"{prefix}{key}/").items()}


def test_a_tfds_folder_has_its_real_dtypes_and_shapes(tfds, prepared):
    dataset = warmset.load(prepared, split="train")
    rows = [flattened(tfds_row(i)) for i in range(4)]
    rows[0]["maybe"] = np.iinfo(np.int32).min
    assert table(dataset) == {name: [plain(row[name]) for row in rows] for name in rows[0]}
    for name, info in flattened(tfds_features(tfds).get_tensor_info()).items():
        dtype = "text" if info.np_dtype in (np.object_, np.str_) else np.dtype(info.np_dtype).name
        column = dataset.columns[name]
        assert (column.leaf if dtype == "text" else str(column.dtype)) == dtype, name
        assert (column.kind == "ragged") == (None in info.shape), name
    assert list(dataset.classes) == ["tabby cat", "dög"]
    assert dataset.metadata["class_names"]["objects/kind"] == ["x", "z"]


def in_plain_json(tfds, feature):
    """A feature as TFDS described it before it had protobuf messages for them."""
    f = tfds.features
    if isinstance(feature, f.Translation):
        content = {"languages": feature.languages}
    elif isinstance(feature, f.FeaturesDict):
        content = {name: in_plain_json(tfds, member) for name, member in feature.items()}
    elif isinstance(feature, f.Sequence):
        content = {"feature": in_plain_json(tfds, feature.feature), "length": None}
    elif isinstance(feature, f.ClassLabel):
        content = {"num_classes": feature.num_classes}
    elif type(feature) is f.Tensor:
        content = {"shape": feature.shape, "dtype": np.dtype(feature.np_dtype).name}
        content["encoding"] = feature.to_json_content().encoding
    else:
        content = {}
    return {"type": feature.to_json()["type"], "content": content}


@pytest.mark.parametrize("layout", ["plain", "message", "message in a string"])
def test_older_layouts_of_features_json_give_the_same_columns(tfds, prepared, tmp_path, layout):
    features = tfds_features(tfds)
    described = in_plain_json(tfds, features) if layout == "plain" else features.to_json()
    if layout == "message in a string":
        described["content"] = json.dumps(described["content"])
    folder = shutil.copytree(prepared, tmp_path / "copy")
    (folder / "features.json").write_text(json.dumps(described))
    theirs = tfds.features.FeatureConnector.from_config(folder)
    assert (theirs.shape, theirs.np_dtype) == (features.shape, features.np_dtype)
    older, today = (warmset.load(path, split="test") for path in (folder, prepared))
    assert (older.columns, table(older)) == (today.columns, table(today))
    assert older.metadata["class_names"] == today.metadata["class_names"]


def test_splits_are_chosen_and_never_mixed_unasked(prepared):
    def texts(split):
        return plain(warmset.load(prepared.parent, split=split, columns=["text"])["text"])

    assert texts("test") == ["é2"]
    assert texts("train+test") == ["é0", "é1", "é2", "é3", "é2"]
    assert len(texts("all")) == 5
    for split, cause in (None, '"test", "train"'), ("valid", "no files"), ("train[:5%]", "slice"):
        with pytest.raises(warmset.Error, match=cause):
            texts(split)


def test_a_tfds_folder_that_lacks_rows_is_refused(prepared, tmp_path):
    folder = shutil.copytree(prepared, tmp_path / "copy")
    shard = folder / "toy-train.tfrecord-00001-of-00002"
    data = shard.read_bytes()
    shard.write_bytes(data[: struct.unpack_from("<Q", data)[0] + 16])
    with pytest.raises(warmset.DataError, match=r"1 records, but dataset_info\.json says 2"):
        warmset.load(folder, split="train")
    shard.unlink()
    with pytest.raises(warmset.PathError, match="has 2 shards, but the folder holds 1"):
        warmset.load(folder, split="train")


def test_changed_class_names_are_not_served_as_fresh(prepared, tmp_path):
    folder = shutil.copytree(prepared, tmp_path / "copy")
    assert warmset.load(folder, split="test").classes[0] == "tabby cat"
    (folder / "label.labels.txt").write_text("cat\ndog\n")
    assert list(warmset.load(folder, split="test").classes) == ["cat", "dog"]


@pytest.mark.parametrize("path", corpus.files("tfds-bridge/features.json"))
def test_robot_episodes_read_as_tfds_reads_them(tfds, path):
    skip = {"observation": {f"image_{i}": tfds.decode.SkipDecoding() for i in range(4)}}
    builder = tfds.builder_from_directory(path.parent)
    episodes = builder.as_dataset(split="train", decoders={"steps": skip})
    dataset = warmset.load(path.parent)
    rows = 0
    for rows, episode in enumerate(episodes, 1):
        episode["steps"] = next(iter(episode["steps"].batch(10_000)))
        ours = dataset[rows - 1]
        assert set(ours) == set(flattened(episode))
        for name, tensor in flattened(episode).items():
            theirs = tensor.numpy()
            if dataset.columns[name].leaf == "text":
                theirs = np.char.decode(np.array(theirs, "S"))
            elif dataset.columns[name].leaf == "fixed":
                assert ours[name].dtype == theirs.dtype, name
            assert plain(ours[name]) == plain(theirs), name
    assert rows == len(dataset) == 25
