"""`pytest_labgates.run`, called from inside this pytest run."""

import datetime

import pytest

import pytest_labgates
from pytest_labgates import InputError, Lab, Report, Status

GOOD = {"files": "good.json", "schema": "schema.json"}
BAD = {"files": "bad.json", "schema": "schema.json"}


@pytest.fixture(autouse=True)
def _files(lab):
    (lab / "schema.json").write_text('{"required": ["<b>loss"]}')
    (lab / "good.json").write_text('{"<b>loss": 1}')
    (lab / "bad.json").write_text("{}")


def test_a_mapping_gives_a_report_that_is_false_indexed_and_shown(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_ADDOPTS", "--no-such-option")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --nor-this-one\n")
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "conftest.py").write_text("raise ImportError")
    report = pytest_labgates.run("lab", {"reports": {"1e5": GOOD, "bad": BAD}})
    assert isinstance(report, Report)
    assert not report
    assert list(report) == ["reports.schema[1e5]", "reports.schema[bad]"]
    assert report["reports.schema[bad]"].status is Status.FAIL
    assert report["reports.schema[1e5]"].evidence["files_valid"] == 1
    assert "reports.schema[bad]: fail" in repr(report)
    assert "&lt;b&gt;loss" in report._repr_html_()
    assert (report.folder / "report.html").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"lab", "pytest.ini", "tests"}
    with pytest.raises(KeyError, match=r"which has: reports\.schema\[1e5\]"):
        report["reports.schema[typo]"]


@pytest.mark.parametrize(
    ("options", "green"),
    [
        ({"select": "[good]"}, True),
        ({"select": ["reports.schema[good]"]}, True),
        ({"profile": "pr"}, True),
        ({"select": "nothing"}, False),
    ],
)
def test_a_file_a_selection_and_a_profile(lab, tmp_path, options, green):
    (tmp_path / "mine.yaml").write_text(
        f"version: 1\nreports: {{good: {GOOD}, bad: {BAD}}}\n"
        "profiles: {pr: {reports: {bad: null}}}"
    )
    folder = tmp_path / "out"
    report = pytest_labgates.run(Lab(str(lab)), tmp_path / "mine.yaml", report=folder, **options)
    assert (bool(report), len(report), report.folder) == (green, int(green), folder)


def test_a_mapping_may_name_the_labs_code_and_hold_dates_and_paths(lab):
    (lab / "limits.py").write_text("MOST = 0\n")
    (lab / "own.py").write_text(
        "import limits, pytest\n@pytest.mark.gate('reports.own')\ndef test(): assert limits.MOST\n"
    )
    waiver = {"result": "reports.own[a]", "reason": "known", "expires": datetime.date(2999, 1, 1)}
    subject = GOOD | {"files": lab / "good.json"}
    config = {"reports": {"a": subject}, "gates": ["own.py"], "waivers": [waiver]}
    report = pytest_labgates.run(lab, config)
    assert (bool(report), report["reports.own[a]"].status) == (True, "waived")
    assert not list(lab.rglob("__pycache__"))


def test_a_mistake_in_the_configuration_is_raised(lab):
    with pytest.raises(InputError, match=r"reports\.a needs 'schema'"):
        pytest_labgates.run(lab, {"reports": {"a": {"files": "good.json"}}})


def test_a_mistyped_id_does_not_leave_the_others_to_pass_without_it(lab):
    select = ["reports.schema[good]", "reports.schema[bda]"]
    with pytest.raises(InputError, match=r"schema\[bda\]: is no result"):
        pytest_labgates.run(lab, {"reports": {"good": GOOD, "bad": BAD}}, select=select)


def test_every_exported_name_exists():
    assert all(getattr(pytest_labgates, name) for name in pytest_labgates.__all__)
    assert not hasattr(pytest_labgates, "no_such_name")
