"""Spoil corpora that the real tools wrote, and hold the gates and `clean` to the real loaders."""

import collections
import copy
import functools
import random
import shutil
from pathlib import Path

import pytest

from tests.audio.corpora import write_rows
from tests.audio.layouts import loaders, spoiling
from tests.audio.layouts.made import WAV, array, write
from tests.audio.layouts.test_layouts import cut, recording
from tests.audio.test_discover import found_in

pytestmark = pytest.mark.slow

AUDIO, JSON = (functools.partial(spoiling.member, suffix) for suffix in (".flac", ".json"))
CORPORA = {
    "Lhotse cuts": (
        loaders.LhotseCuts(),
        {
            "row": ("data/*", spoiling.line),
            "clip": ("download/*", spoiling.whole_file),
            "transcript": ("data/*", spoiling.transcript),
        },
    ),
    "Lhotse recordings and supervisions": (
        loaders.LhotsePair(),
        {
            "row": ("data/rec*", spoiling.line),
            "supervision": ("data/sup*", spoiling.line),
            "transcript": ("data/sup*", spoiling.transcript),
        },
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
            "transcript": ("shar/cuts.000000.*", spoiling.transcript),
        },
    ),
    "WebDataset": (
        loaders.WebDataset(),
        {
            "member": ("tars/*", AUDIO),
            "sidecar": ("tars/*", JSON),
            "shard": ("tars/*", spoiling.whole_file),
            "transcript": ("tars/*0.tar", spoiling.transcript),
        },
    ),
    "WebDataset, `.tar.gz`": (
        loaders.PackedWebDataset(),
        {"shard": ("tars/*", spoiling.whole_file)},
    ),
    "Hugging Face": (
        loaders.HuggingFace(),
        {
            "row": ("data/*", spoiling.parquet_row),
            "shard": ("data/*", spoiling.whole_file),
            "transcript": ("data/*00000-of*", spoiling.transcript),
        },
    ),
    "`save_to_disk`": (loaders.SavedDataset(), {"shard": ("data/*.arrow", spoiling.whole_file)}),
    "Kaldi": (
        loaders.Kaldi(),
        {
            "recording": ("data/train/wav.scp", spoiling.line),
            "segment": ("data/train/segments", spoiling.line),
            "text": ("data/train/text", spoiling.line),
            "transcript": ("data/train/text", spoiling.transcript),
        },
    ),
}


def outcome(results, examples, whole, action):
    """Where the loader gives every example, only something that comes twice may be red."""
    if isinstance(examples, list) and set(examples) == whole:
        assert all(results) or action == "duplicate", [each.findings for each in results]
        return "green" if all(results) else "repeat"
    assert not all(results), examples
    return "red"


@pytest.mark.parametrize("name", CORPORA)
def test_the_gates_agree_with_the_loader_and_it_reads_the_clean_copy(checker, name, tmp_path):
    corpus, targets = CORPORA[name]
    corpus.write(tmp_path / "whole")
    subject, *_ = found_in(tmp_path / "whole").values()
    settings = subject.settings
    whole = set(loaders.loaded(corpus, tmp_path / "whole", settings))
    assert len(whole) == len(loaders.IDS)
    assert [list(each.findings) for each in checker.everything(tmp_path / "whole", settings)] == [
        []
    ] * 3
    counts, cleaned = collections.Counter(), set()
    for target, (pattern, spoil) in targets.items():
        for action in ["empty"] if spoil is spoiling.transcript else spoiling.ACTIONS:
            folder = shutil.copytree(tmp_path / "whole", tmp_path / f"{target}-{action}")
            chance = random.Random(f"{name} {target} {action} 0")
            spoil(chance.choice(sorted(folder.glob(pattern))), action, chance)
            results = checker.everything(folder, settings)
            found = outcome(results, loaders.loaded(corpus, folder, settings), whole, action)
            counts[found] += 1
            kind = (target, *sorted({each.code for result in results for each in result.findings}))
            if found != "green" and kind not in cleaned:
                cleaned.add(kind)
                clean = folder.with_name(f"{folder.name}-clean")
                copied = checker.clean(folder, settings, clean, results)
                least = (3 if action == "reorder" else 6) if target == "shard" else 7
                check_clean_copy(checker, corpus, clean, copied, whole, least)
    row = " | ".join(
        map(str, [name, counts.total(), counts["red"], counts["green"], counts["repeat"]])
    )
    assert f"| {row} |" in (Path(__file__).parents[3] / "docs/audio-layouts.md").read_text()


