"""Writing shards, stalling them, and looking at what a load left in the server."""

import contextlib
import fcntl
import io
import os
import signal

import numpy as np

from warmset._channel import Channel


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def write_shards(folder, count, rows=50, save=np.savez):
    """Gives the paths of npz shards whose `id` counts from 0, and whose `x` repeats the id."""
    paths = [folder / f"part_{n}.npz" for n in range(count)]
    for n, path in enumerate(paths):
        ids = np.arange(n * rows, (n + 1) * rows)
        save(path, id=ids, x=np.repeat(ids, 4).reshape(-1, 4).astype("f4"))
    return paths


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


def listing():
    with Channel.open() as channel:
        return channel.request({"op": "list"})[0]


def used_bytes():
    return listing()["server"]["used_bytes"]


def start_load(paths, **keys):
    """Gives the channel of a load that is under way."""
    channel = Channel.open()
    channel.send({"op": "load", "paths": [str(path) for path in paths], **keys})
    return channel


def next_event(channel, name):
    while True:
        message = channel.receive(30)
        assert message, f"no {name} event came"
        if message[0]["event"] == name:
            return message
        assert message[0]["event"] != "done"


@contextlib.contextmanager
def stalled(path):
    """Holds a lease, so that opening the file waits as it would on a dead network disk."""
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    fd = os.open(path, os.O_RDWR)
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield
    finally:
        os.close(fd)
        signal.signal(signal.SIGIO, before)
