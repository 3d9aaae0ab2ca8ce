"""`decoder: ffmpeg`: what it reads beyond soundfile, and the damage that it must not excuse."""

import io
import sys

import av
import numpy as np
import pytest
import soundfile

from pytest_labgates.audio.codes import REMEDIES, ClipError
from pytest_labgates.audio.containers.verdict import judge, require_decoder, samples
from pytest_labgates.core.results import InputError
from tests.audio.corpora import CODECS, RATE, bad_rows, clip, corpus, encode, flipped, tone

DEPTHS = ("headers", "checksums", "decode")


def muxed(folder, container, codec, rate=RATE, **options):
    """Three seconds, as FFmpeg writes them to a file."""
    path = folder / "clip"
    with av.open(str(path), "w", format=container, options=options) as output:
        stream = output.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.float32([tone(3, rate)]), "flt", "mono")
        frame.rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path.read_bytes()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("muxed")
    return {
        "m4a": muxed(folder, "ipod", "aac"),
        "m4a, index first": muxed(folder, "ipod", "aac", movflags="faststart"),
        "m4a, in fragments": muxed(folder, "mp4", "aac", movflags="empty_moov", frag_size="4000"),
        "alac": muxed(folder, "ipod", "alac"),
        "webm": muxed(folder, "webm", "libopus", 48000, cluster_time_limit="500"),
        "live webm": muxed(folder, "webm", "libopus", 48000, live="1"),
        "aac": muxed(folder, "adts", "aac"),
        "wavpack": muxed(folder, "wv", "wavpack"),
        **{codec: clip(codec, 3) for codec in CODECS},
        "8-bit wav": clip("wav", 3, subtype="PCM_U8"),
        "24-bit flac": clip("flac", 3, subtype="PCM_24"),
        "padded mp3": b"ID3\3\0\0\0\0\0\0" + bytes(300) + clip("mp3", 3),
    }


def outcome(data, depth, decoder="ffmpeg"):
    try:
        header = judge(data, depth, decoder, lambda: None)
    except ClipError as error:
        return error.code
    return header.frames / header.rate


@pytest.mark.parametrize("depth", DEPTHS)
def test_sound_clips_have_their_length(clips, depth):
    lengths = {name: outcome(data, depth) for name, data in clips.items()}
    assert lengths == dict.fromkeys(clips, pytest.approx(3, abs=0.15))


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_cut_shows_even_in_a_live_recording(clips, depth):
    cut = {name: outcome(data[: len(data) * 2 // 3], depth) for name, data in clips.items()}
    assert set(cut.values()) <= {"truncated", "corrupt", "empty"}


@pytest.mark.parametrize("name", ["m4a", "webm"])
def test_a_hole_fails_decoding(clips, name):
    data = clips[name]
    assert outcome(data[:6000] + bytes(3000) + data[9000:], "decode") in ("corrupt", "truncated")


def test_samples_are_held_to_the_same_rules():
    assert outcome(flipped(clip("flac"), 30), "decode") == "md5_mismatch"
    assert outcome(encode(np.full(9, np.nan), "wav", subtype="FLOAT"), "decode") == "non_finite"
    for level, warning in ((0, "silence"), (4, "clipping"), (1, None)):
        data = encode(np.clip(tone() * level, -1, 1), "wav", subtype="PCM_U8")
        assert judge(data, "decode", "ffmpeg", lambda: None).trait == warning


@pytest.mark.parametrize("decoder", ["soundfile", "ffmpeg"])
@pytest.mark.parametrize("codec", ["flac", "wav", "ogg"])
def test_an_own_gate_gets_the_samples_that_soundfile_reads(decoder, codec):
    data = encode(np.stack([tone(), -tone(seed=1)], 1), codec)
    found, rate = samples(data, decoder)
    assert (found.dtype, rate) == (np.float32, RATE)
    np.testing.assert_allclose(found, soundfile.read(io.BytesIO(data))[0], atol=1e-5)


def test_a_playlist_is_not_followed(lab, monkeypatch):
    monkeypatch.chdir(lab)
    (lab / "a.wav").write_bytes(clip("wav"))
    assert outcome(b"ffconcat version 1.0\nfile a.wav\n", "decode") == "corrupt"


def test_any_damage_gets_a_verdict(clips):
    random = np.random.default_rng(0)
    for data in clips.values():
        for _ in range(12):
            at = random.integers(random.choice([700, len(data)])) * random.choice([1, -1])
            found = outcome(flipped(data, at, random.integers(1, 256)), random.choice(DEPTHS))
            assert found in REMEDIES or found >= 0


def test_public_flac_that_soundfile_cannot_load_is_read(shared):
    for name in ("subset-22-*", "subset-45-*"):
        data = next((shared / "data/audio/flac").glob(name)).read_bytes()
        assert outcome(data, "headers", "soundfile") == "unloadable"
        assert outcome(data, "headers") == outcome(data, "decode") > 1


def test_an_unloadable_clip_suggests_the_decoder_that_then_passes_it(lab, check, clips):
    settings = corpus(lab, [clips["m4a"], clips["webm"]], duration_s=3.0)
    settings["sample_rate"] = [RATE, 48000]
    refused = check("decode", **settings)
    assert bad_rows(refused) == {0: "unloadable", 1: "unloadable"}
    assert "`decoder: ffmpeg`" in refused.findings[0].message
    assert check("decode", **settings, decoder="ffmpeg").findings == []


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(InputError, match=r"\[ffmpeg\]"):
        require_decoder("ffmpeg")
