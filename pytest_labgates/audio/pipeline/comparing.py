"""Hold what clips turn out to be against their rows and the settings, a table at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.audio import clips
from pytest_labgates.audio.containers.ogg import OPUS_RATE
from pytest_labgates.audio.settings import Allowed, Settings

Columns = Mapping[str, NDArray[Any]]
Check = tuple[NDArray[np.bool_], str, str]
"""Which rows have a fault, its code, and its detail with the names of columns in braces."""

_CLAIMS = ("rate", "channels", "resampled_to", "length", "frames", "start", "duration")
_LEAST_S, _ROUNDING_S = 1e-3, 1e-6
_MAY_BE_OPUS = r"(?i)\.(opus|ogg|oga|webm)$"


class Found(NamedTuple):
    """What each row's clip is. The numbers are NaN where no clip was read."""

    rate: NDArray[np.float64]
    channels: NDArray[np.float64]
    frames: NDArray[np.float64]
    is_lossy: NDArray[np.bool_]
    is_opus: NDArray[np.bool_]


def compared(settings: Settings, table: pa.Table, found: Found) -> pa.Table:
    """The rows with their faults or else their seconds of audio."""
    row = _claims(table)
    rate, channels, frames, is_lossy, is_opus = found
    is_read, is_segment = ~np.isnan(rate), ~np.isnan(row["start"])
    # Opus has no rate of its own: libsndfile goes by a hint, and other decoders give 48 kHz.
    rates = [rate, np.where(is_opus, OPUS_RATE, rate)]
    seconds, end = frames / np.maximum(rate, 1), row["start"] + row["duration"]
    of_segment = np.where(np.isnan(end), seconds - row["start"], row["duration"])
    own = np.where(is_segment, of_segment, seconds)
    tolerance = np.where(is_lossy, settings.tolerance_s(True), settings.tolerance_s(False))
    tolerance = tolerance + _ROUNDING_S
    its_rate, its_channels = "the rate is {hz:.0f} Hz", "the channel count is {count:.0f}"
    lasts = "it lasts {seconds:.3f} s, and the row "
    checks: list[Check] = [
        (frames == 0, "empty", "the clip has no samples"),
        (_differs(row["rate"], *rates), "sample_rate", its_rate + ", and the row says {rate:.0f}"),
        (
            _is_refused(settings.sample_rate, *rates, row["resampled_to"]),
            "sample_rate",
            f"{its_rate}, not {_either(settings.sample_rate)}",
        ),
        (
            _differs(row["channels"], channels),
            "channels",
            its_channels + ", and the row says {channels:.0f}",
        ),
        (
            _is_refused(settings.channels, channels),
            "channels",
            f"{its_channels}, not {_either(settings.channels)}",
        ),
        (abs(seconds - row["length"]) > tolerance, "duration", lasts + "says {length:.3f} s"),
        (
            abs(frames - row["frames"]) > tolerance * rate,
            "duration",
            "it has {samples:,.0f} samples, and the row says {frames:,.0f}",
        ),
        (end - seconds > tolerance, "duration", lasts + "ends at {end:.3f} s"),
        (row["start"] >= seconds, "duration", lasts + "starts at {start:.3f} s"),
        (own < _LEAST_S - _ROUNDING_S, "empty", "it lasts under a millisecond"),
    ]
    shown = row | {"hz": rate, "count": channels, "samples": frames, "seconds": seconds, "end": end}
    table = _marked(table, is_read, checks, shown)
    is_sound = is_read & np.asarray(table["code"].is_null())
    return clips.coalesced(table, seconds=pa.array(own, mask=~is_sound))


def with_declared_formats_checked(settings: Settings, table: pa.Table) -> pa.Table:
    """Mark each row that itself declares other audio than the settings allow. No clip is read."""
    if table["rate"].null_count == table["channels"].null_count == len(table):
        return table
    row = _claims(table)
    name = pc.coalesce(table["member"], table["shard"], "")
    # Only the clip can say which rates an Opus stream has.
    has_rate = (row["rate"] > 0) & ~np.asarray(pc.match_substring_regex(name, _MAY_BE_OPUS))
    checks: list[Check] = [
        (
            has_rate & _is_refused(settings.sample_rate, row["rate"], row["resampled_to"]),
            "sample_rate",
            "the manifest declares {rate:.0f} Hz, not " + _either(settings.sample_rate),
        ),
        (
            (row["channels"] > 0) & _is_refused(settings.channels, row["channels"]),
            "channels",
            "the manifest's channel count is {channels:.0f}, not " + _either(settings.channels),
        ),
    ]
    return _marked(table, np.ones(len(table), bool), checks, row)


def _claims(table: pa.Table) -> dict[str, NDArray[Any]]:
    """What a row does not state is NaN, which fails every comparison."""
    floats = (table[name].cast(pa.float64(), safe=False) for name in _CLAIMS)
    return {name: np.asarray(column) for name, column in zip(_CLAIMS, floats, strict=True)}


def _differs(stated: NDArray[Any], *found: NDArray[Any]) -> NDArray[np.bool_]:
    differs: NDArray[np.bool_] = (stated > 0) & (stated != np.array(found)).all(0)
    return differs


def _is_refused(allowed: Allowed | None, *values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether a setting allows none of a row's values."""
    if allowed is None or allowed == "any":
        return np.zeros(len(values[0]), bool)
    return np.asarray(~np.isin(values, allowed).any(0))


def _either(allowed: object) -> str:
    return " or ".join(map(str, allowed)) if isinstance(allowed, list) else str(allowed)


def _marked(
    table: pa.Table, among: NDArray[np.bool_], checks: Sequence[Check], shown: Columns
) -> pa.Table:
    """With the first fault that each row has."""
    faults = {
        at: (code, detail.format_map({name: values[at] for name, values in shown.items()}))
        for is_bad, code, detail in reversed(checks)
        for at in np.flatnonzero(is_bad & among).tolist()
    }
    return clips.marked(table, faults)
