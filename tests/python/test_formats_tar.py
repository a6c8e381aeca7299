"""WebDataset archives."""

import gzip
import random
import subprocess
import tarfile

import pytest

import warmset
from support import corpus
from support.records import table, tar, write


def read_with_webdataset(*paths):
    iterators = pytest.importorskip("webdataset.tariterators")
    samples = []
    for path in paths:
        with open(path, "rb") as stream:
            files = iterators.tar_file_expander([{"url": str(path), "stream": stream}])
            samples += iterators.group_by_keys(files)
    names = {name for sample in samples for name in sample} - {"__url__", "__local_path__"}
    return {
        name: [int(row[name]) if name == "cls" else row.get(name, b"") for row in samples]
        for name in names
    }


def special(name, type):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = type, "a.jpg"
    return info


@pytest.mark.frameworks
@pytest.mark.parametrize("path", corpus.files("tar/*"))
def test_the_corpus_reads_as_webdataset_reads_it(path):
    assert table(warmset.load(path)) == read_with_webdataset(path)


@pytest.mark.frameworks
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_shards_that_webdataset_wrote_read_the_same(tmp_path, suffix):
    webdataset = pytest.importorskip("webdataset")
    rng = random.Random(0)
    paths = [tmp_path / f"{shard}.{suffix}" for shard in range(3)]
    for shard, path in enumerate(paths):
        with open(path, "wb") as file, webdataset.TarWriter(file, compress="gz" in suffix) as out:
            for i in range(40 * shard):
                sample = {"__key__": f"é/{i}", "cls": i - 3, "seg.PNG": rng.randbytes(i * 509)}
                out.write(sample | ({"json": {"i": i}} if shard == 2 and i % 3 else {}))
    assert table(warmset.load(tmp_path)) == read_with_webdataset(*paths)


def test_members_far_apart_make_whole_rows(tmp_path):
    images = [(f"v1.0/{i}.left.jpg", b"image %d" % i) for i in range(50)]
    labels = [(f"v1.0/{i}.cls", b"%d\n" % i) for i in reversed(range(50))]
    assert table(warmset.load(write(tmp_path / "a.tar", tar(images + labels)))) == {
        "__key__": [f"v1.0/{i}" for i in range(50)],
        "left.jpg": [data for _, data in images],
        "cls": list(range(50)),
    }


@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_members_gives_each_key_its_own(tmp_path, seed):
    rng = random.Random(seed)
    sizes = [0, 1, 511, 512, 5000, 40_000]
    names = [f"{key}.{extension}" for key in range(150) for extension in "abc"]
    members = {name: rng.randbytes(rng.choice(sizes)) for name in names if rng.random() > seed / 9}
    order = sorted(members, key=lambda name: names.index(name) + rng.random() * 10**seed * 2)
    path = write(tmp_path / "a.tar", tar((name, members[name]) for name in order))
    keys = list(dict.fromkeys(name[:-2] for name in order))
    expected = {ext: [members.get(f"{key}.{ext}", b"") for key in keys] for ext in "abc"}
    assert table(warmset.load(path)) == {"__key__": keys, **expected}
    assert table(warmset.load(path, columns=["b"], name="b")) == {"b": expected["b"]}


