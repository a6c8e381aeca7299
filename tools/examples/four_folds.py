"""Four folds of Fashion-MNIST, trained side by side on one warm copy of the data.

Each fold is a process. On a TPU host each gets a chip of its own, and folds wait their turn if
there are fewer than four chips. This process imports no framework, so it holds none of them.
"""

import argparse
import os
import queue
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fashion
import warmset
from warmset.doctor.tpu import chips

NAME, FOLDS = "fashion-folds", 4


def train(fold, epochs):
    import mlp

    training, valid = warmset.attach(NAME).kfold(FOLDS, seed=0, stratify="label")[fold]
    batches = training.batches(256, seed=fold, epochs=epochs).to_jax()
    model, steps = mlp.initial(fold), len(batches)
    for step, batch in enumerate(batches):
        model = mlp.step(model, batch, step / steps)
    batches = valid.batches(1024).to_jax()
    guesses = batches.unpad(np.concatenate([mlp.predict(model, b["image"]) for b in batches]))
    chip = os.environ.get("TPU_VISIBLE_CHIPS")
    where = "no chip" if chip is None else f"chip {chip}"
    accuracy = np.mean(guesses == valid.to_numpy("label"))
    print(f"fold {fold} ({where}): accuracy {accuracy:.1%} on {len(valid):,} rows")


def side_by_side(commands, found):
    """Runs each command with one of the `found` chips to itself, and gives what each printed."""
    free = queue.SimpleQueue()
    for environment in [chip.environment() for chip in found] or [{}] * len(commands):
        free.put(environment)

    def run(command):
        environment = free.get()
        try:
            return subprocess.check_output(command, env=os.environ | environment, text=True)
        finally:
            free.put(environment)

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(run, commands))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--fold", type=int, help="train this fold of the warm dataset")
    options = parser.parse_args()
    if options.fold is not None:
        return train(options.fold, options.epochs)
    with tempfile.TemporaryDirectory() as folder:
        dataset = warmset.load(fashion.write_shards(folder), name=NAME)
    print(f"{len(dataset):,} rows, {dataset.nbytes / 1e6:.0f} MB, held once")
    command = [sys.executable, __file__, f"--epochs={options.epochs}"]
    commands = [[*command, f"--fold={fold}"] for fold in range(FOLDS)]
    print("".join(side_by_side(commands, chips())), end="")
    return warmset.drop(NAME)


if __name__ == "__main__":
    main()
