"""Whether a cold load costs more for each byte as the data grows: a set against ten copies."""

import os
import shutil
import zlib

import warmset
from bench import icecube, records
from bench.cold import cold_loads
from bench.harness import Contender

COPIES = 10


def copies(paths):
    def make(folder):
        for copy in range(COPIES):
            for path in paths:
                shutil.copyfile(path, folder / f"{copy}-{os.path.basename(path)}")

    return icecube.cached(f"{os.path.basename(os.path.dirname(paths[0]))}-copies", make)[0]


def with_warmset(make, arguments, column):
    paths, _ = make(*arguments)
    with warmset.load(paths) as ds:
        gigabytes, rows, expected = ds.nbytes / 1e9, len(ds), zlib.crc32(ds[column])
    warmset.stop()

    def loads(files, count):
        def check(ds):
            found = [zlib.crc32(ds[column][at : at + rows]) for at in range(0, len(ds), rows)]
            assert found == [expected] * count

        label = f"warmset, {count * gigabytes:.1f} GB"
        return cold_loads(label, lambda: warmset.load(files), check, files, count * gigabytes)

    for small, large in zip(loads(paths, 1), loads(copies(paths), COPIES), strict=True):
        yield small | large


def run(report):
    if report.quick:
        return
    for what, *workload in [
        ("deflated npz", icecube.shards, (0.6, True), "x"),
        ("TFRecords of 192 tokens", records.token_shards, (400_000, 100), "tokens"),
    ]:
        figures = report.race(Contender(with_warmset, workload))
        report.table(f"Cold load of {what} at two sizes", "GB/s", figures)
        small, large = (figures.median(label) for label in figures.only("data"))
        report.target(f"time for each GB of {what}, 6 GB / 0.6 GB", small / large, at_most=1.1)
