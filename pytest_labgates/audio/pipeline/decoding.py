"""Decoded samples for a lab's own gate, in the gate's process and in the manifest's order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import REMEDIES, UNJUDGED, ClipError
from pytest_labgates.audio.containers import verdict
from pytest_labgates.audio.pipeline import fetching
from pytest_labgates.audio.pipeline.examine import located_here
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.core.results import InputError

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Decoded:
    """One row with its audio. A row whose audio cannot be had has a `fault` and no samples."""

    where: str
    """Its place, for a finding."""
    columns: Mapping[str, Any]
    samples: Samples | None = None
    """Frames by channels. For a segment, only its own stretch."""
    sample_rate: int = 0
    fault: str | None = None
    """A finding code, such as `corrupt`."""


def decoded(job: Job, table: pa.Table, columns: list[dict[str, Any]]) -> Iterator[Decoded]:
    """Each row of `table`, with the same row of `columns`."""
    job, table = located_here(job, table)
    audio = _audio(job, table)
    members = pc.binary_join_element_wise(table["shard"], table["member"], ":")
    places = pc.coalesce(clips.lines(table), members, table["shard"], "").to_pylist()
    for row, where, values in zip(table.to_pylist(), places, columns, strict=True):
        found = ClipError(row["code"], row["detail"]) if row["code"] else next(audio)
        if not isinstance(found, ClipError):
            samples, rate = found
            yield Decoded(where, values, _stretch(samples, rate, row), rate)
        elif found.code in UNJUDGED:
            raise InputError(found.code, where, f"{found.detail}. {REMEDIES[found.code]}")
        else:
            yield Decoded(where, values, fault=found.code)


def _audio(job: Job, table: pa.Table) -> Iterator[tuple[Samples, int] | ClipError]:
    """The samples and rate of the clip of each row that has no fault yet."""
    wanted, which = fetching.distinct_clips(table)
    sharing = np.bincount(which[which >= 0]).tolist()
    for (clip, source), rows in zip(fetching.sources(job, wanted), sharing, strict=True):
        found: tuple[Samples, int] | ClipError
        try:
            found = verdict.samples(fetching.content(clip, source), job.settings.decoder)
        except ClipError as error:
            found = error
        yield from [found] * rows


def _stretch(samples: Samples, rate: int, row: Mapping[str, Any]) -> Samples:
    if row["start"] is None:
        return samples
    first = round(row["start"] * rate)
    last = None if row["duration"] is None else first + round(row["duration"] * rate)
    return samples[first:last].copy()
