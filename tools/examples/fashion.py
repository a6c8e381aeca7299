"""Fashion-MNIST (Zalando Research, MIT licence) as npz shards, from Debian's package of it."""

import gzip
import struct
from pathlib import Path

import numpy as np

SOURCE = Path("/usr/share/datasets/fashion-mnist")


def _read_idx(name):
    """An IDX file of bytes: a type, a rank, big-endian dimensions, then the values."""
    if not SOURCE.is_dir():
        raise SystemExit(f"{SOURCE} is missing. Run: sudo apt-get install dataset-fashion-mnist")
    data = gzip.decompress((SOURCE / name).read_bytes())
    shape = struct.unpack_from(f">{data[3]}I", data, 4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape)


def _read_split(name):
    return _read_idx(f"{name}-images-idx3-ubyte.gz"), _read_idx(f"{name}-labels-idx1-ubyte.gz")


def test_set():
    """The 10,000 held-out images, uint8 (28, 28), and their labels."""
    return _read_split("t10k")


def write_shards(folder, *, shards=120, sort_by_class=False):
    """Cuts the 60,000 training rows into files with `image` and `label`; returns their paths."""
    images, labels = _read_split("train")
    order = np.argsort(labels, kind="stable") if sort_by_class else np.arange(len(labels))
    Path(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder) / f"shard_{number}.npz" for number in range(shards)]
    for path, rows in zip(paths, np.array_split(order, shards), strict=True):
        np.savez(path, image=images[rows], label=labels[rows])
    return paths
