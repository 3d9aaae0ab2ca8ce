"""Write a subject's corpus without its bad rows, with a configuration that checks the copy."""

from __future__ import annotations

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import yaml

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.gates.manifest import check_manifest
from pytest_labgates.audio.layouts.base import PLACING
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.settings import Settings
from pytest_labgates.core.results import InputError, Status

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Settings)}


def write_clean_copy(
    manifest: Manifest,
    executor: Executor,
    *,
    subject: str,
    bad: BadRows,
    fingerprint: str,
    folder: Path,
) -> Output:
    """`fingerprint` is from the run that found `bad`. The folder appears whole or not at all."""
    folder = _checked_folder(manifest.lab.root, folder)
    present = check_manifest(manifest, executor)
    for finding in present.findings:
        if finding.status is Status.ERROR:
            raise InputError(finding.code, finding.where, finding.message)
    if present.evidence.fingerprint != fingerprint:
        message = "has changed since the report was written, or its settings have. "
        raise InputError("stale_report", manifest.name, message + "Run the gates again.")
    if not _has_rows_left(manifest, executor, bad):
        message = (
            "has no sound row, so a clean copy would be empty. A setting may be wrong, such as "
            "`path_map`, `root` or `sample_rate`: `labgates bad-rows` lists the faults."
        )
        raise InputError("no_clips", manifest.name, message)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        output = Output(manifest.lab, scratch / folder.name, executor)
        placing = manifest.layout.clean(bad, output)
        document = _configuration(subject, manifest.settings, placing, output)
        text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
        output.folder.mkdir(exist_ok=True)
        with (output.folder / "labgates.yaml").open("x", encoding="utf-8") as file:
            file.write(text)
        output.folder = output.folder.rename(folder)
    finally:
        shutil.rmtree(scratch)
    return output


def _checked_folder(lab: Path, given: Path) -> Path:
    folder = Path(os.path.realpath(given.expanduser()))
    if folder.is_relative_to(os.path.realpath(lab)):
        message = "is inside the lab, which is never written to. Name another --output."
        raise InputError("exists", str(given), message)
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError("exists", str(given), "exists already. Name a new or empty --output.")
    return folder


def _has_rows_left(manifest: Manifest, executor: Executor, bad: BadRows) -> bool:
    left = map(bad.not_among, manifest.layout.read((), executor))
    return any(table["code"].null_count for table in left)


def _configuration(
    subject: str, settings: Settings, placing: Mapping[str, Any], output: Output
) -> dict[str, Any]:
    """The subject's own limits, with the copy in place of the corpus."""
    limits = {key: value for key, value in settings.given().items() if key not in PLACING}
    named = {key: value for key, value in placing.items() if value and value != _DEFAULTS[key]}
    document: dict[str, Any] = {"version": 1}
    if output.buckets:
        document["path_map"] = {bucket: bucket for bucket in sorted(output.buckets)}
    return document | {"audio": {subject: limits | named}}
