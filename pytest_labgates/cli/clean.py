"""Write an audio subject's corpus without the bad rows of the last report."""

from __future__ import annotations

import argparse
import dataclasses
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_labgates.cli import _audio
from pytest_labgates.core import outputs
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import counted, listed, printable

if TYPE_CHECKING:
    from pytest_labgates.audio import Manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _audio.add_arguments(parser)
    parser.add_argument(
        "--output", type=Path, required=True, metavar="FOLDER", help="a new folder outside the lab"
    )
    parser.add_argument("--lab-config", type=Path, metavar="FILE", help="as given to the last run")


def execute(options: argparse.Namespace) -> int:
    from pytest_labgates.audio.clean import write_clean_copy
    from pytest_labgates.core.processes.executors import open_executor, usable_cores

    results = _audio.AudioResults(options)
    if results.unfinished:
        message = f"has no finished result for {listed(results.unfinished)}, so bad rows may be "
        message += "missing from it. Run every audio gate, and cure what ends in `error`."
        raise InputError("blocked", str(results.folder), message)
    manifest = _manifest(options, results.report.environment.get("profile"))
    bad = results.bad_rows()
    with open_executor(usable_cores()) as executor:
        output = write_clean_copy(
            manifest,
            executor,
            subject=options.subject,
            bad=bad,
            fingerprint=results.by_gate["audio.manifest"].evidence.get("fingerprint", ""),
            folder=options.output,
        )
    print(
        f"Wrote {printable(str(options.output))} without {counted(len(bad.rows), 'bad row')}: "
        f"{counted(output.written, 'new file')} and {counted(output.linked, 'link')}. "
        "It refers to the lab's audio, so keep that."
    )
    if lost := bad.lost_shards():
        print(printable(f"What could not be read of {listed(lost)} is left out too."))
    lines = [*results.caveats(), f"Check it: labgates run {shlex.quote(str(options.output))}"]
    print(*map(printable, lines), sep="\n")
    return 0


def _manifest(options: argparse.Namespace, profile: str | None) -> Manifest:
    """The subject as a run would open it, from the configuration or by discovery."""
    from pytest_labgates import audio
    from pytest_labgates.config import ConfigError, configure
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.core.reading.files import LabFile
    from pytest_labgates.core.reading.yaml_file import read_yaml
    from pytest_labgates.discovery import discover
    from pytest_labgates.output.folder import ReportFolder

    ignored = ReportFolder(outputs.resolved(options.lab_report)).passed_over()
    lab = Lab(options.lab.resolve(), ignored=tuple(ignored))
    path = options.lab_config or lab.root / "labgates.yaml"
    is_written = options.lab_config or os.path.lexists(path)
    document = read_yaml(LabFile.at(path, str(path))) if is_written else discover(lab).document()
    try:
        configuration = configure(lab, document, str(path), profile)
    except ConfigError as error:
        raise InputError("bad_setting", str(options.lab), str(error)) from None
    lab.storage.allow(document)
    subjects = {s.name: s.settings for s in configuration.subjects if s.family == "audio"}
    if options.subject in subjects:
        lab = dataclasses.replace(
            lab, path_map=configuration.path_map, inputs={}, siblings=subjects
        )
        return audio.open_manifest(lab, subjects[options.subject])
    message = f"has no audio subject {options.subject!r}. Give the --lab-config of the last run."
    raise InputError("no_match", str(options.lab), message)
