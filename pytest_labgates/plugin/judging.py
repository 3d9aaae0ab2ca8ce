"""Turn what a gate measured or raised into its result, in the process that ran it."""

from __future__ import annotations

import dataclasses
import functools
import traceback
from collections.abc import Generator
from pathlib import Path

import pytest

import pytest_labgates
from pytest_labgates import families
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import Finding, InputError, Measurement, Status
from pytest_labgates.core.text import clipped, printable
from pytest_labgates.output import terminal
from pytest_labgates.output.report import Result
from pytest_labgates.plugin.resources import NoGpu
from pytest_labgates.plugin.results import build_result
from pytest_labgates.plugin.run import RUN
from pytest_labgates.plugin.trial import TRIAL, Trial

RESULT_ATTRIBUTE = "labgates_result"
"""The result, as a JSON string on the test report. A NumPy value there would crash xdist."""

_RESULT = pytest.StashKey[Result]()
_PACKAGE = Path(pytest_labgates.__file__).parent


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """Take what a gate returns, which pytest would only warn about."""
    trial = pyfuncitem.stash.get(TRIAL, None)
    if trial is None:
        return (yield)
    gate = pyfuncitem.obj

    @functools.wraps(gate)
    def keeping_its_answer(**fixtures: object) -> None:
        _take_returned(trial, gate(**fixtures))

    pyfuncitem.obj = keeping_its_answer
    try:
        return (yield)
    finally:
        pyfuncitem.obj = gate


def _take_returned(trial: Trial, returned: object) -> None:
    if isinstance(returned, Measurement):
        if returned is not trial.measurement:
            trial.record(returned)
    elif returned is not None:
        message = (
            f"returns {clipped(repr(returned))}, which nothing would check. "
            "Assert on it, or return a Measurement."
        )
        raise InputError("bad_return", trial.gate, message)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    trial = item.stash.get(TRIAL, None)
    if trial is None:
        return report
    trial.duration_s += call.duration
    if call.excinfo or call.when == "call":
        error = call.excinfo.value if call.excinfo else None
        item.stash[_RESULT] = result = _judge(item, trial, error)
        setattr(report, RESULT_ATTRIBUTE, schemas.to_json(result))
        _set_outcome(report, result, _traceback(error) if _is_crash(error) else "")
    if call.when == "teardown" and (last := item.stash.get(_RESULT, None)):
        facts = {"result": last.id, "status": last.status.value, "summary": last.summary}
        report.user_properties += [(key, printable(value)) for key, value in facts.items()]
        # Its artifacts are saved, and items last as long as the run.
        trial.measurement = trial.ruling = None
    return report


def _judge(item: pytest.Item, trial: Trial, error: BaseException | None) -> Result:
    if isinstance(error, NoGpu):
        return Result(trial.id, trial.gate, trial.subject.name, Status.SKIPPED, str(error))
    if error and _is_assertion(error):
        trial.raised += _failed_assertion(trial, _finding(trial, error))
    elif error:
        trial.raised.append(_finding(trial, error))
    result = build_result(trial, item.config.stash[RUN])
    if not result.summary and isinstance(item, pytest.Function):
        claim = (item.function.__doc__ or "holds").strip().splitlines()[0]
        result = dataclasses.replace(result, summary=claim)
    return result


def _failed_assertion(trial: Trial, failure: Finding) -> list[Finding]:
    """A gate's assertions may repeat the red findings that it recorded, and then add nothing."""
    ruling = trial.ruling
    if ruling is None or ruling.status is Status.PASS:
        return [failure]
    if ruling.status is not Status.WAIVED:
        return []
    if not families.is_built_in(trial.gate):
        message = (
            f"This failed after a waived finding, and is taken to repeat it: {failure.message}. "
            "Return the measurement instead of recording it, and assertions count by themselves."
        )
        return [Finding.warning(failure.code, failure.where, message)]
    if ruling.rest_must_hold:
        message = f"Without the waived faults: {failure.message}"
        return [dataclasses.replace(failure, message=message, status=Status.FAIL, conclusion=True)]
    return []


def _finding(trial: Trial, error: BaseException) -> Finding:
    if isinstance(error, InputError):
        return error.finding
    text = clipped(" ".join(str(error).split()), 500)
    if _is_assertion(error):
        return Finding(
            "assertion", trial.subject.name, text or "the gate's assertion does not hold"
        )
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        message = f"A gate cannot skip or xfail ({text}). Add a waiver, or leave the subject out."
        return Finding("skip_refused", trial.id, message, Status.ERROR)
    frames = _frames(error)
    where = f"{trial.lab.name(frames[-1].filename)}:{frames[-1].lineno}" if frames else trial.id
    return Finding("crash", where, f"{type(error).__name__}: {text}", Status.ERROR)


def _is_assertion(error: BaseException) -> bool:
    """An `assert` inside a decoder or kernel that a family called is a crash, not a verdict."""
    if isinstance(error, pytest.xfail.Exception):
        return False
    return isinstance(error, AssertionError | pytest.fail.Exception) and not any(
        _is_ours(frame) for frame in _stack(error)
    )


def _is_crash(error: BaseException | None) -> bool:
    expected = InputError | pytest.skip.Exception | pytest.xfail.Exception
    return error is not None and not isinstance(error, expected) and not _is_assertion(error)


def _is_ours(frame: traceback.FrameSummary) -> bool:
    path = Path(frame.filename)
    return path.is_relative_to(_PACKAGE) and path.parent.name != "gates"


def _stack(error: BaseException) -> list[traceback.FrameSummary]:
    """The traceback without the frames of pytest and of this plugin, which only call the gate."""
    return [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not {"_pytest", "pluggy"} & set(Path(frame.filename).parts)
        and Path(frame.filename).parent != Path(__file__).parent
    ] or traceback.extract_tb(error.__traceback__)


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames of the user's code, from where a family called it. Of a fault of ours, all."""
    frames = _stack(error)
    ours = [index for index, frame in enumerate(frames) if _is_ours(frame)]
    return [frame for frame in frames[ours[0] if ours else 0 :] if not _is_ours(frame)] or frames


def _traceback(error: BaseException | None) -> str:
    assert error is not None
    text = "".join(
        [*traceback.format_list(_frames(error)), *traceback.format_exception_only(error)]
    )
    return "\n\nTraceback:" + "".join(f"\n| {printable(line)}" for line in text.splitlines())


def _set_outcome(report: pytest.TestReport, result: Result, trace: str) -> None:
    """The result alone decides: no skip or xfail mark can make a red gate quiet."""
    if result.status is Status.SKIPPED:
        return
    vars(report).pop("wasxfail", None)
    report.longrepr = None if result.status is Status.PASS else terminal.explanation(result) + trace
    report.outcome = "failed" if result.status.red else "passed"
    if result.status is Status.WAIVED:
        report.outcome = "skipped"
        report.wasxfail = printable(
            "; ".join(f.message for f in result.findings if f.code == "waived")
        )
