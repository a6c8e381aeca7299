"""Images for tests, written by Pillow, and how far two of them are apart."""

import io

import numpy as np
from PIL import Image


def picture(height, width, seed=0):
    """Smooth colours with some grain, like a photograph."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 7, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return (smooth + rng.normal(0, 4, smooth.shape)).clip(0, 255).astype(np.uint8)


def encode(image, format="JPEG", **options):
    out = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(out, format, **options)
    return out.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def difference(ours, theirs):
    """The largest and the mean difference, in levels."""
    theirs = np.atleast_3d(np.asarray(theirs))
    assert ours.shape == theirs.shape
    apart = np.abs(ours.astype(np.float64) - theirs)
    return apart.max(), apart.mean()


def assert_close(ours, theirs, *, most, mean=None):
    largest, average = difference(ours, theirs)
    assert largest <= most
    assert average <= (most if mean is None else mean)
