"""Settle the run before anything is collected, and put the rest of the plugin in place."""

from __future__ import annotations

import dataclasses
import os
import pickle
import sys
import tempfile
from pathlib import Path

import pytest

from pytest_labgates import families
from pytest_labgates.config import ConfigError, Configuration, configure
from pytest_labgates.config.document import read_document
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.cores import Cores
from pytest_labgates.core.processes.executors import usable_cores
from pytest_labgates.core.processes.sandbox import exit_with_parent
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import printable
from pytest_labgates.discovery import discover, looked_for
from pytest_labgates.output.folder import VERDICT, ReportFolder
from pytest_labgates.plugin import collection, fixtures, outcome
from pytest_labgates.plugin.common import is_worker
from pytest_labgates.plugin.process import GateProcess
from pytest_labgates.plugin.run import RUN, Run
from pytest_labgates.plugin.runner import Runner
from pytest_labgates.plugin.session import reporting
from pytest_labgates.plugin.session.ledger import WORKER_KEY, Ledger


def activate(config: pytest.Config, root: Path, process: GateProcess) -> None:
    """The controller reads the configuration, and workers take it from the controller."""
    for name in families.names():
        config.addinivalue_line("markers", f"{name}: a gate of the {name} family")
    config.addinivalue_line("markers", "gpu: needs a CUDA device")
    bytecode = sys.dont_write_bytecode  # Loading the lab's code sets it.
    config.add_cleanup(lambda: setattr(sys, "dont_write_bytecode", bytecode))
    if is_worker(config):
        exit_with_parent(os.getppid())
        run = pickle.loads(config.workerinput[WORKER_KEY])  # type: ignore[attr-defined]
        run = dataclasses.replace(
            run, cores=dataclasses.replace(run.cores, holder=str(os.getpid()))
        )
    else:
        reporting.join_command(config)
        try:
            run = _settle(config, root)
        except (ConfigError, InputError, OSError) as error:
            raise reporting.refuse(config, str(error)) from None
        config.pluginmanager.register(Ledger(config, run), "labgates-ledger")
    config.stash[RUN] = run
    collection.add_to_arguments(config, run)
    for plugin in (collection, fixtures, fixtures.plugin(config), outcome, Runner(config, process)):
        config.pluginmanager.register(plugin)


def _settle(config: pytest.Config, root: Path) -> Run:
    folder = reporting.report_folder(config)
    lab = _lab(config, root, folder)
    explicit = config.getoption("lab_config")
    path = reporting.given_path(config, "lab_config") if explicit else lab.root / "labgates.yaml"
    written = bool(explicit) or os.path.lexists(path)
    source = explicit or path.name
    document = read_document(LabFile.at(path, source)) if written else None
    if clash := reporting.input_among(folder.passed_over(), lab.root, document):
        raise pytest.UsageError(
            f"{printable(clash)} is inside the report folder, where this run would overwrite or "
            "hide it. Copy it elsewhere, or pass another --lab-report."
        )
    scratch = _scratch(config)
    reusable = _reusable(config, scratch)
    # With the lab named only in the ini file, this may be a run of ordinary tests.
    if reporting.writes_report(config) and config.getoption("lab_data"):
        reporting.begin_report(config)
    notes: list[str] = []
    profile = config.getoption("lab_profile")
    if written:
        configuration = configure(lab, document, source, profile)
    else:
        configuration, notes = _discovered(lab, profile)
    lab = dataclasses.replace(
        lab, code_folder=path.parent, path_map=configuration.path_map, inputs={}
    )
    subjects = [s.in_lab(dataclasses.replace(lab, inputs={})) for s in configuration.subjects]
    configuration = dataclasses.replace(configuration, subjects=subjects)
    gate_files = collection.gate_files(lab, configuration.gate_files)
    gates = collection.own_gates(lab, gate_files)
    # More workers than cores are for storage that is slow to answer, and are granted.
    cores = Cores(scratch, max(usable_cores(), lab.workers))
    return Run(lab, configuration, folder, gate_files, gates, notes, cores, scratch, reusable)


def _scratch(config: pytest.Config) -> Path:
    scratch = tempfile.TemporaryDirectory(prefix="labgates-", ignore_cleanup_errors=True)
    config.add_cleanup(scratch.cleanup)
    return Path(scratch.name).resolve()


def _reusable(config: pytest.Config, scratch: Path) -> dict[str, dict[str, dict[str, Path]]]:
    """Copies, since the report to reuse may be the one that this run replaces."""
    reusable: dict[str, dict[str, dict[str, Path]]] = {}
    if not config.getoption("lab_reuse"):
        return reusable
    earlier = ReportFolder(reporting.given_path(config, "lab_reuse"))
    copies = ReportFolder(scratch / "reuse")
    if not (earlier.path / VERDICT).exists():
        return reusable  # The first run has nothing to reuse, and checks everything.
    for result in earlier.read().results:
        artifacts = copies.adopt(result, earlier).artifacts
        paths = {name: copies.path / relative for name, relative in artifacts.items()}
        reusable.setdefault(result.subject, {})[result.gate] = paths
    return reusable


def _lab(config: pytest.Config, root: Path, folder: ReportFolder) -> Lab:
    if not root.is_dir():
        raise ConfigError(f"the lab {root} is not a folder. Correct its path.")
    workers = config.getoption("lab_workers")
    if workers is not None and workers < 1:
        raise ConfigError(f"--lab-workers must be at least 1, not {workers}.")
    ignored = folder.passed_over()
    if config.pluginmanager.has_plugin("cacheprovider"):
        cache = (config.rootpath / config.getini("cache_dir")).resolve()
        ignored += [cache / name for name in ("d", "v", "README.md", "CACHEDIR.TAG")]
    return Lab(root.resolve(), ignored=tuple(ignored), workers=workers or usable_cores())


def _discovered(lab: Lab, profile: str | None) -> tuple[Configuration, list[str]]:
    if lab.exists("labgates.yml"):
        raise ConfigError(f"{lab.root} has a labgates.yml. Rename it labgates.yaml.")
    discovery = discover(lab)
    if not any(discovery.found.values()):
        reason = f"{lab.root} has no labgates.yaml, and nothing in it can be checked without one."
        lines = [reason, *discovery.notes(), *looked_for(), "Check --lab-data, or write one."]
        raise ConfigError("\n".join(lines))
    advice = "No labgates.yaml: these subjects were discovered. `labgates init` writes them down."
    return discovery.configuration(lab, profile), [advice, *discovery.notes()]
