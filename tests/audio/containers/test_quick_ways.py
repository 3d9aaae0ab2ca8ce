"""The quick ways change no verdict, and a scan of a FLAC's metadata agrees with soundfile."""

import io
import math
import struct

import numpy as np
import pytest
import soundfile

from pytest_labgates.audio.codes import ClipError
from pytest_labgates.audio.containers import flac, waveform
from pytest_labgates.audio.containers.verdict import check_container, judge
from tests.audio.corpora import clip, encode, flipped, tone

LOUD = np.clip(tone(0.8) * 3, -1, 1)
CLIPS = {
    "wav": encode(LOUD, "wav"),
    "flac": encode(LOUD),
    "24-bit flac": encode(LOUD, subtype="PCM_24"),
    "8-bit flac": encode(LOUD, subtype="PCM_S8"),
    "stereo flac": encode(np.stack([LOUD, tone(0.8, seed=1)], 1)),
    "flac with a spelled-out rate": encode(LOUD, rate=11025),
}
USUAL = [name for name in CLIPS if "flac" in name and "rate" not in name]


def outcome(data, depth="decode"):
    try:
        return judge(data, depth, "soundfile", lambda: None)._replace(plain=False, loudness=None)
    except ClipError as error:
        return error.code, error.detail


def both_ways(monkeypatch, clips):
    monkeypatch.setattr(flac, "COMPILED_AFTER", 0)
    quick = [(outcome(data, "checksums"), outcome(data)) for data in clips]
    monkeypatch.setattr(flac, "COMPILED_AFTER", math.inf)
    monkeypatch.setattr(waveform, "_accepts_wav", lambda *_: False)
    monkeypatch.setattr(waveform, "_by_dr_flac", lambda *_: iter(()))
    return quick, [(outcome(data, "checksums"), outcome(data)) for data in clips]


def spoiled(data, count):
    """Flips, holes, cuts and copies: half of them in the header, and some of whole frames."""
    random = np.random.default_rng(0)
    frames = [at for at in range(len(data)) if data.startswith(b"\xff\xf8", at)] or [44, 46]
    for _ in range(count):
        at = int(random.integers(random.choice([100, len(data)])))
        first, last = sorted(random.choice(frames, 2).tolist())
        yield flipped(data, at, 1 << at % 8)
        yield [
            data[:at],
            data[:at] + bytes(16) + data[at + 16 :],
            data[:first] + data[last:],
            data[:last] + data[first:],
            data[:first] + bytes(last - first) + data[last:],
        ][random.integers(5)]


@pytest.mark.parametrize("name", ["wav", *USUAL])
def test_a_usual_clip_is_not_decoded_by_libsndfile(monkeypatch, name):
    monkeypatch.setattr(waveform, "_blocks", None)
    assert outcome(CLIPS[name]).trait == "clipping"


@pytest.mark.parametrize("name", CLIPS)
def test_spoiled_clips_get_the_same_verdict_either_way(monkeypatch, name):
    quick, slow = both_ways(monkeypatch, [CLIPS[name], *spoiled(CLIPS[name], 60)])
    assert quick == slow
    assert len(set(quick)) > 15


@pytest.mark.parametrize("name", USUAL)
def test_the_frames_of_a_usual_flac_are_counted_in_compiled_code(monkeypatch, name):
    monkeypatch.setattr(flac, "COMPILED_AFTER", 0)
    monkeypatch.setattr(flac, "_check_frames", None)
    assert outcome(CLIPS[name], "checksums").frames == len(LOUD)


def test_frames_are_counted_past_numbers_of_one_and_two_bytes(monkeypatch):
    monkeypatch.setattr(flac, "COMPILED_AFTER", 0)
    monkeypatch.setattr(flac, "_check_frames", None)
    data = encode(np.zeros(2050 * 4096 + 1, np.int16))
    assert outcome(data, "checksums").frames == 2050 * 4096 + 1


