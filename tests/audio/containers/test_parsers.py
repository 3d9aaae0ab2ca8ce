"""Any bytes give a header or a finding, never another exception."""

import io
import tarfile

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.audio.codes import CLIP_FAULTS, REMEDIES, ClipError
from pytest_labgates.audio.containers.verdict import check_container
from pytest_labgates.audio.pipeline.job import Job
from pytest_labgates.audio.settings import Settings
from pytest_labgates.audio.storage import tar
from pytest_labgates.audio.storage.shard import Shard
from pytest_labgates.core.storage.objects import ObjectStorage
from tests.audio.corpora import CODECS, clip, corpus, encode, flipped, pack, tone

SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
EDITS = st.lists(
    st.tuples(st.integers(-60, 100) | st.integers(0, 9000), st.binary(min_size=1, max_size=4)),
    max_size=4,
)
CUTS = st.none() | st.integers(0, 100) | st.integers(0, 9000)
CLIPS = {codec: clip(codec, 0.6) for codec in ("wav", "rf64", "sph", "flac", "mp3", "ogg", "opus")}


def edited(data, edits, cut):
    data = bytearray(data)
    for at, patch in edits:
        data[at % len(data) : at % len(data) + len(patch)] = patch
    return bytes(data[:cut])


def verdict(data, whole):
    try:
        check_container(data, whole)
    except ClipError as error:
        return error.code
    return None


@pytest.mark.parametrize("codec", CLIPS)
@SEEDED
@given(edits=EDITS, cut=CUTS)
def test_the_deeper_scan_finds_all_that_the_shallow_one_does(codec, edits, cut):
    data = edited(CLIPS[codec], edits, cut)
    shallow, deep = verdict(data, whole=False), verdict(data, whole=True)
    assert {shallow, deep} <= {None, *REMEDIES}
    assert shallow in (None, deep)


@SEEDED
@given(
    magic=st.sampled_from([b"", b"ID3", b"fLaC", b"OggS", b"NIST_1A\n", b"\xff\xf8", b"\xff\xfb"]),
    rest=st.binary(max_size=200),
)
def test_noise_after_a_magic_number_gets_a_verdict(magic, rest):
    assert verdict(magic + rest, whole=True) in (None, *REMEDIES)


@pytest.mark.parametrize("codec", ["flac", "ogg", "opus"])
def test_no_flip_hole_or_cut_gets_past_the_checksums(codec):
    data = clip(codec, 2)
    for at in np.random.default_rng(0).integers(1000, len(data) - 64, 150).tolist():
        assert verdict(flipped(data, at, 1 << at % 8), whole=True)
        assert verdict(data[:at] + bytes(64) + data[at + 64 :], whole=True)
        assert verdict(data[:at], whole=False)


def test_a_worker_judges_every_one_of_many_damaged_clips(lab, check):
    random = np.random.default_rng(0)
    sources = [clip(codec, 0.6) for codec in CODECS] + [CLIPS["flac"]] * 5
    damaged = [
        flipped(data, random.integers(random.choice([64, len(data)])), random.integers(1, 256))
        for data in sources * 20
    ]
    found = check("decode", **corpus(lab, damaged))
    assert {finding.code for finding in found.findings} <= {*CLIP_FAULTS}
    assert found.evidence.samples_tested == len(damaged) > found.evidence.failed > 100


def test_flac_frames_are_counted_past_one_byte_numbers_and_spelled_out_rates():
    data = encode(tone(50, 11025), rate=11025)
    assert check_container(data, whole=True).frames == 50 * 11025 > 128 * 4096


def walked(folder, name):
    with Shard(Job(str(folder), ObjectStorage(), Settings(manifest="m")).session, name) as shard:
        return tar.walk(shard)


@SEEDED
@given(
    names=st.lists(
        st.text("aé日 .-", min_size=1, max_size=150), min_size=1, max_size=4, unique=True
    ),
    format=st.sampled_from([tarfile.PAX_FORMAT, tarfile.GNU_FORMAT]),
)
def test_a_tar_is_listed_as_tarfile_lists_it(tmp_path, names, format):
    rows = pack(tmp_path / "a.tar", {name: name.encode() * 7 for name in names}, format)
    places = [(row["tar_offset_data"], row["tar_nbytes"]) for row in rows]
    expected = [(name, *place) for name, place in zip(names, places, strict=True)]
    assert walked(tmp_path, "a.tar") == (expected, None)


@SEEDED
@given(edits=EDITS, cut=CUTS)
def test_a_damaged_tar_lists_only_bytes_that_exist(tmp_path, edits, cut):
    pack(tmp_path / "a.tar", {"é" * 80: b"x" * 700, "b": b"y"})
    data = edited((tmp_path / "a.tar").read_bytes(), edits, cut)
    (tmp_path / "a.tar").write_bytes(data)
    members, damage = walked(tmp_path, "a.tar")
    assert all(0 < member.offset <= member.offset + member.size <= len(data) for member in members)
    assert damage or len(members) == 2


@SEEDED
@given(edits=EDITS)
def test_the_quick_header_check_accepts_only_what_tarfile_does(edits):
    header = tarfile.TarInfo("a.flac")
    header.size = 700
    block = edited(header.tobuf(), edits, 512)
    if tar.announce(tar.stacked([block]), [700])[0]:
        with tarfile.open(fileobj=io.BytesIO(block + bytes(4096))) as archive:
            assert archive.next().size == 700
    else:
        assert block != header.tobuf()
