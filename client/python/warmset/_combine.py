"""Several datasets as one: end to end, or mixed by weight."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from . import _shards
from ._batches import Batches, open_batches
from ._columns import Column, flatten, listed, nest
from ._dataset import Dataset
from ._errors import SchemaError, UsageError
from ._sampling import Sampling, checked_weights
from ._settings import whole_number
from ._sources import Part, Selection, Source
from ._table import Table


def _deepened(part: Part) -> Part:
    """The same rows with one more level of lists, which inference had folded away."""
    values, offsets, leaf = flatten(part.data)
    if leaf is not None:  # each string becomes a list of one
        levels = (*offsets[:-1], np.arange(len(offsets[-1])), offsets[-1])
    else:
        length = math.prod(values.shape[1:2])
        levels = (*offsets, np.arange(len(values) + 1) * length)
        values = values.reshape(len(values) * length, *values.shape[2:])
    return Part(nest(leaf, values, levels), part.checksums, (_deepened, (part,)))


def _axes_agree(columns: Sequence[Column]) -> bool:
    """Inference may have folded away lists of one value, but no other axis."""
    most = max(column.depth + len(column.shape) for column in columns)
    return all(column.depth + max(len(column.shape), 1) >= most for column in columns)


def settle(name: str, sources: Sequence[Source]) -> list[Source]:
    """Gives all the same type, turning fixed axes into lists where their lengths differ."""
    given, settled = [source.column for source in sources], list(sources)
    while len({source.column for source in settled}) > 1:
        columns = [source.column for source in settled]
        depth = min(column.depth for column in columns)
        shallow = [column.depth == depth for column in columns]
        copies = any(
            not flatten(part.data)[0].flags.c_contiguous
            for source in settled
            for part in source.parts
        )
        types = {(column.dtype, column.leaf) for column in columns}
        if copies or depth >= 6 or len(types) > 1 or not _axes_agree(given):
            other = next(i for i, column in enumerate(given) if column != given[0])
            raise SchemaError(
                f"Column {name!r} is {given[0]!r} in dataset 0 but {given[other]!r} in dataset "
                f"{other}. Load them with the same features=, or leave it out with "
                "select(columns=)."
            )
        for index in np.flatnonzero(shallow):
            parts = tuple(map(_deepened, settled[index].parts))
            settled[index] = Source(Column.of(parts[0].data), parts, settled[index].selection)
    return settled


def _join(tables: Sequence[Table]) -> Table:
    for index, table in enumerate(tables):
        if odd := table.sources.keys() ^ tables[0].sources.keys():
            raise SchemaError(
                f"Only one of datasets 0 and {index} has the column {min(odd)!r}. "
                "Choose the columns that they share with select(columns=), or add it with assign."
            )
    made: dict[object, Selection] = {}

    def joined(selections: Sequence[Selection | None], counts: Sequence[int]) -> Selection | None:
        key = (*selections, *counts)
        if any(selections) and key not in made:
            firsts = np.cumsum([0, *counts[:-1]])
            pieces = zip(selections, counts, firsts, strict=True)
            rows = [(s.rows if s else np.arange(count)) + first for s, count, first in pieces]
            made[key] = Selection(np.concatenate(rows))
        return made.get(key)

    sources = {}
    for name in tables[0].sources:
        each = settle(name, [table.sources[name] for table in tables])
        selection = joined([s.selection for s in each], [s.stored_rows for s in each])
        sources[name] = Source(each[0].column, tuple(p for s in each for p in s.parts), selection)
    return Table(
        sum(table.rows for table in tables),
        sources,
        _shards.join([table.shards for table in tables]),
        shard_rows=joined(
            [t.shard_rows for t in tables], [int(t.shards.bounds[-1]) for t in tables]
        ),
        partition=tables[0].partition,
    )


def _listed(datasets: Iterable[Dataset]) -> list[Dataset]:
    given = [] if isinstance(datasets, Dataset) else listed("datasets", datasets)
    if not given or not all(isinstance(dataset, Dataset) for dataset in given):
        raise UsageError("Pass a list of one or more datasets, such as [train, extra].")
    if len({dataset._table.partition is None for dataset in given}) > 1:
        raise UsageError("Load all of these datasets with partition=True, or none of them.")
    return given


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of all the datasets, one after another. No stored row is copied."""
    given = _listed(datasets)
    names = "+".join(dict.fromkeys(str(dataset.name) for dataset in given))
    classes = {tuple(dataset.classes) for dataset in given if dataset.classes is not None}
    if len(classes) > 1:
        raise SchemaError(
            "These datasets number their classes differently, so their labels would be confused. "
            "Load them with the same classes=."
        )
    return Dataset(_join([dataset._table for dataset in given]), names, given[0]._stored)


class Mix:
    """Datasets drawn from in fixed proportions. `mix` makes one."""

    def __init__(self, dataset: Dataset, sampling: Sampling) -> None:
        self._dataset, self._sampling = dataset, sampling

    def __len__(self) -> int:
        return self._sampling.length

    @property
    def columns(self) -> dict[str, Column]:
        return self._dataset.columns

    @property
    def draws(self) -> list[int]:
        """How many rows each dataset gives in an epoch."""
        assert self._sampling.source_draws is not None
        return [int(count) for count in self._sampling.source_draws]

    def batches(self, size: int, **options: Any) -> Batches:
        """As `Dataset.batches`, but always shuffled, and without `weights`."""
        if options.pop("weights", None) is not None:
            raise UsageError("A mix has its own weights. Use concat for weights by row.")
        return open_batches(self._dataset, size, self._sampling, **options)

    def __repr__(self) -> str:
        return f"<warmset.Mix of {self._dataset.name!r}: {self.draws} rows in each epoch>"


def mix(
    datasets: Iterable[Dataset],
    weights: Sequence[float] | None = None,
    *,
    length: int | None = None,
) -> Mix:
    """Draws from each dataset in proportion to its weight; by default, equally.

    An epoch has `length` rows, by default as many as all the datasets together. Each dataset is
    read without replacement across epochs, and starts again in a new order when it runs out.
    """
    given = _listed(datasets)
    shares = checked_weights(
        [1] * len(given) if weights is None else weights, len(given), "dataset"
    )
    rows = np.array([len(dataset) for dataset in given], np.int64)
    total = int(rows.sum()) if length is None else whole_number("length", length, 1, 2**52)
    ends = np.cumsum(shares)
    draws = np.diff(np.floor(ends / ends[-1] * total + 0.5).astype(np.int64), prepend=0)
    for index in np.flatnonzero((shares > 0) & ((rows == 0) | (draws == 0))):
        cause = "has no rows" if rows[index] == 0 else f"gets none of an epoch's {total:,} rows"
        raise UsageError(
            f"Dataset {index} {cause}. Give it weight 0, or change the weights or length=."
        )
    return Mix(concat(given), Sampling(total, True, None, rows, draws))
