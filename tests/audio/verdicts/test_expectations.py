"""`expect`, and the rates and channels that a corpus may have."""

import numpy as np
import pytest

from pytest_labgates.core.verdict import decide
from tests.audio.corpora import RATE, bad_rows, clip, corpus, encode, tone, write_rows

SOUND = clip("wav", 0.36)
SILENT = encode(np.zeros(round(0.36 * RATE)), "wav")
GATES = ("manifest", "headers", "decode")


def red(measurement):
    return {(f.code, f.status.value) for f in decide(measurement).standing}


@pytest.mark.parametrize("gate", GATES)
@pytest.mark.parametrize(
    ("expect", "codes"),
    [
        ({"min_clips": 10, "min_hours": 0.001}, set()),
        ({"min_clips": 11}, {("too_few_clips", "fail")}),
        ({"min_hours": 0.00101}, {("too_few_hours", "fail")}),
    ],
)
def test_a_corpus_is_held_to_its_size(lab, check, gate, expect, codes):
    found = check(gate, **corpus(lab, [SOUND] * 10, duration_s=0.36), expect=expect)
    assert red(found) == codes


def test_hours_that_no_row_states_are_measured_or_called_unknown(lab, check):
    keys = corpus(lab, [SOUND] * 10) | {"expect": {"min_hours": 1}}
    sampled = keys | {"samples": 5, "confidence": None}
    assert red(check("manifest", **keys)) == red(check("decode", **sampled)) == set()
    assert red(check("headers", **keys)) == {("too_few_hours", "fail")}
    assert red(check("decode", **sampled, scan="none")) == {("hours_unknown", "inconclusive")}


def test_a_sample_is_held_to_the_rows_of_the_whole(lab, check):
    keys = corpus(lab, [SOUND] * 10) | {"samples": 5, "confidence": None}
    assert red(check("decode", **keys, expect={"min_clips": 10})) == set()
    assert red(check("decode", **keys, expect={"min_clips": 11})) == {("too_few_clips", "fail")}


@pytest.mark.parametrize(
    ("silent", "limit", "keys", "codes"),
    [
        (10, 10, {"samples": "all"}, set()),
        (11, 10, {"samples": "all"}, {("too_much_silence", "fail")}),
        (1, 0, {}, {("too_much_silence", "fail")}),
        (0, 10, {"samples": 29}, set()),
        (0, 5, {"samples": 29}, {("silence_unknown", "inconclusive")}),
        (0, 25, {}, set()),
        (100, 10, {"samples": 29}, {("too_much_silence", "fail")}),
    ],
)
def test_silence_is_held_to_its_limit(lab, check, silent, limit, keys, codes):
    settings = corpus(lab, [SILENT] * silent + [SOUND] * (100 - silent))
    found = check("decode", **settings, **keys, min_success=0.5, expect={"max_silent_pct": limit})
    assert red(found) == codes


@pytest.mark.parametrize(("silent", "codes"), [(5, set()), (6, {("too_much_silence", "fail")})])
def test_a_corpus_that_is_mostly_silence_fails_by_default(lab, check, silent, codes):
    found = check("decode", **corpus(lab, [SILENT] * silent + [SOUND] * (10 - silent)))
    assert (red(found), found.summary.endswith(f"; {silent} silent")) == (codes, True)


@pytest.mark.parametrize("gate", ["headers", "decode"])
@pytest.mark.parametrize(
    ("keys", "bad"),
    [
        ({}, {1: "sample_rate", 2: "sample_rate", 3: "channels"}),
        ({"sample_rate": [8000, 16000], "channels": [1, 2]}, {2: "sample_rate"}),
        ({"sample_rate": "any", "channels": [2]}, dict.fromkeys(range(3), "channels")),
        ({"sample_rate": "any", "channels": "any"}, {}),
    ],
)
def test_rates_and_channels_may_be_lists_or_any(lab, check, gate, keys, bad):
    mono = [encode(tone(0.1, rate), "wav", rate) for rate in (16000, 8000, 44100)]
    stereo = encode(np.stack([tone(0.1)] * 2, 1), "wav")
    assert bad_rows(check(gate, **corpus(lab, [*mono, stereo]), **keys)) == bad


def test_a_row_binds_its_clip_whatever_the_settings_allow(lab, check):
    (lab / "a.wav").write_bytes(SOUND)
    rows = [
        {
            "id": f"{rate}-{len(channels)}",
            "sources": [{"type": "file", "channels": channels, "source": "a.wav"}],
            "sampling_rate": rate,
            "num_samples": round(0.36 * rate),
            "duration": 0.36,
        }
        for rate, channels in ((16000, [0]), (8000, [0]), (16000, [0, 1]))
    ]
    keys = write_rows(lab, rows, "m.jsonl") | {"format": "lhotse"}
    anything, bad = {"sample_rate": "any", "channels": "any"}, {1: "sample_rate", 2: "channels"}
    assert bad_rows(check("manifest", **keys, **anything)) == {}
    assert bad_rows(check("headers", **keys, **anything)) == bad
    assert bad_rows(check("manifest", **keys, sample_rate=16000, channels=1)) == bad
