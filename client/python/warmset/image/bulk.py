"""`load(decode=)`: every row of a temporary dataset, decoded once and in order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from warmset._columns import no_column
from warmset._errors import UsageError
from warmset.image.decoder import Image

if TYPE_CHECKING:
    from warmset._dataset import Dataset

_CHUNK_BYTES = 8 << 20
_MOST_ROWS = 1024
_UNSIZED_ROWS = 16


def decode_columns(
    dataset: Dataset, decode: Mapping[str, Any], on_error: str
) -> Iterator[dict[str, Any]]:
    """Chunks of all columns. With "mask", a bad image is zeros and False in `NAME.valid`."""
    decode = {name: _for_good(name, decoder) for name, decoder in decode.items()}
    rows = _chunk_rows(dataset, decode)
    # A null is empty and cannot be decoded, so our `NAME.valid` says all that a stored one does.
    made = {*decode, *(f"{name}.valid" for name in decode if on_error == "mask")}
    plain = [name for name in dataset.columns if name not in made]
    # A stream for each, since masking zeroes a whole row and only the bad image may be lost.
    streams = [_decoded(dataset, name, decoder, rows, on_error) for name, decoder in decode.items()]
    if plain:
        streams.append(iter(dataset.batches(rows, columns=plain, distributed=False, threads=0)))
    for parts in zip(*streams, strict=True):
        chunk = {name: values for part in parts for name, values in part.items()}
        yield {name: chunk[name] for name in dataset.columns} | chunk


def _for_good(name: str, decoder: object) -> Image:
    if not isinstance(decoder, Image):
        raise UsageError(f"decode[{name!r}] must be a warmset.Image(...), not {decoder!r}.")
    if random := decoder.random_options():
        raise UsageError(
            f"load(decode=) would draw {', '.join(random)} once, and every epoch would see the "
            "same images. Store them plain, and give the random steps to batches(decode=)."
        )
    return replace(decoder, verify=True)


def _chunk_rows(dataset: Dataset, decode: Mapping[str, Image]) -> int:
    row_bytes = 0
    for name, decoder in decode.items():
        if name not in dataset.columns:
            raise no_column(name, dataset.columns)
        bound = decoder.bind(name, dataset.columns[name])
        if bound.shape is None:
            return _UNSIZED_ROWS
        row_bytes += math.prod(bound.shape) * bound.dtype.itemsize
    return min(max(_CHUNK_BYTES // max(row_bytes, 1), 1), _MOST_ROWS)


def _decoded(
    dataset: Dataset, name: str, decoder: Image, rows: int, on_error: str
) -> Iterator[dict[str, Any]]:
    options: dict[str, Any] = {"decode": {name: decoder}, "on_error": on_error}
    shape = None
    for batch in dataset.batches(rows, columns=[name], distributed=False, **options):
        images = batch[name]
        if isinstance(images, list) or images.shape[1:] != (shape := shape or images.shape[1:]):
            raise UsageError(
                f"The images in {name!r} differ in size, so they cannot be stored as one array. "
                "Give a size, as in warmset.Image((256, 256))."
            )
        yield {name: images} | ({f"{name}.valid": batch["_mask"]} if on_error == "mask" else {})
