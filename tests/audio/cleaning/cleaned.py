"""Measure and clean a corpus in this process, as the gates and `labgates clean` do."""

import yaml

from pytest_labgates import audio
from pytest_labgates.audio.clean import write_clean_copy
from pytest_labgates.audio.cleaning.bad_rows import ARTIFACTS
from pytest_labgates.audio.gates.labels import has_labels
from pytest_labgates.core.lab import Lab


class Checker:
    def __init__(self, executor):
        self._executor = executor

    def measured(self, folder, settings, path_map=None):
        """The measurements of `audio.manifest` and `audio.decode`."""
        gates = (audio.check_manifest, audio.decode_sample)
        return [gate(_opened(folder, settings, path_map), self._executor) for gate in gates]

    def labelled(self, folder, settings):
        """The measurement of `audio.labels`, or None if the subject has no such gate."""
        manifest = _opened(folder, settings)
        if has_labels(manifest.lab, manifest.settings):
            return audio.check_labels(manifest, self._executor)
        return None

    def everything(self, folder, settings):
        labels = self.labelled(folder, settings)
        return self.measured(folder, settings) + ([] if labels is None else [labels])

    def faults(self, folder, settings, labels=True, results=None):
        """Each fault's place, as `file:line` or else as `shard:member`, with its code."""
        found = {}
        results = results or (self.everything if labels else self.measured)(folder, settings)
        for fault in _bad_rows(results):
            keys = ("shard", "member") if fault["line"] is None else ("file", "line")
            place = ":".join(str(fault[key]) for key in keys if fault[key] is not None)
            found[place] = fault["code"]
        return found

    def clean(self, folder, settings, output, results=None):
        """Returns the settings of the copy."""
        results = results or self.everything(folder, settings)
        write_clean_copy(
            _opened(folder, settings),
            self._executor,
            subject="a",
            bad=_bad_rows(results),
            fingerprint=results[0].evidence.fingerprint,
            folder=output,
        )
        return yaml.safe_load((output / "labgates.yaml").read_text())["audio"]["a"]


def _opened(folder, settings, path_map=None):
    lab = Lab(folder, path_map=path_map or {})
    lab.storage.allow(lab.path_map)
    return audio.open_manifest(lab, audio.Settings(**settings))


def _bad_rows(results):
    artifacts = [result.artifacts for result in results]
    return audio.BadRows(each[name] for each in artifacts for name in ARTIFACTS if name in each)