def test_small_members_in_random_order_are_not_held_twice(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMSET_MEMORY", "90M")
    keys = range(8192)  # of 8,000 bytes each: 66 MB
    members = [(f"{key}.cls", b"%d" % key) for key in keys]
    members += [(f"{key}.txt", b"%8d" % key * 1000) for key in random.Random(0).sample(keys, 8192)]
    dataset = warmset.load(write(tmp_path / "a.tar", tar(members, tarfile.USTAR_FORMAT)))
    assert bytes(dataset["txt"].values) == b"".join(b"%8d" % key * 1000 for key in keys)


def test_an_archive_whose_members_make_no_rows_is_not_taken_for_an_empty_one(tmp_path):
    with pytest.raises(warmset.DataError, match=r"a\.tar: its members have no extensions"):
        warmset.load(write(tmp_path / "a.tar", tar([("v1.0/0001", b"1"), ("v1.0/0002", b"2")])))
    assert len(warmset.load(write(tmp_path / "b.tar", tar([("README.md", b"1")])))) == 0


@pytest.mark.parametrize("format", ["v7", "ustar", "gnu", "pax"])
def test_what_gnu_tar_writes_is_read(tmp_path, format):
    key = {"v7": "short", "ustar": "d" * 90 + "/" + "k" * 90}.get(
        format, "é" * 100 + "/" + "k" * 200
    )
    for name in f"{key}.JPG", ".DS_Store", "._a.jpg", "README.md", "Makefile", "__meta__/a.json":
        write(tmp_path / "files" / name, b"bytes")
    top = sorted(path.name for path in (tmp_path / "files").iterdir())
    command = ["tar", f"--format={format}", "-cf", tmp_path / "shard", *top]
    subprocess.run(command, cwd=tmp_path / "files", check=True)
    assert table(warmset.load(tmp_path / "shard")) == {"__key__": [key], "jpg": [b"bytes"]}


def test_what_desktops_and_notebooks_leave_makes_no_rows(tmp_path):
    clutter = ["Thumbs.db", "desktop.ini", "LICENSE.txt", ".ipynb_checkpoints/a-checkpoint.txt"]
    path = write(tmp_path / "a.tar", tar((f".cache/{n}", b"1") for n in [*clutter, "license.txt"]))
    assert table(warmset.load(path)) == {"__key__": [".cache/license"], "txt": [b"1"]}


def test_a_missing_class_is_an_empty_list_and_never_a_zero(tmp_path):
    write(tmp_path / "1.tar", tar([("a.jpg", b"a"), ("b.jpg", b"b"), ("b.cls", b"0")]))
    write(tmp_path / "2.tar", tar([("c.jpg", b"c")]))
    assert table(warmset.load(tmp_path))["cls"] == [[], [0], []]


def test_joined_archives_that_reuse_keys_keep_every_row(tmp_path):
    data = b"".join(tar([("0.jpg", b"%d" % i), ("1.jpg", b"x")]) for i in range(2))
    assert table(warmset.load(write(tmp_path / "a.tar", data)))["jpg"] == [b"0", b"x", b"1", b"x"]


def test_features_choose_between_text_and_bytes(tmp_path):
    path = write(tmp_path / "a.tar", tar([("\udcff.txt", "é".encode()), ("\udcff.cls", b"cat")]))
    dataset = warmset.load(path, features={"txt": "text", "cls": "binary"})
    assert table(dataset) == {"__key__": ["\\xff"], "txt": ["é"], "cls": [b"cat"]}


BAD = {
    "not an integer": [("a.cls", b"1.5")],
    "holds it twice": [("a.jpg", b"1"), ("a.jpg", b"2")],
    "hard-dereference": [("a.jpg", b"1"), special("b.jpg", tarfile.LNKTYPE)],
    "stored sparse": [special("b.jpg", tarfile.GNUTYPE_SPARSE)],
    "more than 256 extensions": [(f"a.{i}.jpg", b"") for i in range(257)],
    "longer than 4095 bytes": [("a" * 5000 + ".jpg", b"")],
}


@pytest.mark.parametrize("cause", BAD)
def test_what_cannot_be_read_is_refused_with_its_place(tmp_path, cause):
    with pytest.raises(warmset.DataError, match=rf"a.tar: .*offset \d+: .*{cause}"):
        warmset.load(write(tmp_path / "a.tar", tar(BAD[cause])))


def test_no_cut_and_no_flipped_bit_of_a_header_is_ever_served(tmp_path):
    data = tar([("a.jpg", b"1" * 600), ("b.jpg", b"2")], tarfile.USTAR_FORMAT)[: 7 * 512]
    write(tmp_path / "0.tar", data)
    for cut in range(0, 5 * 512 + 1, 128):
        write(tmp_path / f"cut{cut}.tar", data[:cut])
    for at in [*range(148), *range(156, 512, 5)]:
        damaged = bytearray(data)
        damaged[3 * 512 + at] ^= 1 << at % 8
        write(tmp_path / f"flip{at}.tar", damaged)
    with pytest.warns(warmset.Warning):
        assert table(warmset.load(tmp_path, on_error="skip"))["__key__"] == ["a", "b"]


def test_gzip_is_checked_to_its_end(tmp_path):
    data = bytearray(gzip.compress(tar([("a.jpg", b"1")])))
    data[-6] ^= 1
    with pytest.raises(warmset.DataError, match=r"a\.tgz"):
        warmset.load(write(tmp_path / "a.tgz", data))


def test_members_that_wait_their_turn_count_against_the_budget(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMSET_MEMORY", "32M")
    members = [("first.a", b""), *((f"{i}.b", bytes(2**20)) for i in range(64))]
    # The damage at the end would be reported if the budget had not stopped the load before it.
    with pytest.raises(warmset.BudgetError):
        warmset.load(write(tmp_path / "a.tgz", gzip.compress(tar(members) + b"x", 1)))
