"""Batches as PyTorch tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._errors import require
from . import common

torch: Any = require("torch", "to_torch()", "torch")


def to_tensors(batch: Any) -> Any:
    return common.map_columns(lambda _, a: torch.from_numpy(np.asarray(a)), batch)
