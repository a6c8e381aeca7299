from collections.abc import Sequence

def find_files(patterns: Sequence[str], /) -> list[tuple[str, int, int]]:
    """Each file's path and size, and the bytes in the path of the folder walked to it, or 0."""

def is_clutter(name: str, is_folder: bool, /) -> bool:
    """Whether folders and globs leave this name out."""
