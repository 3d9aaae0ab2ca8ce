"""`labgates bad-rows` and `labgates clean`, after a real run with no configuration."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from pytest_labgates.cli import main
from tests.audio.layouts import made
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
    return folder


@pytest.fixture
def here(red_run, tmp_path, monkeypatch):
    """A copy of the lab and its report. Copying keeps the files' times."""
    monkeypatch.chdir(folder := shutil.copytree(red_run, tmp_path / "here"))
    return folder


@pytest.fixture
def labgates(here, capsys):
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def change_report(change):
    with open("labgates-report/report.json", "r+") as file:
        change((report := json.load(file))["results"])
        file.seek(0)
        file.truncate()
        json.dump(report, file)


@pytest.mark.slow
def test_the_five_minute_path_ends_green(here):
    follow(list(transcript("docs/audio.md"))[1:], here)


def test_the_commands_print_what_their_page_says(labgates):
    for arguments, pattern in transcript("docs/audio-cleaning.md"):
        code, output = labgates(" ".join(arguments))
        assert (code, bool(re.fullmatch(pattern, output))) == (0, True), output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train --output=clean", "no audio subject 'train'. It has: validated"),
        ("validated --output=lab/clean", "inside the lab"),
        ("validated --output=labgates-report", "exists already"),
        ("validated --output=clean --lab-report=other", "holds no report"),
    ],
)
def test_clean_refuses_wrong_arguments(labgates, arguments, message):
    code, output = labgates(f"clean lab {arguments}")
    assert (code, message in output) == (4, True), output


@pytest.mark.parametrize("changed", ["cv/clips/u2.wav", "cv/clips/u0.wav", "cv/validated.tsv"])
def test_clean_refuses_a_report_whose_inputs_have_changed(labgates, here, changed):
    (here / "lab" / changed).write_bytes((here / "lab" / changed).read_bytes().replace(b"h", b"H"))
    code, output = labgates("clean lab validated --output=clean")
    assert (code, "has changed since" in output, (here / "clean").exists()) == (4, True, False)


def test_a_gate_that_did_not_run_stops_clean_and_is_mentioned_by_bad_rows(labgates):
    change_report(list.pop)
    code, output = labgates("clean lab validated --output=clean")
    assert (code, "no finished result for audio.decode[validated]" in output) == (4, True)
    code, output = labgates("bad-rows lab validated")
    assert (code, "u2.wav" in output, "Not finished: audio.decode" in output) == (0, True, True)


@pytest.mark.parametrize("line", ["bad-rows lab validated", "clean lab validated --output=clean"])
def test_both_say_when_only_a_sample_was_decoded(labgates, line):
    change_report(lambda results: results[-1]["evidence"].update(method="fixed", samples_tested=3))
    assert "Only a sample was decoded (3 of 4 rows)" in labgates(line)[1]
