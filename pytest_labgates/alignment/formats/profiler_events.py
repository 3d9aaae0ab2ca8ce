"""Reduce a trace's events to its collectives, and to what the rank did between them.

A rank waits in a collective only while it does nothing else. An all-reduce that the backward pass
hides costs nothing, however long it takes.
"""

from __future__ import annotations

import array
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from pytest_labgates.alignment.arrays import Floats, Ints
from pytest_labgates.alignment.formats.base import Calls, Group, Kind, Timing, ranks_in

_STEP = "ProfilerStep#"
_LOADER = "enumerate(DataLoader)"
_ON_HOST = (_STEP, _LOADER, "gloo:", "nccl:", "c10d::", "_c10d_functional::wait", "record_param")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "Runtime")
_KERNELS = ("kernel", "Kernel")
_NCCL = re.compile(r"(?:nccl|rccl|msccl)(?:Dev|Symk?Dev|_main_)?[Kk]ernel_?([A-Za-z]*)")
_OPERATOR = re.compile(r"c10d::_?(allreduce|allgather|broadcast)_")
_OTHER_WAITS = (
    r"cross_device_reduce",
    r"(?:one|two)_?shot_?all_?reduce",
    r"multimem_all_(?:reduce|gather)",
    r"allreduce_fusion_kernel",
    r"userbuffers_fp16_sum",
    r"barrier_on_stream_kernel",
    r"deep_ep::(?:intranode|internode|internode_ll)::(?:cached_)?(?:notify|dispatch|combine)",
)
_ARGUMENTS = (
    "Collective name",
    "In msg nelems",
    "dtype",
    "Process Group Name",
    "Process Group Description",
    "Process Group Ranks",
    "Src Rank",
    "Dst Rank",
)


