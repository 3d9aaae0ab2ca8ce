"""Spoil corpora that the real tools wrote, and hold the gates and `clean` to the real loaders."""

import collections
import functools
import random
import shutil
from pathlib import Path

import pytest

from tests.audio.layouts import loaders, spoiling

pytestmark = pytest.mark.slow

SEEDS = range(2)
AUDIO, JSON = (functools.partial(spoiling.member, suffix) for suffix in (".flac", ".json"))
CORPORA = {
    "Lhotse cuts": (
        loaders.LhotseCuts(),
        {"row": ("data/*", spoiling.line), "clip": ("download/*", spoiling.whole_file)},
    ),
    "Lhotse Shar": (
        loaders.LhotseShar(),
        {
            "row": ("shar/cuts.*", spoiling.line),
            "member": ("shar/recording.*", AUDIO),
            "sidecar": ("shar/recording.*", JSON),
            "field": ("shar/speaker_note.*", spoiling.line),
            "array": ("shar/embedding.*", JSON),
            "shard": ("shar/recording.*", spoiling.whole_file),
        },
    ),
    "WebDataset": (
        loaders.WebDataset(),
        {
            "member": ("tars/*", AUDIO),
            "sidecar": ("tars/*", JSON),
            "shard": ("tars/*", spoiling.whole_file),
        },
    ),
    "Hugging Face": (
        loaders.HuggingFace(),
        {"row": ("data/*", spoiling.parquet_row), "shard": ("data/*", spoiling.whole_file)},
    ),
    "Kaldi": (
        loaders.Kaldi(),
        {
            "recording": ("data/train/wav.scp", spoiling.line),
            "segment": ("data/train/segments", spoiling.line),
            "text": ("data/train/text", spoiling.line),
        },
    ),
}

OUTCOMES = ("red", "warning", "no trace", "green", "damage")

WARNED = {("WebDataset", "sidecar", "drop")}
"""Sidecars may be optional: only the user's own pipeline says whether it needs one."""
NO_TRACE = {("Lhotse cuts", "row", "drop"), ("Hugging Face", "row", "drop")}
"""What is left is a sound, smaller corpus. Only `expect` can tell."""
DAMAGE = {
    ("Lhotse cuts", "row", "duplicate"): {"duplicate"},
    ("Lhotse cuts", "clip", "duplicate"): {"corrupt"},
    ("Lhotse Shar", "row", "duplicate"): {"duplicate"},
    **{("Lhotse Shar", part, "duplicate"): {"unpaired"} for part in ("field", "array", "sidecar")},
    ("Lhotse Shar", "shard", "duplicate"): {"corrupt_shard"},
    ("WebDataset", "shard", "duplicate"): {"corrupt_shard"},
    **{("Kaldi", part, "duplicate"): {"bad_field"} for part in ("recording", "segment", "text")},
}
"""The loader reads every clip, and these codes show what it misses."""


def outcome(checker, kind, corpus, folder, whole):
    clips = loaders.loaded(corpus, folder, corpus.settings)
    results = checker.measured(folder, corpus.settings)
    findings = [finding for result in results for finding in result.findings]
    is_red = not all(results)
    if isinstance(clips, list) and set(clips) == whole:
        codes = {finding.code for finding in findings if finding.status.red}
        assert codes <= DAMAGE.get(kind, set()), kind
        return "damage" if is_red else "green"
    if is_red:
        return "red"
    if findings:
        assert kind in WARNED
        return "warning"
    assert kind in NO_TRACE, clips
    assert not all(
        checker.measured(folder, corpus.settings | {"expect": {"min_clips": len(whole)}})
    )
    return "no trace"


@pytest.mark.parametrize("name", CORPORA)
def test_the_gates_agree_with_the_loader_and_it_reads_the_clean_copy(checker, name, tmp_path):
    corpus, targets = CORPORA[name]
    corpus.write(tmp_path / "whole")
    whole = set(loaders.loaded(corpus, tmp_path / "whole", corpus.settings))
    assert len(whole) == len(loaders.IDS)
    assert not any(
        result.findings for result in checker.measured(tmp_path / "whole", corpus.settings)
    )
    counts = collections.Counter()
    for target, (pattern, spoil) in targets.items():
        for action, seed in ((action, seed) for action in spoiling.ACTIONS for seed in SEEDS):
            folder = shutil.copytree(tmp_path / "whole", tmp_path / f"{target}-{action}-{seed}")
            chance = random.Random(f"{name} {target} {action} {seed}")
            spoil(chance.choice(sorted(folder.glob(pattern))), action, chance)
            counts[found := outcome(checker, (name, target, action), corpus, folder, whole)] += 1
            if found in ("red", "damage"):
                check_clean_copy(
                    checker, corpus, folder, whole, least=6 if target == "shard" else 7
                )
    row = " | ".join(str(count) for count in [counts.total(), *map(counts.__getitem__, OUTCOMES)])
    assert (
        f"| {name} | {row} |" in (Path(__file__).parents[3] / "docs/audio-layouts.md").read_text()
    )


def check_clean_copy(checker, corpus, folder, whole, least):
    copy = folder.with_name(f"{folder.name}-clean")
    settings = checker.clean(folder, corpus.settings, copy)
    results = checker.measured(copy, settings)
    assert all(results), (folder.name, [result.findings for result in results])
    clips = loaders.loaded(corpus, copy, settings)
    assert isinstance(clips, list), (folder.name, clips)
    assert len(clips) == results[-1].evidence.success
    assert set(clips) <= whole
    assert len(set(clips)) >= (3 if "shard-reorder" in folder.name else least), folder.name
