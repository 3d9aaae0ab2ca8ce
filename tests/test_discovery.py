"""From a bare workspace to a configuration."""

import json
import shutil

import pytest
import yaml

from pytest_labgates import discovery
from pytest_labgates.cli import main
from pytest_labgates.core.discovery import Found
from pytest_labgates.core.lab import Lab
from tests.conftest import run_lab


@pytest.fixture
def bare(demo, tmp_path):
    lab = shutil.copytree(demo(broken=False)[0], tmp_path / "bare lab")
    (lab / "labgates.yaml").unlink()
    for module in lab.glob("*.py"):
        module.write_text("raise SystemExit('discovery imported the lab')")
    return lab


def test_a_bare_lab_is_checked_and_init_writes_the_same(bare, tmp_path):
    found = run_lab(bare, tmp_path / "found", "-n", "2", "-m", "not gpu")
    assert found.exit_code == 0, found.output
    gates = {result["gate"] for result in found.report["results"]}
    assert {"repeats.cv", "audio.decode", "atomics.bound", "alignment.groups"} <= gates
    assert "labgates init" in found.output
    assert "found audio" in found.output

    assert main(["init", str(bare), "--output"]) == 0
    assert "GUESS:" in (bare / "labgates.yaml").read_text()
    written = run_lab(bare, tmp_path / "written", "-m", "repeats")
    assert written.report["configured"] == found.report["configured"]
    digests = {run.report["environment"]["config_sha256"] for run in (found, written)}
    assert len(digests) == 1


def test_init_prints_and_never_overwrites(bare, capsys):
    assert main(["init", str(bare)]) == 0
    assert "audio" in yaml.safe_load(capsys.readouterr().out)
    assert not (bare / "labgates.yaml").exists()
    (bare / "mine.yaml").write_text("mine")
    assert main(["init", str(bare), "--output", str(bare / "mine.yaml")]) == 4
    assert (bare / "mine.yaml").read_text() == "mine"


def test_finding_nothing_is_a_usage_error(lab, tmp_path):
    for name in ("notes.json", "manifest.parquet", "capture.jsonl.gz", "table.csv", "a.npy"):
        (lab / name).write_bytes(b"\xff\x00junk")
    (lab / "loop").symlink_to(lab)
    run = run_lab(lab, tmp_path)
    assert (run.exit_code, "nothing in it can be checked" in run.output) == (4, True)
    assert main(["init", str(lab)]) == 4


def test_a_limit_that_cuts_the_search_short_is_stated(lab):
    lab.joinpath(*"abcdefghijklmn").mkdir(parents=True)
    (note,) = discovery.discover(Lab(lab)).notes()
    assert note.startswith("not searched: a/b/c/d/e/f/g/h/i/j/k/l/m (past 12 levels")


def test_any_name_stays_text_in_the_written_configuration():
    odd = 'é: #"\n- x \U0001f600'
    subjects = [Found(odd, {"manifest": odd}, {"manifest": odd}), Found("b", {}, lacks=odd)]
    found = discovery.Discovery({"audio": subjects}, [odd])
    assert yaml.safe_load(found.yaml()) == json.loads(json.dumps(found.document()))


def test_what_is_recognised_and_not_judged_is_inconclusive(lab):
    found = discovery.Discovery({"audio": [Found("a", {}, lacks="Name its shards.")]}, [])
    configuration = found.configuration(Lab(lab), None)
    assert configuration.result_ids(["audio.own"]) == ["audio.discovered[a]"]
    assert discovery.unjudged(configuration.subjects[0]).status == "inconclusive"
