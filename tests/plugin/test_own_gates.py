"""A lab's own gates are collected, judged, reported and waived like the built-in ones."""

import json
import re

import pytest

from tests.conftest import run_lab
from tests.plugin.conftest import BAD, GOOD, slow

SOUND = '@pytest.mark.gate("reports.a")\ndef test_a(): pass\n'
EVERY_ENDING = '''
    import numpy as np

    @pytest.mark.gate("reports.holds")
    def any_name_will_do(subject, json_reports, record):
        seen = record(Measurement("fine", {"files": np.int64(len(json_reports.files))}))
        assert seen["files"] == subject.params["files"]

    @pytest.mark.gate("reports.bare")
    def test_bare():
        """States its claim."""

    @pytest.mark.gate("reports.asserts")
    def test_asserts():
        longest = 31
        assert longest <= 30

    @pytest.mark.gate("reports.forgets_to_assert")
    def test_forgets(record):
        record(Measurement("thin", {}, [Finding.inconclusive("few", "here", "Add more.")]))

    @pytest.mark.gate("reports.asserts_more")
    def test_asserts_more(record):
        assert record(Measurement("no finding", {"ok": False}))["ok"]

    @pytest.mark.gate("reports.nan")
    def test_nan(record):
        record(Measurement("nan", {"mean": float("nan")}))

    @pytest.mark.gate("reports.raises")
    def test_raises():
        return 1 / 0

    @pytest.mark.gate("reports.refuses")
    def test_refuses():
        raise InputError("no_labels", "labels.csv", "Export it.")

    @pytest.mark.gate("reports.skips")
    def test_skips():
        pytest.importorskip("not_installed")

    @pytest.mark.xfail
    @pytest.mark.gate("reports.xfails")
    def test_xfails():
        assert 1 == 2

    @pytest.mark.gate("reports.other_family")
    def test_other_family(manifest):
        pass

    @pytest.fixture
    def breaks_afterwards():
        yield
        raise OSError("late")

    @pytest.mark.gate("reports.teardown")
    def test_teardown(breaks_afterwards):
        pass

    @pytest.mark.gate("reports.helper")
    def test_helper():
        from pytest_labgates.testing import assert_tiled

        assert_tiled(lambda z: z, np.ones((1, 8, 8), "f4"), tiler=lambda decode, z: z * 2)

    @pytest.mark.gate("reports.generator")
    def test_generator():
        seen = Measurement("lazy", {}, (Finding("bad", row, "Mend.") for row in range(2)))
        assert not seen
        return seen

    @pytest.mark.gate("reports.no_list")
    def test_no_list():
        return Measurement("one", {}, Finding("bad", "here", "Mend."))

    @pytest.mark.gate("reports.no_measurement")
    def test_no_measurement(record):
        record({"rows": 3})

    class TestInAClass:
        @staticmethod
        @pytest.mark.gate("reports.static")
        def test_static():
            pass

        @pytest.mark.gate("reports.method")
        def test_method(self, json_reports):
            return Measurement("path", {}, [Finding("bad", json_reports.files[0].path, OSError())])

    @pytest.mark.gate("reports.many")
    def test_many(record):
        record(Measurement("many", {}, [Finding("bad", f"row {n}", "Mend.") for n in range(150)]))
    '''


@pytest.mark.parametrize("workers", ["0", slow("2")])
def test_every_way_in_which_a_gate_can_end(project, workers):
    project.configure({"a": GOOD | {"params": {"files": 1}}}, own_gates=EVERY_ENDING)
    run = project.run("-n", workers)
    assert {r["gate"][8:]: (r["status"], *run.codes(r["id"])) for r in run.report["results"]} == {
        "schema": ("pass",),
        "holds": ("pass",),
        "bare": ("pass",),
        "asserts": ("fail", "assertion"),
        "forgets_to_assert": ("inconclusive", "few"),
        "asserts_more": ("fail", "assertion"),
        "nan": ("error", "bad_evidence"),
        "raises": ("error", "crash"),
        "refuses": ("error", "no_labels"),
        "skips": ("error", "skip_refused"),
        "xfails": ("fail", "assertion"),
        "other_family": ("error", "wrong_family"),
        "teardown": ("error", "crash"),
        "helper": ("fail", "assertion"),
        "generator": ("fail", "bad"),
        "no_list": ("error", "crash"),
        "no_measurement": ("error", "bad_evidence"),
        "static": ("pass",),
        "method": ("fail", "bad"),
        "many": ("fail", "bad"),
    }
    assert re.search("14 failed, 5 passed, .*2 errors", run.output)
    assert run["reports.holds[a]"]["evidence"] == {"files": 1}
    assert run["reports.bare[a]"]["summary"] == "States its claim."
    assert "31 <= 30" in run["reports.asserts[a]"]["summary"]
    assert run.output.count("\nTraceback:") == 3
    assert "|     return 1 / 0" in run.output
    many = run["reports.many[a]"]
    assert (len(many["findings"]), many["omitted"]) == (100, {"findings": 50})
    assert len(json.loads(run.artifact(many["id"], "findings").read_text())) == 150
    assert not list(project.lab.rglob("__pycache__"))


def test_a_failed_assertion_shows_its_values_under_the_command_too(project):
    gate = "import pytest\n@pytest.mark.gate('reports.{}')\ndef it(): assert len('ab') == 3\n"
    project.pytester.mkpydir("lab/checks")
    (project.lab / "own.py").write_text(gate.format("alone"))
    (project.lab / "checks" / "inner.py").write_text(gate.format("in_a_package"))
    project.configure(gates=["own.py", "checks/inner.py"])
    run = run_lab("lab", project.pytester.path)
    assert "2 == 3" in run["reports.alone[good]"]["summary"]
    assert "2 == 3" in run["reports.in_a_package[good]"]["summary"]


