"""Compare two decoded videos, with all the statistics, against torch's `assert_close`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Figure, measure
from pytest_labgates.tiling import Settings
from pytest_labgates.tiling.compare.difference import compare
from pytest_labgates.tiling.compare.judgement import Reference
from pytest_labgates.tiling.compare.visibility import Display
from pytest_labgates.tiling.gates.parity import parity_of_saved
from pytest_labgates.tiling.runtime.pictures import Array, Picture, dimensions
from pytest_labgates.tiling.subject import Saved

SHAPE = (3, 49, 480, 832)
ATOL = 1e-5
BASELINE = "`torch.testing.assert_close`, one video at a time"
MIN_SPEEDUP, MAX_ADDED_MB = 20, 50


def _videos(scale: int) -> tuple[Array, Array]:
    """`scale` videos, decoded twice with a difference of rounding."""
    oneshot = np.empty((scale, *SHAPE), np.float32)
    oneshot[:] = np.random.default_rng(0).standard_normal(SHAPE[1:], np.float32)
    return oneshot + np.float32(1e-6), oneshot


def ours(scale: int) -> Callable[[], object]:
    tiled, oneshot = _videos(scale)
    compare(tiled[0, 0, 0], oneshot[0, 0, 0])

    def work() -> object:
        difference = compare(tiled, oneshot)
        assert difference.max_abs_error <= ATOL
        return difference.psnr_db, difference.error_map()

    return work


def whole_gate(scale: int, limits: Mapping[str, Any]) -> Callable[[], object]:
    """A passing gate goes on to plant a blank tile, and to judge that."""
    tiled, oneshot = (Picture(video, "float32", "BCTHW") for video in _videos(scale))
    settings = Settings(tiled="tiled", oneshot="oneshot", **limits)
    saved = Saved("tiled", tiled, Reference(settings, "oneshot", oneshot, Display(-1, 1)))
    assert parity_of_saved(saved)
    return lambda: parity_of_saved(saved)


def assert_close(scale: int) -> Callable[[], object]:
    """One video at a time, since its temporary arrays for ten would not fit in memory."""
    import torch

    torch.set_num_threads(1)
    pairs = list(zip(*map(torch.from_numpy, _videos(scale)), strict=True))
    return lambda: [torch.testing.assert_close(*pair, atol=ATOL, rtol=0) for pair in pairs]


def run(scale: int, folder: Path) -> Iterator[Figure]:
    cost = measure(ours, scale, repeats=5)
    baseline = measure(assert_close, scale, repeats=3 if scale == 1 else 1)
    yield Figure(
        f"Compare two {dimensions((scale, *SHAPE))} float32 pictures",
        BASELINE,
        cost,
        baseline,
        f"≥ {MIN_SPEEDUP}×, under {MAX_ADDED_MB} MB added",
        baseline.seconds / cost.seconds >= MIN_SPEEDUP and cost.added_mb < MAX_ADDED_MB,
    )
    work = "The same as `tiling.parity`, with its planted fault"
    close = {"mode": "close", "atol": ATOL}
    yield Figure(work, BASELINE, measure(whole_gate, scale, close), baseline)
    work = "The same in `mode: blended`, with seams, tint, detail and thumbnails"
    blended = {"mode": "blended"}
    yield Figure(work, BASELINE, measure(whole_gate, scale, blended, repeats=1), baseline)
