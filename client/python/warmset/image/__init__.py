"""Decoding, augmenting and blending images on their way into a batch."""

from warmset.image.blend import CutMix, MixUp
from warmset.image.decoder import Image

__all__ = ["CutMix", "Image", "MixUp"]
