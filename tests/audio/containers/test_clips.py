"""Each fault that a clip can have, and the shallowest check that finds it."""

import io
import resource
import struct

import numpy as np
import pytest
import soundfile
from fastcrc import crc32

from pytest_labgates import audio
from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import meter, mp3, waveform
from pytest_labgates.audio.containers.verdict import check_container, judge
from pytest_labgates.audio.pipeline.examine import headers_of
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes.executors import open_executor
from tests.audio.corpora import (
    CODECS,
    RATE,
    bad_rows,
    clip,
    corpus,
    encode,
    findings,
    flipped,
    tone,
)

DEPTHS = ("headers", "checksums", "decode")
FLAC, WAV, MP3, OGG, OPUS = (clip(codec, 3) for codec in ("flac", "wav", "mp3", "ogg", "opus"))
ID3V1 = b"TAG" + b"title".ljust(125)
ID3V2 = b"ID3\4\0\0\0\0\1\0" + bytes(128)
APE = b"items" + b"APETAGEX" + struct.pack("<IIII8x", 2000, 37, 1, 0)


def with_sample(value):
    samples = tone(3)
    samples[99] = value
    return encode(samples, "wav", subtype="FLOAT")


def flac_frame(number):
    return FLAC.index(b"\xff\xf8\xc5\x08" + bytes([number]))


def flac_claiming(samples):
    packed = int.from_bytes(FLAC[18:26]) >> 36 << 36 | samples
    return FLAC[:18] + packed.to_bytes(8) + FLAC[26:]


def ogg_pages(data):
    return [b"OggS" + page for page in data.split(b"OggS")[1:]]


def last_page_with(data, at, patch):
    """An Ogg stream with a field of its last page changed, and the checksum made good."""
    *pages, last = ogg_pages(data)
    last = zeroed(last[:at] + patch + last[at + len(patch) :], 22, 26)
    crc = crc32.mpeg_2(last, 0).to_bytes(4, "little")
    return b"".join([*pages, last[:22], crc, last[26:]])


def mp3_frames(count):
    at = 0
    for _ in range(count):
        at += mp3.frame_of(MP3[at : at + 4]).size
    return MP3[:at]


def zeroed(data, start, stop):
    return data[:start] + bytes(stop - start) + data[stop:]


def streamed(size):
    sizes = struct.pack("<I", min(size + 36, 2**32 - 1)), struct.pack("<I", size)
    return WAV[:4] + sizes[0] + WAV[8:40] + sizes[1] + WAV[44:]


