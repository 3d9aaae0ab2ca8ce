"""`expect`, and the rates and channels that a corpus may have."""

import numpy as np
import pytest

from pytest_labgates.core.verdict import decide
from tests.audio.corpora import RATE, bad_rows, clip, corpus, distinct, encode, tone, write_rows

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
    settings = corpus(lab, [SILENT] * silent + distinct(100 - silent, 0.36))
    found = check("decode", **settings, **keys, min_success=0.5, expect={"max_silent_pct": limit})
    assert red(found) == codes


@pytest.mark.parametrize(("silent", "codes"), [(5, set()), (6, {("too_much_silence", "fail")})])
def test_a_corpus_that_is_mostly_silence_fails_by_default(lab, check, silent, codes):
    found = check("decode", **corpus(lab, [SILENT] * silent + [SOUND] * (10 - silent)))
    assert (red(found), found.summary.endswith(f"; {silent} silent")) == (codes, True)


@pytest.mark.parametrize("keys", [{}, {"samples": 29, "min_success": 0.5}])
def test_silence_is_weighed_by_its_length_too(lab, check, keys):
    found = check("decode", **corpus(lab, [SILENT] * 16 + distinct(24)), **keys)
    assert red(found) == {("too_much_silence", "fail")}
    assert "% of the time" in found.findings[0].message


@pytest.mark.parametrize("decoder", ["soundfile", "ffmpeg"])
@pytest.mark.parametrize(("samples", "silent"), [(1, 3), (100, 3), (RATE // 10, 0)])
def test_a_click_is_silence_and_a_short_word_is_not(lab, check, decoder, samples, silent):
    wave = np.zeros(2 * RATE)
    wave[9950 : 9950 + samples] = 0.5 + tone()[:samples]
    clips = [encode(wave, codec) for codec in ("wav", "flac", "aiff")]
    found = check("decode", **corpus(lab, clips), decoder=decoder)
    assert (found.evidence.traits.get("silence", 0), found.status.red) == (silent, bool(silent))


@pytest.mark.parametrize(("starts", "silent"), [((0, 1, 2), 2), ((0, 0.5, 2), 1)])
def test_a_segment_is_silent_by_its_own_stretch(lab, check, starts, silent):
    stereo = np.stack([np.append(tone(), np.zeros(2 * RATE))] * 2, 1)
    (lab / "a.flac").write_bytes(encode(stereo))
    rows = [{"audio_filepath": "a.flac", "offset": start, "duration": 0.5} for start in starts]
    found = check("decode", **write_rows(lab, rows, "m.json"), format="nemo")
    assert (found.evidence.traits, found.status.red) == ({"silence": silent}, silent == 2)


@pytest.mark.parametrize(
    ("keys", "bad"),
    [
        ({}, {1: "sample_rate", 2: "sample_rate", 3: "channels"}),
        ({"sample_rate": [8000, 16000], "channels": [1, 2]}, {2: "sample_rate"}),
        ({"sample_rate": "any", "channels": [2]}, dict.fromkeys(range(3), "channels")),
        ({"sample_rate": "any", "channels": "any"}, {}),
    ],
)
def test_rates_and_channels_may_be_lists_or_any(lab, check, keys, bad):
    mono = [encode(tone(0.1, rate), "wav", rate) for rate in (16000, 8000, 44100)]
    stereo = encode(np.stack([tone(0.1)] * 2, 1), "wav")
    assert bad_rows(check("headers", **corpus(lab, [*mono, stereo]), **keys)) == bad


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
