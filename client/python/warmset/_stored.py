"""A sealed dataset, mapped into this process. It pickles as a small handle."""

from __future__ import annotations

import json
import os
from functools import cached_property
from typing import Any

import numpy as np

from . import _native
from ._columns import Array, as_dtype, nest
from ._errors import ChangedError, DatasetNotFoundError
from ._shards import Shards
from ._sources import Part, digest

_MAX_PATH_BYTES = 8192


class Stored:
    def __init__(self, fd: int, name: str | None = None, draft: bool = False) -> None:
        """Takes `fd`. The memory is held until the last array that points into it has gone."""
        self.rows, columns, table, self._strings, self._manifest = _native.map_dataset(fd, draft)
        self._table = table.reshape(-1, 3)
        self._columns = {column[0]: column[1:] for column in columns}
        self._name = name

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return dict(json.loads(self._manifest.tobytes() or b"{}"))

    @property
    def name(self) -> str | None:
        return self._name or self.manifest.get("name")

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def part(self, name: str) -> Part:
        dtype, shape, offsets, raw, checksums = self._columns[name]
        leaf = dtype if dtype in ("binary", "text") else None
        count = int(offsets[-1][-1]) if offsets else self.rows
        values: Array = raw if leaf else np.ndarray((count, *shape), as_dtype(dtype), raw)
        return Part(nest(leaf, values, offsets), checksums, (Stored.part, (self, name)))

    def shards(self) -> Shards:
        bounds = np.append(self._table[:, 1], self.rows)
        return Shards(bounds, self._path, (Stored.shards, (self,)))

    def _path(self, shard: int) -> str:
        start = self._table[shard, 0]
        text = self._strings[start : start + _MAX_PATH_BYTES].tobytes()
        return os.fsdecode(text.partition(b"\0")[0])

    def _content(self) -> str:
        columns = [
            (name, column[0], column[1], column[4]) for name, column in self._columns.items()
        ]
        return digest([self.rows, sorted(columns), digest(self._table[:, 1].tolist())])

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.manifest["socket"], self.manifest["id"], self.name, self._content())


def _reopen(socket: str, load_id: str, name: str, content: str) -> Stored:
    from ._channel import decode_path
    from ._service import reattach

    try:
        _, fd = reattach(decode_path(socket), load_id, name)
    except DatasetNotFoundError:
        raise DatasetNotFoundError(
            f"This pickle names the dataset {name!r}, which is no longer warm. "
            "Load it again, and then unpickle."
        ) from None
    stored = Stored(fd, name)
    if stored._content() != content:
        raise ChangedError(
            f"The dataset {name!r} has been replaced since this handle to it was pickled. "
            f"Use warmset.attach({name!r}) for the new data."
        )
    return stored
