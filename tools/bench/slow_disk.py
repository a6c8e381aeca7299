"""A cold load from a simulated network disk: a FUSE file system with a delay and a top rate."""

import contextlib
import multiprocessing
import os
import stat
import subprocess
import tempfile
import threading
import time

from bench import icecube
from bench.harness import Contender
from bench.loads import with_warmset

LATENCY_SECONDS = 0.005
BYTES_PER_SECOND = 200e6


def _serve(source, mount):
    os.environ["FUSE_LIBRARY_NAME"] = "fuse3"
    import mfusepy

    class Disk(mfusepy.Operations):
        use_ns = True
        wire, free_at = threading.Lock(), 0.0

        def init_with_config(self, connection, config):
            connection.max_background = connection.congestion_threshold = 128

        def getattr(self, path, fh=None):
            status = os.stat(source + path)
            mode = stat.S_IFMT(status.st_mode) | 0o500
            return {"st_mode": mode, "st_size": status.st_size, "st_uid": status.st_uid}

        def open(self, path, flags):
            return os.open(source + path, os.O_RDONLY)

        def release(self, path, fh):
            os.close(fh)

        def read(self, path, size, offset, fh):
            data = os.pread(fh, size, offset)
            with self.wire:  # requests wait side by side, and then share one wire
                start = max(self.free_at, time.monotonic() + LATENCY_SECONDS)
                done = self.free_at = start + len(data) / BYTES_PER_SECOND
            time.sleep(max(done - time.monotonic(), 0))
            return data

    mfusepy.FUSE(Disk(), mount, foreground=True, ro=True, max_threads=128)


@contextlib.contextmanager
def mounted(source):
    """Yields the folder, or None where FUSE is not allowed."""
    with tempfile.TemporaryDirectory(prefix="warmset-bench-") as mount:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=(source, mount))
        process.start()
        while process.is_alive() and not os.path.ismount(mount):
            time.sleep(0.01)
        try:
            yield mount if process.is_alive() else None
        finally:
            if process.is_alive():
                subprocess.run(["fusermount3", "-uz", mount], check=True)
            process.join()


def run(report):
    if report.quick:
        return
    paths, facts = icecube.shards(0.6)
    with mounted(os.path.dirname(paths[0])) as mount:
        if mount is None:
            report.note("The slow disk could not run: FUSE is not available.")
            return
        data = [os.path.join(mount, os.path.basename(path)) for path in paths], facts
        figures = report.race(
            Contender(with_warmset, ("warmset", *data)),
            Contender(with_warmset, ("warmset without io_uring", *data), {"WARMSET_IO": "pread"}),
            rounds=2,
        )
    figures["limit: the disk's top rate"] = [BYTES_PER_SECOND / 1e9]
    report.table("Cold load from a disk with 5 ms of delay", "GB/s", figures)
    for label in "warmset", "warmset without io_uring":
        share = figures.median(label) * 1e9 / BYTES_PER_SECOND
        report.target(f"{label} / the slow disk's top rate", share, at_least=0.8)