FAULTS = {
    **{
        f"{codec} cut": (clip(codec, 3)[:-2500], "truncated", "headers")
        for codec in CODECS
        if codec != "flac"
    },
    "wav short of one byte": (WAV[:-1], "truncated", "headers"),
    "wav cut in its header": (WAV[:30], "truncated", "headers"),
    "wav claims hours": (WAV[:40] + struct.pack("<I", 2**30) + WAV[44:], "truncated", "headers"),
    "two wavs": (WAV + WAV, "format_change", "headers"),
    "wav that states no size": (zeroed(zeroed(WAV, 4, 8), 40, 44), "unloadable", "headers"),
    "wav with no rate": (zeroed(WAV, 24, 28), "corrupt", "headers"),
    "wav of an unknown codec": (WAV[:20] + b"\x61\1" + WAV[22:], "unloadable", "headers"),
    "flac cut": (FLAC[: len(FLAC) // 2], "truncated", "headers"),
    "flac cut between frames": (FLAC[: flac_frame(9)], "truncated", "headers"),
    "flac cut in its last frame": (FLAC[:-1], "corrupt", "headers"),
    "flac with no frames": (FLAC[: flac_frame(0)], "truncated", "headers"),
    "flac ending in zeros": (zeroed(FLAC, flac_frame(9), len(FLAC)), "truncated", "headers"),
    "flac claims hours": (flac_claiming(2**35), "truncated", "headers"),
    "flac claims too little": (flac_claiming(47000), "corrupt", "headers"),
    "flac of unknown length": (flac_claiming(0), "unloadable", "headers"),
    "flac flip": (flipped(FLAC, 9000), "corrupt", "checksums"),
    "flac flip with no md5": (flipped(zeroed(FLAC, 26, 42), 9000), "corrupt", "checksums"),
    "flac flip in a crc": (flipped(FLAC, flac_frame(4) - 1), "corrupt", "checksums"),
    "flac lost frame": (FLAC[: flac_frame(3)] + FLAC[flac_frame(4) :], "corrupt", "checksums"),
    "flac hole": (zeroed(FLAC, flac_frame(3), flac_frame(5)), "corrupt", "checksums"),
    "flac frame twice": (FLAC[: flac_frame(4)] + FLAC[flac_frame(3) :], "corrupt", "checksums"),
    "flac comment overrun": (flipped(FLAC, 49), "corrupt", "checksums"),
    "flac md5": (flipped(FLAC, 30), "md5_mismatch", "decode"),
    "24-bit flac md5": (flipped(clip("flac", 3, subtype="PCM_24"), 30), "md5_mismatch", "decode"),
    "flac at another rate": (flipped(FLAC, 19), "format_change", "headers"),
    "opus cut between pages": (b"".join(ogg_pages(OPUS)[:-1]), "truncated", "headers"),
    "opus flip": (flipped(OPUS, 2000), "corrupt", "headers"),
    "opus lost page": (OPUS.replace(ogg_pages(OPUS)[3], b""), "corrupt", "headers"),
    "vorbis flip": (flipped(OGG, 5000), "corrupt", "headers"),
    "two ogg streams": (OPUS + clip("opus"), "format_change", "headers"),
    "junk after ogg": (OPUS + b"junk", "corrupt", "headers"),
    "interleaved ogg": (last_page_with(OPUS, 14, b"else"), "unloadable", "headers"),
    "shorten": (
        clip("sph", 3).replace(b"pcm\n", b"pcm,embedded-shorten\n"),
        "unloadable",
        "headers",
    ),
    "mp3 cut between frames": (mp3_frames(84), "truncated", "headers"),
    "padded mp3 in a tar": (ID3V2 + bytes(300) + MP3, "unloadable", "headers"),
    "mp3 hole": (zeroed(MP3, 3000, 4000), "corrupt", "checksums"),
    "mp3 ending in zeros": (zeroed(MP3, 6000, len(MP3)), "truncated", "checksums"),
    "two mp3 rates": (MP3 + encode(tone(), "mp3", 22050), "format_change", "headers"),
    "no samples": (encode(tone(0), "wav"), "empty", "headers"),
    "floats at the scale of integers": (
        encode(tone(3) * 32768, "wav", subtype="FLOAT"),
        "out_of_range",
        "decode",
    ),
    "nan": (with_sample(np.nan), "non_finite", "decode"),
    "infinity": (with_sample(-np.inf), "non_finite", "decode"),
    "8 kHz": (encode(tone(3, 8000), rate=8000), "sample_rate", "headers"),
    "stereo": (encode(np.stack([tone(3)] * 2, 1)), "channels", "headers"),
    "too long": (clip("flac", 3.021), "duration", "headers"),
    "too short": (clip("wav", 2.979), "duration", "headers"),
    "lossy and too short": (clip("opus", 2.84), "duration", "headers"),
    "a web page": (b"<html>404</html>", "corrupt", "headers"),
    "m4a": (b"\0\0\0\x20ftypM4A " + bytes(99), "unloadable", "headers"),
    "only a tag": (ID3V2, "truncated", "headers"),
}

SOUND = {
    **{codec: clip(codec, 3) for codec in CODECS},
    **{f"flac {kind}": clip("flac", 3, subtype=kind) for kind in ("PCM_S8", "PCM_24")},
    **{
        f"wav {kind}": clip("wav", 3, subtype=kind)
        for kind in ("PCM_U8", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW", "IMA_ADPCM", "GSM610")
    },
    "extensible wav": clip("wav", 3, format="WAVEX"),
    "big-endian wav": clip("wav", 3, endian="BIG"),
    "wav with an odd chunk": WAV[:36] + b"LIST\3\0\0\0abc\0" + WAV[36:],
    "tagged flac": ID3V2 + FLAC + APE + ID3V1,
    "tagged mp3": ID3V2 + MP3 + APE + ID3V1,
    "mp3 padded at its end": MP3 + bytes(300),
    "wav with a last chunk": WAV + b"LIST\4\0\0\0INFO",
    "flac with no md5": zeroed(FLAC, 26, 42),
    "at the tolerance": clip("flac", 3.02),
    "lossy at the tolerance": clip("opus", 2.85),
}


@pytest.mark.parametrize("depth", DEPTHS)
def test_each_fault_is_found_from_its_depth_on(lab, check, depth):
    found = check(depth, **corpus(lab, [data for data, *_ in FAULTS.values()], duration_s=3.0))
    codes = {list(FAULTS)[row]: code for row, code in bad_rows(found).items()}
    expected = {
        name: code
        for name, (_, code, first) in FAULTS.items()
        if DEPTHS.index(first) <= DEPTHS.index(depth)
    }
    assert codes == expected
    assert findings(found) == {(code, "shard.tar", "fail") for code in expected.values()}


@pytest.mark.parametrize("depth", DEPTHS)
def test_sound_clips_pass_with_no_finding(lab, check, depth):
    found = check(depth, **corpus(lab, list(SOUND.values()), duration_s=3.0))
    assert {list(SOUND)[row]: code for row, code in bad_rows(found).items()} == {}
    assert (found.findings, found.evidence.success) == ([], len(SOUND))


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("size", [0x7FFF0000, 0x7FFFEFFC, 2**31 - 37, 2**31, 2**32 - 37])
def test_a_streamed_wav_passes_whatever_its_placeholder(depth, size):
    header = judge(streamed(size), depth, "soundfile", lambda: None)
    assert (header.frames, header.trait) == (3 * RATE, "streamed")


def test_a_streamed_wav_must_end_with_a_whole_sample():
    with pytest.raises(ClipError, match="ends inside a sample"):
        judge(streamed(2**31)[:-1], "headers", "soundfile", lambda: None)


def test_joined_wavs_are_found_though_the_first_states_no_size():
    with pytest.raises(ClipError, match="a second WAV follows"):
        judge(streamed(2**31) * 2, "checksums", "soundfile", lambda: None)


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("before", [ID3V2 + b"\0", ID3V2 + bytes(5000), bytes(300)], ids=len)
def test_a_padded_mp3_passes_where_soundfile_loads_it(lab, depth, before):
    (lab / "a.mp3").write_bytes(before + MP3)
    header = judge(before + MP3, depth, "soundfile", lambda: None, "a.mp3")
    assert header.frames == len(soundfile.read(lab / "a.mp3")[0]) == 3 * RATE
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(io.BytesIO(before + MP3))


@pytest.mark.parametrize("decoder", ["soundfile", "ffmpeg"])
def test_a_failed_download_is_named(decoder):
    with pytest.raises(ClipError, match=r"corrupt.*an HTML page, not audio"):
        judge(b"\n<!DOCTYPE html><html>403 Forbidden</html>", "headers", decoder, lambda: None)


def test_decoders_keep_their_complaints_to_themselves(lab, capfd):
    manifest = audio.open_manifest(Lab(lab), audio.Settings(**corpus(lab, [MP3 + MP3])))
    (found,) = headers_of(manifest.job("decode"), next(manifest.layout.read((), None)))
    assert (found.code, capfd.readouterr().err) == ("unloadable", "")


@pytest.mark.parametrize(("tolerance", "bad"), [(0.5, {}), (0.01, {0: "duration", 1: "duration"})])
def test_a_set_tolerance_serves_every_codec(lab, check, tolerance, bad):
    settings = corpus(lab, [FLAC, OPUS], duration_s=3.1)
    assert bad_rows(check("decode", **settings, duration_tolerance_s=tolerance)) == bad


def test_odd_but_sound_clips_are_counted(lab, check):
    clips = {
        "silent.flac": encode(np.zeros(RATE)),
        "dither.wav": encode(np.resize(np.int16([-9, 0, 9]), RATE), "wav"),
        "constant.wav": encode(np.full(RATE, 0.25), "wav"),
        "loud.wav": encode(np.clip(tone() * 4, -1, 1), "wav"),
        "loud-float.wav": encode(tone() * 4, "wav", subtype="FLOAT"),
        "piped.wav": WAV[:4] + b"\xff" * 4 + WAV[8:40] + b"\xff" * 4 + WAV[44:],
        "one-peak.wav": with_sample(1.0),
        "quiet.wav": encode(tone() / 300, "wav"),
    }
    found = check("decode", **corpus(lab, clips))
    warned = found.artifacts["trait_rows"].to_pydict()
    names = [list(clips)[row] for row in warned["row"]]
    assert list(zip(names, warned["code"], strict=True)) == [
        ("silent.flac", "silence"),
        ("dither.wav", "silence"),
        ("constant.wav", "silence"),
        ("loud.wav", "clipping"),
        ("loud-float.wav", "clipping"),
        ("piped.wav", "streamed"),
    ]
    assert (found.status, found.evidence.failed) == ("pass", 0)
    assert found.evidence.traits == {"clipping": 2, "silence": 3, "streamed": 1}


def test_a_clip_of_under_a_millisecond_is_empty(lab, check):
    clips = [encode(tone()[:samples], "wav") for samples in (1, 15, 16)]
    assert bad_rows(check("headers", **corpus(lab, clips))) == {0: "empty", 1: "empty"}


@pytest.mark.parametrize("codec", ["flac", "wav"])
def test_a_clip_of_several_blocks_is_decoded_to_its_end(lab, check, codec):
    samples = np.zeros(140 * RATE)
    samples[-RATE:] = tone()
    found = check("decode", **corpus(lab, [encode(samples, codec)], duration_s=140.0))
    assert (found.findings, found.evidence.success) == ([], 1)


@pytest.mark.parametrize("depth", DEPTHS)
def test_an_mp3_lasts_exactly_as_long_as_its_encoder_says(lab, check, depth):
    assert (
        bad_rows(check(depth, **corpus(lab, [MP3], duration_s=3.0), duration_tolerance_s=0)) == {}
    )


@pytest.mark.slow
def test_a_stream_that_claims_days_is_decoded_in_little_memory(lab, check):
    settings = corpus(lab, [last_page_with(OGG, 6, (10**10).to_bytes(8, "little"))])
    with open_executor(1) as capped:
        capped.submit(resource.setrlimit, resource.RLIMIT_DATA, (2**31, 2**31)).result()
        assert bad_rows(check("decode", **settings, executor=capped)) == {0: "truncated"}


def test_too_many_samples_are_refused(monkeypatch):
    monkeypatch.setattr(meter, "MAX_CLIP_SAMPLES", 3 * RATE - 1)
    with pytest.raises(ClipError, match="too_large"):
        waveform.decode(FLAC, check_container(FLAC, whole=True), lambda: None)


def test_an_mp3_that_soundfile_would_silently_shorten_is_bad(lab, check):
    found = check("decode", **corpus(lab, [MP3 + MP3]))
    assert bad_rows(found) == {0: "unloadable"}


@pytest.mark.parametrize("depth", DEPTHS[1:])
def test_a_clip_past_the_limit_is_refused_unread(lab, check, depth):
    with (lab / "long.wav").open("wb") as sparse:
        sparse.write(WAV)
        sparse.truncate(2**30 + 1)
    (lab / "m.json").write_text('{"audio_filepath": "long.wav", "duration": 3}')
    found = check(depth, manifest="m.json", format="nemo")
    assert (findings(found), bad_rows(found)) == ({("too_large", ".", "error")}, {})
