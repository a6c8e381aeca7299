"""Folders of files, Megatron pairs and lines of text."""

import gzip
import random
import resource
import shutil
import struct

import numpy as np
import pytest

import warmset
from support import corpus, server
from support.records import megatron_index, plain, table, write

JPEG = b"\xff\xd8\xff\xe0"


def make(root, *names):
    for name in names:
        write(root / name, JPEG + name.encode())
    return root


def test_a_folder_gives_images_paths_and_labels_in_sorted_order(tmp_path):
    names = ["2/a.JPG", "10/b c.jpeg", "Zebra/deeper/é.png", "ant/no_suffix"]
    make(tmp_path, *names, "ant/.DS_Store", "ant/._a.jpg")
    write(tmp_path / "labels.csv", b"a,b\n")
    dataset = warmset.load(tmp_path)
    classes = list(dataset.classes)
    assert classes == ["10", "2", "Zebra", "ant"]
    rows = zip(*map(table(dataset).get, ["path", "image", "label"]), strict=True)
    assert set(rows) == {(n, JPEG + n.encode(), classes.index(n.split("/")[0])) for n in names}
    assert [shard.rows for shard in dataset.shards] == [1] * 4
    assert dataset.metadata["ignored"] == [str(tmp_path / "labels.csv")]


def test_patterns_and_lists_of_folders_find_the_same_classes(tmp_path):
    make(tmp_path, "train/cat/1.jpg", "train/dog/2.jpg", "valid/dog/3.jpg")
    train = tmp_path / "train"
    for paths in f"{train}/", train / "*/*.jpg", [train / "cat", train / "dog"]:
        columns = table(warmset.load(paths))
        assert (columns["path"], columns["label"]) == (["cat/1.jpg", "dog/2.jpg"], [0, 1])
    assert table(warmset.load([train, tmp_path / "valid"]))["label"] == [0, 1, 1]


def test_classes_fix_the_numbers(tmp_path):
    make(tmp_path, "cat/1.jpg", "dog/2.jpg")
    dataset = warmset.load(tmp_path, classes=["dog", "bird", "cat"])
    assert (plain(dataset["label"]), list(dataset.classes)) == ([2, 0], ["dog", "bird", "cat"])
    assert plain(warmset.load(tmp_path / "dog", classes=["cat", "dog"])["label"]) == [1]
    with pytest.raises(warmset.SchemaError, match=r"dog/2\.jpg: .*no label"):
        warmset.load(tmp_path, classes=["cat", "dgo"])


def test_a_file_outside_every_class_is_not_given_a_label(tmp_path):
    make(tmp_path, "cat/1.jpg", "loose.jpg")
    with pytest.raises(warmset.SchemaError, match=r"loose\.jpg: .*no label"):
        warmset.load(tmp_path)
    assert len(warmset.load(tmp_path, columns=["image"])) == 2


def test_other_files_are_kept_whole_as_data(tmp_path):
    files = {"a.wav": b"RIFF\0\0\0\0WAVEfmt ", "b.wav": b"", "c.wav": gzip.compress(b"as it is")}
    for name, data in files.items():
        write(tmp_path / name, data)
    assert table(warmset.load(tmp_path)) == {"data": list(files.values()), "path": list(files)}


def test_texts_sorted_into_classes_are_documents(tmp_path):
    write(tmp_path / "neg" / "1.txt", b"bad\nfilm")
    write(tmp_path / "pos" / "2.txt", b"good")
    write(tmp_path / "urls.txt", b"not a review")
    columns = table(warmset.load(tmp_path, features={"data": "text"}))
    assert (columns["data"], columns["label"]) == (["bad\nfilm", "good"], [0, 1])
    assert table(warmset.load(tmp_path / "*/*.txt")) == {"text": ["bad", "film", "good"]}


@pytest.mark.parametrize("path", corpus.files("photos/*duck_toy_00.jpg", "images/*flower.jpg"))
def test_folders_of_the_corpus_are_read_byte_for_byte(path):
    columns = table(warmset.load(path.parent))
    expected = {file.name: file.read_bytes() for file in path.parent.iterdir()}
    assert dict(zip(columns["path"], columns["image"], strict=True)) == expected


def write_pair(prefix, rows, dtype="uint16", code=8):
    index = megatron_index(list(map(len, rows)), code, np.dtype(dtype).itemsize)
    write(prefix.with_suffix(".idx"), index)
    tokens = np.array([token for row in rows for token in row], dtype)
    return write(prefix.with_suffix(".bin"), tokens.tobytes())