def by_its_ends(data):
    usual = len(data) >= 42 and flac.usual_end(data)
    return (
        usual and flac.is_whole_frame(tail := data[-usual[1] :], len(tail), usual[2]) and usual[0]
    )


@pytest.mark.parametrize("name", USUAL)
def test_the_last_frame_of_a_usual_flac_is_foreseen(name):
    assert by_its_ends(CLIPS[name])
    assert not by_its_ends(flipped(CLIPS[name], -3))


@pytest.mark.parametrize("last", [1, 192, 256, 257, 1152, 4095, 4096])
def test_the_last_frame_is_foreseen_whatever_its_size(last):
    assert by_its_ends(encode(tone(1)[: 4096 + last])) == (16000, 1, 4096 + last)


def test_public_files_get_the_same_verdict_either_way(monkeypatch, shared):
    paths = [
        path for path in (shared / "data/audio").rglob("*") if path.suffix in (".flac", ".wav")
    ]
    quick, slow = both_ways(monkeypatch, [path.read_bytes() for path in paths])
    assert quick == slow
    assert len(paths) > 20


def test_a_known_wav_header_does_not_excuse_samples_that_libsndfile_refuses():
    wav = CLIPS["wav"]
    assert outcome(wav).frames
    assert outcome(wav[:44] + b"wvpk" + wav[48:])[0] == "unloadable"


def test_swapped_frames_do_not_pass_the_quick_scan(monkeypatch):
    monkeypatch.setattr(flac, "COMPILED_AFTER", 0)
    data = clip("flac", 2)
    one, two, three = (data.index(b"\xff\xf8\xc5\x08" + bytes([n])) for n in (1, 2, 3))
    swapped = data[:one] + data[two:three] + data[one:two] + data[three:]
    assert outcome(swapped, "checksums")[0] == "corrupt"


def test_libsndfile_decides_when_the_md5_differs(monkeypatch):
    wrong = [np.zeros(len(LOUD), np.int16)]
    monkeypatch.setattr(waveform, "_by_dr_flac", lambda *_: iter(wrong))
    assert outcome(CLIPS["flac"]).trait == "clipping"


def with_blocks(data, more):
    """A FLAC with a seek table, comments, these blocks by their kinds, and padding."""
    first, _ = flac.read_metadata(data, 0)
    second = data.index(data[first : first + 4] + b"\1") - first
    blocks = {
        3: struct.pack(">QQHQQHQQH", 0, 0, 4096, 4096, second, 4096, 2**64 - 1, 0, 0),
        4: struct.pack("<I3sII7s", 3, b"lab", 1, 7, b"TITLE=a"),
        **more,
        0x81: bytes(8),
    }
    packed = (bytes([kind]) + len(body).to_bytes(3) + body for kind, body in blocks.items())
    return data[:42] + b"".join(packed) + data[first:]


def loads(data):
    try:
        return len(soundfile.read(io.BytesIO(data), dtype="int16")[0]) == len(tone(0.8))
    except (soundfile.LibsndfileError, MemoryError, ValueError):
        return False


PICTURE = {6: struct.pack(">II9sI1s16xI4s", 3, 9, b"image/png", 1, b"a", 4, b"data")}


@pytest.mark.parametrize(("mask", "more"), [(0x01, {}), (0x10, PICTURE), (0x80, {})])
def test_a_scan_passes_no_damaged_metadata_that_soundfile_refuses(mask, more):
    data = with_blocks(clip("flac", 0.8), more)
    assert check_container(data, whole=True).plain == (not more)
    assert outcome(data, "checksums").frames == len(LOUD)
    refused = 0
    for at in range(4, flac.read_metadata(data, 0)[0]):
        damaged = flipped(data, at, mask)
        passes = hasattr(outcome(damaged, "checksums"), "frames")
        if not loads(damaged):
            refused += 1
            assert not passes, at
    assert refused > 20
