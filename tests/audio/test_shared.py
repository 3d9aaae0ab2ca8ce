"""Real speech, and files that other projects' tools wrote."""

import pytest
import soundfile
import yaml

from pytest_labgates.audio.discover import discover
from pytest_labgates.core.lab import Lab
from tests.audio.corpora import bad_rows, corpus, findings, pack, write_rows

BAD_FLAC = {
    "subset-22": "unloadable",
    "subset-45": "unloadable",
    "uncommon-10": "unloadable",
    "uncommon-01": "format_change",
    "uncommon-02": "format_change",
    "uncommon-04": "format_change",
}


def test_the_lab_gives_the_expected_results(shared, check):
    config = yaml.safe_load((shared / "lab/broken.yaml").read_text())
    expected = yaml.safe_load((shared / "lab/expected.yaml").read_text())
    within = Lab(shared / "lab", path_map=config["path_map"])
    for name, subject, manifest in (
        ("labgates", "train", "train"),
        ("broken", "damaged", "broken"),
    ):
        right = expected[f"{name}.yaml"]
        for gate in ("manifest", "decode"):
            found = check(gate, manifest=f"speech/{manifest}_manifest.parquet", within=within)
            assert found.status == right["status"][f"audio.{gate}[{subject}]"]
        assert right["evidence"][f"audio.decode[{subject}]"].items() <= vars(found.evidence).items()
    assert list(bad_rows(found)) == list(right["bad_rows"])
    assert list(bad_rows(found).values()) == [
        *("truncated", "corrupt", "sample_rate", "channels", "duration", "non_finite"),
        *("bad_offset", "missing_shard"),
    ]


def test_every_public_file_gets_its_verdict(shared, lab, check):
    suffixes = (".flac", ".wav", ".mp3", ".opus", ".sph")
    files = [path for path in (shared / "data/audio").rglob("*") if path.suffix in suffixes]
    assert len(files) > 25
    rows, codes = pack(lab / "shard.tar", [path.read_bytes() for path in files]), {}
    for at, path in enumerate(files):
        if code := BAD_FLAC.get("-".join(path.name.split("-")[:2])):
            codes[at], rows[at]["duration_s"] = code, 1.0
        else:
            rows[at]["duration_s"] = (info := soundfile.info(path)).duration
            if info.frames < 10:
                codes[at] = "empty"
    keys = write_rows(lab, rows) | {"sample_rate": "any", "channels": "any"}
    assert bad_rows(check("headers", **keys)) == bad_rows(check("decode", **keys)) == codes


def test_opus_may_be_declared_at_48_khz(shared, lab, check):
    settings = corpus(lab, [(shared / "data/audio/lhotse/mono_c0.opus").read_bytes()])
    assert check("decode", **settings, sample_rate=48000).status == "pass"
    assert bad_rows(check("decode", **settings)) == {0: "sample_rate"}


@pytest.mark.parametrize("name", ["audio.json", "cuts_no_feats.json"])
def test_lhotse_manifests_pass(shared, check, name):
    within = Lab(shared / "data/audio/lhotse", path_map={"test/fixtures/libri": "."})
    found = check("decode", manifest=name, format="lhotse", within=within)
    assert (found.findings, found.evidence.success) == ([], 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"manifest": "lhotse", "format": "lhotse"},
        {"shards": "lhotse/recording.000000.tar", "format": "webdataset"},
        {"shards": "webdataset/*.tar", "format": "webdataset"},
    ],
)
@pytest.mark.parametrize("gate", ["manifest", "headers", "decode"])
def test_tars_with_no_audio_are_neither_corrupt_nor_a_pass(shared, check, keys, gate):
    found = check(gate, **keys, within=Lab(shared / "data/audio"))
    fault = ("no_audio", "fail") if "shards" in keys else ("no_clips", "inconclusive")
    assert {(code, status) for code, _, status in findings(found)} == {fault}


def test_the_lab_is_discovered(shared, check):
    within = Lab(shared / "lab")
    listing = {"speech": sorted(path.name for path in (within.root / "speech").iterdir())}
    found = {subject.name: subject.settings for subject in discover(within, listing)}
    statuses = {name: check("decode", **keys, within=within).status for name, keys in found.items()}
    assert statuses == {"train": "pass", "broken": "fail"}
