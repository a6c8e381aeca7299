"""Saving and restoring an iterator's place."""

import itertools
import json
import shutil
import sys

import numpy as np
import pytest

import warmset
from support.counted import counted, ids, order


def restored(ds, state, size=4, **options):
    batches = ds.batches(size, **{"seed": 0, **options})
    batches.load_state_dict(json.loads(json.dumps(state)))
    return batches


@pytest.mark.parametrize("staged", [False, True])
def test_rows_before_and_after_every_save_make_one_epoch(staged):
    ds = counted(30)
    batches = ds.batches(4, seed=0, threads=2, prefetch=6)
    seen = []
    for batch in batches.map(dict) if staged else batches:
        seen += batch["id"].tolist()
        resumed = restored(ds, batches.state_dict())
        rest = ids(resumed) if resumed.epoch == 0 else []
        assert seen + rest == order(30, 0).tolist()


@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_resumed_loop_has_no_empty_or_repeated_epoch(sets_epoch):
    ds = counted(10)
    batches = ds.batches(4, seed=0)
    middle, _, last = [batches.state_dict() for _ in batches]
    assert last == batches.state_dict()
    for state, first_epoch, skipped in (middle, 0, 4), (last, 1, 0):
        resumed, seen = restored(ds, state), []
        for epoch in range(resumed.epoch, 3):
            if sets_epoch:
                resumed.set_epoch(epoch)
            seen.append(ids(resumed))
        expected = [order(10, 0, epoch).tolist() for epoch in range(first_epoch, 3)]
        assert seen == [expected[0][skipped:], *expected[1:]]


def test_state_saved_after_set_epoch_is_the_start_of_that_epoch():
    batches = counted(10).batches(4, seed=0)
    next(iter(batches))
    assert [batches.state_dict()[key] for key in ("epoch", "position")] == [0, 4]
    batches.set_epoch(1)
    assert [batches.state_dict()[key] for key in ("epoch", "position")] == [1, 0]


def test_state_is_right_at_any_line_that_a_signal_interrupts():
    batches, places = counted(8).batches(4, seed=0), []

    def interrupt(frame, event, argument):
        state = batches.state_dict()
        places.append((state["epoch"], state["position"]))
        return interrupt

    before = sys.gettrace()
    sys.settrace(interrupt)
    try:
        list(itertools.chain(batches, batches))
    finally:
        sys.settrace(before)
    distinct = [place for place, _ in itertools.groupby(places)]
    assert distinct == [(0, 0), (0, 4), (1, 0), (1, 4), (2, 0)]


def test_it_resumes_at_another_batch_size_and_world_size():
    ds = counted(200)
    ranks = [ds.batches(8, seed=0, rank=rank, world_size=4) for rank in range(4)]
    before = [row for rank in ranks for row in ids(itertools.islice(rank, 2))]
    state = ranks[0].state_dict()
    assert all(rank.state_dict() == state for rank in ranks)
    after = [row for r in range(3) for row in ids(restored(ds, state, 5, rank=r, world_size=3))]
    assert len(before) == 64
    assert sorted(before + after) == list(range(200))


def test_a_tail_that_the_new_size_drops_leads_to_the_next_epoch():
    ds = counted(10)
    state = ds.batches(4, seed=0).state_dict(step=2)
    resumed = restored(ds, state, 5, remainder="drop")
    assert resumed.epoch == 1
    assert ids(resumed) == order(10, 0, 1).tolist()


@pytest.mark.parametrize("epochs", [3, None])
def test_a_pass_of_several_epochs_resumes_to_its_own_end(epochs):
    ds = counted(10)
    batches = ds.batches(4, seed=0, epochs=epochs)
    states = [(ids([batch]), batches.state_dict()) for batch in itertools.islice(batches, 9)]
    for step, (_, state) in enumerate(states[:-1], 1):
        assert batches.state_dict(step=step) == state
        rest = itertools.islice(restored(ds, state, epochs=epochs), None if epochs else 9 - step)
        assert ids(rest) == [row for rows, _ in states[step:] for row in rows]


def test_state_far_into_an_endless_pass_is_computed_not_replayed():
    state = counted(10).batches(4, seed=0, epochs=None).state_dict(step=3 * 10**15 + 1)
    assert (state["epoch"], state["position"]) == (10**15, 4)


def test_a_seed_that_was_drawn_is_saved():
    ds = counted(100)
    batches = ds.batches(10, shuffle=True)
    before = ids(itertools.islice(batches, 3))
    after = ids(restored(ds, batches.state_dict(), seed=None, shuffle=True))
    assert before + after == order(100, batches.seed).tolist()


