"""How far a job has come and how long it has to go, from its Progress events. Needs no torch."""

import time
from collections.abc import Callable
from datetime import timedelta

from ..events import Progress

# A first guess at how long the stages take relative to each other. A finished job's own durations are better.
SHARES = {"views": 9.0, "coarse": 3.0, "fine": 5.0, "asset": 2.0}


def timed_stages(views: bool, master: bool, props: bool) -> tuple[str, ...]:
    return ("views",) * views + ("coarse", "fine") * master + ("asset",) * props


def time_left_text(seconds: float | None) -> str:
    """Such as "0:01:24 left", or nothing if there is no estimate or no time left."""
    return f"{timedelta(seconds=round(seconds))} left" if seconds else ""


class TimeLeft:
    """Follows one job through `stages`. `earlier` is the `durations` of a like job on the same device."""

    def __init__(
        self,
        stages: tuple[str, ...],
        earlier: dict[str, float] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.durations: dict[str, float] = {}
        self._measured = earlier is not None and all(earlier.get(stage, 0) > 0 for stage in stages)
        expected = earlier if earlier and self._measured else SHARES
        self._expected = {stage: expected[stage] for stage in stages}
        self._clock = clock
        self._first = self._last = Progress("", 0, 0)
        self._first_at = self._last_at = clock()
        self._passed = 0.0  # in the units of `_expected`

    def update(self, progress: Progress) -> None:
        now, last = self._clock(), self._last
        if last.stage in self._expected:
            self.durations[last.stage] = self.durations.get(last.stage, 0.0) + now - self._last_at
        if progress.stage != last.stage or progress.done < last.done:
            self._first, self._first_at = progress, now
        self._last, self._last_at = progress, now
        if progress.stage in self._expected:
            before = list(self._expected.values())[: list(self._expected).index(progress.stage)]
            within = self._expected[progress.stage] * min(1, progress.done / max(1, progress.total))
            self._passed = max(self._passed, sum(before) + within)

    @property
    def fraction(self) -> float:
        """Of the whole job. It never falls."""
        return self._passed / sum(self._expected.values())

    def stage_seconds(self) -> float | None:
        """Left in the current stage at its pace so far, or None before there is a pace."""
        steps = self._last.done - self._first.done
        if steps <= 0:
            return None
        pace = (self._last_at - self._first_at) / steps
        return max(0.0, pace * (self._last.total - self._last.done) - min(pace, self._clock() - self._last_at))

    def seconds(self) -> float | None:
        """Left in the whole job; during a download, in the download. None while nothing can be said."""
        stage, in_stage = self._last.stage, self.stage_seconds()
        if stage == "download":
            return in_stage
        spent = sum(self.durations.values())
        if self._measured:
            scale = 1.0
        elif spent and self._passed:
            scale = spent / self._passed
        else:
            return None
        if stage not in self._expected or in_stage is None:
            return scale * (sum(self._expected.values()) - self._passed)
        later = list(self._expected.values())[list(self._expected).index(stage) + 1 :]
        return in_stage + scale * sum(later)
