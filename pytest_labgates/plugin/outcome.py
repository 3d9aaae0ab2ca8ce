"""Give a gate's pytest report its result, so that the exit code, JUnit and the report agree."""

from __future__ import annotations

import dataclasses
from collections.abc import Generator
from typing import Any

import pytest

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import Finding, InputError, Status
from pytest_labgates.core.text import clipped, printable
from pytest_labgates.core.verdict import Measurement
from pytest_labgates.output import terminal
from pytest_labgates.output.report import Result
from pytest_labgates.output.results import result_of
from pytest_labgates.plugin import failures
from pytest_labgates.plugin.run import RUN, TRIAL, Run, Trial
from pytest_labgates.plugin.runner import NoGpu

ATTRIBUTE = "labgates"
"""On a test report: `result` as JSON, since a NumPy value would crash xdist, `card` and `trace`."""

_RESULT = pytest.StashKey[Result]()


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    """In an xdist worker, a fixture's `pytest.exit` would be an internal error."""
    try:
        yield
    except pytest.exit.Exception as error:
        if TRIAL not in item.stash:
            raise
        raise pytest.skip.Exception(error.msg) from None


pytest_runtest_teardown = pytest_runtest_setup


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    trial = item.stash.get(TRIAL, None)
    if trial is None:
        return report
    trial.duration_s += call.duration
    if call.excinfo and isinstance(call.excinfo.value, NoGpu):
        reason = str(call.excinfo.value)
        _attach(
            item, report, Result(trial.id, trial.gate, trial.subject.name, Status.SKIPPED, reason)
        )
    elif call.excinfo or report.failed or call.when == "call":
        result = _result(trial, _measurement(trial, call, report), item.config.stash[RUN])
        _attach(item, report, result)
        _set_outcome(report, result, trial)
    if call.when == "teardown" and (last := item.stash.get(_RESULT, None)):
        facts = {"result": last.id, "status": last.status.value, "summary": last.summary}
        report.user_properties += [(key, printable(value)) for key, value in facts.items()]
        trial.measurement = None  # Items last as long as the run.
    return report


def _measurement(
    trial: Trial, call: pytest.CallInfo[None], report: pytest.TestReport
) -> Measurement[Any]:
    """What the gate measured, with whatever went wrong around it in pytest's process."""
    if call.excinfo:
        error = call.excinfo.value
        finding, trial.traceback = failures.explain(
            error, trial.gate, trial.subject.name, trial.lab
        )
        if isinstance(error, pytest.fail.Exception) and call.when == "call":
            finding = failed_by_another(trial.gate, report)
        elif call.when == "setup":
            finding = dataclasses.replace(finding, status=Status.ERROR)  # The gate never ran.
    elif report.failed:
        finding = failed_by_another(trial.gate, report)
    elif trial.measurement is None:
        message = "was not run, since another plugin took its call. Switch that off for the gates."
        finding = InputError("bad_code", trial.gate, message).finding
    else:
        return trial.measurement
    if trial.measurement is None:
        trial.measurement = failures.unmeasured(finding)
    else:
        trial.measurement = failures.with_findings(trial.measurement, [finding])
    return trial.measurement


def failed_by_another(gate: str, report: pytest.TestReport) -> Finding:
    """Plugins for leaks and time limits fail a test after it has returned."""
    reason = clipped(str(getattr(report.longrepr, "reprcrash", report.longrepr)), 300)
    return Finding("crash", gate, f"pytest or another plugin failed it: {reason}", Status.ERROR)


def _result(trial: Trial, measurement: Measurement[Any], run: Run) -> Result:
    names = (trial.gate, trial.subject.name)
    waivers = [waiver for waiver in run.configuration.waivers if waiver.result == trial.id]
    try:
        result = result_of(
            *names, measurement, waivers=waivers, inputs=trial.lab.inputs, folder=run.scratch
        )
    except OSError as error:
        message = f"An artifact was not written ({error}). Make room in the temporary folder."
        result = result_of(*names, failures.unmeasured(InputError("io", trial.id, message).finding))
    except (TypeError, ValueError) as error:
        finding = failures.unreportable(trial.gate, error).finding
        result = result_of(*names, failures.unmeasured(finding))
    return dataclasses.replace(result, duration_s=round(trial.duration_s, 3))


def _attach(item: pytest.Item, report: pytest.TestReport, result: Result) -> None:
    trial = item.stash[TRIAL]
    item.stash[_RESULT] = result
    told = {"result": schemas.to_json(result), "card": trial.card, "trace": list(trial.traceback)}
    setattr(report, ATTRIBUTE, told)


def _set_outcome(report: pytest.TestReport, result: Result, trial: Trial) -> None:
    """The result alone decides: no skip or xfail mark can make a red gate quiet."""
    vars(report).pop("wasxfail", None)
    explained = "\n".join([terminal.explanation(result), *map(printable, trial.traceback)])
    report.longrepr = None if result.status is Status.PASS else explained
    report.outcome = "failed" if result.status.red else "passed"
    if result.status is Status.WAIVED:
        report.outcome = "skipped"
        report.wasxfail = printable(result.summary)
