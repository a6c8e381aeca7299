"""Weighted draws and mixes."""

import itertools
from collections import Counter

import numpy as np
import pytest

import warmset
from support.counted import counted, ids, order


@pytest.mark.parametrize("rows", [1, 7, 5000])
def test_each_row_comes_its_expected_number_of_times_rounded(rows):
    weights = np.random.default_rng(0).random(rows) ** 4 * (np.arange(rows) % 3 != 1)
    expected = weights / weights.sum() * rows
    batches = counted(rows, w=weights).batches(64, seed=0, weights="w")
    counts = np.array([np.bincount(ids(batches), minlength=rows) for _ in range(60)])
    assert (np.floor(expected) <= counts).all() and (counts <= np.ceil(expected)).all()
    assert np.abs(counts.mean(0) - expected).max() < 0.25


def test_equal_weights_are_a_plain_shuffle():
    assert ids(counted(999).batches(50, seed=2, weights=[3] * 999)) == order(999, 2).tolist()


def test_balanced_weights_even_out_the_classes():
    ds = counted(3000, label=np.repeat([0, 1, 2], [2700, 270, 30]))
    labels = [b["label"] for b in ds.batches(300, seed=0, weights=ds.balanced_weights("label"))]
    assert np.bincount(np.concatenate(labels)).tolist() == [1000] * 3
    assert all(np.bincount(batch).min() > 60 for batch in labels)


@pytest.fixture
def sources():
    whole = counted(9000)
    return [whole.select(range(8000)), whole.select(range(8000, 8070)), whole.select([8999])]


def test_a_mix_keeps_its_shares_and_goes_through_each_source(sources):
    mixed = warmset.mix(sources, [3, 1, 0], length=1000)
    assert (len(mixed), mixed.draws) == (1000, [750, 250, 0])
    batches, seen = mixed.batches(100, seed=0), Counter()
    for _ in range(12):
        epoch = ids(batches)
        assert sum(row < 8000 for row in epoch) == 750
        assert 10 < sum(row >= 8000 for row in epoch[:100]) < 45
        seen.update(epoch)
        for source in sources[:2]:  # no row comes again until all of its source have come
            assert np.ptp([seen[row] for row in source.indices.tolist()]) <= 1
    assert 8999 not in seen


def test_a_mix_is_as_long_as_its_sources_by_default(sources):
    assert warmset.mix(sources[:2]).draws == [4035, 4035]


def test_draws_resume_and_are_shared_out_among_ranks(sources):
    for make in (
        warmset.mix(sources, [3, 1, 1], length=500).batches,
        lambda size, **options: sources[1].batches(size, weights=np.arange(70), **options),
    ):
        whole, first = ids(make(7, seed=3)), make(4, seed=3)
        before = ids(itertools.islice(first, 5))
        ranks = [make(1, seed=3, rank=rank, world_size=2) for rank in range(2)]
        for rank in ranks:
            rank.load_state_dict(first.state_dict())
        assert (before, *map(ids, ranks)) == (whole[:20], whole[20::2], whole[21::2])


def test_copies_of_a_row_get_different_chance():
    def draw(row, rng):
        return {"draw": rng.random()}

    batches = counted(4).batches(4, seed=0, weights=[1, 0, 0, 0], row_map=draw)
    assert len(set(batches.peek()["draw"])) == 4


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 2], r"shape \(2,\), but it needs one number for each row: 3"),
        ([1, -2, 1], "weight of row 1 is -2.0"),
        ([1, 1, np.nan], "weight of row 2 is nan"),
        ([0, 0, 0], "nothing to draw"),
        (["a", "b", "c"], "must be numbers"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(warmset.UsageError, match=message):
        counted(3).batches(2, weights=weights)


def test_a_source_that_could_give_nothing_is_refused(sources):
    with pytest.raises(warmset.UsageError, match="Dataset 1 has no rows"):
        warmset.mix([sources[0], sources[0].select([])])
    with pytest.raises(warmset.UsageError, match="Dataset 1 gets none"):
        warmset.mix(sources[:2], [1, 1e-9])
