"""Fixtures for the checkout's own tests. The gates need none of this."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

GATES = Path(__file__).parent / "gates"


@pytest.fixture(scope="session")
def shared():
    """The folder of real and public data, which is not part of the project."""
    if not os.environ.get("LABGATES_SHARED"):
        pytest.skip("set LABGATES_SHARED to the folder of shared test data")
    return Path(os.environ["LABGATES_SHARED"]).resolve()


@pytest.fixture(autouse=True)
def _outside_github(monkeypatch):
    """Runs that tests start are red on purpose, and must not annotate the real build."""
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@dataclass
class GateRun:
    """What a run of the gates left. `run["audio.decode[train]"]` is a result of its report."""

    exit_code: int
    output: str
    folder: Path

    def __post_init__(self):
        path = self.folder / "report.json"  # Read now: the next run replaces it.
        self.report = json.loads(path.read_text()) if path.exists() else None

    @property
    def statuses(self):
        return {result["id"]: result["status"] for result in self.report["results"]}

    def __getitem__(self, result_id):
        return next(result for result in self.report["results"] if result["id"] == result_id)

    def codes(self, result_id, severity="error"):
        return {f["code"] for f in self[result_id]["findings"] if f["severity"] == severity}

    def artifact(self, result_id, name):
        return self.folder / self[result_id]["artifacts"][name]


@pytest.fixture
def lab(tmp_path):
    """An empty lab."""
    (tmp_path / "lab").mkdir()
    return tmp_path / "lab"


@pytest.fixture
def run_gates(lab, tmp_path, capsys, monkeypatch):
    """Run the real gates on `lab`, in this process: `run_gates({"audio": {...}}, "-m", "audio")`.

    The sections become the lab's `labgates.yaml`. With `root`, they are run on that lab instead.
    """
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(sections, *arguments, root=lab):
        config = lab / "labgates.yaml"
        config.write_text(yaml.safe_dump({"version": 1, **sections}, sort_keys=False))
        files = [path for name in sections if (path := GATES / f"test_{name}.py").exists()]
        options = {"data": root, "config": config, "report": tmp_path / "report"}
        command = [*map(str, files or [GATES]), *(f"--lab-{k}={v}" for k, v in options.items())]
        capsys.readouterr()
        try:
            code = pytest.main([*command, "-o", f"cache_dir={tmp_path / 'cache'}", *arguments])
        finally:
            forget_modules_in(lab, root)
        return GateRun(int(code), "".join(capsys.readouterr()), tmp_path / "report")

    return run


def forget_modules_in(*folders):
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.startswith(tuple(map(str, folders))):
            del sys.modules[name]