def test_state_follows_the_content_and_not_the_paths(tmp_path):
    (tmp_path / "a").mkdir()
    for shard in range(3):
        np.savez(tmp_path / f"a/{shard}.npz", id=np.arange(10) + 10 * shard, other=np.ones(10))
    state = warmset.load(tmp_path / "a", columns=["id"]).batches(4, seed=0).state_dict(step=2)
    warmset.stop()
    shutil.move(tmp_path / "a", tmp_path / "b")
    wide = warmset.load(tmp_path / "b")
    for ds in (
        warmset.load(tmp_path / "b", columns=["id"]),
        wide.select(columns=["id"]),
        counted(30),
    ):
        assert ids(restored(ds, state)) == order(30, 0)[8:].tolist()


def test_state_from_elsewhere_is_refused():
    ds = counted(30)
    state = ds.batches(4, seed=0).state_dict()
    changed = warmset.put("changed", {"id": np.arange(30) ^ 1})
    for other in changed, counted(31, "longer"), ds.select(np.arange(30)[::-1]):
        with pytest.raises(warmset.StateError, match="saved from other data"):
            restored(other, state)
    with pytest.raises(
        warmset.StateError, match="order 'shuffled', but these batches are 'stored'"
    ):
        restored(ds, state, seed=None)
    with pytest.raises(warmset.StateError, match="these batches are 'weighted"):
        restored(ds, state, weights=np.ones(30))
    for wrong, message in [
        ({**state, "version": 2}, "Upgrade warmset"),
        ({**state, "position": -1}, "damaged: position must be"),
        ({"version": 1}, "damaged: it has no 'seed'"),
        ([1, 2], "not warmset's state"),
    ]:
        with pytest.raises(warmset.StateError, match=message):
            restored(ds, wrong)


def released_cases():
    ds = counted(5000, tokens=[np.full(i % 7, i, np.int32) for i in range(5000)])
    train, valid = ds.split(0.9, seed=0, stratify=np.arange(5000) % 3)
    return {
        "plain": ds.batches(4, seed=7),
        "split": train.batches(4, seed=7),
        "grouped": ds.kfold(5, group=np.arange(5000) // 9)[2][0].batches(4, seed=7),
        "weighted": ds.batches(4, seed=7, weights=np.arange(5000) % 4),
        "mixed": warmset.mix([train, valid], [1, 2]).batches(4, seed=7),
        "packed": ds.batches(1, seed=7, pack={"tokens": 8}),
        "windows": ds.windows("tokens", 2, stride=3).batches(2, seed=7),
    }


# State as version 0.1 saved it, and the rows that came next. Every release must resume these.
RELEASED = {
    "plain": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 20,
            "pass_epoch": 0,
            "order": "shuffled",
            "fingerprint": "a582a9f8166f4c11c0eaea98b1fe8fbb",
        },
        [3183, 2242, 4995, 965],
    ),
    "split": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 20,
            "pass_epoch": 0,
            "order": "shuffled",
            "fingerprint": "d2479ad493896764c426fad6e2b14b59",
        },
        [63, 3456, 4252, 2034],
    ),
    "grouped": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 20,
            "pass_epoch": 0,
            "order": "shuffled",
            "fingerprint": "23587847740f3d8394c31452beded06b",
        },
        [3243, 4070, 719, 1891],
    ),
    "weighted": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 20,
            "pass_epoch": 0,
            "order": "weighted f404372e",
            "fingerprint": "a582a9f8166f4c11c0eaea98b1fe8fbb",
        },
        [3183, 2243, 4995, 966],
    ),
    "mixed": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 20,
            "pass_epoch": 0,
            "order": "mixed 19de2ba4",
            "fingerprint": "43bf62d7bb2632a162e1d0893e982c38",
        },
        [2009, 2664, 46, 4844],
    ),
    "packed": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 5,
            "pass_epoch": 0,
            "order": "shuffled, packed [('tokens', 8)]",
            "fingerprint": "a582a9f8166f4c11c0eaea98b1fe8fbb",
        },
        [4906, 4906, 4906, 4906, 4906, 4906, 3060, 0],
    ),
    "windows": (
        {
            "version": 1,
            "seed": 7,
            "epoch": 2,
            "position": 10,
            "pass_epoch": 0,
            "order": "shuffled",
            "fingerprint": "5c6dfd848c486f4026f45089a863dd96",
        },
        [2925, 2925, 4220, 4220],
    ),
}


def test_released_state_resumes_with_the_same_rows():
    cases = released_cases()
    assert cases.keys() == RELEASED.keys()
    for name, (state, expected) in RELEASED.items():
        cases[name].load_state_dict(state)
        assert next(iter(cases[name].peek().values())).ravel().tolist() == expected, name
