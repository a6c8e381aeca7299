"""Shards shaped like IceCube's, whose rows carry their own number so that any reader is checked."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bench.harness import CORES, OUT

SHARDS = 120
SHAPE = (96, 7)
ROW_BYTES = 1344
BATCH = 4096


def cached(name, make):
    """A folder that `make(folder)` fills once. Returns its files, and what `make` returned."""
    folder, record = OUT / "data" / name, OUT / "data" / f"{name}.json"
    if not record.exists():
        folder.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(make(folder)))
    return sorted(map(str, folder.iterdir())), json.loads(record.read_text())


def checksum(array):
    return int(np.ascontiguousarray(array).reshape(-1).view(np.uint64).sum())


def _digits(ids):
    return (ids[:, None] >> np.array([0, 10, 20])) % 1024  # each is exact in float16


def shards(gigabytes, compressed=False):
    """The paths, and a dict of `rows`, `bytes` and `checksum`."""
    rows = round(gigabytes * 1e9 / ROW_BYTES / SHARDS)

    def make(folder):
        random = np.random.default_rng(0)
        pulses = random.standard_normal((rows, *SHAPE), np.float32).astype(np.float16)
        pulses[np.arange(SHAPE[0]) >= random.integers(20, 130, (rows, 1))] = 0  # padded events

        def write(shard):
            x, digits = np.roll(pulses, shard, 0), _digits(np.arange(rows) + shard * rows)
            x[:, 0, :3] = x[:, -1, -3:] = digits
            save = np.savez_compressed if compressed else np.savez
            save(folder / f"batch_{shard:03}.npz", x=x, y=digits[:, :2].astype(np.float16))
            return checksum(x)

        with ThreadPoolExecutor(CORES) as pool:
            total = sum(pool.map(write, range(SHARDS))) % 2**64
        return {"rows": rows * SHARDS, "bytes": rows * SHARDS * (ROW_BYTES + 4), "checksum": total}

    return cached(f"icecube-{gigabytes}-{'deflated' if compressed else 'stored'}", make)


def ids_of(x, y):
    """The numbers of these rows, having checked that each is whole and has its own target."""
    x, y = np.asarray(x), np.asarray(y)
    assert x.shape[1:] == SHAPE and x.dtype == np.float16
    assert np.array_equal(x[:, 0, :3], x[:, -1, -3:]) and np.array_equal(x[:, 0, :2], y)
    return x[:, 0, :3].astype(np.int64) @ np.array([1, 1 << 10, 1 << 20])


def check_loaded(x, y, facts):
    assert np.array_equal(ids_of(x, y), np.arange(facts["rows"]))
    assert checksum(x) == facts["checksum"]


def check_batches(pairs, facts):
    """Checks some batches of one epoch. Returns the mean number of shards in a batch."""
    found = [ids_of(x, y) for x, y in pairs]
    everything = np.concatenate(found)
    assert len(np.unique(everything)) == len(everything) and (np.diff(everything) < 0).any()
    return np.mean([len(np.unique(ids // (facts["rows"] // SHARDS))) for ids in found])


def read(paths, facts):
    """Into arrays made beforehand, on all cores: the best that NumPy can do."""
    x, y = np.empty((facts["rows"], *SHAPE), np.float16), np.empty((facts["rows"], 2), np.float16)
    rows = facts["rows"] // len(paths)

    def fill(shard):
        with np.load(paths[shard]) as file:
            x[shard * rows :][:rows], y[shard * rows :][:rows] = file["x"], file["y"]

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(fill, range(len(paths))))
    return x, y
