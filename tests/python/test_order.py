"""The shuffle is a bijection, looks as random as NumPy's, and never changes."""

import itertools
import math
import zlib
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from support.counted import order
from warmset import _native


@pytest.mark.parametrize("rows", [0, 1, 2, 7, 4095, 4096, 4097, 8192, 8193, 65537, 1_000_003])
def test_every_row_comes_once_with_and_without_vector_code(rows, monkeypatch):
    fast = order(rows, 3, 1)
    np.testing.assert_array_equal(np.sort(fast), np.arange(rows))
    monkeypatch.setenv("WARMSET_SIMD", "off")
    np.testing.assert_array_equal(order(rows, 3, 1), fast)


@pytest.mark.parametrize("rows", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_all_orders_of_a_few_rows_are_equally_likely(rows, varied):
    draws = range(max(40 * math.factorial(rows), 4000))
    keys = [(draw, 0) if varied == "seed" else (0, draw) for draw in draws]
    counts = Counter(order(rows, *key).tobytes() for key in keys)
    assert len(counts) == math.factorial(rows)
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def unevenness(a, b, rows, bins=32):
    """Chi-squared of the coarse and of the fine digits of (a, b), as z-scores."""
    scores = []
    for digit in (lambda x: x * bins // rows, lambda x: x % bins):
        table = np.bincount(digit(a) * bins + digit(b), minlength=bins**2).reshape(bins, bins)
        freedom = (bins - 1) ** 2
        scores.append((stats.chi2_contingency(table).statistic - freedom) / math.sqrt(2 * freedom))
    return scores


def collisions(values, rows):
    """How far the number of distinct values is from that of random draws, as a z-score."""
    distinct = np.count_nonzero(np.bincount(values % rows))
    return (distinct - rows * (1 - math.exp(-1))) / math.sqrt(rows * (math.e - 2) / math.e**2)


def structure(shuffle, rows, seed):
    """Scores that are about standard normal for a truly random order."""
    first, position = shuffle(rows, seed, 0), np.arange(rows)
    half = 1 << -(-(rows - 1).bit_length() // 2)  # positions that differ only in the upper bits
    others = [position, np.roll(first, 1), np.roll(first, half), shuffle(rows, seed, 1)]
    others += [shuffle(rows, seed + 1, 0)]
    scores = [score for other in others for score in unevenness(first, other, rows)]
    return [*scores, *(collisions(first - other, rows) for other in others)]


def numpy_order(rows, seed, epoch):
    return np.random.default_rng([seed, epoch]).permutation(rows)


@pytest.mark.parametrize(
    ("rows", "seeds"),
    [(4000, 30), (4097, 30), (8192, 30), (60_000, 10), (2**20, 1), (2_500_000, 1)],
)
def test_neighbours_positions_seeds_and_epochs_show_no_more_structure_than_numpy(rows, seeds):
    def worst(shuffle):
        scores = [structure(shuffle, rows, 2 * seed) for seed in range(seeds)]
        return max(np.abs(scores).max(), np.abs(np.mean(scores, 0)).max() * math.sqrt(seeds))

    assert worst(order) < 4.5
    if rows < 100_000:
        assert worst(numpy_order) < 4.5


def test_those_scores_expose_a_weak_shuffle():
    def affine(rows, seed, epoch):
        return (np.arange(rows) * (2654435761 + 2 * epoch) + seed) % rows

    assert np.abs(structure(affine, 8192, 0)).max() > 20


def test_the_first_row_is_uniform_over_seeds():
    firsts = [_native.order(5000, seed, 0, 0, 2) for seed in range(50_000)]
    first, second = np.transpose(firsts)
    for values in (first, (first - second) % 5000):
        counts = np.bincount(values, minlength=5000)[1:]
        assert stats.chisquare(counts).pvalue > 1e-3


def test_seed_and_epoch_are_not_interchangeable():
    keys = list(itertools.product(range(4), repeat=2))
    for rows in (100, 10_000):
        assert len({order(rows, *key).tobytes() for key in keys}) == len(keys)


@pytest.mark.parametrize("rows", [2**32 + 1, 3 * 2**40, 2**63 - 1])
def test_it_works_past_four_billion_rows(rows):
    for position in (0, 2**32 - 50_000, rows - 50_000):
        sample = _native.order(rows, 0, 0, position, 50_000)
        assert len(np.unique(sample)) == len(sample)
        assert 0 <= sample.min() <= sample.max() < rows
        assert stats.kstest(sample / rows, "uniform").pvalue > 1e-3
        assert _native.order(rows, 0, 0, position + 777, 1) == sample[777]


# Saved state stands for these orders. If one changes, users' resumed runs repeat and skip rows.
PINNED = {
    (10, 0, 0): ([1, 5, 2, 6], 3169056595),
    (10, 0, 1): ([8, 7, 9, 4], 3415790786),
    (10, 1, 0): ([5, 4, 6, 0], 44547425),
    (4096, 42, 3): ([1502, 3223, 2582, 1633], 1522734203),
    (4097, 42, 3): ([2049, 3550, 2289, 3058], 3108261637),
    (60000, 0, 0): ([23513, 688, 20163, 32068], 374088073),
    (132000000, 7, 99): ([6333344, 86542441, 98251412, 80697558], 1766839164),
    (1099511627779, 9223372036854775807, 1099511627776): (
        [82900997358, 49884794900, 395356267834, 498772944188],
        1358095954,
    ),
}


@pytest.mark.parametrize(("rows", "seed", "epoch"), PINNED)
def test_released_orders_never_change(rows, seed, epoch):
    found = _native.order(rows, seed, epoch, 0, min(rows, 10_000))
    assert (found[:4].tolist(), zlib.crc32(found)) == PINNED[rows, seed, epoch]
