"""The Cassava example, at a small size."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.images import encode

EXAMPLE = Path(__file__).parents[2] / "tools" / "examples" / "cassava.py"
COLOURS = np.array([(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30), (220, 220, 220)])


@pytest.mark.frameworks
def test_the_cassava_example_learns_with_folds_by_file(tmp_path):
    import tensorflow as tf

    rng = np.random.default_rng(0)
    for shard in range(4):
        with tf.io.TFRecordWriter(str(tmp_path / f"ld_train{shard:02}-50.tfrec")) as writer:
            for target in rng.integers(0, 5, 50):
                pixels = (COLOURS[target] + rng.integers(-30, 30, (40, 48, 3))).astype(np.uint8)
                example = tf.train.Example()
                example.features.feature["image"].bytes_list.value.append(encode(pixels))
                example.features.feature["target"].int64_list.value.append(target)
                writer.write(example.SerializeToString())

    options = ["--size=16", "--batch=16", "--epochs=8", "--folds=2", "--views=2", "--show=grid.png"]
    done = subprocess.run(
        [sys.executable, EXAMPLE, "*.tfrec", *options],
        cwd=tmp_path,
        env=os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("100 images to train on, 100 held out") == 2
    assert float(re.search(r"out-of-fold accuracy: (.*)", done.stdout)[1]) > 0.9
    assert (tmp_path / "grid.png").is_file()
