"""The controller's account of the run: what was selected, what came of it, and the exit code."""

from __future__ import annotations

import json
import pickle
import re
from collections.abc import Generator, Sequence
from typing import Any

import pytest

from pytest_labgates import families
from pytest_labgates.core.processes import receipt
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.core.text import listed, printable
from pytest_labgates.output import github, terminal
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import NOT_REACHED, Report, Result
from pytest_labgates.output.results import result_of
from pytest_labgates.plugin import collection, failures, outcome
from pytest_labgates.plugin.run import Run
from pytest_labgates.plugin.session import reporting
from pytest_labgates.plugin.session.environment import device, environment

WORKER_KEY = "labgates_run"

_RESULT_ID = re.compile(rf"[\[-]((?:{'|'.join(families.names())})\.\w+\[.*\])[^\]]*\]")
_OUTPUT_SHOWN = 10
"""The last lines of what a gate printed before it crashed."""
_ENDED_IN_ORDER = (
    pytest.ExitCode.OK,
    pytest.ExitCode.TESTS_FAILED,
    pytest.ExitCode.NO_TESTS_COLLECTED,
)


class Ledger:
    """Results are keyed on their ids, since node ids differ between a checkout and a wheel."""

    def __init__(self, config: pytest.Config, run: Run) -> None:
        self._config = config
        self._run = run
        self._environment = environment(config) | {
            "lab": str(run.lab.root),
            "config_sha256": run.configuration.sha256,
        }
        self._details: dict[str, list[str]] = {}
        self._cards: set[str] = set()
        self._configured = run.configuration.result_ids(run.own_gates)
        self._met: list[str] = []
        """The results that pytest collected, selected or not."""
        self._selected: dict[str, str] = {}
        self._results: dict[str, Result] = {}
        self._begun = bool(config.getoption("lab_data"))
        self._refused = False
        self._collected = False
        self._problems: list[str] = []
        self._report: Report | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_KEY] = pickle.dumps(self._run)

    def pytest_report_header(self) -> str:
        header = f"lab: {self._run.lab.root}"
        if profile := self._run.configuration.profile:
            header += f", profile {profile}"
        return printable(header)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._met += collection.collected(self._config)
        self._select([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        output = getattr(node, "workeroutput", {})
        self._met += json.loads(output.get(collection.WORKER_OUTPUT, "[]"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._select(ids)

    def _select(self, node_ids: Sequence[str]) -> None:
        # pytest escapes a parameter's id in the node id.
        known = [*self._configured, *self._met]
        unescaped = {printable(r).encode("unicode_escape").decode(): r for r in known}
        for node_id in node_ids:
            if found := _RESULT_ID.search(node_id):
                self._selected[node_id] = unescaped.get(found[1], found[1])
        self._collected = True
        if self._selected:
            self._begin()
        reporter: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and len(self._selected) == len(node_ids):
            reporter.showfspath = False

    def _begin(self) -> None:
        if not self._begun and reporting.writes_report(self._config):
            try:
                reporting.begin_report(self._config)
            except pytest.UsageError:
                self._refused = True
                raise
            self._begun = True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._problems.append(f"{report.nodeid} could not be collected.")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        result_id = self._selected.get(report.nodeid)
        if told := getattr(report, outcome.ATTRIBUTE, None):
            result = Result.from_json(json.loads(told["result"]))
            self._keep(result)
            self._cards.add(told["card"])
            if result.status.red:
                self._details[result.id] = _details(report, result, told["trace"])
                return
        if result_id and report.failed:
            # Its worker died, or a plugin failed it after our hook had seen it.
            gate, _, subject = result_id.removesuffix("]").partition("[")
            finding = outcome.failed_by_another(gate, report)
            self._keep(result_of(gate, subject, failures.unmeasured(finding)))
        elif report.failed and self._is_in_a_gate_file(report):
            self._problems.append(f"{report.nodeid} fails, and is no gate. Give it the mark.")

    def _is_in_a_gate_file(self, report: pytest.TestReport) -> bool:
        return (self._config.rootpath / report.location[0]).resolve() in self._run.gate_files

    def _keep(self, result: Result) -> None:
        """Of a result that is reported twice, as when its teardown fails, the worse counts."""
        earlier = self._results.get(result.id, result)
        self._results[result.id] = max(result, earlier, key=lambda version: version.status.weight)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not reporting.writes_report(self._config) or self._refused:
            return
        mistaken = session.exitstatus == pytest.ExitCode.USAGE_ERROR
        only_ordinary_tests = self._collected and not self._begun
        if only_ordinary_tests and not (mistaken and self._run.report_folder.path.exists()):
            return
        try:
            self._begin()
        except pytest.UsageError as error:
            self._config.get_terminal_writer().line(f"ERROR: {error}", red=True)
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            return
        ended_in_order = session.exitstatus in _ENDED_IN_ORDER
        if ended_in_order and not self._problems:
            self._note_uncollected_gates()
        self._finish(finished=ended_in_order and not self._problems)
        if self._report is not None and self._report.status == "pass":
            reporting.tell_command(self._config, receipt.GREEN)
        elif session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _note_uncollected_gates(self) -> None:
        """pytest passes over some functions in silence, even in a file that it is given."""
        if collection.names_single_items(self._config) or self._config.getoption("lf", False):
            return
        met = {*self._met, *self._selected.values()}
        missed = [
            result_id
            for result_id in self._configured
            if result_id not in met and result_id.partition("[")[0] in self._run.own_gates
        ]
        if missed:
            self._problems.append(
                f"pytest did not collect {listed(missed)}. "
                "Write each gate as a function at the top level of its file, with no `__test__`."
            )

    def _finish(self, finished: bool) -> None:
        folder, waiting = self._run.report_folder, ReportFolder(self._run.scratch)
        try:
            self._results = {key: folder.adopt(r, waiting) for key, r in self._results.items()}
            self._report = self._final_report(finished)
            folder.finish(self._report)
        except (InputError, OSError) as error:
            self._problems.append(reporting.unwritable(folder, error))
            self._report = self._final_report(finished=False)

    def _final_report(self, finished: bool) -> Report:
        selected = dict.fromkeys([*self._selected.values(), *self._results])
        configured = list(dict.fromkeys([*self._configured, *self._met, *selected]))
        results = [
            self._results.get(result_id)
            or Result.unmeasured(result_id, Status.NOT_RUN, "not_run", NOT_REACHED)
            for result_id in configured
            if result_id in selected
        ]
        stray = [
            f"The waiver for {waiver.result} names no result of this configuration and profile."
            for waiver in self._run.configuration.waivers
            if waiver.result not in configured
        ]
        notes = [*self._run.notes, *stray, *self._problems]
        where = self._environment | {"device": device(filter(None, self._cards))}
        return Report(where, configured, results, notes, finished)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Our table comes after pytest's own lists, and takes the gates' failures out of them."""
        stats = terminalreporter.stats
        failed: dict[str, list[Any]] = {
            key: stats[key]
            for key in ("failed", "error")
            if key in stats and self._report is not None
        }
        for key, reports in failed.items():
            stats[key] = [report for report in reports if report.nodeid not in self._selected]
        try:
            yield
        finally:
            stats.update(failed)
        if (report := self._report) is None:
            return
        write = terminalreporter.write_line
        for line in github.publish(report):
            write(line)
        terminalreporter.section("labgates")
        for note in terminal.notes(report):
            write(note, yellow=True)
        for status, line in terminal.table(report, self._details):
            write(
                line,
                red=bool(status and status.red),
                yellow=status in (Status.SKIPPED, Status.WAIVED),
            )
        green = report.status == "pass"
        where = printable(str(self._run.report_folder.path))
        write(f"{terminal.verdict(report)}. Report: {where}", bold=True, green=green, red=not green)


def _details(report: pytest.TestReport, result: Result, traceback: Sequence[str]) -> list[str]:
    """With a bar before each line, so that no text of the lab's can command a CI runner."""
    printed = (report.capstdout + report.capstderr).splitlines()[-_OUTPUT_SHOWN:]
    was_cut_short = not result.evidence
    return [f"  | {line}" for line in [*traceback, *(printed if was_cut_short else [])]]
