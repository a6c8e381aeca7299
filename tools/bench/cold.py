"""Cold loads by warmset, for the sections that time them."""

import warmset
from bench import memory
from bench.harness import evict, timed


def cold_loads(label, load, check, paths, amount):
    """Yields `amount` per second, and the peak memory of one more load that is not timed."""
    warmset.put("started", {"x": [0]})

    def once(measure):
        evict(paths)
        figure, ds = measure(load)
        check(ds)
        size = ds.nbytes
        ds.close()
        warmset.stop()  # returns once the memory is free, so the next contender has it
        warmset.put("started", {"x": [0]})
        return figure, size

    peak, size = once(lambda load: memory.peak(load, memory.server_pid()))
    while True:
        yield {
            label: amount / once(timed)[0],
            ("peak", label): peak / 1e6,
            ("data", label): size / 1e6,
        }


def memory_target(report, what, figures, label, factor, slack_mb):
    allowed = round(factor * figures.median(("data", label)) + slack_mb)
    report.target(
        f"peak memory, {what} ({factor} \N{MULTIPLICATION SIGN} data + {slack_mb} MB)",
        figures.median(("peak", label)),
        at_most=allowed,
        unit=" MB",
    )
