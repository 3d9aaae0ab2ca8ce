"""The settings of an `alignment` subject."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pytest_labgates.core.declaration.rules import NOT_EMPTY, Rules, Text
from pytest_labgates.core.declaration.settings import SubjectSettings

MOST_RANKS = 2**16
MAX_WAIT_PCT = 10.0

Rank = Annotated[int, Rules(minimum=0, maximum=MOST_RANKS - 1)]
RankCount = Annotated[int, Rules(minimum=1, maximum=MOST_RANKS)]
Nanoseconds = Annotated[int, Rules(minimum=0, maximum=2**63 - 1)]
Correlation = Annotated[float, Rules(exclusiveMinimum=0, maximum=1)]
Field = Literal["time", "step", "duration", "rank", "work"]


@dataclass(frozen=True, kw_only=True)
class Settings(SubjectSettings):
    capture: Text | Annotated[Sequence[Text], NOT_EMPTY]
    """A path, a pattern, or a list of them. `{rank}` in a pattern gives each file's rank."""
    ranks: RankCount | Annotated[Sequence[Rank], Rules(minItems=1, uniqueItems=True)]
    """The ranks of one job or engine: a count, or a list."""
    max_wait_pct: Annotated[float, Rules(exclusiveMinimum=0, maximum=100)] | None = None
    """The most of the run, in per cent, that waiting for late ranks may cost: 10 unless set.
    Setting it asks for `alignment.straggler` whatever the capture holds."""
    wait_kernels: Sequence[Text] = ()
    """Parts of the names of further kernels in which ranks wait for each other."""
    backend: Literal["sglang", "vllm", "steps"] | None = None
    """Fixes how records are joined: `steps` by their iteration id, `sglang` by their position,
    and `vllm` by their times and durations. Otherwise by their ids, if they have any."""
    clock: Literal["shared", "per_rank"] | None = None
    """`shared` vouches that one clock stamped all ranks, and `per_rank` says that each had its
    own. Without either, one clock is tried, and no pass may rest on it."""
    columns: Mapping[Field, Text] | None = None
    """The names of a table's `time`, `step`, `duration`, `rank` and `work` columns."""
    duration_unit: Literal["s", "ms", "us", "ns"] | None = None
    """The unit of a `duration` or `work` column whose name does not end in one."""
    engines: Sequence[Annotated[Sequence[Text | int], NOT_EMPTY]] | None = None
    """For each engine, a list of its `worker_id`s. Needed only where several engines, each of
    several processes, ran at once."""
    max_straggler_share: Annotated[float, Rules(exclusiveMinimum=0, exclusiveMaximum=1)] | None = (
        None
    )
    """Asks for `alignment.straggler`. Its value is not used: `max_wait_pct` is the limit."""
    select: Annotated[Sequence[Nanoseconds], Rules(minItems=2, maxItems=2)] | None = None
    """The first and last time, in nanoseconds since 1970, of the groups to export and to search
    for a straggler. The join is still checked on the whole capture."""
    min_global_correlation: Correlation = 0.995
    """For `sglang`: the least correlation of a rank's durations with the lowest rank's."""
    min_window_correlation: Correlation = 0.7
    """For `sglang`: the same, in every window."""
    window: Annotated[int, Rules(minimum=10)] = 1000
    """For `sglang`: the records in a window."""

    def check(self) -> None:
        if self.select and self.select[0] > self.select[1]:
            raise ValueError("select ends before it starts. Write [first_ns, last_ns].")
        workers = collections.Counter(name for engine in self.named_engines for name in engine)
        for name, count in workers.items():
            if count > 1:
                raise ValueError(f"engines names the worker {name!r} twice. Keep one.")

    @property
    def patterns(self) -> list[str]:
        return [self.capture] if isinstance(self.capture, str) else list(self.capture)

    @property
    def expected_ranks(self) -> list[int]:
        if isinstance(self.ranks, Sequence):
            return sorted(map(int, self.ranks))
        return list(range(int(self.ranks)))

    @property
    def named_engines(self) -> list[list[str]]:
        return [[str(worker) for worker in engine] for engine in self.engines or ()]
