"""The gates behave as pytest tests do."""

import subprocess
import sys
from xml.etree import ElementTree

import pytest

from pytest_labgates.core.declaration import schemas
from tests.plugin.conftest import BAD, GOOD, slow

BOTH = {"bad": BAD, "good": GOOD}


@pytest.mark.parametrize("workers", ["0", slow("2")])
def test_a_run_ends_with_one_table_a_report_and_junit(project, workers, monkeypatch):
    monkeypatch.setenv("CI", "true")
    project.configure(BOTH)
    before = sorted(project.lab.rglob("*"))
    run = project.run("-n", workers, "--junitxml=junit.xml")
    assert (run.exit_code, run.report["status"]) == (1, "fail")
    assert run.statuses == {"reports.schema[bad]": "fail", "reports.schema[good]": "pass"}
    assert schemas.violation("labgates.report.v1", run.report) is None
    *_, bad, finding, _rerun, verdict, _ = run.output.splitlines()
    assert bad.split()[:2] == ["reports.schema[bad]", "fail"]
    assert verdict.startswith("labgates: FAIL (1 fail, 1 pass)")
    assert "[schema_violation] bad.json $.ms: 11 is greater" in finding
    assert run.output.count("11 is greater") == 1
    assert "Traceback" not in run.output
    assert sorted(project.lab.rglob("*")) == before

    cases = ElementTree.parse(project.pytester.path / "junit.xml").iter("testcase")
    properties = [{p.get("name"): p.get("value") for p in case.iter()} for case in cases]
    summaries = {result["id"]: result["summary"] for result in run.report["results"]}
    assert {p["result"]: p["summary"] for p in properties} == summaries


def test_selection_narrows_the_results_but_not_what_is_configured(project):
    project.configure(BOTH)
    run = project.run("-k", "reports.schema[good]", "-m", "reports and not gpu")
    assert (run.exit_code, run.statuses) == (0, {"reports.schema[good]": "pass"})
    assert run.report["configured"] == ["reports.schema[bad]", "reports.schema[good]"]
    assert "1 of 2 configured results" in run.output


def test_stopping_early_leaves_results_not_run_and_last_failed_reruns_the_red(project):
    project.configure(BOTH)
    run = project.run("-x")
    assert run.statuses == {"reports.schema[bad]": "fail", "reports.schema[good]": "not_run"}
    assert (run.exit_code, run.report["status"]) == (1, "incomplete")
    assert project.run("--lf").statuses == {"reports.schema[bad]": "fail"}


@pytest.mark.parametrize(
    ("option", "shown"), [("--collect-only", "reports.schema[good]"), ("--fixtures", "csr_graph")]
)
def test_listing_never_touches_the_report(project, option, shown):
    project.leave_green_report()
    run = project.run(option)
    assert (run.exit_code, shown in run.output, project.is_green()) == (0, True, True)


def test_the_ini_key_names_the_lab_and_leaves_ordinary_runs_alone(project):
    project.configure(own_gates='@pytest.mark.gate("reports.own")\ndef test_own(): pass')
    ini = project.pytester.makeini("[pytest]\nlab_data = lab")
    run = project.run("-c", str(ini), lab=None)
    assert run.statuses == {"reports.schema[good]": "pass", "reports.own[good]": "pass"}
    ordinary = project.pytester.makepyfile(test_unit="def test_unit(): assert 1 + 1 == 2")
    again = project.run(lab=None, gates=str(ordinary))
    assert (again.exit_code, "1 passed" in again.output, project.is_green()) == (0, True, True)


def test_a_report_folder_inside_the_lab_is_not_matched(project):
    (project.lab / "bad.json").unlink()
    project.configure({"all": {"files": "**/*.json", "schema": "schema.json"}})
    project.report = project.lab / "out"
    project.run("--lab-report=lab/out")
    again = project.run("--lab-report=lab/out")
    assert again["reports.schema[all]"]["evidence"]["files_checked"] == 1


def test_an_unrelated_run_is_unchanged_and_loads_nothing_heavy(pytester):
    pytester.makepyfile(
        """
        import sys

        def test_light(request):
            assert not {"numpy", "pyarrow", "yaml", "jsonschema"} & sys.modules.keys()
            assert "_labgates_resources" not in request.fixturenames
        """
    )
    done = pytester.runpytest_subprocess()
    done.assert_outcomes(passed=1)
    assert not (pytester.path / "labgates-report").exists()


def test_collecting_every_gate_loads_nothing_heavy(project):
    script = (
        "import sys, pytest; pytest.main(sys.argv[1:]);"
        "print(sorted({'torch', 'numba', 'scipy', 'matplotlib'} & sys.modules.keys()))"
    )
    arguments = project.arguments("--pyargs", "--collect-only", gates="pytest_labgates.gates")
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "1 test collected" in output
    assert output.splitlines()[-1] == "[]"
