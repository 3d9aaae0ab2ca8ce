"""`expect`: limits on the corpus as a whole. Each gate holds those that it can measure."""

from __future__ import annotations

from collections.abc import Iterator

from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.verdicts.bounds import share_bounds
from pytest_labgates.audio.verdicts.counting import Tally
from pytest_labgates.core.results import Finding, Status
from pytest_labgates.core.text import beside_limit, counted

KEYS = {
    "too_few_clips": "min_clips",
    "too_few_hours": "min_hours",
    "hours_unknown": "min_hours",
    "too_much_silence": "max_silent_pct",
    "silence_unknown": "max_silent_pct",
}
"""The expectation that each code is about."""

_ROUNDING = 1e-9
_RESTORE = "Restore what was lost, or lower"


def of_size(manifest: Manifest, clips: int, seconds: float | None) -> Iterator[Finding]:
    """`clips` and `seconds` leave out the rows that are known to be bad."""
    expected = manifest.settings.expect
    if clips < (least := expected.get("min_clips", 0)):
        message = f"has {counted(clips, 'usable clip')}, and {int(least):,} are expected."
        yield conclusion(manifest, "too_few_clips", f"{message} {_RESTORE} `expect.min_clips`.")
    least = expected.get("min_hours", 0)
    if seconds is not None and (hours := seconds / 3600) < least * (1 - _ROUNDING):
        message = f"has {beside_limit(hours, least)} hours of usable audio, not {least:g}."
        yield conclusion(manifest, "too_few_hours", f"{message} {_RESTORE} `expect.min_hours`.")


def of_unmeasured_hours(manifest: Manifest) -> Iterator[Finding]:
    """For a sample of rows that state no durations. Only a scan would add them all up."""
    if "min_hours" in manifest.settings.expect and manifest.settings.scan == "none":
        message = (
            "does not state every duration, so no gate could add up `expect.min_hours`. "
            "Set `scan: headers` or `samples: all`."
        )
        yield conclusion(manifest, "hours_unknown", message, Status.INCONCLUSIVE)


def of_silence(manifest: Manifest, tally: Tally, risk: float | None) -> Iterator[Finding]:
    is_within = silence_is_within_limit(manifest.settings, tally, risk)
    if is_within:
        return
    limit = manifest.settings.expect["max_silent_pct"]
    share = beside_limit(100 * tally.silent / tally.success, limit)
    seen = f"{tally.silent:,} of {counted(tally.success, 'decoded clip')} are silent ({share}%)"
    if is_within is None:
        message = f"{seen}, too few to prove the limit of {limit:g}%. Set `samples: all`."
        yield conclusion(manifest, "silence_unknown", message, Status.INCONCLUSIVE)
    else:
        remedy = "Listen to the rows in warned_rows, and check the step that wrote them."
        yield conclusion(
            manifest, "too_much_silence", f"{seen}, and the limit is {limit:g}%. {remedy}"
        )


def silence_is_within_limit(settings: Settings, tally: Tally, risk: float | None) -> bool | None:
    """None if the sample is too small to say."""
    if "max_silent_pct" not in settings.expect or not tally.success:
        return True
    limit = settings.expect["max_silent_pct"] / 100 * (1 + _ROUNDING)
    lower, upper = share_bounds(tally.silent, tally.success - tally.silent, risk)
    return None if lower <= limit < upper else upper <= limit


def conclusion(
    manifest: Manifest, code: str, message: str, status: Status = Status.FAIL
) -> Finding:
    """A finding that is drawn from the whole corpus."""
    return Finding(code, manifest.name, message, status, whole=True)
