"""Turns a source into the jobs that feed its shards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from . import values
from .features import apply_features
from .feed import Feed, Job
from .flat import Chunk
from .options import Feature


def put_data(feed: Feed, name: str, data: Any, features: dict[str, Feature] | None) -> None:
    def chunks() -> Iterator[Chunk]:
        for piece in values.pieces(data):
            yield apply_features(values.chunk_of(piece, None), features, None)
            del piece  # before the next one is made

    feed.format = "put"
    feed.run_here(Job(name, lambda slot: slot.write(chunks())))
