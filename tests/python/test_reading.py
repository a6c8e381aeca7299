"""The loader: its two readers, inflating, skipping, and loads that stall, change or do not fit."""

import gzip
import os
import re
import subprocess
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest

import warmset
from support import server
from support.loading import assert_same, evict, flip, flip_after
from support.scene import ask, await_event, begin, stalled, used_bytes, write_parts

TEXT = {"format": "text"}


@pytest.fixture(params=["uring", "pread"])
def reader(request, monkeypatch):
    monkeypatch.setenv("WARMSET_IO", request.param)
    return request.param


def lines_of(ds):
    return [row["text"] for row in ds.rows()]


def write_texts(folder, count):
    paths = [folder / f"{n}.txt" for n in range(count)]
    for n, path in enumerate(paths):
        path.write_text(f"line {n}\n")
    return paths


@pytest.mark.parametrize("place", [None, "/dev/shm"])
def test_both_readers_give_every_byte_at_any_size(reader, place, tmp_path):
    sizes = [0, 1, 4095, 4096, 4097, (256 << 10) - 1, 256 << 10, 0, (9 << 20) + 3, *range(200)]
    data = np.random.default_rng(0).integers(0, 256, sum(sizes), np.uint8)
    with tempfile.TemporaryDirectory(dir=place or tmp_path) as folder:
        for n, part in enumerate(np.split(data, np.cumsum(sizes)[:-1])):
            part.tofile(Path(folder) / f"{n}.bin")
            if n < 20:
                evict(Path(folder) / f"{n}.bin")
        ds = warmset.load(folder, dtype="uint8")
    assert_same(ds["data"], data)
    assert [shard.rows for shard in ds.shards] == sizes
    assert ds.manifest["read_bytes"] == len(data)
    assert ds.manifest["io"] in {"pread": ["pread"], "uring": ["io_uring", "pread"]}[reader]


def test_the_page_cache_is_used_if_it_holds_a_file_and_is_never_filled(tmp_path, reader):
    if subprocess.check_output(["stat", "-fc%T", tmp_path]).strip() == b"tmpfs":
        pytest.skip("nothing can be evicted from a tmpfs")
    (path,) = write_parts(tmp_path, 1, rows=300_000)
    warm = warmset.load(path)
    if not warm.manifest["direct"] or not warm.manifest["cached_bytes"]:
        pytest.skip("this file system has no direct reads, or this kernel no cachestat")
    assert warm.manifest["cached_bytes"] == warm.manifest["read_bytes"]
    evict(path)
    for _ in range(2):
        cold = warmset.load(path, reload=True)
        assert cold.manifest["cached_bytes"] == 0
        assert_same(cold["x"], warm["x"])


def test_an_unknown_reader_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMSET_IO", "mmap")
    with pytest.raises(warmset.Error, match="WARMSET_IO"):
        warmset.load(write_parts(tmp_path, 1))


def test_gzip_and_zlib_are_known_by_content(tmp_path):
    words = [f"{n * 2654435761 % 2**32:x}" * (n % 9) for n in range(60_000)]
    text = "".join(f"{word}\n" for word in words).encode()
    members = b"".join(gzip.compress(text[n : n + 70_001]) for n in range(0, len(text), 70_001))
    small_window = zlib.compressobj(wbits=10)
    forms = [
        gzip.compress(text, 1),
        gzip.compress(b"") + members + bytes(700),
        zlib.compress(text, 3),
        small_window.compress(text) + small_window.flush(),
    ]
    for n, form in enumerate(forms):
        (tmp_path / f"{n}.txt").write_bytes(form)
    ds = warmset.load(tmp_path, **TEXT)
    assert bytes(ds["text"].values) == "".join(words).encode() * len(forms)
    assert len(ds) == len(words) * len(forms)


