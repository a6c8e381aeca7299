"""Loads shards once and feeds two processes from the one copy.

With no argument it trains two small NumPy models on Fashion-MNIST. Given files, a folder or a glob,
it streams those. It runs a server of its own and leaves nothing behind.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import fashion
import warmset

NAME = "demo"
MODELS = {"linear": [784, 10], "one hidden layer": [784, 128, 10]}
BATCH_BYTES = 4 << 20

# A worker stays attached after its job, so that the memory of both can be measured together.
attached = []


def forward(layers, images):
    """The input of each layer, and then the logits."""
    values = [images.reshape(len(images), -1).astype(np.float32) / 255 - 0.3]
    for weights, bias in layers[:-1]:
        values.append(np.maximum(values[-1] @ weights + bias, 0))
    weights, bias = layers[-1]
    return values, values[-1] @ weights + bias


def descend(layers, batch, rate):
    """One step of gradient descent on the cross-entropy."""
    inputs, logits = forward(layers, batch["image"])
    gradient = np.exp(logits - logits.max(axis=1, keepdims=True))
    gradient /= gradient.sum(axis=1, keepdims=True)
    gradient[np.arange(len(logits)), batch["label"]] -= 1
    gradient *= rate / len(logits)
    for depth, (weights, bias) in reversed(list(enumerate(layers))):
        above = gradient
        if depth:
            gradient = (above @ weights.T) * (inputs[depth] > 0)
        weights -= inputs[depth].T @ above
        bias -= above.sum(axis=0)


def train(ds, seed, widths, epochs=5):
    rng = np.random.default_rng(seed)
    layers = [
        (rng.standard_normal((m, n), np.float32) / m**0.5, np.zeros(n, np.float32))
        for m, n in itertools.pairwise(widths)
    ]
    batches = ds.batches(128, seed=seed, epochs=epochs)
    steps = len(batches)
    for step, batch in enumerate(batches):
        descend(layers, batch, rate=0.3 * (1 - step / steps))
    images, labels = fashion.test_set()
    accuracy = np.mean(forward(layers, images)[1].argmax(axis=1) == labels)
    return f"{epochs} epochs, test accuracy {accuracy:.1%}"


def stream(ds, seed):
    size = int(np.clip(BATCH_BYTES * len(ds) // max(ds.nbytes, 1), 1, 4096))
    start = time.perf_counter()
    rows = sum(len(next(iter(batch.values()))) for batch in ds.batches(size, seed=seed))
    seconds = time.perf_counter() - start
    rate = f"{rows / seconds:,.0f} rows/s, {size_text(ds.nbytes / seconds)}/s"
    return f"{rows:,} shuffled rows at {rate}"


def work(job, *arguments):
    start = time.perf_counter()
    attached.append(warmset.attach(NAME))
    seconds = time.perf_counter() - start
    return f"attached in {seconds * 1e3:.1f} ms; {job(attached[0], *arguments)}"


def dataset_memory():
    """Bytes of the dataset that this process sees, and the kernel's count of its share of them."""
    mappings = re.findall(r"(?s)/memfd:.*?VmFlags", Path("/proc/self/smaps").read_text())
    return [
        1024 * sum(map(int, re.findall(rf"\n{field}: +(\d+)", "".join(mappings))))
        for field in ["Rss", "Pss"]
    ]


def size_text(count):
    for unit in "B", "kB", "MB", "GB":
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def load(paths):
    start = time.perf_counter()
    with warmset.load(paths, name=NAME) as ds:
        seconds = time.perf_counter() - start
        shards = f"{len(ds.shards):,} shard{'s' * (len(ds.shards) != 1)}"
        print(
            f"Loaded {len(ds):,} rows ({size_text(ds.nbytes)}) from {shards} in {seconds:.2f} s, "
            f"with the server's start: {size_text(ds.nbytes / seconds)}/s"
        )
        print(ds)


def run_side_by_side(jobs):
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Such small products gain nothing from threads.
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in jobs]
        results = [w.submit(work, *job) for w, job in zip(workers, jobs.values(), strict=True)]
        print(f"\n{len(jobs)} processes at once:", flush=True)
        for name, result in zip(jobs, results, strict=True):
            print(f"  {name + ':':18}{result.result()}", flush=True)
        seen, shares = zip(*(w.submit(dataset_memory).result() for w in workers), strict=True)
    print(
        f"Memory: they read {' and '.join(map(size_text, seen))} of data, "
        f"which together take {size_text(sum(shares))} of RAM."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="your own files, folders or globs")
    paths = parser.parse_args().paths
    with tempfile.TemporaryDirectory(prefix="warmset-demo-") as folder:
        os.environ["WARMSET_SOCKET"] = f"{folder}/socket"
        if paths:
            jobs = {f"seed {seed}": (stream, seed) for seed in range(2)}
        else:
            paths = fashion.write_shards(f"{folder}/fashion")
            print(f"Cut Fashion-MNIST into {len(paths)} npz shards")
            jobs = {name: (train, seed, MODELS[name]) for seed, name in enumerate(MODELS)}
        try:
            load(paths)
            run_side_by_side(jobs)
        finally:
            warmset.stop()


if __name__ == "__main__":
    try:
        main()
    except warmset.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
