"""Datasets whose `id` column counts from 0, and the ids that batches deliver."""

import numpy as np

import warmset


def counted(rows, name="counted", **columns):
    return warmset.put(name, {"id": np.arange(rows), **columns})


def ids(batches):
    """The ids of the real rows, in the order in which they came."""
    found = []
    for batch in batches:
        found += batch["id"][batch.get("_mask", slice(None))].tolist()
    return found


def order(rows, seed, epoch=0):
    return warmset._native.order(rows, seed, epoch, 0, rows)
