"""Trains a Keras model on Cassava-style TFRecords, with folds by file, rotation and CutMix.

    python tools/examples/cassava.py '/kaggle/input/cassava-*/train_tfrecords/*.tfrec'

Each record has a JPEG `image` and an int64 `target`. The files are read once: every fold, and every
later run, shares the same copy in memory.
"""

import argparse
import os

import numpy as np

import warmset

# On a TPU VM, TensorFlow is often the CPU build, and only JAX reaches the chips.
os.environ.setdefault("KERAS_BACKEND", "jax")

import keras

CLASSES = 5
NORMALIZE = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "dtype": "bfloat16"}


def make_model(size):
    """A small network in place of your backbone."""
    layers = [keras.Input((size, size, 3), dtype="bfloat16")]
    for filters in (16, 32, 64):
        layers.append(keras.layers.Conv2D(filters, 3, strides=2, padding="same", activation="relu"))
    layers.append(keras.layers.GlobalAveragePooling2D())
    layers.append(keras.layers.Dense(CLASSES, activation="softmax", dtype="float32"))
    model = keras.Sequential(layers)
    model.compile(keras.optimizers.Adam(3e-3), "categorical_crossentropy")
    return model


def fit(train, args):
    augment = warmset.Image(
        args.size, crop="random", scale=(0.3, 1), hflip=0.5, vflip=0.5, rotate=15, **NORMALIZE
    )
    batches = train.batches(
        args.batch,
        seed=0,
        remainder="drop",
        decode={"image": augment},
        blend=warmset.CutMix("target", classes=CLASSES, p=0.5),
    )
    if args.show:
        batches.show(args.show)
    model = make_model(args.size)
    model.fit(batches.to_keras(x="image", y="target"), epochs=args.epochs, verbose=2)
    return model


def predict(model, valid, args):
    """Test-time augmentation: each epoch is another view of the same rows, in stored order."""
    view = warmset.Image(args.size, crop="random", scale=(0.8, 1), hflip=0.5, **NORMALIZE)
    passes = []
    for epoch in range(args.views):
        batches = valid.batches(
            args.batch,
            seed=0,
            shuffle=False,
            start_epoch=epoch,
            remainder="pad",
            decode={"image": view},
        )
        passes.append(batches.unpad(model.predict(batches.to_keras(x="image"), verbose=0)))
    return np.mean(passes, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", help="TFRecord files, or a quoted pattern")
    parser.add_argument("--size", type=int, default=224, help="the side of the model's input")
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--views", type=int, default=4, help="of each image, when predicting")
    parser.add_argument("--show", metavar="PNG", help="write a grid of a training batch")
    args = parser.parse_args()

    keras.utils.set_random_seed(0)
    keras.mixed_precision.set_global_policy("mixed_bfloat16")
    if keras.backend.backend() == "jax":
        keras.distribution.set_distribution(keras.distribution.DataParallel())

    ds = warmset.load(args.files, columns=["image", "target"])
    predicted = np.empty(len(ds), np.int64)
    for fold, (train, valid) in enumerate(ds.kfold(args.folds, seed=0, group="_shard")):
        print(f"fold {fold}: {len(train)} images to train on, {len(valid)} held out")
        predicted[valid.indices] = predict(fit(train, args), valid, args).argmax(axis=1)
    print(f"out-of-fold accuracy: {np.mean(predicted == ds['target']):.3f}")


if __name__ == "__main__":
    main()
