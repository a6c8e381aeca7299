from collections.abc import Iterator
from typing import Any

def arrow_stream(schema: tuple[Any, ...], batches: Iterator[tuple[Any, ...]], /) -> object: ...
