"""Whichever call of a load fails, it gives every row or an error, and nothing is left behind."""

import collections
import contextlib
import gzip
import itertools
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest

import warmset
from support import faults, scene
from support.scene import ask
from support.server import pid_of, wait_until

pytestmark = pytest.mark.unsanitized
IDS = np.arange(200)


def stored_npz(folder):
    paths = scene.write_shards(folder, count=2, rows=100)
    return lambda: warmset.load(paths, name="data")


def deflated_npz(folder):
    for index, ids in enumerate(np.split(IDS, 2)):
        np.savez_compressed(folder / f"{index}.npz", id=ids, x=np.asfortranarray([ids, ids]).T)
    return lambda: warmset.load(folder / "*.npz", name="data")


def gzip_lines(folder):
    for index, ids in enumerate(np.split(IDS, 2)):
        (folder / f"{index}.txt.gz").write_bytes(gzip.compress(b"".join(b"%d\n" % i for i in ids)))
    return lambda: warmset.load(folder / "*.gz", name="data")


def tar_with_labels(folder):
    with tarfile.open(folder / "0.tar", "w") as archive:
        for name in ("a.txt", "a.cls", "b.txt", "b.cls"):
            (folder / name).write_text(str(ord(name[0])))
            archive.add(folder / name, name)
    (folder / "labels.csv").write_text("cls,weight\n98,0.5\n97,2\n")
    return lambda: warmset.load(folder / "0.tar", name="data", labels=folder / "labels.csv")


def examples(folder):
    from support import samples  # imports TensorFlow

    for index, ids in enumerate(np.split(IDS[:20], 2)):
        rows = [{"id": [int(i)], "tokens": list(range(i % 3))} for i in ids]
        samples._write_examples(folder / f"{index}.tfrec", rows)
    return lambda: warmset.load(folder / "*.tfrec", name="data")


def put(folder):
    chunks = [{"id": ids, "text": [str(i) for i in ids]} for ids in np.split(IDS, 2)]
    return lambda: warmset.put("data", chunks)


def content(dataset):
    """Everything that a user can see of it. Closes it."""
    with dataset:
        columns = {name: dataset[name] for name in dataset.columns}
        values = {
            name: (column.dtype, column.shape, column.tobytes())
            if isinstance(column, np.ndarray)
            else [np.asarray(value).tolist() for value in column]
            for name, column in columns.items()
        }
        return dataset.name, values, list(dataset.shards)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return faults.build(tmp_path_factory.mktemp("faults"))


class Sweep:
    def __init__(self, library, tmp_path, source, io):
        self.control = faults.start_server(library, tmp_path, WARMSET_IO=io)
        self.pid = pid_of(os.environ["WARMSET_SOCKET"])
        (tmp_path / "data").mkdir()
        self.load = source(tmp_path / "data")
        warmset.put("bystander", {"id": IDS}).close()
        self.expected = content(self.load())
        self.clear()
        wait_until(lambda: self.holdings()["threads"] == 2 and self.holdings()["sockets"] == 1)
        self.baseline = self.holdings()

    def holdings(self):
        links = scene.descriptors(self.pid)
        return {
            "threads": scene.status(self.pid, "Threads"),
            "sockets": sum("socket:" in link for link in links),
            "descriptors": len(links),
            "mapped datasets": Path(f"/proc/{self.pid}/maps").read_text().count("memfd:"),
            "allocations": self.control.live_allocations,
        }

    def clear(self):
        """A load whose reply was lost may still have finished, but then it must be whole."""
        wait_until(lambda: not scene.waiters())
        if scene.names() != ["bystander"]:
            assert content(warmset.attach("data")) == self.expected
            warmset.drop("data")
        wait_until(lambda: len(ask("list")["datasets"]) == 1)

    def fail(self, function, call, lasting):
        """Whether the load got through all the same, or None if it makes fewer such calls."""
        with self.control.at(function, call, lasting=lasting):
            try:
                dataset = self.load()
            except warmset.Error:
                dataset = None
        reached = self.control.calls >= call
        where = f"call {call} of {function}"
        assert reached or dataset is not None, where
        assert pid_of(os.environ["WARMSET_SOCKET"]) == self.pid, where
        survived = dataset is not None
        assert not survived or content(dataset) == self.expected, where
        self.clear()
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.holdings() == self.baseline, timeout=10)
        assert self.holdings() == self.baseline, where
        listing = ask("list")
        assert listing["server"]["used_bytes"] == listing["datasets"][0]["bytes"], where
        return survived if reached else None

    def run(self, lasting, step):
        outcomes = collections.Counter()
        for function in faults.FUNCTIONS:
            for call in itertools.count(1, step):
                survived = self.fail(function, call, lasting)
                if survived is None:
                    break
                outcomes[function, survived] += 1
        assert np.array_equal(warmset.attach("bystander")["id"], IDS)
        return outcomes


@pytest.mark.parametrize(
    ("source", "io", "lasting"),
    [(stored_npz, "pread", True), (put, "uring", False)],
)
def test_a_sample_of_failures_leaves_nothing(library, tmp_path, source, io, lasting):
    outcomes = Sweep(library, tmp_path, source, io).run(lasting, step=29)
    assert outcomes["malloc", False] > 5 and outcomes["memfd_create", False]


@pytest.mark.parametrize("function", ["lstat", "fstat", "open"])
def test_a_failure_while_the_socket_is_mended_loses_nothing(
    library, tmp_path, socket_path, function
):
    control = faults.start_server(library, tmp_path)
    warmset.put("kept", {"id": IDS}).close()
    with control.at(function, 1, lasting=True):
        os.unlink(f"{socket_path}.lock")
        wait_until(lambda: control.calls)
    os.unlink(socket_path)
    wait_until(lambda: pid_of(socket_path) and os.path.exists(f"{socket_path}.lock"))
    assert scene.names() == ["kept"]


@pytest.mark.stress
@pytest.mark.parametrize("lasting", [False, True], ids=["once", "lasting"])
@pytest.mark.parametrize(
    ("source", "io"),
    [
        (stored_npz, "uring"),
        (deflated_npz, "pread"),
        (gzip_lines, "uring"),
        (examples, "pread"),
        (tar_with_labels, "uring"),
        (put, "uring"),
    ],
)
def test_each_failure_in_turn_leaves_nothing(library, tmp_path, source, io, lasting):
    outcomes = Sweep(library, tmp_path, source, io).run(lasting, step=1)
    functions = {function for function, _ in outcomes}
    assert {"malloc", "mmap", "memfd_create", "pthread_create", "sendmsg"} <= functions
    absorbed = sum(count for (_, survived), count in outcomes.items() if survived)
    print(f"\n{outcomes.total()} faults in {len(functions)} functions; {absorbed} did no harm")
