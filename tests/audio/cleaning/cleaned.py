"""Measure and clean a corpus in this process, as the gates and `labgates clean` do."""

import atexit
import contextlib
import functools

import yaml

from pytest_labgates import audio
from pytest_labgates.audio.cleaning.bad_rows import ARTIFACTS
from pytest_labgates.audio.cleaning.copy import write_clean_copy
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor


@functools.cache
def _executor():
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    return stack.enter_context(open_executor(1))


def _opened(folder, settings, path_map=None):
    lab = Lab(folder, path_map=path_map or {})
    lab.storage.allow(lab.path_map)
    return audio.open_manifest(lab, audio.Settings(**settings))


def measured(folder, settings, path_map=None):
    """The measurements of `audio.manifest` and `audio.decode`."""
    gates = (audio.check_manifest, audio.decode_sample)
    return [gate(_opened(folder, settings, path_map), _executor()) for gate in gates]


def bad_rows_of(results):
    artifacts = [result.artifacts for result in results]
    return audio.BadRows(each[name] for each in artifacts for name in ARTIFACTS if name in each)


def faults(folder, settings):
    """Each fault's place, as `file:line` or else as `shard:member`, with its code."""
    found = {}
    for fault in bad_rows_of(measured(folder, settings)):
        keys = ("shard", "member") if fault["line"] is None else ("file", "line")
        found[":".join(str(fault[key]) for key in keys if fault[key] is not None)] = fault["code"]
    return found


def clean(folder, settings, output, path_map=None):
    """Returns the settings of the copy."""
    results = measured(folder, settings, path_map)
    write_clean_copy(
        _opened(folder, settings, path_map),
        _executor(),
        subject="a",
        bad=bad_rows_of(results),
        fingerprint=results[0].evidence.fingerprint,
        folder=output,
    )
    return yaml.safe_load((output / "labgates.yaml").read_text())["audio"]["a"]
