"""Who reads, who waits and who attaches; and what a name means."""

import os
import pickle

import numpy as np
import pytest

import warmset
from support import scene
from support.scene import Process, ask, await_event, begin
from support.server import pid_of, wait_until


@pytest.fixture
def paths(tmp_path):
    return scene.write_shards(tmp_path)


@pytest.fixture
def stall(paths, tmp_path):
    """Holds a load of `paths` at its third shard."""
    return lambda: scene.stalled(tmp_path / "2.npz")


def id_of(name):
    return warmset.info(name)["id"]


def test_waiters_share_one_read_under_other_names_and_with_fewer_columns(paths, stall):
    with stall():
        clients = [begin(paths, name="a")]
        await_event(clients[0], "progress")
        clients += [begin(paths, name="b"), begin(paths, name="c", columns=["x"])]
        wait_until(lambda: scene.waiters() == [3])
        with pytest.raises(warmset.DatasetNotFoundError, match="still loading"):
            warmset.attach("b")
    replies = [await_event(client, "done")["dataset"] for client in clients]
    for client in clients:
        client.close()
    assert [reply["name"] for reply in replies] == ["a", "b", "c"]
    assert len({reply["id"] for reply in replies}) == 1
    assert scene.used_bytes() == replies[0]["bytes"]
    assert list(warmset.attach("c").columns) == ["x"]


def test_a_second_name_shares_warm_data_and_keeps_it_when_the_first_is_dropped(paths):
    warmset.load(paths, name="first").close()
    assert ask("load", paths=[paths], name="second")["warm"]
    warmset.drop("first")
    assert scene.names() == ["second"] and scene.is_whole(warmset.attach("second"))


def test_a_load_without_a_name_adds_no_name_to_warm_data(paths):
    warmset.load(paths, name="mine").close()
    assert warmset.load(paths).name == warmset.load(paths, columns=["x"]).name == "mine"
    assert scene.names() == ["mine"]


def test_some_columns_attach_to_warm_data_and_leave_its_name_whole(paths):
    warmset.load(paths, name="all").close()
    assert ask("load", paths=[paths], name="all", columns=["x"])["warm"]
    assert scene.is_whole(warmset.attach("all"))
    with pytest.raises(warmset.ColumnError, match=r'no column "z".*id, x'):
        warmset.load(paths, name="typo", columns=["z"])
    assert scene.names() == ["all"]


def test_a_name_does_not_move_to_a_newer_copy_with_fewer_columns(paths):
    warmset.load(paths, name="all").close()
    warmset.load(paths, name="some", columns=["x"], reload=True).close()
    warmset.load(paths, name="all", columns=["x"]).close()
    assert scene.is_whole(warmset.attach("all"))


def test_a_loads_name_always_attaches_to_the_columns_that_it_asked_for(paths):
    warmset.load(paths, name="all").close()
    warmset.load(paths, name="some", columns=["x"]).close()
    warmset.drop("all")
    assert scene.is_whole(warmset.attach(warmset.load(paths).name))
    assert len({each["id"] for each in ask("list")["datasets"]}) == 1


def test_more_columns_than_are_warm_are_read(paths):
    warmset.load(paths, name="data", columns=["x"]).close()
    assert scene.is_whole(warmset.load(paths, name="data"))
    assert len(warmset.datasets()) == 1


def test_changed_files_replace_the_name_and_holders_keep_the_old_rows(paths, tmp_path):
    old = warmset.load(paths)
    scene.write_shards(tmp_path, rows=60)
    new = warmset.load(paths)
    assert new.name == old.name and scene.is_whole(old) and scene.is_whole(new, 240)
    assert [(each.rows, each.dropped) for each in warmset.datasets()] == [(240, False), (200, True)]
    assert scene.is_whole(pickle.loads(pickle.dumps(old)))


def test_reload_reads_again_and_then_serves_every_name(paths):
    for name in "ab":
        warmset.load(paths, name=name).close()
    before = id_of("a")
    warmset.load(paths, name="a", reload=True).close()
    warmset.load(paths, name="b").close()
    assert before != id_of("a") == id_of("b")


def test_a_dropped_dataset_is_read_again_even_while_it_is_held(paths):
    with warmset.load(paths, name="data"):
        warmset.drop("data")
        assert not ask("load", paths=[paths])["warm"]


def test_a_temporary_dataset_has_no_name_and_ends_with_its_lease(paths, socket_path):
    warmset.put("data", {"id": [7]}).close()
    with begin(paths, name="data", temporary=True) as channel:
        while (message := channel.receive())[1] < 0:
            pass
    assert [each["temporary"] for each in ask("list")["datasets"]] == [False, True]
    os.close(message[1])
    wait_until(lambda: scene.memfds(pid_of(socket_path)) == 1)
    assert warmset.attach("data")["id"].tolist() == [7]


