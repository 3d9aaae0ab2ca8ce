"""What the audio benchmarks share: a whole gate as a piece of work, and a ratio with its target."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.harness import Cost, Figure
from pytest_labgates import audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor

Work = Callable[[], object]
_open_executors = contextlib.ExitStack()


def gate(
    folder: Path, depth: str, *, resumes: bool = True, in_worker: Work | None = None, **keys: Any
) -> Work:
    """A pass over every row, by one worker that has decoded a few and has run `in_worker`."""
    executor = _open_executors.enter_context(open_executor(1))
    check = audio.decode_sample if depth == "decode" else audio.scan_clips
    scan = "none" if depth == "decode" else depth
    settings = audio.Settings(**keys, scan=scan, samples="all")

    def work() -> None:
        lab = Lab(folder, cache=folder if resumes else None)
        evidence = check(audio.open_manifest(lab, settings), executor).evidence
        assert evidence.success == evidence.rows > 0

    few = dataclasses.replace(settings, samples=3, confidence=None)
    audio.decode_sample(audio.open_manifest(Lab(folder), few), executor)
    if in_worker:
        executor.submit(in_worker).result()
    return work


def scaled(cost: Cost, times: float) -> Cost:
    return dataclasses.replace(cost, seconds=cost.seconds * times)


def against(work: str, baseline: str, ours: Cost, theirs: Cost, least: float) -> Figure:
    met = theirs.seconds >= least * ours.seconds
    return Figure(work, baseline, ours, theirs, f"≥ {least:g}×", met)
