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

import pyarrow as pa
import yaml

from pytest_labgates.audio.cleaning.bad_rows import BadRows
from pytest_labgates.audio.cleaning.output import Output
from pytest_labgates.audio.gates.manifest import check_manifest
from pytest_labgates.audio.layouts import paths
from pytest_labgates.audio.manifest import Manifest
from pytest_labgates.audio.settings import LAYOUTS, PLACING, Settings
from pytest_labgates.core import outputs
from pytest_labgates.core.results import InputError, Status

_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Settings)}
_NOT_COPIED = (*PLACING, "disjoint_from", "disjoint_speakers")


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
    given, folder = folder, outputs.new_folder(folder, outside=[manifest.lab.root])
    present = check_manifest(manifest, executor)
    for finding in present.findings:
        if finding.status is Status.ERROR:
            raise InputError(finding.code, finding.where, finding.message)
    if present.evidence.fingerprint != fingerprint:
        message = "has changed since the report was written, or its settings have. "
        raise InputError("bad_value", manifest.name, message + "Run the gates again.")
    has_rows_left, inputs = _survey(manifest, executor, bad)
    outputs.new_folder(given, outside=inputs)
    if not has_rows_left:
        message = (
            "has no sound row, so a clean copy would be empty. A setting may be wrong, such as "
            "`path_map`, `root` or `sample_rate`: `labgates bad-rows` lists the faults."
        )
        raise InputError("bad_setting", manifest.name, message)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{folder.name}-", dir=folder.parent))
    try:
        output = Output(manifest.lab, scratch / folder.name, executor)
        output.destination = folder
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


def _survey(manifest: Manifest, executor: Executor, bad: BadRows) -> tuple[bool, list[Path]]:
    """Whether a sound row is left, and the folders that hold the corpus, through any links."""
    lab, has_rows_left = manifest.lab, False
    named = paths.expand(lab, manifest.layout.patterns)
    folders = {name if lab.is_folder(name) else os.path.dirname(name) for name in named}
    for table in manifest.layout.read((), executor):
        has_rows_left |= bad.not_among(table)["code"].null_count > 0
        shards = table["shard"].unique().cast(pa.string()).drop_null().to_pylist()
        folders.update(map(os.path.dirname, shards))
    tops = {folder.partition("/")[0] for folder in folders if not os.path.isabs(folder)}
    local = (lab.root / folder for folder in sorted(folders | tops) if "://" not in folder)
    return has_rows_left, list(filter(os.path.isdir, local))


def _configuration(
    subject: str, settings: Settings, placing: Mapping[str, Any], output: Output
) -> dict[str, Any]:
    """The subject's own limits, with the copy in place of the corpus."""
    limits = {key: value for key, value in settings.given().items() if key not in _NOT_COPIED}
    limits["expect"] = {key: value for key, value in settings.expect.items() if key != "min_rows"}
    usual = {"expect": {}, **LAYOUTS[settings.format].usual}
    limits = {key: value for key, value in limits.items() if value != usual.get(key)}
    named = {key: value for key, value in placing.items() if value and value != _DEFAULTS[key]}
    document: dict[str, Any] = {"version": 1}
    if output.buckets:
        document["path_map"] = {bucket: bucket for bucket in sorted(output.buckets)}
    return document | {"audio": {subject: limits | named}}
