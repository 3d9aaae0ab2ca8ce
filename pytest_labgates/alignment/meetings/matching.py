"""Match the ranks' calls into meetings, and check that their ranks leave them together."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pytest_labgates.alignment import shifts
from pytest_labgates.alignment.arrays import Flags, Floats, Ints, low_median, thinned
from pytest_labgates.alignment.assumptions import clock_mismatch
from pytest_labgates.alignment.formats.base import Calls, Group, Kind, on_one_host
from pytest_labgates.core.results import Finding

ABSENT = -1
PROBE = 200
"""The calls by whose times two ranks are compared."""
REACH = 32
"""How many calls a clock may be off by, in traces that have neither steps nor sequence numbers."""

Job = Mapping[int, Calls]
"""The calls of each rank."""
Place = Group | tuple[str, int, int] | str
"""A call's group, or its pair of ranks, or where neither is known its operation."""
FAR_S = 1.0
"""The clocks of one cluster's hosts are closer than this."""
MOSTLY = 0.75
ROOTED = ("broadcast", "gather", "reduce", "scatter")
"""In these, one rank may leave before another comes."""


@dataclass(frozen=True)
class Series:
    """The meetings of one group of ranks. The n-th of each rank's `calls` is the n-th meeting."""

    name: str
    calls: Mapping[int, Ints]
    is_pair: bool = False
    """Whether they are the sends and receives between two ranks."""
    is_guess: bool = False
    """Whether the files leave open which process group made the calls."""

    def __len__(self) -> int:
        """The meetings that all of its ranks have."""
        return min(map(len, self.calls.values()))


def match(job: Job) -> list[Series]:
    """Only the steps that all ranks have are matched, and only groups with two recorded ranks."""
    found, unnamed = [], []
    for place, calls in _calls_by_place(job).items():
        if isinstance(place, Group):
            members = place.ranks or (job if place.description == "default_pg" else calls)
            found.append(Series(str(place), _from_start(job, calls, [*members, *calls])))
        elif isinstance(place, str):
            unnamed += list(_in_likeliest_groups(job, place, calls))
        # A send that was queued early may be received a step later, outside the recording.
        elif len(calls) == 2 and len({len(own) for own in calls.values()}) == 1:
            found.append(Series(place[0], calls, is_pair=True))
    return [series for series in [*found, *unnamed] if len(series.calls) > 1]


def issued(job: Job, series: Series) -> Ints:
    """By rank and meeting: a number for what it issued, or ABSENT."""
    lengths = [len(own) for own in series.calls.values()]
    table = np.full((len(lengths), max(lengths)), ABSENT)
    numbers: dict[str, int] = {}
    for row, (rank, own) in zip(table, series.calls.items(), strict=True):
        calls = job[rank]
        known = [numbers.setdefault(str(kind), len(numbers)) for kind in calls.kinds]
        row[: len(own)] = np.array(known, int)[calls.kind[own]]
        if min(lengths) < max(lengths) and calls.steps:
            # Among calls that are all alike, only the step shows where one was left out.
            row[: len(own)] += calls.step[own].astype(int) << 32
    return table


def _calls_by_place(job: Job) -> dict[Place, dict[int, Ints]]:
    found: dict[Place, dict[int, Ints]] = {}
    common = list(set.intersection(*(set(calls.steps) for calls in job.values())))
    for rank, calls in job.items():
        wanted = np.isin(calls.step, common) if calls.steps else np.ones(len(calls), bool)
        places: dict[Place | None, list[int]] = {}
        for at, kind in enumerate(calls.kinds):
            places.setdefault(_place(rank, kind, calls.groups), []).append(at)
        for place, kinds in places.items():
            own = np.flatnonzero(wanted & np.isin(calls.kind, kinds))
            if place is not None and len(own):
                found.setdefault(place, {})[rank] = own
    return found


def _place(rank: int, kind: Kind, groups: Sequence[Group]) -> Place | None:
    """None for a send or a receive whose peer is unknown."""
    is_of_torch = kind.library in ("gloo", "nccl")
    group = kind.group or (groups[0] if len(groups) == 1 and is_of_torch else None)
    if not kind.is_point_to_point:
        return group or kind.operation
    pair = group.ranks if group and kind.peer is None else (rank, kind.peer or 0)
    is_known = group is not None and len(pair) == 2 and (kind.peer is not None or rank in pair)
    return (str(group), min(pair), max(pair)) if is_known else None


