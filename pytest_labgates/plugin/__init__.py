"""The pytest plugin. Every pytest run loads this module, so it holds only the way in."""

from __future__ import annotations

import contextlib
import os
import shlex
from collections.abc import Callable
from pathlib import Path

import pytest

from pytest_labgates.plugin.common import DEFAULT_REPORT, gate_names, is_worker

_NO_LAB = "labgates: gates were collected, but there is no lab. Pass --lab-data=DIR."
_CONFIGURED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    add = parser.getgroup("labgates", "required checks for an ML lab").addoption
    add("--lab-data", metavar="DIR", help="the lab to check (write it with =)")
    add_run_options(add)
    parser.addini("lab_data", "the lab to check, relative to this file")
    # No later hook is called for a command line that pytest refuses, but its cleanups are run.
    config = pluginmanager.get_plugin("pytestconfig")
    if isinstance(config, pytest.Config):
        config.add_cleanup(lambda: _if_never_configured(config))


def add_run_options(add: Callable[..., object]) -> None:
    """The options that `labgates run --help` lists too."""
    add("--lab-config", metavar="FILE", help="default: labgates.yaml in the lab")
    add("--lab-profile", metavar="NAME", help="apply one of the configuration's profiles")
    add("--lab-report", metavar="DIR", default=DEFAULT_REPORT, help="default: %(default)s")
    add("--lab-workers", metavar="N", type=int, help="processes in a heavy gate (default: cores)")
    add("--lab-cluster", metavar="ADDRESS", help="a Dask scheduler to use instead of processes")
    add("--lab-reuse", metavar="DIR", help="a report whose verdicts on unchanged audio still count")
    add("--lab-strict", action="store_true", help="a skipped gate fails")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_CONFIGURED] = True
    config.addinivalue_line("markers", "gate(name, ...): a gate, run once for each subject")
    if config.getoption("help") or config.getoption("version"):
        return
    if lab := _lab(config):
        from pytest_labgates.plugin.process import GateProcess

        process = GateProcess()
        config.add_cleanup(process.kill)
        if config.getoption("lab_data") and not config.getoption("numprocesses", None):
            with contextlib.suppress(OSError):  # A full disk is reported later, in good order.
                process.started({})  # It imports what it needs while this process does.
        from pytest_labgates.plugin.session.startup import activate

        activate(config, lab, process)
    else:
        config.pluginmanager.register(_Dormant(config))


def _if_never_configured(config: pytest.Config) -> None:
    if _CONFIGURED in config.stash or is_worker(config):
        return
    arguments = []
    with contextlib.suppress(ValueError):
        if lab := _lab_of_ini(config):
            arguments.append(f"--lab-data={lab}")
        arguments += config.getini("addopts")
    arguments += shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    arguments += map(str, config.invocation_params.args)
    if any(word.startswith(("--lab", "pytest_labgates.gates")) for word in arguments):
        from pytest_labgates.plugin.session.reporting import retire_report

        retire_report(arguments, config.invocation_params.dir)


def _lab(config: pytest.Config) -> Path | None:
    if given := config.getoption("lab_data"):
        return config.invocation_params.dir / Path(given).expanduser()
    return _lab_of_ini(config)


def _lab_of_ini(config: pytest.Config) -> Path | None:
    if given := config.getini("lab_data"):
        folder = config.inipath.parent if config.inipath else config.invocation_params.dir
        return folder / Path(given).expanduser()
    return None


class _Dormant:
    """With no lab, the plugin's one task is to refuse a gate."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, obj: object) -> None:
        if gate_names(obj):
            raise collector.CollectError(_NO_LAB)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        # By way of a collection error, the refusal reaches the controller from an xdist worker.
        if report.failed and _NO_LAB in report.longreprtext and not is_worker(self._config):
            from pytest_labgates.plugin.session.reporting import refuse

            raise refuse(self._config, _NO_LAB)
