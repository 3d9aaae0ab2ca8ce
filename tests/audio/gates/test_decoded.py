"""An own gate gets each row's samples from the `manifest` fixture."""

import io
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile

from pytest_labgates import audio
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from tests.audio import every_layout
from tests.audio.corpora import RATE, bad_rows, clip, corpus, encode, pack, tone, write_rows
from tests.audio.every_layout import SECONDS, placed


def decoded(lab, settings, columns=()):
    return list(audio.open_manifest(Lab(lab), audio.Settings(**settings)).decoded(columns))


def loaded(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


@pytest.mark.parametrize(
    "write", [*every_layout.TARRED, every_layout.files, every_layout.huggingface]
)
def test_each_row_has_its_own_samples_or_its_fault(lab, write):
    clips = [encode(tone(SECONDS, seed=seed)) for seed in range(5)]
    clips[3] = b"<html>" * 30
    found = decoded(lab, placed(write(lab, clips)), ["row"])
    assert [each.columns for each in found] == [{"row": row} for row in range(5)]
    assert (found[3].fault, found[3].samples, len({each.where for each in found})) == (
        "corrupt",
        None,
        5,
    )
    for row in (0, 1, 2, 4):
        assert (found[row].sample_rate, found[row].fault) == (RATE, None)
        np.testing.assert_array_equal(found[row].samples, loaded(clips[row]))


def test_segments_come_in_the_order_of_the_manifest(lab):
    (lab / "b.flac").write_bytes(data := clip("flac", 1))
    spans = [("b.flac", 0.5), ("b.flac", 0.25), ("a.flac", 0), ("b.flac", 0)]
    rows = [{"audio_filepath": name, "offset": at, "duration": 0.25} for name, at in spans]
    found = decoded(lab, write_rows(lab, rows, "m.json") | {"format": "nemo"})
    assert [each.where for each in found] == [f"m.json:{line}" for line in (1, 2, 3, 4)]
    assert found[2].fault == "missing_clip"
    for row, first in ((0, 8000), (1, 4000), (3, 0)):
        np.testing.assert_array_equal(found[row].samples, loaded(data)[first : first + 4000])


def test_a_row_that_cannot_be_judged_stops_the_gate(lab):
    row = {"tar_path": "s3://unnamed/0.tar", "tar_offset_data": 512, "tar_nbytes": 9}
    with pytest.raises(InputError, match="not contacted"):
        decoded(lab, write_rows(lab, [row]))


def test_the_gate_in_the_manual_reads_samples_and_sidecars(lab):
    manual = (Path(__file__).parents[3] / "docs/audio.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    (lab / "own.py").write_text(next(block for block in blocks if "manifest.decoded" in block))
    pack(lab / "0.tar", {"a.flac": clip(), "a.txt": b"hello", "b.flac": clip(), "b.txt": b"o" * 31})
    manifest = audio.open_manifest(Lab(lab), audio.Settings(format="webdataset", shards="0.tar"))
    found = runpy.run_path(str(lab / "own.py"))["test_transcripts_fit_their_clips"](manifest)
    assert [(each.code, each.where) for each in found.findings] == [("too_fast", "0.tar:b.flac")]


@pytest.mark.parametrize("depth", ["headers", "decode"])
def test_a_wav_whose_recorder_never_updated_its_size_is_corrupt(lab, check, depth):
    whole = clip("wav")
    stale = whole[:40] + (2000).to_bytes(4, "little") + whole[44:]
    tails = (bytes(9000), b"LIST" + (9000).to_bytes(4, "little") + bytes(9000), b"ID3" + whole[44:])
    settings = corpus(lab, [stale, *(whole + tail for tail in tails)])
    assert bad_rows(check(depth, **settings)) == {0: "corrupt"}