def _in_likeliest_groups(job: Job, operation: str, calls: dict[int, Ints]) -> Iterator[Series]:
    """Of the groups that the files list, the largest whose ranks leave these calls together."""
    listed = {group.ranks for rank in calls for group in job[rank].groups if len(group.ranks) > 1}
    layouts: dict[tuple[int, int], list[Series]] = {}
    for ranks in sorted(listed) or [tuple(job)]:
        series = Series(operation, _from_start(job, calls, ranks), is_guess=len(listed) != 1)
        if len(series.calls) > 1:
            layouts.setdefault((-len(ranks), ranks[-1] - ranks[0]), []).append(series)
    ordered = [layouts[shape] for shape in sorted(layouts)]
    if len(listed) > 1 and (found := _call_by_call(job, calls, ordered)):
        yield from found
        return
    options = [(series, _scatter(job, series)) for layout in ordered for series in layout]
    least = dict.fromkeys(job, np.inf)
    for series, scatter in options:
        least |= {rank: min(least[rank], scatter) for rank in series.calls}
    taken: set[int] = set()
    for series, scatter in options:
        fits = all(scatter <= 4 * least[rank] + 1e-5 for rank in series.calls)
        if fits and taken.isdisjoint(series.calls):
            taken.update(series.calls)
            yield series


def _call_by_call(job: Job, calls: dict[int, Ints], layouts: list[list[Series]]) -> list[Series]:
    """gloo's ranks leave as the scheduler lets them, and use one operation in several groups.

    On one host, each call goes to the first layout, such as the rows of a mesh, in each of whose
    groups the ranks were inside like calls at once. Nothing is returned if too few calls fit any.
    """
    whole = [own for own in layouts if sorted(r for s in own for r in s.calls) == sorted(calls)]
    counts = {len(own) for layout in whole for series in layout for own in series.calls.values()}
    libraries = {job[rank].kinds[job[rank].kind[own[0]]].library for rank, own in calls.items()}
    if libraries != {"gloo"} or len(counts) != 1 or not on_one_host(job.values()):
        return []
    fits = np.array([np.all([_met(job, series) for series in own], axis=0) for own in whole])
    if (is_known := fits.any(axis=0)).mean() < MOSTLY:
        return []
    chosen = fits.argmax(axis=0)
    chosen[~is_known] = np.bincount(chosen[is_known]).argmax()
    return [
        replace(series, calls={rank: own[chosen == at] for rank, own in series.calls.items()})
        for at in np.unique(chosen)
        for series in whole[at]
    ]


def _met(job: Job, series: Series) -> Flags:
    """For each meeting: whether its ranks issued like calls, and were inside them at once."""
    kinds = issued(job, series)
    met: Flags = (kinds == kinds[0]).all(axis=0) & _overlap(job, series.calls, len(series))
    return met


def _overlap(job: Job, calls: Mapping[int, Ints], count: int) -> Flags:
    """For each of the first meetings: whether every rank came before any left."""
    if (leave := _leaves(job, calls, count)) is None:
        return np.zeros(count, bool)
    length = [t.length[own[:count]] for rank, own in calls.items() if (t := job[rank].timing)]
    overlap: Flags = (leave - length).max(axis=0) <= leave.min(axis=0)
    return overlap


def _leaves(job: Job, calls: Mapping[int, Ints], count: int) -> Floats | None:
    """By rank and meeting: when it left, on its own clock. None if a rank has no times."""
    timings = [(job[rank].timing, own[:count]) for rank, own in calls.items()]
    times = [timing.leave[own] for timing, own in timings if timing]
    return np.array(times) if len(times) == len(timings) else None


def _scatter(job: Job, series: Series) -> float:
    """How far the ranks are from leaving together, whatever their clocks' offsets."""
    times = _leaves(job, series.calls, min(PROBE, len(series)))
    if times is None or len(series) < 2:
        return np.inf if not len(series) else 1e9
    return max(_misfit(own, times[0]) for own in times[1:])


def _misfit(own: Floats, other: Floats, skip: int = 0) -> float:
    """How much the intervals differ, if `own[skip]` and `other[0]` are one meeting."""
    if abs(skip) > 0.75 * len(own):
        return np.inf
    own, other = own[max(skip, 0) :], other[max(-skip, 0) :]
    size = min(len(own), len(other), PROBE)
    if size < 2:
        return np.inf
    return float(np.quantile(np.abs(np.diff(own[:size] - other[:size])), 0.75))


def fits_clearly(own: Floats, other: Floats, skip: int) -> bool:
    """Whether the intervals agree far better from `own[skip]` than from either neighbour."""
    before, at, after = (_misfit(own, other, skip + shift) for shift in (-1, 0, 1))
    return at < min(before, after) / 4


def _from_start(job: Job, calls: Mapping[int, Ints], ranks: Sequence[int]) -> dict[int, Ints]:
    """The calls of the recorded `ranks`, less those made before all of them were recorded."""
    chosen = {rank: calls.get(rank, np.arange(0)) for rank in sorted(set(ranks)) if rank in job}
    present = {rank: own for rank, own in chosen.items() if len(own)}
    if len(present) < 2 or all(job[rank].steps for rank in present):
        return chosen
    numbers = {rank: job[rank].number[own] for rank, own in present.items()}
    if all(own[0] >= 0 for own in numbers.values()):
        first = max(own[0] for own in numbers.values())
        return chosen | {rank: own[numbers[rank] >= first] for rank, own in present.items()}
    timings = {rank: job[rank].timing for rank in present}
    times = {rank: timing.leave[present[rank]] for rank, timing in timings.items() if timing}
    if len(times) < len(present):
        return chosen
    latest = max(times.values(), key=lambda own: float(own[0]))
    skips = {rank: _skip(own, latest) for rank, own in times.items()}
    least = min(skips.values())
    return chosen | {rank: own[skips[rank] - least :] for rank, own in present.items()}


