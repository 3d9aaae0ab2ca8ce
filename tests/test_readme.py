"""The README's ways to start, each on files of the kind that it names."""

import json
import shlex
import shutil
import subprocess

import numpy as np
import pytest
import soundfile

from tests.conftest import LABGATES
from tests.docs import blocks

AUDIO, BENCHMARKS, TRACES = blocks("README.md", "console")


def typed(block, folder):
    """What each line of the block printed, with its exit code."""
    commands = [shlex.split(line.removeprefix("$ labgates ")) for line in block.splitlines()]
    runs = [
        subprocess.run([LABGATES, *words], cwd=folder, capture_output=True, text=True)
        for words in commands
    ]
    return [(run.returncode, run.stdout + run.stderr) for run in runs]


def test_a_folder_of_audio(tmp_path):
    (tmp_path / "clips").mkdir()
    for number in range(12):
        wave = np.sin(np.arange(8000) / (number + 2)) / 2
        soundfile.write(tmp_path / f"clips/{number}.flac", wave, 16000)
    (tmp_path / "clips/7.flac").write_text("<html>Not found</html>")
    red, listed, cleaned, green = typed(AUDIO + "$ labgates run clean-clips", tmp_path)
    assert [red[0], cleaned[0], green[0]] == [1, 0, 0], (red, cleaned, green)
    assert "7.flac" in listed[1]


def test_two_benchmark_files(tmp_path):
    for name, slowdown in {"main": 1, "branch": 1.3}.items():
        times = [slowdown * time for time in (1.00, 1.01, 0.99, 1.02, 0.98)]
        results = {"results": [{"command": "sort", "times": times}]}
        (tmp_path / f"{name}.json").write_text(json.dumps(results))
    ((code, output),) = typed(BENCHMARKS, tmp_path)
    assert (code, "+30.0%" in output) == (1, True)


def test_profiler_traces(tmp_path, demo):
    shutil.copytree(demo(broken=False)[0] / "traces", tmp_path / "traces")
    ((code, output),) = typed(TRACES, tmp_path)
    assert (code, "alignment.groups" in output) == (0, True), output


def test_a_unit_test():
    (code,) = blocks("README.md", "python")
    right, doubled = {}, {}
    exec(code, right)
    exec(code.replace("0, index, values)", "0, index, 2 * values)"), doubled)
    right["test_my_kernel"]()
    with pytest.raises(AssertionError, match="outside_bound"):
        doubled["test_my_kernel"]()
