"""The table of a dataset's shards, read lazily since there may be a million."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

import numpy as np

from ._columns import Int64s, row_number, sliced


class Shard(NamedTuple):
    path: str
    first_row: int
    rows: int


class Shards(Sequence[Shard]):
    """Shards that lie end to end. It pickles as the recipe that made it."""

    def __init__(
        self,
        bounds: Int64s,
        path: Callable[[int], str],
        recipe: tuple[Callable[..., Shards], tuple[object, ...]],
    ) -> None:
        self.bounds = bounds  # each shard's first row, and then the number of rows
        self.path = path
        self._recipe = recipe

    def __reduce__(self) -> tuple[Callable[..., Shards], tuple[object, ...]]:
        return self._recipe

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @overload
    def __getitem__(self, index: int) -> Shard: ...
    @overload
    def __getitem__(self, index: slice) -> list[Shard]: ...
    def __getitem__(self, index: int | slice) -> Shard | list[Shard]:
        if isinstance(index, slice):
            return [self[i] for i in sliced(index, len(self))]
        index = row_number(index, len(self), "shard")
        first, end = self.bounds[index : index + 2].tolist()
        return Shard(self.path(index), first, end - first)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        shown = self if len(self) <= 6 else [*self[:3], f"{len(self) - 4:,} more", self[-1]]
        return "[" + ",\n ".join(map(str, shown)) + "]"

    def holding(self, row: int) -> Shard:
        return self[int(np.searchsorted(self.bounds, row, "right")) - 1]


def join(tables: Sequence[Shards]) -> Shards:
    """The shards of several datasets, one after another."""
    first_rows = np.cumsum([0, *(table.bounds[-1] for table in tables)])
    first_shards = np.cumsum([0, *map(len, tables)])
    moved = [table.bounds[1:] + row for table, row in zip(tables, first_rows[:-1], strict=True)]

    def path(index: int) -> str:
        which = int(np.searchsorted(first_shards, index, "right")) - 1
        return tables[which].path(index - int(first_shards[which]))

    return Shards(np.concatenate([first_rows[:1], *moved]), path, (join, (tables,)))


def rebound(table: Shards, bounds: Int64s) -> Shards:
    """The same files, with rows counted in another way."""
    return Shards(bounds, table.path, (rebound, (table, bounds)))