def _skip(own: Floats, other: Floats) -> int:
    """Which of `own` is the first of `other`: the nearest, unless the intervals say otherwise."""
    nearest = int(np.argmin(np.abs(own - other[0])))
    if fits_clearly(own, other, nearest):
        return nearest
    misfit = functools.partial(_misfit, own, other)
    best = min([0, *range(nearest - REACH, nearest + REACH)], key=misfit)
    return best if misfit(best) < misfit(nearest) / 4 else nearest


def check_together(name: str, job: Job, own_clocks: bool) -> tuple[list[Finding], bool] | None:
    """The findings, and whether a rank rests on the clock. None if a rank has no timed meetings.

    The intervals between meetings need no common clock. Where they are too few or too alike to
    tell, a rank must be inside each meeting when the typical rank leaves it.
    """
    faults: dict[int, Finding] = {}
    seen: set[int] = set()
    confirmed: set[int] = set()
    overlapping: set[int] = set()
    for series in match(job):
        for rank, reference, outcome in _compared(name, job, series, own_clocks):
            seen.update((rank, reference))
            if isinstance(outcome, Finding):
                faults.setdefault(rank, outcome)
                confirmed.update((rank, reference))  # Nothing more is to be said of these two.
            elif outcome:
                (confirmed if outcome == "intervals" else overlapping).update((rank, reference))
    if len(seen) < len(job):
        return None
    findings = list(faults.values())
    for rank in sorted(seen - confirmed - overlapping):
        message = (
            "does not clearly leave its collectives when the other ranks do. Check that its trace "
            "is from the same run, and raise the profiler's `active`."
        )
        findings.append(Finding.inconclusive("shifts_indistinct", f"{name} rank {rank}", message))
    return findings, bool(overlapping - confirmed)


def _compared(
    name: str, job: Job, series: Series, own_clocks: bool
) -> Iterator[tuple[int, int, Finding | Literal["intervals", "clock", ""]]]:
    """Each rank, the typical rank, and a fault or what shows that the two leave together."""
    times = _leaves(job, series.calls, len(series))
    ranks = list(series.calls)
    is_desync = job[ranks[0]].steps and len(series) < max(map(len, series.calls.values()))
    if times is None or len(series) < 2 or is_desync:
        return
    ahead = np.median(thinned((times - times[0]).T), axis=0)
    typical = int(np.argmax(ahead == low_median(ahead)))
    reference, other = ranks[typical], times[typical]
    for rank, own, offset in zip(ranks, times, ahead - ahead[typical], strict=True):
        if rank == reference:
            continue
        where, gains = f"{name} rank {rank}", _gains(own, other)
        # A send may end long before its receive, so a pair can only speak for its ranks.
        if not series.is_pair and (slips := shifts.slips(gains)):
            yield rank, reference, _slipped(where, series, slips[0], reference)
        elif not series.is_pair and not own_clocks and abs(offset) > FAR_S:
            yield rank, reference, clock_mismatch(where, offset, reference)
        elif all(map(shifts.speaks_against, gains.values())):
            yield rank, reference, "intervals"
        else:
            pair = {rank: series.calls[rank], reference: series.calls[reference]}
            met = _overlap(job, pair, len(own)) | _near(job[rank], pair[rank], own, other)
            yield rank, reference, "clock" if not own_clocks and met.mean() >= MOSTLY else ""


def _near(calls: Calls, chosen: Ints, own: Floats, other: Floats) -> Flags:
    """For each meeting: whether it is rooted, and the two left it within a quarter of a step."""
    rooted = np.array([kind.operation in ROOTED for kind in calls.kinds])[calls.kind[chosen]]
    per_step = max(1, len(own) // max(2, len(calls.steps) or len(own)))
    step = np.median(np.diff(other[::per_step]))
    near: Flags = rooted[: len(own)] & (np.abs(own - other) < step / 4)
    return near


def _gains(own: Floats, other: Floats) -> dict[int, Floats]:
    own, other = np.diff(own), np.diff(other)
    return shifts.gains(own, other, max(shifts.noise_floor(own, other), 1e-6), cap=2)


def _slipped(where: str, series: Series, slip: shifts.Slip, reference: int) -> Finding:
    message = (
        f"leaves its collective {slip.start + 1:,} of {series.name}, and those after it, when rank "
        f"{reference} leaves the one {abs(slip.shift)} {'later' if slip.shift > 0 else 'earlier'}. "
        "Make all ranks call the profiler's `step()` alike, and check that no event was dropped."
    )
    return Finding("step_mismatch", where, message)
