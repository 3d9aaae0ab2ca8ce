"""Hold what a clip turns out to be against its row and the settings."""

from __future__ import annotations

import functools
import math

import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.audio import clips
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers.header import Header
from pytest_labgates.audio.containers.ogg import OPUS_RATE
from pytest_labgates.audio.settings import Settings

_ROUNDING_S = 1e-6
_MAY_BE_OPUS = r"(?i)\.(opus|ogg|oga|webm)$"


class Claims:
    """What the rows of a table say of their clips."""

    def __init__(self, settings: Settings, table: pa.Table) -> None:
        times = [_floats(table[key]) for key in ("length", "start", "duration", "frames")]
        self._times: list[tuple[float, ...]] = list(zip(*times, strict=True))
        self._formats = _declared_formats(table)
        self._tolerances = [settings.tolerance_s(lossy) + _ROUNDING_S for lossy in (False, True)]
        self._format_fault = functools.cache(functools.partial(_format_fault, settings))

    def seconds(self, row: int, header: Header) -> float:
        """How much audio the row has, or a ClipError. A time that the row does not give is NaN."""
        if not header.frames:
            raise ClipError("empty", "the clip has no samples")
        found = header.codec == "Opus", header.rate, header.channels
        if fault := self._format_fault(found, self._formats[row]):
            raise ClipError(*fault)
        length, start, duration, frames = self._times[row]
        seconds, tolerance = header.frames / header.rate, self._tolerances[header.lossy]
        if abs(seconds - length) > tolerance:
            raise _wrong_duration(seconds, f"says {length:.3f} s")
        if abs(frames - header.frames) > tolerance * header.rate:
            detail = f"it has {header.frames:,} samples, and the row says {frames:,.0f}"
            raise ClipError("duration", detail)
        if math.isnan(start):
            return seconds
        if math.isnan(duration):
            if start >= seconds:
                raise _wrong_duration(seconds, f"starts at {start:.3f} s")
            return seconds - start
        if start + duration - seconds > tolerance:
            raise _wrong_duration(seconds, f"ends at {start + duration:.3f} s")
        return duration


def _floats(column: pa.ChunkedArray) -> list[float]:
    if column.null_count == len(column):
        return [math.nan] * len(column)
    values: list[float] = clips.numbers(column.cast(pa.float64(), safe=False), math.nan).tolist()
    return values


def _declared_formats(table: pa.Table) -> list[tuple[int, int, int]]:
    """Each row's rate, channels and the rate after resampling, with 0 for what it does not say."""
    keys = ("rate", "channels", "resampled_to")
    if all(table[key].null_count == len(table) for key in keys):
        return [(0, 0, 0)] * len(table)
    return list(zip(*(clips.numbers(table[key], 0).tolist() for key in keys), strict=True))


def _wrong_duration(seconds: float, claim: str) -> ClipError:
    return ClipError("duration", f"it lasts {seconds:.3f} s, and the row {claim}")


def _format_fault(
    settings: Settings, found: tuple[bool, int, int], declared: tuple[int, int, int]
) -> tuple[str, str] | None:
    is_opus, rate, channels = found
    row_rate, row_channels, resampled_to = declared
    # Opus has no rate of its own: libsndfile goes by a hint, and other decoders give 48 kHz.
    rates = [rate, OPUS_RATE] if is_opus else [rate]
    if row_rate and row_rate not in rates:
        return "sample_rate", f"the rate is {rate} Hz, and the row says {row_rate}"
    if not any(map(settings.allows_rate, [*rates, resampled_to or rate])):
        return "sample_rate", f"the rate is {rate} Hz, not {_either(settings.sample_rate)}"
    if row_channels and row_channels != channels:
        return "channels", f"the channel count is {channels}, and the row says {row_channels}"
    if not settings.allows_channels(channels):
        return "channels", f"the channel count is {channels}, not {_either(settings.channels)}"
    return None


def _either(allowed: object) -> str:
    return " or ".join(map(str, allowed)) if isinstance(allowed, list) else str(allowed)


def with_declared_formats_checked(settings: Settings, table: pa.Table) -> pa.Table:
    """Mark each row that itself declares other audio than the settings allow. No clip is read."""
    if table["rate"].null_count == table["channels"].null_count == len(table):
        return table
    faults = {}
    for row, (rate, channels, resampled_to) in enumerate(_declared_formats(table)):
        if rate and not any(map(settings.allows_rate, (rate, resampled_to or rate))):
            detail = f"the manifest declares {rate} Hz, not {_either(settings.sample_rate)}"
            faults[row] = ("sample_rate", detail)
        elif channels and not settings.allows_channels(channels):
            detail = f"the manifest's channel count is {channels}, not {_either(settings.channels)}"
            faults[row] = ("channels", detail)
    for column in ("shard", "member"):
        # Only the clip can say which rates an Opus stream has.
        for row in clips.positions(pc.match_substring_regex(table[column], _MAY_BE_OPUS)):
            if row in faults and faults[row][0] == "sample_rate":
                del faults[row]
    return clips.marked(table, faults)