def test_two_functions_over_the_same_files_and_version_keep_their_own_rows(paths):
    first = warmset.load(paths, name="ones", reader=lambda _: {"v": np.ones(1)}, version=1)
    second = warmset.load(paths, name="zeros", reader=lambda _: {"v": np.zeros(1)}, version=1)
    assert (first["v"].sum(), second["v"].sum()) == (4, 0)


def test_a_waiter_for_fewer_columns_is_spared_the_failure_of_the_wider_load(paths, stall, tmp_path):
    np.savez(tmp_path / "3.npz", id=np.arange(150, 200), x=np.zeros((50, 9), "f4"))
    with stall():
        wide = begin(paths)
        await_event(wide, "progress")
        narrow = begin(paths, columns=["id"])
        await_event(narrow, "progress")
    with wide, pytest.raises(warmset.SchemaError, match=r"3\.npz"):
        await_event(wide, "done")
    with narrow:
        assert await_event(narrow, "done")["dataset"]["rows"] == 200


def test_a_stalled_file_blocks_nobody_else_and_not_even_a_stop(paths, stall, tmp_path, socket_path):
    with stall() as held, begin(paths) as stuck:
        scene.await_opener(held)
        assert scene.is_whole(warmset.load(scene.write_shards(tmp_path / "other")))
        warmset.stop()
        with pytest.raises(warmset.ServerError, match="stopped during the load"):
            await_event(stuck, "done")
        assert pid_of(socket_path) is None


def test_a_load_goes_on_until_its_last_waiter_leaves(paths, stall, socket_path):
    with stall():
        first, second = begin(paths), begin(paths)
        wait_until(lambda: scene.waiters() == [2])
        first.close()
        wait_until(lambda: scene.waiters() == [1])
        second.close()
        wait_until(lambda: scene.waiters() == [])
    wait_until(lambda: "gave up" in scene.log_of(socket_path))
    wait_until(lambda: scene.memfds(pid_of(socket_path)) == 0)
    assert scene.names() == [] and scene.used_bytes() == 0


def test_a_detached_load_finishes_without_its_client(paths, stall):
    with stall():
        with begin(paths, name="later", detach=True) as channel:
            await_event(channel, "progress")
        wait_until(lambda: scene.waiters() == [0])
    wait_until(lambda: scene.names() == ["later"])
    assert scene.is_whole(warmset.attach("later"))


def test_dropping_a_detached_load_cancels_it(paths, stall):
    with stall():
        with begin(paths, name="later", detach=True) as channel:
            await_event(channel, "progress")
        wait_until(lambda: scene.waiters() == [0])
        warmset.drop("later")
        assert scene.waiters() == [] and scene.used_bytes() == 0


def test_a_file_that_changes_during_a_load_fails_it(paths, stall, tmp_path):
    with stall() as held:
        channel = begin(paths)
        scene.await_opener(held)
        os.utime(tmp_path / "0.npz", (0, 0))
    with channel, pytest.raises(warmset.ChangedError, match=r"0\.npz"):
        await_event(channel, "done")
    assert scene.names() == [] and scene.used_bytes() == 0


HALF_PUT = """
    def chunks():
        yield {"id": np.full(1 << 20, -1)}
        if sys.argv[1] == "fork" and not os.fork():
            wait()
        say("halfway")
        wait()
    warmset.put("features", chunks, version=1)
"""
RACING_PUTS = """
    import warnings
    warnings.simplefilter("ignore")
    def make():
        say("made")
        return {"id": np.arange(100)}
    race(8, lambda: say(warmset.put("features", make, version=1)["id"].sum()))
"""


@pytest.mark.parametrize("child", ["none", "fork"])
def test_one_of_the_waiters_takes_over_from_a_killed_producer(child):
    with Process(HALF_PUT, child) as producer:
        assert producer.hear() == "halfway"
        with Process(RACING_PUTS) as racers:
            wait_until(lambda: scene.waiters() == [9])
            assert scene.names() == []
            producer.kill()
            assert [racers.hear() for _ in range(9)] == ["made"] + ["4950"] * 8
    wait_until(lambda: scene.used_bytes() == warmset.info("features")["bytes"])


def test_a_producers_failure_is_its_own():
    with begin(label="fed", feed=True) as first:
        await_event(first, "produce")
        with begin(label="fed", feed=True) as second:
            await_event(second, "progress")
            first.send({"op": "shard", "index": 5, "path": "out of turn"})
            with pytest.raises(warmset.Error):
                await_event(first, "done")
            await_event(second, "produce")


def test_a_waiter_cannot_feed_anothers_load():
    with begin(label="fed", feed=True) as producer:
        await_event(producer, "produce")
        with begin(label="fed", feed=True) as other:
            await_event(other, "progress")
            other.send({"op": "commit"})
            with pytest.raises(warmset.UsageError, match="before the server asked"):
                await_event(other, "done")
        assert scene.waiters() == [1]
