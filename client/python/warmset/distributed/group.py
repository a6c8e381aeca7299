"""The process group that the user's framework has set up. No framework is imported for it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np


class Group(NamedTuple):
    rank: int
    size: int
    gather: Callable[[Any], list[Any]]  # a collective: gives every rank's value to every rank


def live_group() -> Group | None:
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return Group(torch.get_rank(), torch.get_world_size(), _gather_by_torch)
    if _jax_is_running():
        jax = sys.modules["jax"]
        return Group(jax.process_index(), jax.process_count(), _gather_by_jax)
    return None


def _jax_is_running() -> bool:
    """Asking JAX for its rank before then would claim the TPU and forbid `initialize`."""
    # A TPU slice has several processes even without jax.distributed.
    signs = (
        ("jax.distributed", "is_initialized"),
        ("jax._src.xla_bridge", "backends_are_initialized"),
    )
    return any(getattr(sys.modules.get(module), name, bool)() for module, name in signs)


@lru_cache(maxsize=1)
def _cpu_group(world: Any) -> Any:
    """NCCL and XLA would need a device chosen first, and time out during a long load."""
    torch = sys.modules["torch.distributed"]
    return world if "gloo" in torch.get_backend() else torch.new_group(backend="gloo")


def _gather_by_torch(value: Any) -> list[Any]:
    torch = sys.modules["torch.distributed"]
    values = [None] * torch.get_world_size()
    torch.all_gather_object(values, value, _cpu_group(torch.group.WORLD))
    return values


def _gather_by_jax(value: Any) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    data = pickle.dumps(value)
    longest = int(process_allgather(np.int32(len(data))).max())
    padded = data.ljust(1 << longest.bit_length())  # each new shape costs a compilation
    return [pickle.loads(row.tobytes()) for row in process_allgather(np.frombuffer(padded, "u1"))]
