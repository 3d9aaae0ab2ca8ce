"""Turn what a gate measured or raised into its result, in the process that ran it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Generator

import pytest

from pytest_labgates import families
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import clipped, printable
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.output import terminal
from pytest_labgates.output.report import Result
from pytest_labgates.plugin import is_worker
from pytest_labgates.plugin.resources.lending import NoGpu
from pytest_labgates.plugin.run import RUN
from pytest_labgates.plugin.trial import TRIAL, Trial
from pytest_labgates.plugin.verdict import errors
from pytest_labgates.plugin.verdict.results import build_result

RESULT_ATTRIBUTE = "labgates_result"
"""The result, as a JSON string on the test report. A NumPy value there would crash xdist."""

CARD_ATTRIBUTE = "labgates_card"
"""The name of the GPU that the gate held."""

_RESULT = pytest.StashKey[Result]()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> Generator[None, object, object]:
    """Take what a gate returns, which pytest would only warn about."""
    trial = pyfuncitem.stash.get(TRIAL, None)
    if trial is None:
        return (yield)
    gate = pyfuncitem.obj

    @functools.wraps(gate)
    def keeping_its_answer(**fixtures: object) -> None:
        _check_device(trial, fixtures.get("device", trial.device))
        _take_returned(trial, gate(**fixtures))

    pyfuncitem.obj = keeping_its_answer
    try:
        return (yield)
    finally:
        pyfuncitem.obj = gate


def _check_device(trial: Trial, device: object) -> None:
    """Many repositories have a fixture of that name, with which a CUDA gate could pass on a CPU."""
    if families.is_built_in(trial.gate) and device != trial.device:
        message = (
            f"is given the device {device!r} by a fixture named `device` in a conftest.py. "
            "Move that conftest.py into the folder of the tests that it serves."
        )
        raise InputError("fixture_shadowed", trial.gate, message)


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """xdist answers `pytest.exit` in a worker with an internal error."""
    try:
        yield
    except pytest.exit.Exception as error:
        if TRIAL not in item.stash or not is_worker(item.config):
            raise
        message = f"calls pytest.exit({clipped(error.msg)!r}). Raise InputError instead."
        raise InputError("exit_refused", item.stash[TRIAL].gate, message) from None


pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call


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
        result, trace = _judge(item, trial, error)
        item.stash[_RESULT] = result
        setattr(report, RESULT_ATTRIBUTE, schemas.to_json(result))
        _set_outcome(report, result, trace)
    if trial.card:
        setattr(report, CARD_ATTRIBUTE, trial.card)
    if call.when == "teardown" and (last := item.stash.get(_RESULT, None)):
        facts = {"result": last.id, "status": last.status.value, "summary": last.summary}
        report.user_properties += [(key, printable(value)) for key, value in facts.items()]
        # Its artifacts are saved, and items last as long as the run.
        trial.measurement = trial.ruling = None
    return report


def _judge(item: pytest.Item, trial: Trial, error: BaseException | None) -> tuple[Result, str]:
    """The result, and the traceback to show below it."""
    if isinstance(error, NoGpu):
        return Result(trial.id, trial.gate, trial.subject.name, Status.SKIPPED, str(error)), ""
    trace = ""
    if error is not None:
        finding, trace = errors.explain(trial, error)
        if errors.is_assertion(error):
            trial.raised += _failed_assertion(trial, finding)
        else:
            trial.raised.append(finding)
    result = build_result(trial, item.config.stash[RUN])
    if not result.summary and isinstance(item, pytest.Function):
        claim = (item.function.__doc__ or "holds").strip().splitlines()[0]
        result = dataclasses.replace(result, summary=claim)
    return result, trace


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
        return [dataclasses.replace(failure, message=message)]
    return []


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
