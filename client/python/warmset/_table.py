"""The rows and columns of a dataset, without its methods. It never changes once made."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ._columns import Int64s, no_column
from ._errors import printable
from ._shards import Shards
from ._sources import Selection, Source, digest

if TYPE_CHECKING:
    from ._schedule import Partition

SPECIAL_COLUMNS = ("_row", "_shard")


@dataclass(frozen=True, eq=False)
class Table:
    rows: int
    sources: dict[str, Source]
    shards: Shards
    origin: Selection | None = None  # gives `_row`
    shard_rows: Selection | None = None  # gives the row as `shards` counts it
    partition: Partition | None = None  # if other hosts hold other rows

    def source(self, name: str) -> Source:
        if not isinstance(name, str) or name not in self.sources:
            raise no_column(name, self.sources)
        return self.sources[name]

    def select(self, rows: Int64s) -> Table:
        """Takes `rows`, which have been checked."""
        made: dict[Selection | None, Selection] = {}

        def through(selection: Selection | None) -> Selection:
            if selection not in made:
                made[selection] = Selection(rows if selection is None else selection.rows[rows])
            return made[selection]

        return replace(
            self,
            rows=len(rows),
            sources={
                name: source._replace(selection=through(source.selection))
                for name, source in self.sources.items()
            },
            origin=through(self.origin),
            shard_rows=through(self.shard_rows),
        )

    def rows_in_shards(self, shards: object) -> Int64s:
        mask = np.repeat(self.shards.choose(shards), np.diff(self.shards.bounds))
        return np.flatnonzero(mask if self.shard_rows is None else mask[self.shard_rows.rows])

    def place(self, column: str, row: int) -> str:
        """Where a value came from, for a message."""
        stored = row if self.shard_rows is None else int(self.shard_rows.rows[row])
        number = row if self.origin is None else int(self.origin.rows[row])
        shard = self.shards.holding(stored)
        return printable(
            f"{shard.path}: row {stored - shard.first_row} (_row {number}): column {column!r}"
        )

    @cached_property
    def fingerprint(self) -> str:
        """Covers schema, content and selection; not paths or times, so a rebuilt host resumes."""
        names = sorted(self.sources)
        return digest([self.rows, [[name, *self.sources[name].describe()] for name in names]])