class Events:
    """Times are the trace's own, in microseconds. A span is a start and a length."""

    def __init__(self, wait_kernels: Sequence[str]) -> None:
        self.steps: list[tuple[int, float, float]] = []
        self._other_waits = re.compile(
            "|".join([*_OTHER_WAITS, *map(re.escape, wait_kernels)]), re.IGNORECASE
        )
        self._waits_in = functools.cache(self._classify)
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._calls = array.array("d")
        """A span, a correlation id, a kind and a sequence number for each."""
        self._queued = array.array("d")
        """A span and a kind for each NCCL call on the host, which only queues its kernel."""
        self._launches = array.array("d")
        """A correlation id and a time for each call of the CUDA runtime."""
        self._kernels, self._operators, self._loads = (array.array("d") for _ in range(3))
        self._dispatches = array.array("d")
        self._asked: dict[tuple[str, int | None], list[float]] = {}
        """When the operators ran, by their operation and size."""
        self._lone_calls = 0

    @property
    def has_activity(self) -> bool:
        return bool(self._calls or self._kernels)

    def span(self) -> tuple[float, float]:
        spans = np.vstack([_rows(self._kernels, 2), _rows(self._calls, 5)[:, :2]])
        start = spans[:, 0].min()
        return start, spans.sum(axis=1).max() - start

    def add(self, event: dict[str, Any]) -> None:
        if event.get("ph") != "X":
            return
        name, category = event.get("name", ""), event.get("cat")
        if category in _LAUNCHES:
            self._launches.extend((event.get("args", {}).get("correlation", -1), event["ts"]))
        elif category in _KERNELS:
            if waits_in := self._waits_in(name):
                args = event.get("args", {})
                ids = (
                    args.get("correlation", -1),
                    self._kind_of(waits_in, args),
                    args.get("Seq", -1),
                )
                self._calls.extend((event["ts"], event["dur"], *ids))
            else:
                self._kernels.extend((event["ts"], event["dur"]))
        elif name.startswith(_ON_HOST):
            if category != "gpu_user_annotation":  # The device's copy would count it twice.
                self._add_on_host(event, name, float(event["ts"]), float(event["dur"]))
        elif category == "cpu_op":
            self._operators.extend((event["ts"], event["dur"]))

    def _classify(self, kernel: str) -> str:
        """`library:operation` for a kernel in which ranks wait for each other, or else nothing."""
        if found := _NCCL.search(kernel):
            return f"nccl:{found[1]}"
        found = self._other_waits.search(kernel)
        return f"kernel:{found[0]}" if found else ""

    def _kind_of(self, name: str, args: dict[str, Any]) -> int:
        return self._kinds.setdefault((name, *map(args.get, _ARGUMENTS)), len(self._kinds))

    def _add_on_host(self, event: dict[str, Any], name: str, start: float, length: float) -> None:
        args = event.get("args", {})
        if name.startswith(_STEP):
            self.steps.append((int(name.removeprefix(_STEP)), start, length))
        elif name.startswith(_LOADER):
            self._loads.extend((start, length))
        elif name.startswith("gloo:"):
            kind = self._kind_of(name, _tensor(args, has_type=name != "gloo:scatter"))
            self._calls.extend((start, length, -1, kind, -1))
        elif name.startswith("nccl:"):
            self._queued.extend((start, length, self._kind_of(name.split(" ")[0], _tensor(args))))
        else:
            self._dispatches.append(start)
            if found := _OPERATOR.match(name):
                elements = _elements(args, at=int(found[1] == "allgather"))  # Its output is first.
                self._asked.setdefault((found[1], elements), []).append(start)
            is_call = args.get("Collective name") not in ("wait", "init", "send", "recv")
            self._lone_calls += is_call and args.get("Group size") == 1  # These need no kernel.

    def calls(self, groups: Sequence[Group], host: str, origin_s: float) -> tuple[Calls, Floats]:
        """The calls, and each step's time in collectives, which is NaN if it has none."""
        self.steps.sort(key=lambda step: step[1])
        kinds = [_kind(key, groups) for key in self._kinds]
        rows, issued, unrecorded = self._issued(kinds)
        ids = np.array([step[0] for step in self.steps] + [-1], np.int32)
        starts, lengths = np.array([step[1:] for step in self.steps] or [(-1e18, np.inf)]).T
        step = np.searchsorted(starts, issued, side="right") - 1
        inside = np.flatnonzero((step >= 0) & (issued < (starts + lengths)[step]))
        order = inside[np.argsort(issued[inside], kind="stable")]
        rows, step = rows[order], step[order]
        timing, tail = self._timing(rows[:, :2], origin_s)
        calls = Calls(
            kinds=kinds,
            kind=rows[:, 3].astype(np.int32),
            number=rows[:, 4].astype(np.int32),
            step=ids[step],
            groups=groups,
            host=host,
            timing=None if unrecorded else timing,
            steps=ids[:-1].tolist(),
            on_device=bool(self._kernels),
            unrecorded=unrecorded,
            tail=tail,
        )
        leave = rows[:, 0] + rows[:, 1]
        by_leave = np.argsort(leave)
        shares = np.diff(_covered(rows[:, :2], leave[by_leave]), prepend=0)
        waited = np.bincount(step[by_leave], shares, len(starts))
        is_known = np.isin(np.arange(len(starts)), step) & (not unrecorded)
        return calls, np.where(is_known, waited, np.nan)

    def _issued(self, kinds: Sequence[Kind]) -> tuple[Floats, Floats, int]:
        """The calls, when each was issued, and how many NCCL calls have no kernel.

        A kernel was issued at its launch, which may be steps before it ran.
        """
        rows, launches, queued = (
            _sorted_rows(self._calls, 5),
            _sorted_rows(self._launches, 2),
            _sorted_rows(self._queued, 3),
        )
        issued = rows[:, 0].copy()
        if len(launches):
            at = np.searchsorted(launches[:, 0], rows[:, 2]).clip(max=len(launches) - 1)
            has_id = rows[:, 2] >= 0
            issued = np.where(has_id & (launches[at, 0] == rows[:, 2]), launches[at, 1], issued)
            issued[has_id & (rows[:, 2] < launches[0, 0])] = -np.inf  # Before the recording.
        kind = rows[:, 3].astype(int)
        if all(own.library == "gloo" for own in kinds):
            self._order_as_asked(issued, kind, kinds)
        is_nccl = np.array([own.library == "nccl" for own in kinds], bool)[kind]
        is_collective = np.array([not own.is_point_to_point for own in kinds], bool)
        wanted = int(is_collective[queued[:, 2].astype(int)].sum()) - self._lone_calls
        if len(queued) and not is_nccl.any() and len(queued) > self._lone_calls:
            none = np.full(len(queued), -1)
            stand_ins = np.column_stack([queued[:, :2], none, queued[:, 2], none])
            return np.vstack([rows, stand_ins]), np.append(issued, queued[:, 0]), len(queued)
        if len(queued):
            # An older kernel has no arguments, and a name that need not be its operation's.
            call = queued[(np.searchsorted(queued[:, 0], issued, side="right") - 1).clip(0)]
            is_bare = is_nccl & np.array([own.group is None for own in kinds], bool)[kind]
            during = is_bare & (call[:, 0] <= issued) & (issued <= call[:, 0] + call[:, 1])
            rows[during, 3] = call[during, 2]
        return rows, issued, max(0, wanted - int(is_nccl.sum()))

    def _order_as_asked(self, issued: Floats, kind: Ints, kinds: Sequence[Kind]) -> None:
        """gloo's threads may start queued calls out of turn. Their operators give the order."""
        asked = np.full(len(issued), np.inf)
        keys = [(own.operation.replace("_", ""), own.elements) for own in kinds]
        for wanted in self._asked.keys() & keys:
            alike = np.array([key == wanted for key in keys])
            if len(calls := np.flatnonzero(alike[kind])) == len(times := self._asked[wanted]):
                asked[calls] = np.sort(times)
        known = np.flatnonzero(asked <= issued)
        issued[known[np.argsort(asked[known])]] = issued[known]

    def _timing(self, calls: Floats, origin_s: float) -> tuple[Timing, float]:
        """Also the seconds of compute after the last call."""
        loads, leave = _rows(self._loads, 2), calls.sum(axis=1)
        busy = compute = self._kernels_that_compute(np.sort(leave))
        if not len(compute):
            compute = self._operators_that_do_not_wait()
            busy = np.vstack([compute, loads])
        by_leave = np.argsort(leave, kind="stable")
        wait = np.empty(len(calls))
        wait[by_leave] = np.diff(_covered(calls, leave[by_leave], busy), prepend=0)
        # A call that ends after a later one ran in the background, and marks no point of its own.
        points = np.minimum.accumulate(leave[::-1])[::-1]
        computing = _covered(compute, np.append(points, np.inf))
        loading = _covered(
            loads, points, np.vstack([compute, calls]) if busy is compute else compute
        )
        rest = points - _covered(calls, points, busy) - computing[:-1] - loading
        clocks = np.column_stack([loading, computing[:-1], rest])
        own = np.diff(clocks, axis=0, prepend=clocks[:1])
        seconds = ((values / 1e6).astype(np.float32) for values in (calls[:, 1], wait, own))
        tail = computing[-1] - (computing[-2] if len(calls) else 0)
        return Timing(origin_s + leave / 1e6, *seconds), float(tail / 1e6)

    def _kernels_that_compute(self, leave: Floats) -> Floats:
        """A kernel that stays through most collectives polls, and would hide every wait."""
        kernels = _rows(self._kernels, 2)
        first, last = np.searchsorted(leave, [kernels[:, 0], kernels.sum(axis=1)])
        return kernels[np.flatnonzero(last - first <= max(2, len(leave) / 2))]

    def _operators_that_do_not_wait(self) -> Floats:
        """An operator that issues a collective may go on to wait for it."""
        operators, dispatches = _rows(self._operators, 2), np.sort(self._dispatches)
        before: Ints = np.searchsorted(dispatches, [operators[:, 0], operators.sum(axis=1)])
        return operators[np.flatnonzero(before[0] == before[1])]


