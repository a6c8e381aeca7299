"""What `load` was asked for, and which way it goes to the server."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from .._channel import encode_path
from .._dataset import Dataset
from .._errors import NeedsPythonError
from . import request
from .options import Feature, is_url

if TYPE_CHECKING:
    from .feed import Feed
    from .remote import Bucket

PYTHON_FORMATS = ("parquet", "arrow", "csv", "jsonl", "array_record")
_VALID_SUFFIX = re.compile(r"\.valid(_list(_\d)?)?$")


@dataclass(frozen=True)
class Source:
    paths: list[str]
    name: str | None
    format: str | None
    columns: list[str] | None
    features: dict[str, Feature] | None
    dtype: str | None
    split: str | None
    classes: list[str] | None
    labels: str | None
    label_key: str | None
    group_by: str | None
    csv: dict[str, Any] | None
    reader: Callable[[str], Any] | None
    version: Any
    workers: int
    processes: bool
    decode: dict[str, Any]
    storage_options: dict[str, Any]
    skips: bool
    reload: bool
    progress: bool | None
    only: list[str] | None = None  # of the shards that `paths` gives
    temporary: bool = False
    bucket: Bucket | None = None  # the listing, once it is made

    @property
    def is_remote(self) -> bool:
        return is_url(self.paths[0])

    def listed(self) -> Source:
        """Lists remote shards once, so that identity and reads agree on their versions."""
        if self.bucket is not None or not self.is_remote:
            return self
        from .remote import Bucket

        return replace(self, bucket=Bucket(self.paths, self.storage_options))

    def load(self) -> Dataset:
        source = self.listed()
        body = source._body()
        label = None
        if self.labels is not None:
            from .labels import Labels

            labels = Labels(source)
            labels.adjust(body)
            source, label = replace(source, columns=body["columns"]), labels.join

        def run(produce: request.Producer | None) -> Dataset:
            return request.run(
                body, self.progress, produce=produce, label=label, columns=self.columns
            )

        if not source._needs_python():
            with contextlib.suppress(NeedsPythonError):
                return run(None)
        if source.columns is not None:  # NAME.valid comes with NAME, but is in no shard
            body["columns"] = [_VALID_SUFFIX.sub("", name) for name in source.columns]
        return run(replace(source, columns=body["columns"])._produce)

    def _needs_python(self) -> bool:
        converts = self.reader or self.group_by or self.decode
        return bool(converts or self.is_remote or self.format in PYTHON_FORMATS)

    def _produce(self, feed: Feed) -> None:
        from .producing import load_shards

        load_shards(feed, self)

    def _body(self) -> request.Body:
        options = {
            "format": self.format,
            "dtype": self.dtype,
            "features": self.features,
            "classes": self.classes,
            "split": self.split,
            "on_error": "skip" if self.skips else None,
            "only": self.only and [encode_path(path) for path in self.only],
            "group_by": self.group_by,
            "csv": self.csv,
            "decode": {name: repr(decoder) for name, decoder in self.decode.items()} or None,
        }
        body: request.Body = {
            "name": self.name,
            "columns": self.columns,
            "version": self.version,
            "reload": self.reload,
            "temporary": self.temporary,
        }
        if self.reader is not None:
            from .code import fingerprint, name_of

            options["reader"] = name_of(self.reader)
            body.update(made=True, code=fingerprint(self.reader))
        if self.bucket is None:
            body["paths"] = [encode_path(path) for path in self.paths]
        else:
            body["label"], options["urls"] = self.bucket.label, self.bucket.names_digest
            # Not among the options, so that newer objects replace older ones under one name.
            body["version"] = {"version": self.version, "objects": self.bucket.state_digest}
        body["options"] = {key: value for key, value in options.items() if value is not None}
        return body