def check_clean_copy(checker, corpus, folder, settings, whole, least):
    results = checker.everything(folder, settings)
    assert all(results), (folder.name, [result.findings for result in results])
    examples = loaders.loaded(corpus, folder, settings)
    assert isinstance(examples, list), (folder.name, examples)
    assert len(examples) == results[1].evidence.success
    assert {samples for samples, _ in examples} <= {samples for samples, _ in whole}
    assert len(set(examples)) >= least, folder.name


FEATURES = {"type": "fbank", "num_frames": 100, "num_features": 8, "frame_shift": 0.01}
FEATURES |= {"sampling_rate": 16000, "start": 0, "duration": 1.0, "channels": 0}
STORED = {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "a.npy"}
ARRAY = {"array": STORED | {"shape": [100]}, "temporal_dim": 0, "frame_shift": 0.01, "start": 0}
WRONG = (0, -1, 2, 0.00001, "other", None)


def variants(entry):
    """The entry with each of its values, at any depth, wrong in each way or absent."""
    for key, value in entry.items() if isinstance(entry, dict) else enumerate(entry):
        changes = variants(value) if isinstance(value, dict | list) else WRONG
        for change in changes:
            changed = copy.copy(entry)
            changed[key] = change
            yield changed
        if isinstance(entry, dict):
            yield {name: each for name, each in entry.items() if name != key}


def refusal(validate, *arguments):
    try:
        validate(*copy.deepcopy(arguments))
    except Exception as error:
        return error
    return None


def bad_lines(checker, lab, settings, name):
    """Every line has the same clip, which is not the fault that is looked for."""
    faults = checker.faults(lab, settings | {"format": "lhotse"})
    places = [place for place, code in faults.items() if code != "duplicate"]
    return {int(place.rpartition(":")[2]) for place in places if place.startswith(name)}


def test_every_cut_that_lhotse_validate_refuses_is_a_bad_row(checker, lab):
    from lhotse import validate
    from lhotse.serialization import deserialize_item

    write(lab / "a.wav", WAV)
    write(lab / "a.npy", array())
    full = cut("c", "a.wav") | {"features": FEATURES | STORED, "custom": {"marks": ARRAY}}
    full["supervisions"][0] |= {"channel": 0, "custom": {"marks": ARRAY}}
    padding = {
        "id": "p",
        "duration": 1,
        "sampling_rate": 16000,
        "feat_value": 0,
        "num_samples": 16000,
    }
    tracks = [{"cut": padding, "type": "PaddingCut", "offset": 0}]
    tracks += [{"cut": cut("t", "a.wav"), "type": "MonoCut", "offset": 1}]
    mixed = {"id": "m", "tracks": tracks, "type": "MixedCut"}
    cuts = [full, mixed, mixed | {"tracks": []}, *variants(full), *variants(mixed)]
    cuts = [each | {"id": str(at)} if "id" in each else each for at, each in enumerate(cuts)]
    errors = [refusal(lambda each: validate(deserialize_item(each)), each) for each in cuts]
    refused = {line for line, error in enumerate(errors, 1) if error}
    found = bad_lines(checker, lab, write_rows(lab, cuts, "cuts.jsonl"), "cuts.jsonl")
    assert len(refused) > 250
    assert not {1, 2} & (found | refused)
    assert [(errors[line - 1], cuts[line - 1]) for line in sorted(refused - found)] == []


def test_the_supervisions_that_lhotse_validate_refuses_are_the_bad_rows(checker, lab):
    from lhotse import Recording, SupervisionSegment, validate_recordings_and_supervisions

    def validate(said):
        pair = Recording.from_dict(recording("a.wav")), SupervisionSegment.from_dict(said)
        validate_recordings_and_supervisions(*pair)

    write(lab / "a.wav", WAV)
    sound = {"id": "s", "recording_id": "a.wav", "start": 0, "duration": 1, "channel": 0}
    edges = [{"start": -0.0009}, {"start": -0.0011}, {"duration": 1.0009}, {"duration": 1.0011}]
    said = [*variants(sound), *(sound | each for each in [*edges, {"age": 9}, {"custom": 1}])]
    said = [each | {"id": str(at)} if "id" in each else each for at, each in enumerate(said)]
    write_rows(lab, said, "supervisions.jsonl")
    settings = write_rows(lab, [recording("a.wav")], "recordings.jsonl")
    refused = {line for line, each in enumerate(said, 1) if refusal(validate, each)}
    assert bad_lines(checker, lab, settings, "supervisions.jsonl") == refused
