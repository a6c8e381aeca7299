"""Datasets and Arrow tables as plain lists, for comparing."""

import math

import numpy as np


def lists(dataset):
    """Each column as nested lists, with None for NaN and NaT."""
    return {name: plain(dataset[name].tolist()) for name in dataset.columns}


def types(dataset):
    return {name: repr(column) for name, column in dataset.columns.items()}


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return None if isinstance(value, float | np.floating) and math.isnan(value) else value


def with_nulls(dataset):
    """As `lists`, with None put back wherever the `.valid` columns say."""
    found = lists(dataset)
    for name in sorted((name for name in found if ".valid" in name), key=len):
        owner = name.rpartition(".valid")[0]
        found[owner] = _masked(found[owner], found.pop(name))
    return found


def _masked(values, valid):
    if values is None or isinstance(valid, bool):
        return values if valid else None
    return [_masked(*pair) for pair in zip(values, valid, strict=True)]
