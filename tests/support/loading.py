"""The bytes of shards: making, damaging and comparing them."""

import io
import os

import numpy as np


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def evict(path):
    """Takes a file out of the page cache."""
    with open(path, "rb") as file:
        os.fdatasync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def flip(path, offset, bit=0):
    with open(path, "r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def flip_after(path, marker, distance):
    flip(path, path.read_bytes().index(marker) + distance)


def assert_same(got, expected):
    """Bit for bit, once `expected` is in native byte order."""
    if not expected.dtype.isnative:
        expected = expected.byteswap().view(expected.dtype.newbyteorder())
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.char in "gG":  # NumPy does not keep the padding of a long double
        np.testing.assert_array_equal(got, expected)
    else:
        assert got.tobytes() == expected.tobytes()
