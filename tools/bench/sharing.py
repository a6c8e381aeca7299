"""One, four and eight experiments at once: their total memory and rate."""

import multiprocessing

import numpy as np

import warmset
from bench import icecube, memory
from bench.harness import Contender, forever, rate
from bench.icecube import BATCH

MAPPED = "NumPy, converted to one npy and mapped"


def _warmset_stream(paths, facts, seed):
    batches = warmset.load(paths).batches(BATCH, seed=seed, remainder="drop")
    for _ in batches:  # maps every page
        pass
    return ((batch["x"], batch["y"]) for batch in forever(batches))


def _numpy_stream(paths, facts, seed):
    return _taken(icecube.read(paths, facts), facts, seed)


def _mapped_stream(paths, facts, seed):
    columns = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
    assert icecube.checksum(columns[0]) == facts["checksum"]  # maps every page
    return _taken(columns, facts, seed)


def _converted(paths, facts):
    """One npy file for each column, which is what `mmap_mode` needs."""

    def make(folder):
        for name, column in zip("xy", icecube.read(paths, facts), strict=True):
            np.save(folder / name, column)

    return icecube.cached(f"icecube-{facts['rows']}-npy", make)[0]


def _taken(columns, facts, seed):
    order = np.random.default_rng(seed).permutation(facts["rows"])
    outs = [np.empty_like(column[:BATCH]) for column in columns]
    for rows in forever(order[: len(order) // BATCH * BATCH].reshape(-1, BATCH)):
        yield [np.take(a, rows, 0, out, "clip") for a, out in zip(columns, outs, strict=True)]


def _experiment(make, paths, facts, seed, seconds, together, results):
    try:
        stream = make(paths, facts, seed)
        icecube.check_batches([next(stream)], facts)
        together.wait()
        speed = rate(stream, BATCH, seconds)
        together.wait()
        shared = memory.field("/proc/self/smaps_rollup", "Pss_Shmem")
        results.put((speed, memory.private(), shared))
        together.wait()
    except BaseException:
        together.abort()
        results.put(None)
        raise


def experiments(name, make, counts, paths, facts, seconds):
    context = multiprocessing.get_context("spawn")
    while True:
        figures = {}
        for count in counts:
            together, results = context.Barrier(count), context.Queue()
            team = [
                context.Process(
                    target=_experiment, args=(make, paths, facts, seed, seconds, together, results)
                )
                for seed in range(count)
            ]
            for process in team:
                process.start()
            speed, private, shared = np.sum([results.get() for _ in team], 0)
            for process in team:
                process.join()
            held = memory.server(memory.server_pid()) if name == "warmset" else 0
            held += facts["bytes"] if make is _mapped_stream else 0  # in the page cache
            label = f"{name}, {count} at once"
            assert name != "warmset" or shared > 0.99 * facts["bytes"] > private
            figures[label] = speed / 1e6
            figures["memory", label] = (private + held) / 1e6
            figures["resident", label] = shared / facts["bytes"]
        yield figures


def run(report):
    for gigabytes in report.sizes_gb:
        paths, facts = icecube.shards(gigabytes)
        arguments = ([1, 4, 8], paths, facts, 2 * report.seconds)
        contenders = [Contender(experiments, ("warmset", _warmset_stream, *arguments))]
        if (
            gigabytes < 1 and not report.quick
        ):  # eight private copies of the large set would not fit
            contenders.append(Contender(experiments, ("NumPy", _numpy_stream, *arguments)))
            mapped = ([1, 4, 8], _converted(paths, facts), *arguments[2:])
            contenders.append(Contender(experiments, (MAPPED, _mapped_stream, *mapped)))
        figures = report.race(*contenders, rounds=1 if report.quick else 3)
        report.table(f"Experiments on {gigabytes} GB: total rate", "M rows/s", figures)
        report.table(f"Experiments on {gigabytes} GB: total memory", "MB", figures.only("memory"))
        copies = figures.median(("resident", "warmset, 8 at once"))
        report.target(f"copies of {gigabytes} GB that eight processes map", copies, at_most=1.01)
