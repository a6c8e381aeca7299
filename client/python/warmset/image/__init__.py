"""Decoding, augmenting and blending images on their way into a batch."""

from warmset.image.blend import CutMix, MixUp
from warmset.image.decoder import BoundImage, Image

__all__ = ["BoundImage", "CutMix", "Image", "MixUp"]
