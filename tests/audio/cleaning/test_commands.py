"""`labgates bad-rows` and `labgates clean`, after a real run with no configuration."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pytest_labgates.cli import main
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import executors
from tests.audio.corpora import clip, pack
from tests.audio.layouts import made
from tests.audio.test_discover import found_in
from tests.conftest import LABGATES
from tests.docs import blocks


def transcript(page):
    """Each command of the page's `console` blocks, with a pattern for what it prints."""
    for block in blocks(page, "console"):
        for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            yield shlex.split(command)[1:], re.escape(output).replace(re.escape("...\n"), ".*")


def follow(steps, folder):
    for arguments, pattern in steps:
        done = subprocess.run(
            [LABGATES, *arguments], cwd=folder, capture_output=True, text=True, check=False
        )
        assert re.fullmatch(pattern, done.stdout, re.S), done.stdout + done.stderr
        assert done.returncode == (arguments == ["run", "lab"])


@pytest.fixture(scope="module")
def red_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("red")
    made.common_voice(folder / "lab", broken=True)
    follow(list(transcript("docs/audio.md"))[:1], folder)
    return folder.rename(folder.with_name(f"{folder.name}-moved"))


@pytest.fixture
def here(red_run, tmp_path, monkeypatch, check):
    """A copy of the lab and its report, whose fingerprint allows for the files' new time stamps."""
    monkeypatch.chdir(folder := shutil.copytree(red_run, tmp_path / "here"))
    settings = found_in(folder / "lab")["validated"].settings
    manifest = check("manifest", within=Lab(folder / "lab"), **settings)
    stamp = {"fingerprint": manifest.evidence.fingerprint}
    change_report(lambda report: report["results"][0]["evidence"].update(stamp))
    return folder


@pytest.fixture
def labgates(here, capsys, monkeypatch, pool):
    """A command in this process, whose workers have started already."""
    monkeypatch.setattr(executors, "open_executor", lambda workers: contextlib.nullcontext(pool))
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def change_report(change):
    with open("labgates-report/report.json", "r+") as file:
        change(report := json.load(file))
        file.seek(0)
        file.truncate()
        json.dump(report, file)


@pytest.mark.slow
def test_the_five_minute_path_ends_green(labgates, here):
    *_, (clean, _), run = transcript("docs/audio.md")
    assert labgates(" ".join(clean))[0] == 0
    follow([run], here)


def test_the_commands_print_what_their_page_says(labgates):
    for arguments, pattern in list(transcript("docs/audio.md"))[1:-1]:
        code, output = labgates(" ".join(arguments))
        assert (code, bool(re.fullmatch(pattern, output))) == (0, True), output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --output=clean", "no audio subject 'train'. It has: validated"),
        ("validated --output=lab/clean", "would join its inputs"),
        ("validated --output=labgates-report", "is not an empty folder"),
        ("validated --output=clean --lab-report=other", "holds no report"),
    ],
)
def test_clean_refuses_wrong_arguments(labgates, arguments, message):
    code, output = labgates(f"clean lab {arguments}")
    assert (code, message in output) == (4, True), output


@pytest.mark.parametrize("changed", ["cv/clips/u0.wav", "cv/validated.tsv"])
def test_clean_refuses_a_report_whose_inputs_have_changed(labgates, here, changed):
    (here / "lab" / changed).write_bytes((here / "lab" / changed).read_bytes().replace(b"h", b"H"))
    code, output = labgates("clean lab validated --output=clean")
    assert (code, "has changed since" in output, (here / "clean").exists()) == (4, True, False)


def test_a_gate_that_did_not_run_stops_clean_and_is_mentioned_by_bad_rows(labgates):
    change_report(lambda report: report["results"].pop(2))
    code, output = labgates("clean lab validated --output=clean")
    assert (code, "no finished result for audio.decode[validated]" in output) == (4, True)
    code, output = labgates("bad-rows lab validated")
    assert (code, "u2.wav" in output, "Not finished: audio.decode" in output) == (0, True, True)


@pytest.mark.parametrize("line", ["bad-rows lab validated", "clean lab validated --output=clean"])
def test_both_say_when_only_a_sample_was_decoded(labgates, line):
    change_report(
        lambda report: report["results"][2]["evidence"].update(method="fixed", samples_tested=3)
    )
    assert "Only a sample was decoded (3 of 4 rows)" in labgates(line)[1]


@pytest.mark.parametrize("line", ["bad-rows lab validated", "clean lab validated --output=clean"])
def test_both_refuse_the_report_of_another_lab(labgates, here, line):
    change_report(lambda report: report["environment"].update(lab=str(here)))
    assert f"is not the report of lab: it is that of {here}" in labgates(line)[1]
    change_report(lambda report: report["environment"].pop("lab"))
    (here / "lab/cv/clips/u2.wav").unlink()
    assert "is not the report of lab: cv/clips/u2.wav was there" in labgates(line)[1]
    (here / "lab/cv/validated.tsv").write_text("path\n")
    assert "is not the report of lab: cv/validated.tsv had" in labgates(line)[1]


def test_a_lab_that_was_mended_since_still_has_its_report(labgates, here):
    change_report(lambda report: report["environment"].update(lab=str(here / "lab")))
    (here / "lab/cv/validated.tsv").write_text("path\n")
    assert labgates("bad-rows lab validated --paths") == (0, "lab/cv/clips/u2.wav\n")


@pytest.mark.parametrize(
    ("name", "shown"), [("会議\u3000می\u200cرود.wav",) * 2, ("a\x1b[2J\n.wav", r"a\x1b[2J\n.wav")]
)
def test_paths_are_printed_as_they_are_unless_they_steer_the_terminal(labgates, here, name, shown):
    made.write(here / "lab" / name, "")
    for path in here.glob("labgates-report/artifacts/*/bad_rows.parquet"):
        rows = [row | {"shard": name} for row in pq.read_table(path).to_pylist()]
        pq.write_table(pa.Table.from_pylist(rows, pq.read_schema(path)), path)
    assert labgates("bad-rows lab validated --paths") == (0, f"lab/{shown}\n")


@pytest.mark.slow
def test_the_configuration_in_the_manual_passes(lab, run_gates):
    pack(lab / "train/s-0.tar", {"a.flac": clip(), "a.txt": b"hello"})
    made.plain_nemo(lab)
    (lab / "lists/train.json").rename(lab / "test.json")
    run = run_gates(yaml.safe_load(blocks("docs/audio.md", "yaml")[0]), "--lab-profile=nightly")
    assert {"audio.labels[train]", "audio.disjoint[test]"} < run.statuses.keys()
    assert ("audio.labels[test]" in run.statuses, run.exit_code) == (False, 0)
