"""Real process groups of two and four. Each scene runs on every rank and returns what it saw."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmset
from support import ranks
from support.counted import counted, ids, order
from warmset.distributed.partition import deal

SHARD_ROWS = [33, 3, 10, 20, 1, 9, 24]
ROWS = sum(SHARD_ROWS)


@pytest.fixture
def folder(tmp_path):
    for name in "good", "corrupt", "lengths", "types":
        (tmp_path / name).mkdir()
    for shard, rows in enumerate(np.split(np.arange(ROWS), np.cumsum(SHARD_ROWS)[:-1])):
        for name in "good", "corrupt":
            np.savez(tmp_path / name / f"{shard}.npz", id=rows, x=np.ones((len(rows), 64)))
    damaged = bytearray((tmp_path / "corrupt/3.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "corrupt/3.npz").write_bytes(damaged)
    for shard in range(2):
        (tmp_path / f"lengths/{shard}.jsonl").write_text(f'{{"t": {[7] * (shard + 2)}}}\n' * 2)
        np.savez(tmp_path / f"types/{shard}.npz", x=np.ones(4, ("f4", "i4")[shard]))
    return tmp_path


def failure(function, *arguments, **options):
    with pytest.raises(warmset.Error) as caught:
        function(*arguments, **options)
    return type(caught.value), str(caught.value)


def share_and_partition(rank, folder):
    whole = warmset.load(folder / "good")
    part = warmset.load(folder / "good", partition=True)
    seen = {
        "silent": failure(whole.batches, 4, seed=0),
        "global": [ids([batch]) for batch in whole.batches(4, seed=0, distributed=True)],
        "held": part["id"].tolist(),
        "alone": ids(part.batches(4, distributed=False)),
        "even": ids(part.select(part["id"] % 2 == 0).batches(4)),
    }
    for remainder in "keep", "drop", "pad":
        seen[remainder] = [ids([batch]) for batch in part.batches(4, seed=0, remainder=remainder)]
    batches, resumed = part.batches(4, seed=1), part.batches(3, seed=1)
    before = ids([next(iter(batches))])
    resumed.load_state_dict(state := batches.state_dict())
    seen |= {"state": state, "resumed": before + ids(resumed)}

    def load(path):
        return warmset.load(path, partition=True)

    seen["corrupt"] = failure(load, folder / "corrupt")
    seen["missing"] = failure(load, folder / ("nothing" if rank == 1 else "good"))
    seen["differs"] = failure(load, folder / "good" / ("[0-5].npz" if rank else "*.npz"))
    seen["few"] = failure(load, folder / "good/0.npz")
    seen["types"] = failure(load, folder / "types")
    seen["lengths"] = load(folder / "lengths").to_numpy("t")
    return seen


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("framework", "hosts"),
    [
        ("jax", [0, 1]),
        ("torch", [0, 1, 0, 0]),
        pytest.param("torch", [0, 1], marks=pytest.mark.stress),
        pytest.param("jax", [0, 0, 1, 1], marks=pytest.mark.stress),
    ],
)
def test_ranks_share_out_every_row_once_and_fail_together(folder, framework, hosts):
    seen = ranks.run(framework, hosts, share_and_partition, folder)

    def of(name):
        return [rank[name] for rank in seen]

    def in_step_order(name):
        return [row for step in zip(*of(name), strict=True) for rows in step for row in rows]

    assert in_step_order("global") == order(ROWS, 0).tolist()
    held = dict(zip(hosts, of("held"), strict=True))
    assert of("held") == of("alone") == [held[host] for host in hosts]
    assert sorted(held[0] + held[1]) == list(range(ROWS))
    assert len(held[0]) == pytest.approx(ROWS * hosts.count(0) / len(hosts), abs=6)
    assert sorted(in_step_order("keep")) == sorted(in_step_order("pad")) == list(range(ROWS))
    assert len(set(in_step_order("drop"))) == len(of("drop")[0]) * 4 * len(hosts) >= 64
    assert sorted(np.concatenate(of("even"))) == list(range(0, ROWS, 2))
    assert sorted(np.concatenate(of("resumed"))) == list(range(ROWS))
    assert of("state") == [of("state")[0]] * len(hosts)
    assert {tuple(row) for rows in of("lengths") for row in rows} == {(7, 7), (7, 7, 7)}
    assert all(isinstance(rows, warmset.Ragged) for rows in of("lengths"))
    for name, kind, words in [
        ("silent", warmset.UsageError, "Pass distributed=True"),
        ("corrupt", warmset.DataError, "corrupt/3.npz"),
        ("missing", warmset.PathError, "nothing"),
        ("differs", warmset.DataError, "Rank 0 finds 7 shards and rank 1 finds 6"),
        ("few", warmset.UsageError, "among 2 hosts"),
        ("types", warmset.SchemaError, "Column 'x' is float32 on rank 0 but int32 on rank"),
    ]:
        assert all(found is kind and words in message for found, message in of(name)), of(name)


def follow_meshes(rank, folder):
    import jax
    from jax.experimental.multihost_utils import process_allgather
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    def sharding(devices):
        return NamedSharding(Mesh(devices, ("data", "model")), PartitionSpec("data", "model"))

    devices = np.reshape(jax.devices(), (-1, 2))  # a row for each process
    layouts = {
        "within": devices,
        "across": devices.T,
        "pairs": devices.reshape(-1, 4),
        "interleaved": devices.T.reshape(-1, 1),
    }
    dataset, seen = counted(21, x=np.arange(84).reshape(21, 4)), {}
    for name, layout in layouts.items():
        batches = dataset.batches(4, seed=0, distributed=True).to_jax(sharding(layout))
        arrays = list(batches)
        whole = [process_allgather(batch, tiled=True) for batch in arrays]
        assert all((b["x"] == 4 * b["id"][:, None] + np.arange(4))[b["_mask"]].all() for b in whole)
        local = {int(i) for shard in arrays[0]["id"].addressable_shards for i in shard.data}
        seen[name] = ids(whole), local, len(batches)
    part = warmset.load(folder / "good", partition=True).batches(4, seed=0)
    total = jax.jit(lambda batch: (batch["id"] * batch["_mask"]).sum())
    seen["sum"] = sum(int(total(batch)) for batch in part.to_jax(sharding(devices)))
    seen["errors"] = [
        failure(part.to_jax, sharding(devices.T))[1],
        failure(dataset.batches(4, distributed=False).to_jax, sharding(devices))[1],
        failure(dataset.batches(4, shuffle=True, distributed=False).to_jax, sharding(devices.T))[1],
    ]
    return seen


@pytest.mark.frameworks
@pytest.mark.parametrize("size", [2, pytest.param(4, marks=pytest.mark.stress)])
def test_a_process_gets_the_rows_that_its_devices_hold(folder, size):
    seen, expected = ranks.run("jax", range(size), follow_meshes, folder), order(21, 0).tolist()
    for rank, found in enumerate(seen):
        for layout, share, shares in [
            ("within", rank, size),
            ("across", 0, 1),
            ("pairs", rank // 2, size // 2),
        ]:
            assert found[layout] == (
                expected,
                set(expected[4 * share :][:4]),
                -(-21 // (4 * shares)),
            )
        assert sorted(found["interleaved"][0]) == list(range(21))
        assert found["sum"] == sum(range(ROWS))
        words = "partitioned dataset", "Pass distributed=True", "same seed="
        assert all(word in error for word, error in zip(words, found["errors"], strict=True))


def evaluate_with_keras(rank):
    import keras

    keras.distribution.set_distribution(keras.distribution.DataParallel())
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.0), "mae")
    dataset = counted(21, x=np.ones((21, 1), np.float32))
    data = dataset.batches(4, seed=0, distributed=True).to_keras("x", "id")
    with pytest.warns(warmset.Warning, match="padding"):
        return model.fit(data, verbose=0).history["loss"][0], model.evaluate(data, verbose=0)


@pytest.mark.frameworks
def test_keras_counts_each_row_once_over_two_hosts():
    assert ranks.run("jax", [0, 1], evaluate_with_keras) == [pytest.approx((10, 10))] * 2


def test_without_a_group_one_host_holds_every_shard(folder):
    assert ids(warmset.load(folder / "good", partition=True).batches(8)) == list(range(ROWS))


@given(st.lists(st.integers(0, 1000), min_size=4), st.integers(1, 4))
def test_hosts_differ_by_at_most_one_shard_and_none_is_empty(sizes, hosts):
    owners = deal(sizes, [1] * hosts)
    held = np.bincount(owners, np.maximum(sizes, 1))
    assert set(owners) == set(range(hosts))
    assert held.max() - held.min() <= max(*sizes, 1)
