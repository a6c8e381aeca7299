"""An LSTM in Keras over many npz files, validated by file, with out-of-fold predictions.

The files are as IceCube's Kaggle notebooks write them: `x` is float16 (events, pulses, 7), with
time, charge, a flag and the sensor's place first, and `y` is (events, 2), azimuth and zenith.
Without files it simulates some: particles that cross the detector in a straight line.
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import warmset

os.environ.setdefault("KERAS_BACKEND", "jax")
import keras

BINS = 8  # of azimuth, and of zenith
SCALE = np.array([1000, 300, 1, 600, 600, 600], np.float32)


def to_vectors(angles):
    azimuth, zenith = np.asarray(angles, np.float32).T
    across = np.sin(zenith)
    return np.stack([across * np.cos(azimuth), across * np.sin(azimuth), np.cos(zenith)], -1)


def to_classes(angles):
    """Bins of equal solid angle."""
    azimuth, zenith = np.asarray(angles, np.float32).T
    bins = np.clip([azimuth / (2 * np.pi), (1 - np.cos(zenith)) / 2], 0, 0.999) * BINS
    return bins[0].astype(np.int32) * BINS + bins[1].astype(np.int32)


def class_vectors():
    azimuth, height = (np.indices((BINS, BINS)).reshape(2, -1) + 0.5) / BINS
    return to_vectors(np.stack([2 * np.pi * azimuth, np.arccos(1 - 2 * height)], -1))


def simulate(folder, events, pulses, files=120):
    random = np.random.default_rng(0)
    for number in range(files):
        azimuth, height = random.uniform(0, 2 * np.pi, events), random.uniform(-1, 1, events)
        y = np.stack([azimuth, np.arccos(height)], -1)
        x = np.zeros((events, pulses, 7))
        x[..., 0] = np.sort(random.uniform(0, 3000, (events, pulses)))
        x[..., 1] = random.exponential(30, (events, pulses))
        x[..., 3:6] = -0.3 * (x[..., :1] - 1500) * to_vectors(y)[:, None]
        x[..., 3:6] += random.normal(0, 100, (events, 1, 3))
        x[..., 3:6] += random.normal(0, 60, (events, pulses, 3))
        np.savez(Path(folder, f"batch_{number}.npz"), x=x.astype("f2"), y=y.astype("f2"))


def prepare(batch):
    return {"x": batch["x"][..., :6] / SCALE, "y": to_classes(batch["y"])}


def make_model(pulses):
    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((pulses, 6)), layers.LSTM(48), layers.Dense(BINS**2, activation="softmax")]
    )
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model


def cross_validate(events, options):
    """A direction for each event, from a model that saw no event of its file."""
    directions = np.full((len(events), 3), np.nan, np.float32)
    for fold, (train, valid) in enumerate(events.kfold(options.folds, group="_shard")):
        keras.utils.set_random_seed(fold)
        model = make_model(events.columns["x"].shape[0])
        training = train.batches(options.batch, seed=fold, remainder="drop", cast={"x": "float32"})
        validation = valid.batches(options.batch, cast={"x": "float32"})
        held_out = validation.map(prepare).to_keras("x", "y")
        history = model.fit(
            training.map(prepare).to_keras("x", "y"),
            validation_data=held_out,
            epochs=options.epochs,
            verbose=0,
        ).history
        directions[valid.indices] = model.predict(held_out, verbose=0) @ class_vectors()
        files = len(np.unique(valid.to_numpy("_shard")))
        print(f"fold {fold}: loss {history['val_loss'][-1]:.3f} on {files} held-out files")
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="npz files, a folder or a glob")
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--events", type=int, default=200, help="in each simulated file")
    parser.add_argument("--pulses", type=int, default=96, help="in each simulated event")
    parser.add_argument("--output", help="an npy file for the out-of-fold directions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not options.paths:
            simulate(folder, options.events, options.pulses)
        events = warmset.load(options.paths or folder, name="icecube-example", columns=["x", "y"])
    print(f"{len(events):,} events in {len(events.shards)} files")
    directions = cross_validate(events, options)
    errors = np.arccos(np.clip((directions * to_vectors(events["y"])).sum(1), -1, 1))
    print(f"out-of-fold angular error {errors.mean():.3f} rad (a guess has {np.pi / 2:.3f})")
    if options.output:
        np.save(options.output, directions)


if __name__ == "__main__":
    main()
