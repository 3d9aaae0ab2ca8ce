"""Plugin behaviour is tested on real pytest runs, with the lightest family as the subject."""

import contextlib
import io
import json
import sys
import textwrap
from pathlib import Path

import pytest
import yaml

from conftest import GATES, GateRun, forget_modules_in

REPORTS_GATES = str(GATES / "test_reports.py")
GOOD = {"files": "good.json", "schema": "schema.json"}
GREEN = {"schema": "labgates.report.v1", "status": "pass", "results": []}
BAD = {"files": "bad.json", "schema": "schema.json"}


def slow(*values):
    """A parameter for `make test-slow`, such as a number of xdist workers to start."""
    return pytest.param(*values, marks=pytest.mark.slow)


class Project:
    """A folder to run pytest in, and a lab inside it with one good and one bad JSON file."""

    def __init__(self, pytester):
        self.pytester = pytester
        self.lab = pytester.mkdir("lab")
        self.report = pytester.path / "labgates-report"
        (self.lab / "schema.json").write_text('{"properties": {"ms": {"maximum": 10}}}')
        (self.lab / "good.json").write_text('{"ms": 1}')
        (self.lab / "bad.json").write_text('{"ms": 11}')
        self.configure()

    def configure(self, subjects=None, own_gates=None, **keys):
        if own_gates:
            head = "import os, signal, time\nimport pytest\nfrom pytest_labgates import *\n"
            (self.lab / "own.py").write_text(head + textwrap.dedent(own_gates))
            keys["gates"] = ["own.py"]
        document = {"version": 1, "reports": {"good": GOOD} if subjects is None else subjects}
        (self.lab / "labgates.yaml").write_text(yaml.safe_dump(document | keys, sort_keys=False))

    def leave_green_report(self):
        self.report.mkdir(exist_ok=True)
        (self.report / "report.json").write_text(json.dumps(GREEN))
        (self.report / "report.html").write_text("<title>labgates: pass</title>")

    def is_green(self):
        path = self.report / "report.json"
        return path.exists() and json.loads(path.read_text())["status"] == "pass"

    def arguments(self, *more, lab="lab", gates=REPORTS_GATES):
        return [gates, f"--rootdir={self.pytester.path}", *[f"--lab-data={lab}"] * bool(lab), *more]

    def run(self, *more, **keys):
        """In this process, which is several times quicker than `run_apart`."""
        output = io.StringIO()
        path = list(sys.path)
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                code = pytest.main(self.arguments(*more, **keys))
        finally:
            sys.path[:] = path
            forget_modules_in(self.pytester.path)
        return GateRun(int(code), output.getvalue(), Path(self.report))

    def run_apart(self, *more, **keys):
        """In a new process: for signals, limits and gates that change the state of ours."""
        done = self.pytester.runpytest_subprocess(*self.arguments(*more, **keys), timeout=120)
        return GateRun(int(done.ret), "\n".join(done.outlines + done.errlines), Path(self.report))


@pytest.fixture
def imports_to_keep():
    """pytester ends by forgetting what a test imported, and NumPy cannot be imported twice."""
    modules = {}
    yield modules
    sys.modules.update(modules)


@pytest.fixture
def project(imports_to_keep, pytester):
    yield Project(pytester)
    imports_to_keep.update(sys.modules)
