"""What the audio benchmarks share: whole gates as a piece of work, and a ratio with its target."""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from benchmarks.harness import Cost, Figure
from pytest_labgates import audio
from pytest_labgates.audio.containers import flac
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor

Work = Callable[[], object]
_open_executors = contextlib.ExitStack()


def _compile_at_once() -> None:
    """A worker that is this far into a corpus has loaded its compiled code."""
    flac.COMPILED_AFTER = 0


def _warm_worker(folder: Path, settings: audio.Settings) -> Executor:
    executor = _open_executors.enter_context(open_executor(1))
    executor.submit(_compile_at_once).result()
    few = dataclasses.replace(settings, samples=3, confidence=None)
    audio.decode_sample(audio.open_manifest(Lab(folder), few), executor)
    return executor


def gate(folder: Path, depth: str, *, in_worker: Work | None = None, **keys: Any) -> Work:
    """A pass over every row, by one worker that has decoded a few and has run `in_worker`."""
    check = audio.decode_sample if depth == "decode" else audio.scan_clips
    settings = audio.Settings(**keys, scan="none" if depth == "decode" else depth, samples="all")
    executor = _warm_worker(folder, settings)
    if in_worker:
        executor.submit(in_worker).result()

    def work() -> None:
        evidence = check(
            audio.open_manifest(Lab(folder, cache=folder), settings), executor
        ).evidence
        assert evidence.success == evidence.rows > 0

    return work


def all_gates(folder: Path, **keys: Any) -> Work:
    """The three gates of one run, with `samples: all` and `scan: checksums`."""
    settings = audio.Settings(**keys, scan="checksums", samples="all")
    executor, selected = _warm_worker(folder, settings), frozenset(audio.FAMILY.gate_names)

    def work() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            lab = Lab(folder, cache=folder, scratch=Path(scratch), selected=selected)
            for check in (audio.check_manifest, audio.scan_clips, audio.decode_sample):
                assert check(audio.open_manifest(lab, settings), executor)

    return work


def decode_with_reuse(folder: Path, changed: list[Path], **keys: Any) -> Work:
    """A full decode that reuses an earlier one, after these shards were written again."""
    settings = audio.Settings(**keys, samples="all")
    executor, earlier = _warm_worker(folder, settings), folder / "earlier.parquet"
    found = audio.decode_sample(audio.open_manifest(Lab(folder), settings), executor)
    found.artifacts["sound_clips"].save(earlier)
    for shard in changed:
        shard.touch()
    lab = Lab(folder, cache=folder, reusable={"audio.decode": {"sound_clips": earlier}})

    def work() -> None:
        found = audio.decode_sample(audio.open_manifest(lab, settings), executor)
        found.artifacts["sound_clips"].save(folder / "later.parquet")
        assert found.evidence.rows_reused == 0.99 * found.evidence.success

    return work


def first_rows(folder: Path, count: int) -> list[dict[str, Any]]:
    return pq.read_table(folder / "manifest.parquet").slice(0, count).to_pylist()


def scaled(cost: Cost, times: float) -> Cost:
    return dataclasses.replace(cost, seconds=cost.seconds * times)


def against(work: str, baseline: str, ours: Cost, theirs: Cost, least: float) -> Figure:
    met = theirs.seconds >= least * ours.seconds
    return Figure(work, baseline, ours, theirs, f"≥ {least:g}×", met)


def within(work: str, baseline: str, ours: Cost, theirs: Cost, most: float) -> Figure:
    met = ours.seconds <= most * theirs.seconds
    return Figure(work, baseline, ours, theirs, f"≤ {most:g}× its time", met)