def _tensor(args: dict[str, Any], has_type: bool = False) -> dict[str, Any]:
    """What `record_shapes` gives of a call on the host, under the names that a kernel has."""
    dtype = (args.get("Input type") or [None])[0] if has_type else None
    return {"In msg nelems": _elements(args, 0), "dtype": dtype}


def _elements(args: dict[str, Any], at: int) -> int | None:
    """Of an input that is a tensor, or a list of one."""
    shape = next(iter((args.get("Input Dims") or ())[at:]), None)
    if shape and len(shape) == 1 and isinstance(shape[0], list):
        shape = shape[0]
    return math.prod(shape) if shape and all(isinstance(size, int) for size in shape) else None


def _kind(key: tuple[Any, ...], groups: Sequence[Group]) -> Kind:
    called, operation, elements, dtype, name, description, ranks, source, target = key
    library, _, kernel = called.partition(":")
    group = None
    if name is not None or ranks is not None:
        listed = (own.ranks for own in groups if own.name == name)
        members = ranks_in(ranks) or next(listed, ())
        group = Group(str(name or (ranks if not members else "")), str(description or ""), members)
    peer = target if source is None else source
    return Kind(
        library,
        str(operation or kernel),
        None if elements is None else int(elements),
        str(dtype or ""),
        group,
        None if peer is None else int(peer),
    ).comparable()


def _rows(values: array.array[float], width: int) -> Floats:
    rows = np.frombuffer(values).reshape(-1, width)
    if not np.isfinite(rows).all():
        raise ValueError("a time is not finite")
    return rows


def _sorted_rows(values: array.array[float], width: int) -> Floats:
    rows = _rows(values, width)
    return rows[np.argsort(rows[:, 0], kind="stable")]


def _covered(spans: Floats, times: Floats, unless: Floats | None = None) -> Floats:
    """Until each of `times`: how long any of the spans ran, while none of `unless` did."""
    if unless is not None:
        return _covered(np.vstack([spans, unless]), times) - _covered(unless, times)
    if not len(spans):
        return np.zeros(len(times))
    starts, lengths = spans[np.argsort(spans[:, 0], kind="stable")].T
    ends = np.maximum.accumulate(starts + lengths.clip(0))
    starts = np.maximum(starts, np.append(-np.inf, ends[:-1]))
    totals = np.cumsum(ends - starts)
    at = (np.searchsorted(starts, times, side="right") - 1).clip(0)
    covered: Floats = totals[at] - np.clip(ends[at] - times, 0, (ends - starts)[at])
    return covered
