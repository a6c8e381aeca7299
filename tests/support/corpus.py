"""Files that others wrote, which lie beside the checkout and are read in place."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("WARMSET_CORPUS", Path(__file__).parents[3] / "shared" / "corpus"))


def files(*patterns):
    """Parameters for `pytest.mark.parametrize`: one skipped case if the corpus is absent."""
    if not ROOT.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"no corpus at {ROOT}"))]
    found = sorted({path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file()})
    assert found, f"nothing in {ROOT} matches {patterns}"
    return [pytest.param(path, id=path.name) for path in found]
