"""How far an iterator has come. Adapters share it with the batches that they were made from."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import NamedTuple

from . import _native
from ._schedule import Place, Schedule


class Stats(NamedTuple):
    """Totals over all passes, for this rank."""

    batches: int = 0
    rows: int = 0  # without padding
    masked_rows: int = 0  # those that could not be decoded
    waited_seconds: float = 0.0  # spent waiting for a batch
    seconds: float = 0.0  # spent inside passes, training included

    @property
    def waited_fraction(self) -> float:
        return self.waited_seconds / self.seconds if self.seconds else 0.0

    def __str__(self) -> str:
        masked = f", {self.masked_rows:,} masked" if self.masked_rows else ""
        return (
            f"{self.batches:,} batches ({self.rows:,} rows{masked}) in {self.seconds:.2f} s; "
            f"waited {self.waited_seconds:.2f} s ({self.waited_fraction:.1%}) for data"
        )


class Pass:
    """One loop over the batches. It counts what the caller has received, not what is prefetched."""

    def __init__(self, schedule: Schedule, seed: int, start: Place) -> None:
        self.schedule, self.seed, self.start = schedule, seed, start
        self.run: _native.Run | None = None  # counts for itself, which keeps the hot loop in C
        self._counts = [0, 0, 0, 0]  # batches, rows, masked rows, nanoseconds waited
        self._began = time.perf_counter()
        self._ended: float | None = None

    def add(self, counts: Sequence[int]) -> None:
        for index, count in enumerate(counts):
            self._counts[index] += count

    def follow(self, run: _native.Run | None) -> None:
        if self.run is not None:
            self.add(self.run.counts())
            self.run.close()
        self.run = run

    def end(self) -> None:
        self.follow(None)
        self._ended = time.perf_counter()

    @property
    def is_open(self) -> bool:
        return self._ended is None

    def stats(self) -> Stats:
        run = self.run
        live = run.counts() if run is not None else (0, 0, 0, 0)
        batches, rows, masked, waited = map(sum, zip(self._counts, live, strict=True))
        seconds = (self._ended or time.perf_counter()) - self._began
        return Stats(batches, rows, masked, waited / 1e9, seconds)

    @property
    def taken(self) -> int:
        return self.stats().batches

    def place(self, steps: int) -> Place:
        return self.schedule.advance(self.seed, self.start, steps)


class Cursor:
    def __init__(self, seed: int, start: Place, seed_is_random: bool = False) -> None:
        self.seed, self.seed_is_random = seed, seed_is_random
        self._chosen: Place | None = start  # by the caller, since the last pass began
        self._pass: Pass | None = None
        self._earlier = Stats()

    def __reduce__(self) -> tuple[type[Cursor], tuple[int, Place, bool]]:
        return Cursor, (self.seed, self.upcoming(), self.seed_is_random)

    def upcoming(self) -> Place:
        """Where the next pass will start."""
        if self._chosen is not None:
            return self._chosen
        assert self._pass is not None
        taken = self._pass.taken
        return Place(self._pass.place(taken - 1).epoch + 1) if taken else self._pass.start

    def current(self) -> Pass | None:
        """The pass that saved state describes: the open one, or else the last if none is chosen."""
        if self._pass is not None and (self._pass.is_open or self._chosen is None):
            return self._pass
        return None

    @property
    def epoch(self) -> int:
        live = self._pass
        if live is not None and live.is_open and self._chosen is None:
            return live.place(max(live.taken - 1, 0)).epoch
        return self.upcoming().epoch

    def begin(self, schedule: Schedule) -> Pass:
        start = self.upcoming()
        if start.position and not schedule.steps(self.seed, start.epoch, start.position):
            start = schedule.after(start)
        self._retire()
        self._pass, self._chosen = Pass(schedule, self.seed, start), None
        return self._pass

    def set_epoch(self, epoch: int) -> None:
        if self.upcoming().epoch != epoch:
            self._chosen = Place(epoch)

    def restore(self, seed: int, place: Place) -> None:
        self._retire()
        self.seed, self.seed_is_random, self._chosen = seed, False, place

    def _retire(self) -> None:
        self._earlier, self._pass = self.stats(), None

    def stats(self) -> Stats:
        if self._pass is None:
            return self._earlier
        return Stats._make(map(sum, zip(self._earlier, self._pass.stats(), strict=True)))
