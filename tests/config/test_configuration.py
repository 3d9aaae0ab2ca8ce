import pytest

from pytest_labgates.config import ConfigError, configure
from pytest_labgates.config.document import read_document
from pytest_labgates.core.lab import Lab


@pytest.fixture
def load(lab):
    def load(text, profile=None):
        (lab / "labgates.yaml").write_text("version: 1\n" + text)
        document = read_document(Lab(lab).file("labgates.yaml"))
        return configure(Lab(lab), document, "labgates.yaml", profile)

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("audoi: {}", "the top level has the unknown key 'audoi'. Did you mean 'audio'?"),
        (
            "audio: {a: {manifest: m, sample: 5}}",
            "audio.a has the unknown key 'sample'. .*'samples'",
        ),
        (
            "audio: {a: {manifest: m, columns: {tar_pth: shard}}}",
            "audio.a.columns has the unknown key 'tar_pth'. Did you mean 'tar_path'",
        ),
        ("audio: {a: {manifest: m, seed: [1]}}", "audio.a.seed must be a whole number or 'random'"),
        ("audio: {a: {manifest: m, scan: all}}", "audio.a.scan must be 'headers' or "),
        (
            "audio: {a: {manifest: m, channels: 1.5}}",
            "channels must be a whole number or a list or 'any', not 1.5",
        ),
        ("audio: {a: {manifest: m, min_success: .nan}}", "min_success must be a finite number"),
        ("audio: {a: {manifest: m, min_success: 99.99}}", "min_success: 99.99 is greater than"),
        ("audio: {a: m.parquet}", "audio.a must be a mapping"),
        ("reports: {a: {files: x}}", "reports.a needs 'schema'"),
        ("waivers: [{result: r, reason: why, expires: soon}]", "expires must be a date"),
        ("waivers: [{result: r, reason: why, code: }]", "code must be text, not empty"),
        ("reports:\n  a: {files: x, schema: y}\n  b:\n", "reports.b needs 'files'"),
        ("audio: {a: null}", "has no subject"),
        ("profiles: {pr: {audio: {a: {manifest: m, seeed: 1}}}}", "profile pr: audio.a has the"),
        ("profiles: {pr: {audio: {typo: null}}}", "leaves out 'typo', which is not a subject"),
    ],
)
def test_a_mistake_names_its_key(load, text, message):
    with pytest.raises(ConfigError, match=f"labgates.yaml.*{message}"):
        load(text)


def test_whole_numbers_may_be_written_as_floats_or_text(load):
    plain = load("audio: {a: {manifest: m, samples: 12, sample_rate: 8000, min_success: 0.9}}")
    other = load(
        "audio: {a: {manifest: m, samples: '12', sample_rate: 8000.0, min_success: '0.9'}}"
    )
    assert other.sha256 == plain.sha256
    assert type(other.subjects[0].settings.sample_rate) is int


PROFILES = """
audio:
  train: &train {manifest: m, samples: 10, seed: 1, params: {x: 1, y: 2}}
  dev: *train
reports: {runs: {files: x, schema: y}}
profiles:
  pr:
    audio: {dev: null, train: {scan: none, seed: null, confidence: null, params: {y: 3}}}
    reports: null
"""


def test_a_profile_overrides_and_leaves_out(load):
    whole, quick = load(PROFILES), load(PROFILES, "pr")
    assert "audio.scan[dev]" in whole.result_ids()
    assert quick.result_ids() == [f"audio.{g}[train]" for g in ("manifest", "decode", "labels")]
    (train,) = quick.subjects
    assert (train.settings.samples, train.settings.seed, train.settings.confidence) == (
        10,
        42,
        None,
    )
    assert train.params == {"x": 1, "y": 3}
    assert quick.sha256 == whole.sha256
    with pytest.raises(ConfigError, match=r"has no profile 'nightly'\. It has: pr"):
        load(PROFILES, "nightly")


def test_what_a_profile_leaves_blank_stays_as_it_is(load):
    blank = PROFILES + "  blank:\n    audio:\n      # dev: null\n    reports:\n      runs:\n"
    assert load(blank, "blank").result_ids() == load(blank).result_ids()


def test_a_field_makes_a_subject_of_each_match_even_an_incomplete_one(lab, run_gates):
    for name in ("t2/out.json", "t2/schema.json", "t10/out.json", "t11/schema.json"):
        (lab / name).parent.mkdir(exist_ok=True)
        (lab / name).write_text('{"type": "object"}')
    trials = {"files": "t{n}/*t.json", "schema": "t{n}/schema.json"}
    run = run_gates({"reports": {"trial-{n}": trials, "new-{x}": {**trials, "files": "new/{x}"}}})
    assert list(run.statuses.items()) == [
        ("reports.schema[trial-2]", "pass"),
        ("reports.schema[trial-10]", "error"),
        ("reports.schema[trial-11]", "error"),
        ("reports.schema[new-{x}]", "error"),
    ]
    assert run.codes("reports.schema[new-{x}]") == {"no_match"}


def test_two_subjects_cannot_share_a_name(lab, load):
    (lab / "a.json").touch()
    with pytest.raises(ConfigError, match="two reports subjects are named 'a'"):
        load("reports: {a: {files: x, schema: y}, '{n}': {files: '{n}.json', schema: y}}")
