"""Batched reads for loaders that pick rows themselves and want a list of them back."""

from __future__ import annotations

from typing import Any

from .._columns import Batch


def split_rows(batch: Batch) -> list[Batch]:
    """Each row is a dict of views into the batch."""
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


grain_rows = split_rows


def torch_rows(batch: Batch) -> Any:
    from .torch_rows import Rows

    return Rows.of(batch)