def test_text_that_starts_like_zlib_is_text(tmp_path):
    (tmp_path / "a.txt").write_text("x^2 + y^2\n")
    assert lines_of(warmset.load(tmp_path / "a.txt")) == ["x^2 + y^2"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(b"a\n")[:-1], "gzip stream is cut short"),
        (gzip.compress(b"a\n")[:-8], "gzip stream is cut short"),
        (gzip.compress(b"a\n")[:-8] + bytes(8), "gzip stream fails its checksum"),
        (gzip.compress(b"a\n") + b"and then some more", "other bytes after its end"),
        (gzip.compress(b"a\n") + b"\x1f", "gzip stream is cut short"),
        (zlib.compress(b"a\n")[:-2], "zlib stream is cut short"),
        (zlib.compress(b"a\n")[:-4] + bytes(4), "zlib stream fails its checksum"),
        (zlib.compress(b"a\n") * 2, "other bytes after its end"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_trailers_are_checked(tmp_path, data, message):
    (tmp_path / "a.txt").write_bytes(data)
    with pytest.raises(warmset.DataError, match=rf"a\.txt: .*{message}.*offset \d+"):
        warmset.load(tmp_path / "a.txt", **TEXT)


def test_the_first_bad_shard_is_the_one_reported(tmp_path, reader):
    paths = write_parts(tmp_path, 40)
    write_parts(tmp_path, 8, rows=100_000)  # slow to reach their checksums
    for path in paths[7:]:
        flip_after(path, b"x.npy", 200)
    with pytest.raises(warmset.DataError, match=r"part_7\.npz: member x\.npy: .*CRC-32"):
        warmset.load(paths)
    assert used_bytes() == 0


def test_skipping_leaves_out_whole_arrays_whether_the_header_or_the_data_is_bad(tmp_path):
    paths = write_parts(tmp_path, 6)
    flip_after(paths[0], b"x.npy", 200)
    paths[2].write_bytes(paths[2].read_bytes()[:-30])
    paths[5].write_text("<html>Not found</html>")
    with pytest.warns(warmset.Warning, match="part_0"):
        ds = warmset.load(paths, on_error="skip")
    assert_same(ds["id"], np.r_[50:100, 150:250])
    assert_same(ds["x"][:, 3], ds["id"].astype("f4"))
    assert [str(shard.path) for shard in ds.shards] == [str(paths[n]) for n in (1, 3, 4)]
    skipped = ds.manifest["skipped"]
    assert [entry["path"] for entry in skipped] == [str(paths[n]) for n in (0, 2, 5)]
    for entry, cause in zip(skipped, ["CRC-32", "cut short", "HTML page"], strict=True):
        assert cause in entry["reason"]


def test_skipping_leaves_out_the_rows_that_a_bad_stream_had_already_given(tmp_path, reader):
    paths = write_texts(tmp_path, 3)
    paths[1].write_bytes(gzip.compress(b"lost\n" * 400_000, 0))
    flip(paths[1], 65_550, bit=1)  # in the length of the second stored block
    with pytest.warns(warmset.Warning, match=r"1\.txt"):
        ds = warmset.load(paths, on_error="skip", **TEXT)
    assert lines_of(ds) == ["line 0", "line 2"]


@pytest.mark.parametrize("format", ["npz", "text"])
def test_skipping_every_shard_is_an_error(tmp_path, format):
    for n in range(3):
        (tmp_path / str(n)).write_bytes(gzip.compress(b"a\n")[:-3])
    with pytest.raises(warmset.DataError, match=r"every shard is bad.*/0: "):
        warmset.load(tmp_path, format=format, on_error="skip")


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("line", [b"y" * 1023 + b"\n", b"y" * 1024], ids=["lines", "one line"])
def test_a_small_file_that_inflates_without_end_is_refused(tmp_path, monkeypatch, line, on_error):
    monkeypatch.setenv("WARMSET_MEMORY", "64M")
    paths = write_texts(tmp_path, 2)
    paths[1].write_bytes(gzip.compress(line * 1024) * 4096)
    with pytest.raises(warmset.BudgetError, match=r"\d+(\.\d+)? MB"):
        warmset.load(paths, on_error=on_error, **TEXT)
    assert used_bytes() == 0
    assert lines_of(warmset.load(paths[0])) == ["line 0"]


def test_arrays_that_cannot_fit_are_refused_before_they_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("WARMSET_MEMORY", "64M")
    with open(tmp_path / "a.bin", "wb") as sparse:
        sparse.truncate(500 * 10**9)
    with pytest.raises(warmset.BudgetError, match=r"500(\.0)? GB"):
        warmset.load(tmp_path / "a.bin", dtype="uint8")


def test_a_stalled_file_blocks_no_other_load_and_no_cancelling(tmp_path, reader, socket_path):
    paths = write_texts(tmp_path, 3)
    assert lines_of(warmset.load(paths[0])) == ["line 0"]
    descriptors = Path(f"/proc/{server.pid_of(socket_path)}/fd")
    with stalled(paths[1]):
        with begin(*paths, options=TEXT) as channel:
            await_event(channel, "progress")
            assert lines_of(warmset.load(paths[2])) == ["line 2"]
            assert len(ask("list")["loads"]) == 1
        kept = sum(dataset["bytes"] for dataset in ask("list")["datasets"])
        server.wait_until(lambda: not ask("list")["loads"] and used_bytes() == kept, timeout=10)
    server.wait_until(
        lambda: not any(os.path.realpath(fd).endswith(".txt") for fd in descriptors.iterdir())
    )


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("text", ["LINE 2\n", "", "line 2\nand more\n", None])
def test_a_file_that_changes_during_a_load_fails_it(tmp_path, text, on_error):
    paths = write_texts(tmp_path, 3)
    with stalled(paths[1]):
        channel = begin(*paths, options={**TEXT, "on_error": on_error})
        await_event(channel, "progress")
        if text is None:
            paths[2].unlink()
        else:
            paths[2].write_text(text)
    with channel, pytest.raises(warmset.ChangedError, match=r"2\.txt"):
        await_event(channel, "done")
    assert used_bytes() == 0


def test_a_rewritten_file_is_read_again_even_with_its_old_size_and_time(tmp_path):
    (path,) = write_texts(tmp_path, 1)
    first, stamp = warmset.load(path), path.stat()
    assert warmset.load(path).manifest["id"] == first.manifest["id"]
    path.write_text("line 9\n")
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    second = warmset.load(path)
    assert (lines_of(first), lines_of(second)) == (["line 0"], ["line 9"])
    assert second.name == first.name


def test_a_long_list_of_files_and_globs_keeps_its_order_and_names_its_first_gap(tmp_path):
    paths = write_texts(tmp_path, 300)
    typed = [*paths[:99:-1], tmp_path / "?.txt", paths[50], tmp_path / "*.txt"]
    order = [*range(299, 99, -1), *range(10), 50, *range(300)]
    assert lines_of(warmset.load(typed)) == [f"line {n}" for n in order]
    paths[120].unlink()
    paths[280].unlink()
    with pytest.raises(FileNotFoundError, match=r"/280\.txt"):
        warmset.load(typed)


@pytest.mark.parametrize("folder", ["/dev/fd", "/proc/self/fd"])
def test_a_descriptors_path_is_not_taken_for_the_servers_own(folder):
    with pytest.raises(warmset.Error, match=rf"{folder}/2: the server is another process"):
        warmset.load(f"{folder}/2", **TEXT)


def test_default_names_are_readable_and_tell_requests_apart(tmp_path):
    folder = tmp_path / "ice cubé"
    folder.mkdir()
    paths = write_parts(folder, 12)
    stems = {
        "ice-cubé-part": [str(folder / "part_*.npz"), paths[1:], paths[10:]],
        "ice-cubé": [str(folder / "*1.npz"), folder],
        "part_3": [paths[3]],
    }
    names = set()
    for stem, sources in stems.items():
        for source in sources:
            ds = warmset.load(source, reload=True)
            assert re.fullmatch(rf"{stem}-[0-9a-f]{{8}}", ds.name)
            names.add(ds.name)
    assert len(names) == 6


@pytest.mark.stress
@pytest.mark.parametrize("suffix", ["npz", "txt"])
def test_a_hundred_thousand_shards_load_in_order(tmp_path, reader, suffix):
    for n in range(100_000):
        if suffix == "npz":
            np.savez(tmp_path / f"{n}.npz", id=[n])
        else:
            (tmp_path / f"{n}.txt").write_text(f"{n}\n")
    ds = warmset.load(tmp_path)
    ids = ds["id"].tolist() if suffix == "npz" else list(map(int, lines_of(ds)))
    assert ids == list(range(100_000))
    assert len(ds.shards) == 100_000


@pytest.mark.stress
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_one_member_can_hold_more_than_4_gib_and_2_to_the_32_rows(tmp_path, save):
    rows = 2**32 + 1000
    marks = np.array([0, 2**31 - 1, 2**31, 2**32 - 1, 2**32, rows - 1])
    x = np.zeros(rows, np.uint8)
    x[marks] = np.arange(1, 7)
    save(tmp_path / "a.npz", x=x)
    ds = warmset.load(tmp_path / "a.npz")
    (tmp_path / "a.npz").unlink()
    assert len(ds) == rows
    assert ds[marks]["x"].tolist() == [1, 2, 3, 4, 5, 6]
    assert np.count_nonzero(ds["x"]) == 6
