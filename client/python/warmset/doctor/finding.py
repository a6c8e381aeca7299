"""What a check reports, and how checks read the machine."""

from __future__ import annotations

from pathlib import Path
from typing import Literal, NamedTuple

ROOT = Path("/")


class Finding(NamedTuple):
    """A `note` costs speed or is good to know. A `problem` stops training."""

    topic: str
    status: Literal["ok", "note", "problem"]
    summary: str
    remedy: str = ""


def read(path: Path) -> str:
    """The text of a file in /proc or /sys, or "" if it is absent or not ours to read."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
