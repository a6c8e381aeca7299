from typing import Any

import numpy as np
from numpy.typing import NDArray

IMAGE_MAX_SIDE: int
IMAGE_MAX_PIXELS: int

def image_codec(options: dict[str, Any], /) -> object:
    """A capsule. Takes every field of `struct ws_image_options`."""

def image_decode(codec: object, data: Any, key: int, /) -> NDArray[Any]:
    """bfloat16 comes as uint16."""

def image_choices(codec: object, size: tuple[int, int], key: int, /) -> dict[str, Any]: ...
def image_mix(
    images: NDArray[np.uint8], sample: int, pairs: NDArray[np.int64], keep: NDArray[np.float32], /
) -> None:
    """Mixes pairs of rows of `images[row, byte]` in place."""

def image_swap(
    images: NDArray[np.uint8], pairs: NDArray[np.int64], patches: NDArray[np.int64], /
) -> None:
    """Swaps a (top, bottom, left, right) between pairs of rows of `images[row, plane, y, byte]`."""
