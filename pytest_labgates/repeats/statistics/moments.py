"""The three numbers that stand for a cell in a comparison, and the difference of two cells."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

TRIMMED_FROM = 5
"""From this many repeats on, a fifth at each end can be set aside."""


class LogMoments(NamedTuple):
    """The number of repeats, and the mean and sample deviation of their natural logs."""

    repeats: int
    mean: float
    deviation: float


class Difference(NamedTuple):
    """A difference of mean logs, with its standard error and that error's degrees of freedom."""

    estimate: float
    error: float
    freedom: float

    def margin(self, level: float) -> float:
        """How far each one-sided bound lies from the estimate."""
        return t_quantile(self.freedom, level) * self.error if self.error else 0.0


@functools.lru_cache(maxsize=1024)
def t_quantile(freedom: float, level: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, level))


def as_percent(log_ratio: float) -> float:
    return 100 * math.expm1(min(log_ratio, 700))  # The cap keeps the wildest bound finite.


def log_moments(values: Sequence[float], scale: float = 1.0) -> LogMoments:
    """Of at least two positive values, each multiplied by `scale`."""
    logs = [math.log(value) for value in values]
    deviation = math.sqrt(_squares(logs) / (len(logs) - 1))
    return LogMoments(len(logs), fmean(logs) + math.log(scale), deviation)


def trimmed_log_moments(values: Sequence[float], scale: float = 1.0) -> LogMoments | None:
    """Without the highest and lowest fifth. The deviation is Yuen's, which allows for that."""
    cut = len(values) // TRIMMED_FROM
    if not cut:
        return None
    middle = sorted(math.log(value) for value in values)[cut:-cut]
    winsorised = middle + [middle[0], middle[-1]] * cut
    deviation = math.sqrt(_squares(winsorised) / (len(middle) - 1))
    return LogMoments(len(middle), fmean(middle) + math.log(scale), deviation)


def _squares(logs: Sequence[float]) -> float:
    mean = fmean(logs)
    return math.fsum([(log - mean) ** 2 for log in logs])


def welch(before: LogMoments, after: LogMoments) -> Difference:
    """The rise from `before` to `after`, from those two cells alone."""
    parts = [(side.deviation**2 / side.repeats, side.repeats - 1) for side in (before, after)]
    variance = sum(part for part, _ in parts)
    if variance == 0:
        return Difference(after.mean - before.mean, 0.0, math.inf)
    freedom = 1 / sum((part / variance) ** 2 / own for part, own in parts)
    return Difference(after.mean - before.mean, math.sqrt(variance), freedom)
