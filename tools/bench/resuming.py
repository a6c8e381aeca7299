"""From a state saved halfway through an epoch to the next batch, with the data already in RAM."""

import itertools
import tempfile

import numpy as np

import warmset
from bench import icecube
from bench.harness import Contender, timed_cold
from bench.icecube import BATCH


def resumes(label, facts, stream, save, restore):
    """`restore(state)` gives a new iterator, which must go on with the batch that was next."""
    for _ in itertools.islice(stream, facts["rows"] // BATCH // 2):
        pass
    state = save()
    expected = icecube.ids_of(*next(stream))
    while True:
        seconds, batch = timed_cold(lambda: next(restore(state)), [], 0)
        assert np.array_equal(icecube.ids_of(*batch), expected)
        yield {label: 1e3 * seconds}


def with_warmset(paths, facts):
    ds = warmset.load(paths)

    def pairs(batches):
        return ((batch["x"], batch["y"]) for batch in batches)

    def restore(state):
        again = ds.batches(BATCH, seed=0)
        again.load_state_dict(state)
        return pairs(again)

    batches = ds.batches(BATCH, seed=0)
    yield from resumes("warmset", facts, pairs(batches), batches.state_dict, restore)


def with_grain(paths, facts):
    import grain

    rows = grain.MapDataset.source(list(zip(*icecube.read(paths, facts), strict=True)))
    options = grain.ReadOptions(0, prefetch_buffer_size=0)
    batches = rows.shuffle(seed=0).batch(BATCH).to_iter_dataset(options)

    def restore(state):
        again = iter(batches)
        again.set_state(state)
        return again

    stream = iter(batches)
    yield from resumes("Grain", facts, stream, stream.get_state, restore)


def with_torchdata(paths, facts):
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    rows = torch.utils.data.TensorDataset(*map(torch.from_numpy, icecube.read(paths, facts)))

    def restore(state):
        again = StatefulDataLoader(rows, BATCH, shuffle=True)
        again.load_state_dict(state)
        return iter(again)

    loader = StatefulDataLoader(rows, BATCH, shuffle=True)
    yield from resumes("StatefulDataLoader", facts, iter(loader), loader.state_dict, restore)


def with_tf_data(paths, facts):
    """It shuffles indices, or its checkpoint would hold the rows themselves."""
    import tensorflow as tf

    columns = [tf.constant(column) for column in icecube.read(paths, facts)]
    indices = tf.data.Dataset.range(facts["rows"]).shuffle(facts["rows"], seed=0).batch(BATCH)

    def gathered(iterator):
        return ([tf.gather(column, rows) for column in columns] for rows in iterator)

    def restore(path):
        again = iter(indices)
        tf.train.Checkpoint(iterator=again).read(path)
        return gathered(again)

    with tempfile.TemporaryDirectory() as folder:
        stream = iter(indices)
        checkpoint = tf.train.Checkpoint(iterator=stream)
        label, path = "tf.data, shuffled indices", f"{folder}/state"
        yield from resumes(label, facts, gathered(stream), lambda: checkpoint.write(path), restore)


def run(report):
    peers = [] if report.quick else [with_grain, with_torchdata, with_tf_data]
    contenders = [Contender(each, icecube.shards(0.6)) for each in (with_warmset, *peers)]
    report.table("Resuming halfway through 0.6 GB", "ms", report.race(*contenders, rounds=2))
