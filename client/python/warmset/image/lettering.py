"""Captions for a PNG file in a small built-in alphabet, so that no font or package is needed."""

from __future__ import annotations

import unicodedata

import numpy as np
from numpy.typing import NDArray

HEIGHT = 7
ADVANCE = 6  # five columns and a gap

# Each entry is a character, then seven rows from the top. A row is five bits, as a base-32 digit.
_ALPHABET = """
    Aehhvhhh Buhhuhhu Cehggghe Duhhhhhu Evgguggv Fvgguggg Gehgnhhf Hhhhvhhh Ie44444e J72222ic
    Khikokih Lggggggv Mhrllhhh Nhpljhhh Oehhhhhe Puhhuggg Qehhhlid Ruhhukih Sfgge11u Tv444444
    Uhhhhhhe Vhhhhha4 Whhhllrh Xhha4ahh Yhha4444 Zv1248gv 0ehjlphe 14c4444e 2eh1248v 3u11e11u
    426aiv22 5vgu11he 6egguhhe 7v124888 8ehhehhe 9ehhf11e .00000cc ,0000c48 :0cc0cc0 -000e000
    _000000v +044v440 /11248gg (2488842 )8422248 %pq248bj '4480000 =00v0v00 ?eh12404 !4444404
"""
_GLYPHS = {entry[0]: entry[1:] for entry in _ALPHABET.split()} | {" ": "0" * HEIGHT}


def draw(text: str, width: int) -> NDArray[np.bool_]:
    """One line in capitals, cut to `width`. Accents go, and what the alphabet lacks becomes `?`."""
    plain = unicodedata.normalize("NFKD", text).upper()
    glyphs = [_GLYPHS.get(mark, _GLYPHS["?"]) for mark in plain if not unicodedata.combining(mark)]
    glyphs = glyphs[: width // ADVANCE]
    rows = np.array([[int(row, 32) for row in glyph] for glyph in glyphs], np.int64)
    bits = (rows.reshape(-1, HEIGHT).T[:, :, None] << 1) >> np.arange(ADVANCE)[::-1] & 1
    return np.asarray(bits.reshape(HEIGHT, len(glyphs) * ADVANCE), bool)
