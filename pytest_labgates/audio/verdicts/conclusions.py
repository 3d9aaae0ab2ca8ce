"""Hold a tally to `min_success` and `expect`. Every conclusion rests on the sound rows."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.verdicts import bounds
from pytest_labgates.audio.verdicts.bounds import percent, share_bounds
from pytest_labgates.audio.verdicts.tally import Counts, Tally
from pytest_labgates.core.results import Finding, Status, status_of_bounds
from pytest_labgates.core.text import beside_limit, counted
from pytest_labgates.core.verdict import Measurement

Evidence = TypeVar("Evidence", bound=Counts)

_ROUNDING = 1e-9
_UNITS = [("day", 86400), ("hour", 3600), ("minute", 60)]
_RESTORE = "Restore what was lost, or lower"


def measurement(
    manifest: Manifest,
    tally: Tally,
    kind: type[Evidence],
    claim: str,
    unmet: Sequence[Finding],
    risk: float | None = None,
    **fields: Any,
) -> Measurement[Evidence]:
    """`claim` is what sound clips do, and `fields` are the gate's own part of the evidence.

    With no `risk` the tally is of every row, and its plain ratio decides.
    """
    limit, bad = manifest.settings.min_success, tally.faults.tolerable_rows
    lower, upper = share_bounds(tally.success, tally.failed, risk)
    allowed = bounds.most_misses(tally.success, bad, limit, risk)
    is_undecided = allowed < bad and share_bounds(tally.success, bad, risk)[1] >= limit
    findings = tally.faults.findings()
    if not tally.judged and not findings:
        message = "names no audio, so nothing was checked. Is it the right corpus and `format`?"
        findings.extend([Finding.inconclusive("no_clips", manifest.name, message, whole=True)])
    elif tally.success and (is_undecided or allowed < 0):
        findings.extend([_too_few_samples(manifest, tally.success, bad * is_undecided, risk)])
    findings.extend(unmet)

    if risk is None:
        share = f" ({percent(lower)})" if tally.judged else ""
        summary = f"{tally.success:,} of {counted(tally.judged, 'clip')} {claim}{share}"
    else:
        bound = f"at least {percent(lower)}" if upper >= limit else f"at most {percent(upper)}"
        summary = f"{tally.success:,} of {tally.judged:,} sampled clips {claim}: {bound} of all"
    facts = [
        f"{summary}, limit {percent(limit)}",
        f"{tally.unjudged:,} not checked" if tally.unjudged else "",
        f"{tally.traits['silence']:,} silent" if tally.traits["silence"] else "",
        _reuse(tally) if tally.reused else "",
    ]
    return Measurement(
        "; ".join(filter(None, facts)),
        kind(**tally.counts() | fields, min_success=limit, lower_bound=lower),
        findings,
        tally.artifacts(),
        sound=tally.success,
        allowed=bad if is_undecided else max(allowed, 0),
    )


def _reuse(tally: Tally) -> str:
    seconds = max(time.time() - tally.oldest, 0)
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), _UNITS[-1])
    age = counted(int(seconds // size), unit)
    return f"{tally.judged - tally.reused:,} read now, and the oldest verdict is {age} old"


def _too_few_samples(manifest: Manifest, sound: int, bad: int, risk: float | None) -> Finding:
    settings = manifest.settings
    remedy = "Set `samples: all`"
    if risk and settings.min_success < 1 and settings.samples != "auto":
        needed = bounds.clean_samples_needed(settings.min_success, risk)
        remedy = f"It takes {needed:,} with no failure. Set `samples: auto` or `samples: all`"
    message = (
        f"{counted(sound, 'sound sample')}{f' beside {bad:,} bad' if bad else ''} prove only "
        f"{percent(share_bounds(sound, bad, risk)[0])}, and the limit is "
        f"{percent(settings.min_success)}. {remedy}."
    )
    return Finding.inconclusive("too_few_samples", manifest.name, message, whole=True)


def of_size(manifest: Manifest, clips: int, seconds: float | None) -> Iterator[Finding]:
    """`clips` and `seconds` leave out the rows that are known to be bad."""
    expected = manifest.settings.expect
    if clips < (least := expected.get("min_clips", 0)):
        message = f"has {counted(clips, 'usable clip')}, and {int(least):,} are expected."
        remedy = f"{_RESTORE} `expect.min_clips`."
        yield Finding("too_few_clips", manifest.name, f"{message} {remedy}", whole=True)
    least = expected.get("min_hours", 0)
    if seconds is not None and (hours := seconds / 3600) < least * (1 - _ROUNDING):
        message = f"has {beside_limit(hours, least)} hours of usable audio, not {least:g}."
        remedy = f"{_RESTORE} `expect.min_hours`."
        yield Finding("too_few_hours", manifest.name, f"{message} {remedy}", whole=True)


def of_unmeasured_hours(manifest: Manifest) -> Iterator[Finding]:
    """For a sample of rows that state no durations. Only a scan would add them all up."""
    if "min_hours" in manifest.settings.expect and manifest.settings.scan == "none":
        message = (
            "does not state every duration, so no gate could add up `expect.min_hours`. "
            "Set `scan: headers` or `samples: all`."
        )
        yield Finding.inconclusive("hours_unknown", manifest.name, message, whole=True)


def of_silence(manifest: Manifest, tally: Tally, risk: float | None) -> Iterator[Finding]:
    status = status_of_silence(manifest.settings, tally, risk)
    if status is Status.PASS:
        return
    silent, limit = tally.traits["silence"], manifest.settings.max_silent_pct
    shares = {"clips": silent / tally.success, "time": tally.silent_seconds / tally.seconds}
    of = max(shares, key=lambda name: round(shares[name], 9))
    share = f"{beside_limit(100 * shares[of], limit)}% of the {of}"
    seen = f"{silent:,} of {counted(tally.success, 'decoded clip')} are silent ({share})"
    if status is Status.INCONCLUSIVE:
        message = f"{seen}, too few to prove the limit of {limit:g}%. Set `samples: all`."
        yield Finding.inconclusive("silence_unknown", manifest.name, message, whole=True)
    else:
        message = (
            f"{seen}, over the limit of {limit:g}%. Check the step that wrote them (trait_rows "
            "lists them), or set `expect.max_silent_pct`."
        )
        yield Finding("too_much_silence", manifest.name, message, whole=True)


def status_of_silence(settings: Settings, tally: Tally, risk: float | None) -> Status:
    """The limit holds for the share of the clips, and for the share of their time."""
    if not tally.success:
        return Status.PASS
    silent = tally.traits["silence"]
    of_clips = share_bounds(silent, tally.success - silent, risk)
    # Clips of unequal lengths say as much about time as fewer equal ones (Kish's effective size).
    per_second = tally.seconds / tally.squared_seconds
    heard = max(tally.seconds - tally.silent_seconds, 0)
    of_time = share_bounds(tally.silent_seconds * per_second, heard * per_second, risk)
    lower, upper = map(max, of_clips, of_time)
    return status_of_bounds(lower, upper, settings.max_silent_pct / 100 * (1 + _ROUNDING))
