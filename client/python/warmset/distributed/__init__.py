"""Ranks from `jax.distributed` and `torch.distributed`, and datasets split among hosts."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._errors import UsageError
from .group import live_group

if TYPE_CHECKING:
    from .._dataset import Dataset


def resolve_ranks(
    rank: int | None, world_size: int | None, distributed: bool | None
) -> tuple[int, int]:
    if rank is not None or world_size is not None:
        if distributed or world_size is None or (rank is None and world_size != 1):
            raise UsageError("Pass both rank= and world_size=, or else distributed=True.")
        return rank or 0, world_size
    group = None if distributed is False else live_group()
    if group is None:
        return 0, 1
    if not distributed and group.size > 1:
        raise UsageError(
            f"This is rank {group.rank} of {group.size} in a process group, and every rank would "
            "get the same batches. Pass distributed=True to share the rows out, or "
            "distributed=False if each should read them all."
        )
    return group.rank, group.size


def load_partition(
    shards: list[tuple[str, int]], load_mine: Callable[[list[str]], Dataset]
) -> Dataset:
    """Loads this host's share of `shards`, which are paths with their sizes. All ranks call it."""
    from .partition import load

    return load(shards, load_mine)
