"""Run a step until every operation has been compared, then try the cures for what differs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import get_args

from torch import UntypedStorage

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


class Search:
    """One search through a step, and what it found."""

    def __init__(self, step: Step, runs: int, root: Path) -> None:
        self._step, self._runs, self._root = step, runs, root
        self.found: dict[Site, Difference] = {}
        """For each site, the most telling of its differences."""
        self.stopped_at: int | None = None
        """The operation from which some run could not be compared."""
        warm_up = Watcher(root)
        unstepped = warm_up.state.unstepped
        try:
            warm_up.run(step)  # It is not judged, and builds an optimizer's state or a cache.
            known = warm_up.seen | warm_up.state.made
            del warm_up
            self._search(known)
        finally:
            for optimizer, parameter in unstepped:  # Its next step is a first one again.
                optimizer.state.pop(parameter, None)

    def cures(self, sites: Set[Site]) -> Iterator[tuple[Site, str]]:
        """Each of these sites that repeats under a cure, with the first such cure."""
        left = set(sites)
        for cure, applied in CURES.items():
            if not left or ("threads" in cure and "cuda" in self.first.devices):
                return
            try:
                with applied():
                    cured = Search(self._step, self._runs, self._root)
            except RuntimeError:  # An operation has no deterministic algorithm.
                continue
            if cured.stopped_at is None:
                yield from ((site, cure) for site in left - cured.found.keys())
                left &= cured.found.keys()

    def _search(self, known: Set[UntypedStorage]) -> None:
        sites: set[Site] = set()
        while True:
            self.first, self.stopped_at = FirstRun(self._root, sites, known), None
            self.first.run(self._step)
            if (wanted := self._compare()) is None:
                break
            sites.add(wanted)
        if not self.found and len({self._run_unwatched() for _ in range(self._runs)}) > 1:
            detail = "only when nothing is watched, as in a race between streams"
            self._add(Difference(RESULT, len(self.first.records), "no_bound", detail))

    def _compare(self) -> Site | None:
        """The site whose outputs a new first run must keep, if there is one."""
        for number, poison in enumerate([*[0.0] * (self._runs - 1), *POISONS]):
            later = LaterRun(self.first, poison, retries=number == 0)
            try:
                later.run(self._step)
            except Exception:
                if not poison or later.last_suspect is None:
                    raise
                later.differences.append(later.last_suspect)  # The step has refused the poison.
            for difference in later.differences:
                self._add(difference)
            if later.wanted:
                return later.wanted
            if later.stopped_at is not None and not poison:
                self.stopped_at = later.stopped_at
            if poison and later.differences:
                break
        return None

    def _add(self, difference: Difference) -> None:
        site = difference.record.site
        self.found[site] = min(self.found.get(site, difference), difference, key=_rank)

    def _run_unwatched(self) -> tuple[Digest, ...]:
        """Watching waits for each kernel, and makes some operations take another path."""
        try:
            with seeded():
                return tuple(map(digest, results_of(self._step(), self.first.state)))
        finally:
            self.first.state.restore()


def _rank(difference: Difference) -> tuple[int, bool, int]:
    return get_args(Cause).index(difference.cause), not difference.detail, difference.position
