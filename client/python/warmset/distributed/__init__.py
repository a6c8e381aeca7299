"""Ranks from `jax.distributed` and `torch.distributed`."""

from __future__ import annotations

import sys

from .._errors import UsageError


def live_group() -> tuple[int, int] | None:
    """The rank and size of a process group that is running. It imports no framework."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    jax = sys.modules.get("jax")
    if jax is not None and jax.distributed.is_initialized():
        return jax.process_index(), jax.process_count()
    return None


def resolve_ranks(
    rank: int | None, world_size: int | None, distributed: bool | None
) -> tuple[int, int]:
    if rank is not None or world_size is not None:
        if distributed or world_size is None or (rank is None and world_size != 1):
            raise UsageError("Pass both rank= and world_size=, or else distributed=True.")
        return rank or 0, world_size
    group = None if distributed is False else live_group()
    if distributed:
        return group or (0, 1)
    if group is not None and group[1] > 1:
        raise UsageError(
            f"This is rank {group[0]} of {group[1]} in a process group, and every rank would get "
            "the same batches. Pass distributed=True to share the rows out, or distributed=False "
            "if each should read them all."
        )
    return 0, 1
