"""Cold loads of formats that must be parsed: TFRecord and tar."""

import io
import tarfile

import numpy as np

import warmset
from bench.cold import cold_loads, memory_target
from bench.harness import CORES, Contender, evict, timed
from bench.icecube import cached

TOKENS = 192
TF_DATA = "tf.data, interleaved reads and batch parsing"
MEMBER_BYTES = 20_000


def token_shards(rows, shards, compression=""):
    def make(folder):
        import tensorflow as tf

        random, total = np.random.default_rng(0), 0
        example = tf.train.Example()
        tokens, label = (example.features.feature[name].int64_list for name in ("tokens", "label"))
        for shard in range(shards):
            values = random.zipf(1.2, (rows // shards, TOKENS)) % 50_000
            total += int(values.sum())
            with tf.io.TFRecordWriter(str(folder / f"{shard:05}.tfrec"), compression) as writer:
                for row, each in enumerate(values.tolist()):
                    tokens.value[:], label.value[:] = each, [shard * len(values) + row]
                    writer.write(example.SerializeToString())
        return {"rows": rows, "total": total}

    return cached(f"tokens-{rows}-{shards}{compression}", make)


def check_tokens(tokens, labels, facts):
    assert np.array_equal(np.sort(labels), np.arange(facts["rows"]))
    assert sum(int(piece.sum()) for piece in tokens) == facts["total"]


def tokens_with_warmset(label, *shape):
    paths, facts = token_shards(*shape)

    def check(ds):
        check_tokens([ds["tokens"]], ds["label"], facts)

    yield from cold_loads(label, lambda: warmset.load(paths), check, paths, facts["rows"] / 1e6)


def tokens_with_tf_data(rows, shards, compression):
    import tensorflow as tf

    paths, facts = token_shards(rows, shards, compression)
    schema = {
        "tokens": tf.io.FixedLenFeature([TOKENS], tf.int64),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def read(path):
        records = tf.data.TFRecordDataset(path, compression, buffer_size=1 << 22).batch(4096)
        return records.map(lambda batch: tf.io.parse_example(batch, schema))

    pipeline = tf.data.Dataset.from_tensor_slices(paths).interleave(
        read, CORES, num_parallel_calls=tf.data.AUTOTUNE, deterministic=False
    )
    while True:
        evict(paths)
        seconds, batches = timed(lambda: list(pipeline.prefetch(4).as_numpy_iterator()))
        labels = np.concatenate([batch["label"] for batch in batches])
        check_tokens([batch["tokens"] for batch in batches], labels, facts)
        del batches
        yield {TF_DATA: rows / 1e6 / seconds}


def tar_shards(rows, shards):
    def make(folder):
        noise = np.random.default_rng(0).bytes(MEMBER_BYTES)
        for shard, ids in enumerate(np.arange(rows).reshape(shards, -1).tolist()):
            with tarfile.open(folder / f"{shard:05}.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
                for row in ids:
                    for suffix, data in ("jpg", b"%09d" % row + noise), ("cls", b"%d" % row):
                        member = tarfile.TarInfo(f"{row:09}.{suffix}")
                        member.size = len(data)
                        tar.addfile(member, io.BytesIO(data))
        return {"rows": rows}

    return cached(f"tar-{rows}-{shards}", make)


def check_members(pairs, rows):
    assert all(int(bytes(data[:9])) == row and len(data) == MEMBER_BYTES + 9 for data, row in pairs)
    assert sorted(row for _, row in pairs) == list(range(rows))


def tar_with_warmset(label, rows, shards):
    paths, _ = tar_shards(rows, shards)

    def check(ds):
        check_members(list(zip(ds["jpg"], ds["cls"], strict=True)), rows)

    yield from cold_loads(label, lambda: warmset.load(paths), check, paths, rows / 1e3)


def _check_with_webdataset(paths):
    import webdataset

    samples = webdataset.WebDataset(paths, shardshuffle=False)
    seconds, pairs = timed(lambda: [(sample["jpg"], int(sample["cls"])) for sample in samples])
    assert all(int(data[:9]) == row for data, row in pairs)
    return seconds, len(pairs)


def tar_with_webdataset(rows, shards):
    """With a process on each core, whose rows never have to travel to a trainer."""
    import multiprocessing

    import webdataset  # noqa: F401 (so that its absence is reported)

    paths, _ = tar_shards(rows, shards)
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        while True:
            evict(paths)
            done = pool.map(_check_with_webdataset, [paths[i::CORES] for i in range(CORES)])
            assert sum(count for _, count in done) == rows
            yield {"webdataset, on all cores": rows / 1e3 / max(seconds for seconds, _ in done)}


def run(report):
    rows = 200_000 if report.quick else 600_000
    for name, shape in ("plain", (rows, 100, "")), ("gzip", (rows // 2, 100, "GZIP")):
        contenders = [Contender(tokens_with_warmset, ("warmset", *shape))]
        layouts = {"one shard": 1, "10,000 shards": 10_000} if name == "plain" else {}
        for layout, shards in () if report.quick else layouts.items():
            contenders.append(Contender(tokens_with_warmset, (f"warmset, {layout}", rows, shards)))
        figures = report.race(*contenders, Contender(tokens_with_tf_data, shape), rounds=3)
        what = f"{shape[0]:,} {name} TFRecords of 192 tokens"
        report.table(f"Cold load, {what} in 100 shards", "M rows/s", figures)
        ratio = figures.median("warmset") / figures.median(TF_DATA)
        report.target(f"{name} TFRecords / tf.data", ratio, at_least=5)
        for label in figures.only("peak"):
            where = f"{name} TFRecords{label.removeprefix('warmset')}"
            memory_target(report, where, figures, label, 1.05, 300)

    rows = 20_000 if report.quick else 60_000
    contenders = [Contender(tar_with_warmset, ("warmset", rows, 100))]
    if not report.quick:
        contenders.append(Contender(tar_with_warmset, ("warmset, one shard", rows, 1)))
    figures = report.race(*contenders, Contender(tar_with_webdataset, (rows, 100)), rounds=3)
    report.table(f"Cold load, {rows:,} samples of 20 kB in 100 tars", "k rows/s", figures)
    ratio = figures.median("warmset") / figures.median("webdataset, on all cores")
    report.target("tar / webdataset", ratio, at_least=3)
    for label in figures.only("peak"):
        memory_target(report, f"tar{label.removeprefix('warmset')}", figures, label, 1.05, 300)
