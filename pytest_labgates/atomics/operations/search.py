"""Run a step until every operation has been compared, then try the cures for what differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import get_args

from pytest_labgates.atomics import switches
from pytest_labgates.atomics.operations.compare import (
    RESULT,
    Cause,
    Difference,
    FirstRun,
    LaterRun,
    Site,
)
from pytest_labgates.atomics.operations.state import seeded
from pytest_labgates.atomics.operations.tensors import Digest, digest
from pytest_labgates.atomics.operations.watch import POISONS, Step, Watcher, results_of

_WARN_ONLY = partial(switches.deterministic, warn_only=True)
CURES: dict[str, Callable[[], AbstractContextManager[None]]] = {
    "torch.use_deterministic_algorithms(True)": switches.deterministic,
    "torch.use_deterministic_algorithms(True, warn_only=True)": _WARN_ONLY,
    "torch.set_num_threads(1)": partial(switches.threads, 1),
}


@dataclass
class Search:
    """For each site, the most telling of its differences."""

    first: FirstRun
    found: dict[Site, Difference] = field(default_factory=dict)
    stopped_at: int | None = None
    """The operation from which some run could not be compared."""

    def add(self, difference: Difference) -> None:
        site, causes = difference.record.site, get_args(Cause)
        earlier = self.found.setdefault(site, difference)
        rank = (causes.index(difference.cause), not difference.detail, difference.position)
        if rank < (causes.index(earlier.cause), not earlier.detail, earlier.position):
            self.found[site] = difference


def search(step: Step, runs: int, root: Path) -> Search:
    """A run that is not judged comes first, and builds an optimizer's state or a cache."""
    warm_up, sites = Watcher(root), set[Site]()
    warm_up.run(step)
    known = warm_up.seen | warm_up.state.made
    del warm_up
    result = Search(FirstRun(root, sites, known))
    while True:
        result.first.run(step)
        if (wanted := _compare(step, runs, result)) is None:
            break
        sites.add(wanted)
        result.first, result.stopped_at = FirstRun(root, sites, known), None
    if not result.found and len({_unwatched(step, result.first) for _ in range(runs)}) > 1:
        detail = "only when nothing is watched, as in a race between streams"
        result.add(Difference(RESULT, len(result.first.records), "no_bound", detail))
    return result


def cures(step: Step, runs: int, root: Path, sites: Set[Site]) -> Iterator[tuple[Site, str]]:
    """Each of these sites that repeats under a cure, with the first such cure."""
    left = set(sites)
    for cure, applied in CURES.items():
        if not left:
            return
        try:
            with applied():
                cured = search(step, runs, root)
        except RuntimeError:  # An operation has no deterministic algorithm.
            continue
        is_idle = "threads" in cure and "cuda" in cured.first.devices
        if cured.stopped_at is None and not is_idle:
            yield from ((site, cure) for site in left - cured.found.keys())
            left &= cured.found.keys()


def _compare(step: Step, runs: int, result: Search) -> Site | None:
    """The site whose outputs a new first run must keep, if there is one."""
    for number, poison in enumerate([*[0.0] * (runs - 1), *POISONS]):
        later = LaterRun(result.first, poison, retries=number == 0)
        try:
            later.run(step)
        except Exception:
            if not poison or later.last_suspect is None:
                raise
            later.differences.append(later.last_suspect)  # The step has refused the poison.
        for difference in later.differences:
            result.add(difference)
        if later.wanted:
            return later.wanted
        if later.stopped_at is not None and not poison:
            result.stopped_at = later.stopped_at
        if poison and later.differences:
            break
    return None


def _unwatched(step: Step, first: FirstRun) -> tuple[Digest, ...]:
    """Watching waits for each kernel, and makes some operations take another path."""
    try:
        with seeded():
            return tuple(map(digest, results_of(step(), first.state)))
    finally:
        first.state.restore()
