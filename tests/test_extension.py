"""Another package adds a family, an audio layout and a benchmark format through entry points."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import yaml

from tests.conftest import LABGATES, run_lab
from tests.docs import ROOT, blocks

pytestmark = pytest.mark.slow

PACKAGE = ROOT / "tests" / "extension"
SECTIONS = {
    "version": 1,
    "training": {"june": {"log": "losses.txt", "max_loss": 5}},
    "audio": {"songs": {"format": "playlist", "manifest": "songs.playlist", "scan": "none"}},
    "repeats": {"sums": {"format": "tiny", "files": "sums.tiny"}},
}
PLANTED = {
    "training.spikes[june]": "losses.txt:2",
    "audio.decode[songs]": "*bad.wav",
    "repeats.cv[sums]": "*noisy*",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension")
    source = shutil.copytree(PACKAGE, folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder / "site"]
    subprocess.run([*install, source], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def _installed(site, lab, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(site))
    (lab / "losses.txt").write_text("2.5\n70\n1.5\n")
    (lab / "sums.tiny").write_text("# tiny timings\nsteady 100\nsteady 101\nnoisy 100\nnoisy 190\n")
    soundfile.write(lab / "good.wav", np.sin(np.arange(16000) / 9) / 2, 16000)
    (lab / "bad.wav").write_text("not audio" * 20)
    (lab / "songs.playlist").write_text("good.wav\nbad.wav\n")


def labgates(*arguments, cwd):
    return subprocess.run([LABGATES, *arguments], cwd=cwd, capture_output=True, text=True)


def test_they_are_run_reported_waived_and_merged(lab, tmp_path, monkeypatch):
    (lab / "labgates.yaml").write_text(yaml.safe_dump(SECTIONS))
    red = run_lab(lab, tmp_path, "-n", "2")
    assert {key for key, status in red.statuses.items() if status != "pass"} == set(PLANTED)
    assert red["training.spikes[june]"]["evidence"] == {"steps": 3, "spikes": 1}
    assert "Lower the learning rate" in (red.folder / "report.html").read_text()

    waivers = [
        {"result": result, "where": where, "reason": "known", "expires": "2999-01-01"}
        for result, where in PLANTED.items()
    ]
    (lab / "labgates.yaml").write_text(yaml.safe_dump(SECTIONS | {"waivers": waivers}))
    first = run_lab(lab, tmp_path / "first", "-m", "training")
    second = run_lab(lab, tmp_path / "second", "-m", "not training")
    assert first.statuses == {"training.spikes[june]": "waived"}

    monkeypatch.delenv("PYTHONPATH")  # The job that merges need not have the package.
    assert labgates("merge", "all", first.folder, second.folder, cwd=tmp_path).returncode == 0
    merged = json.loads((tmp_path / "all" / "report.json").read_text())["results"]
    assert {result["id"] for result in merged if result["status"] == "waived"} == set(PLANTED)


def test_their_settings_are_checked_explained_and_discovered(lab, tmp_path):
    found = yaml.safe_load(labgates("init", lab, cwd=tmp_path).stdout)
    assert found["audio"]["songs"]["format"] == "playlist"
    assert found["repeats"]["sums"]["format"] == "tiny"
    assert "The highest loss that is no spike." in labgates("schema", cwd=tmp_path).stdout
    (lab / "labgates.yaml").write_text("version: 1\ntraining: {a: {log: x, max_loss: -1}}")
    refused = run_lab(lab, tmp_path)
    assert (refused.exit_code, "training.a.max_loss: -1 is less" in refused.output) == (4, True)


def test_the_manual_shows_the_code_that_is_tested():
    code = "".join(path.read_text() for path in PACKAGE.iterdir() if path.is_file())
    shown = [*blocks("docs/extending.md", "python")[1:], *blocks("docs/extending.md", "toml")]
    assert len(shown) >= 4
    assert [block for block in shown if block not in code] == []