@pytest.mark.parametrize("path", corpus.files("other/megatron*.bin"))
def test_megatron_pairs_of_the_corpus_follow_their_index(path):
    index = path.with_suffix(".idx").read_bytes()
    code, count = struct.unpack_from("<BQ", index, 17)
    lengths = np.frombuffer(index, "<i4", count, 34)
    offsets = np.frombuffer(index, "<i8", count, 34 + 4 * count)
    rows = [np.fromfile(path, "<i4", n, offset=at) for n, at in zip(lengths, offsets, strict=True)]
    dataset = warmset.load(path)
    assert (code, str(dataset.columns["tokens"].dtype)) == (4, "int32")
    assert table(dataset) == {"tokens": plain(rows)}


def test_either_file_or_their_folder_names_a_megatron_pair(tmp_path):
    rows = [[0x8B1F, 8, 65535], [], *([i] * (i % 3) for i in range(5000))]
    write_pair(tmp_path / "a", rows)
    for paths in tmp_path, tmp_path / "a.bin", tmp_path / "a.idx", tmp_path / "a.*":
        assert table(warmset.load(paths)) == {"tokens": rows}


def test_a_changed_index_is_not_served_as_fresh(tmp_path):
    path = write_pair(tmp_path / "a", [[1, 2], [3]])
    assert len(warmset.load(path)) == 2
    write(tmp_path / "a.idx", megatron_index([3], 8, 2))
    assert table(warmset.load(path)) == {"tokens": [[1, 2, 3]]}


@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        (".bin", lambda data: data[:-1], "shorter than the 6 bytes"),
        (".bin", lambda data: data + b"\0\0", "longer than the 6 bytes"),
        (".idx", lambda data: data[:45], "truncated"),
        (".idx", lambda data: data[:34] + b"\1" + data[35:], "sequence 1"),
        (".idx", lambda data: data[:17] + b"\6" + data[18:], "dtype code 6"),
        (".idx", lambda data: b"TNTIDX" + data[6:], "not version 1"),
    ],
)
def test_a_megatron_pair_that_disagrees_is_refused(tmp_path, suffix, damage, cause):
    path = write_pair(tmp_path / "a", [[1, 2], [3]])
    write(path.with_suffix(suffix), damage(path.with_suffix(suffix).read_bytes()))
    with pytest.raises(warmset.DataError, match=f"a.bin: .*{cause}"):
        warmset.load(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_lines_are_those_that_python_reads(tmp_path, encoding):
    rng = random.Random(0)
    text = "".join(rng.choices(["a", "é", "三", "🙂", "\n", "\r", "\r\n", "\u2028"], k=200_000))
    path = write(tmp_path / "a.txt", ("\ufeff" + text).encode(encoding))
    with open(path, encoding=encoding) as file:
        assert file.read(1) == "\ufeff"
        lines = [line.removesuffix("\n") for line in file]
    assert table(warmset.load(path)) == {"text": lines}


def test_last_lines_blank_lines_and_empty_files(tmp_path):
    for name, data in ("1", b"a\n\n"), ("2", b""), ("3", b"b" * 9_000_000), ("4", b"\xef\xbb\xbf"):
        write(tmp_path / f"{name}.txt", data)
    write(tmp_path / "5.txt.gz", gzip.compress(b"c\r") + gzip.compress(b"\nd"))
    assert table(warmset.load(tmp_path)) == {"text": ["a", "", "b" * 9_000_000, "c", "d"]}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("one\ncafé\n".encode("cp1252"), "line 2 at offset 7: the text is not UTF-8"),
        ("one\n三".encode()[:-1], "line 2 at offset 4"),
        ("one\n".encode("utf-16") + b"\0\xd8", "line 2 .*not UTF-16LE"),
        ("one\n".encode("utf-16-le"), "UTF-16 with no byte order mark"),
    ],
)
def test_text_in_another_encoding_is_refused_with_a_way_out(tmp_path, data, cause):
    path = write(tmp_path / "a.txt", data)
    with pytest.raises(warmset.DataError, match=cause):
        warmset.load(path)
    assert table(warmset.load(path, features={"text": "binary"})) == {"text": data.splitlines()}


@pytest.mark.stress
def test_a_million_files_load_with_few_descriptors(tmp_path, socket_path):
    names = [f"{n // 1000}/{n}.jpg" for n in range(1_000_000)]
    for folder in range(1000):
        (tmp_path / str(folder)).mkdir()
    for name in names:
        (tmp_path / name).write_bytes(JPEG + name.encode())
    warmset.put("started", {"x": [0]})
    resource.prlimit(server.pid_of(socket_path), resource.RLIMIT_NOFILE, (256, 256))
    ds = warmset.load(tmp_path)
    assert list(ds["path"]) == names
    assert bytes(ds["image"].values) == b"".join(JPEG + name.encode() for name in names)
    shutil.rmtree(tmp_path)