def test_a_built_in_gate_whose_evidence_breaks_its_schema_is_an_error(project):
    gates = project.pytester.makepyfile(
        """
        import pytest
        from pytest_labgates import Measurement

        @pytest.mark.gate("reports.schema")
        def test_changed(record):
            record(Measurement("fine", {"files_checked": 0}))
        """
    )
    run = project.run(gates=str(gates))
    assert (run.exit_code, run.codes("reports.schema[good]")) == (1, {"bad_evidence"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def test_unmarked(): pass", "has no function marked"),
        ("pytest.importorskip('not_installed')", "cannot be imported"),
        ('@pytest.mark.gate("reports.schema")\ndef test_it(): pass', "exists already"),
        ('@pytest.mark.gate("lab.thing")\ndef test_it(): pass', "is no name for a gate"),
        (f'{SOUND}@pytest.mark.gate("thing")\ndef it(): pass', "is no name for a gate"),
        (f'{SOUND}@pytest.mark.gate(name="reports.b")\ndef it(): pass', "mark it as in"),
        (f"{SOUND}@pytest.mark.gate\ndef it(): pass", "mark it as in"),
        (f'{SOUND}@pytest.mark.gate("reports.b")\nclass TestIt: pass', "Mark each function"),
        (f'{SOUND}pytestmark = pytest.mark.gate("reports.b")', "Mark each function"),
        (f'{SOUND}class It:\n @pytest.mark.gate("reports.b")\n def it(self): pass', "TestIt"),
        (SOUND.replace("reports.a", "reports.b") + SOUND, "replaces the gate of line 5"),
    ],
)
def test_a_gate_file_that_would_prove_nothing_is_refused(project, source, message):
    project.configure(own_gates=source)
    run = project.run()
    assert (run.exit_code, message in run.output) == (4, True)


IN_A_CLASS = 'class TestIt:\n @pytest.mark.gate("reports.a")\n def test_it(self): pass\n'


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (IN_A_CLASS, ["-o", "python_classes=*Suite"]),
        (f"__test__ = False\n{SOUND}", []),
        slow(f"{IN_A_CLASS} def __init__(self): pass", ["-n", "1"]),
    ],
)
def test_a_gate_that_pytest_passes_over_leaves_the_run_red(project, source, options):
    project.configure(own_gates=source)
    run = project.run(*options)
    assert (run.exit_code, run.report["status"]) == (1, "incomplete")
    assert "did not collect reports.a[good]" in run.output


def test_the_built_in_gates_are_collected_however_tests_are_named(project):
    project.configure({"bad": BAD}, own_gates=SOUND)
    run = project.run("--pyargs", "-o", "python_files=*_test.py", gates="pytest_labgates.gates")
    assert run.statuses == {"reports.schema[bad]": "fail", "reports.a[bad]": "pass"}


@pytest.mark.parametrize("line", ["import limits", "from . import limits"])
def test_a_gate_file_can_import_its_neighbours(project, line):
    make_folder = project.pytester.mkpydir if "." in line else project.pytester.mkdir
    folder = make_folder("lab/checks")
    (folder / "limits.py").touch()
    (folder / "mine.py").write_text(f"import pytest\n{line}\n{SOUND}")
    project.configure(gates=["checks/mine.py"])
    assert project.run().statuses["reports.a[good]"] == "pass"


def test_waivers_keep_a_result_visible_until_they_expire(project):
    def waiver(result, expires="2999-01-01"):
        return {"result": result, "reason": "being rewritten", "expires": expires}

    gate = '@pytest.mark.gate("reports.own")\ndef test_own(subject): assert subject.name == "good"'
    waivers = [
        waiver(f"reports.{r}") for r in ("schema[bad]", "own[bad]", "own[good]", "own[gone]")
    ]
    project.configure({"bad": BAD, "good": GOOD}, own_gates=gate, waivers=waivers)
    run = project.run("-n", "1")
    assert (run.exit_code, "2 passed, 2 xfailed" in run.output) == (0, True)
    assert run["reports.schema[bad]"]["status"] == "waived"
    assert run["reports.schema[bad]"]["evidence"]["violations"] == 1
    assert run.codes("reports.own[good]", "warning") == {"waiver_unneeded"}
    assert "note: The waiver for reports.own[gone] names no result" in run.output

    project.configure({"bad": BAD}, waivers=[waiver("reports.schema[bad]", "2020-01-01")])
    expired = project.run()
    assert expired.exit_code == 1
    assert expired.codes("reports.schema[bad]", "warning") == {"waiver_expired"}


@pytest.mark.slow
def test_long_work_shows_progress_under_xdist(project):
    gate = """
        from pytest_labgates.plugin import collection
        from pytest_labgates.plugin.resources import console

        @pytest.mark.gate("reports.long")
        def test_long(request, monkeypatch):
            monkeypatch.setattr(console, "PROGRESS_EVERY_S", 0)
            for done in (500, 1000):
                request.node.stash[collection.TRIAL].lab.progress(done, 4000, "clips")
        """
    project.configure(own_gates=gate)
    output = project.run_apart("-n", "1").output
    assert "reports.long[good]: 1,000 of 4,000 clips, 0:00:0" in output
