"""A lab's own gates are collected, judged, reported and waived like the built-in ones."""

import re
import textwrap

import pyarrow.parquet as pq
import pytest

from tests.plugin.conftest import BAD, GOOD, slow

SOUND = '@pytest.mark.gate("reports.a")\ndef test_a(): pass\n'
EVERY_ENDING = '''
    import functools, threading
    import numpy as np

    @pytest.mark.gate("reports.holds")
    def any_name_will_do(subject, json_reports):
        assert len(json_reports.files) == subject.params["files"]
        return Measurement("fine", {"files": np.int64(len(json_reports.files))})

    @pytest.mark.gate("reports.bare")
    def test_bare():
        """States its claim."""

    @pytest.mark.gate("reports.asserts")
    def test_asserts():
        longest = 31
        assert longest <= 30

    @pytest.mark.gate("reports.thin")
    def test_thin():
        return Measurement("thin", {}, [Finding.inconclusive("few", "here", "Add more.")])

    @pytest.mark.gate("reports.in_a_thread")
    def test_in_a_thread():
        def check():
            time.sleep(0.1)
            assert 1 == 2

        threading.Thread(target=check).start()

    @pytest.mark.gate("reports.subtests")
    def test_subtests(subtests):
        for number in (1, 2):
            with subtests.test(number=number):
                assert number == 1

    @pytest.mark.gate("reports.waits")
    async def test_waits():
        return Measurement("later", {}, [Finding("bad", "here", "Mend.")])

    @pytest.mark.gate("reports.exits")
    def test_exits():
        pytest.exit("done", 0)

    @pytest.fixture
    def exiting():
        pytest.exit("done", 0)

    @pytest.mark.gate("reports.fixture_exits")
    def test_fixture_exits(exiting):
        pass

    @pytest.mark.gate("reports.nan")
    def test_nan():
        return Measurement("nan", {"mean": float("nan")})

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
    def test_no_measurement():
        return True

    def dropping(gate):
        @functools.wraps(gate)
        def wrapper(**fixtures):
            with threading.Lock():
                gate(**fixtures)
        return wrapper

    def keeping(gate):
        return functools.wraps(gate)(lambda **fixtures: gate(**fixtures))

    @pytest.mark.gate("reports.dropped")
    @keeping
    @dropping
    def test_dropped():
        return Measurement("red", {}, [Finding("bad", "here", "Mend.")])

    @pytest.mark.gate("reports.nothing_to_drop")
    @dropping
    def test_nothing_to_drop():
        return

    @pytest.mark.gate("reports.kept")
    @keeping
    def test_kept(subject):
        if not subject.params:
            return Measurement("red", {}, [Finding("bad", "here", "Mend.")])

    class TestInAClass:
        @staticmethod
        @pytest.mark.gate("reports.static")
        def test_static():
            pass

        @pytest.mark.gate("reports.method")
        def test_method(self, json_reports):
            return Measurement("path", {}, [Finding("bad", json_reports.files[0].path, OSError())])

    @pytest.mark.gate("reports.many")
    def test_many():
        return Measurement("many", {}, [Finding("bad", f"row {n}", "Mend.") for n in range(150)])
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
        "thin": ("inconclusive", "few"),
        "in_a_thread": ("fail", "assertion"),
        "subtests": ("fail", "assertion"),
        "waits": ("fail", "bad"),
        "exits": ("error", "bad_code"),
        "fixture_exits": ("error", "bad_code"),
        "nan": ("error", "bad_code"),
        "raises": ("error", "crash"),
        "refuses": ("error", "no_labels"),
        "skips": ("error", "bad_code"),
        "xfails": ("fail", "assertion"),
        "other_family": ("error", "bad_code"),
        "teardown": ("error", "crash"),
        "helper": ("fail", "assertion"),
        "generator": ("fail", "bad"),
        "no_list": ("error", "crash"),
        "no_measurement": ("error", "bad_code"),
        "dropped": ("error", "bad_code"),
        "nothing_to_drop": ("pass",),
        "kept": ("pass",),
        "static": ("pass",),
        "method": ("fail", "bad"),
        "many": ("fail", "bad"),
    }
    assert re.search("19 failed, 7 passed, .*2 errors", run.output)
    assert run["reports.holds[a]"]["evidence"] == {"files": 1}
    assert run["reports.bare[a]"]["summary"] == "States its claim."
    assert "31 <= 30" in run["reports.asserts[a]"]["findings"][0]["message"]
    assert run.output.count("|   File") == 5
    assert "|     return 1 / 0" in run.output
    many = run["reports.many[a]"]
    assert (len(many["findings"]), many["omitted"]) == (100, {"findings": 50})
    assert len(pq.read_table(run.artifact(many["id"], "findings"))) == 150
    assert not list(project.lab.rglob("__pycache__"))


def test_no_state_and_no_failure_is_lost_between_the_processes(project):
    gates = """
        import threading, warnings
        from hypothesis import given, settings, strategies
        CASES = []

        def setup_module(): CASES.append(99)

        @pytest.mark.gate("reports.module")
        def test_module(): assert all(case < 5 for case in CASES)

        @pytest.fixture
        def errors():
            found = []
            yield found
            assert not found

        @pytest.mark.gate("reports.teardown")
        def test_teardown(errors): errors.append("bad")

        @pytest.mark.gate("reports.warns")
        def test_warns(recwarn):
            warnings.warn("odd")
            assert len(recwarn) == 0

        @pytest.mark.gate("reports.timer")
        def test_timer():
            threading.Timer(0.1, test_module).start()
            return Measurement("seen", {}, [Finding("other", "here", "Mend.")])

        @pytest.mark.gate("reports.property")
        @settings(database=None, derandomize=True)
        @given(number=strategies.integers())
        def test_property(number): assert number < 5

        @pytest.fixture
        def unmet(): assert False

        @pytest.mark.gate("reports.never_ran")
        def test_never_ran(unmet): pass
        """
    project.configure(own_gates=gates)
    run = project.run("-k", "not schema")
    assert {r["gate"][8:]: (r["status"], run.codes(r["id"])) for r in run.report["results"]} == {
        "module": ("fail", {"assertion"}),
        "teardown": ("error", {"bad_code"}),
        "warns": ("fail", {"assertion"}),
        "timer": ("fail", {"assertion", "other"}),
        "property": ("fail", {"assertion"}),
        "never_ran": ("error", {"assertion"}),
    }


@pytest.mark.parametrize("mode", [slow("prepend"), "importlib"])
def test_fixtures_travel_to_the_gate_and_its_assertions_show_their_values(project, mode):
    conftest = """
        import os, pytest, threading

        class Limits:
            most = 3

        @pytest.fixture
        def limits(json_reports, monkeypatch, tmp_path):
            monkeypatch.setenv("STAGE", "nightly")
            monkeypatch.chdir(tmp_path)
            return Limits(), len(json_reports.files), lambda: os.getcwd()

        @pytest.fixture
        def lock():
            return threading.Lock()
        """
    gates = """
        import os, pytest, threading
        UNPICKLABLE = threading.Lock()

        def twice(number): return 2 * number

        @pytest.mark.gate("reports.travels")
        def it(limits, tmp_path, json_reports, executor, monkeypatch):
            assert (limits[0].most, limits[1], limits[2]()) == (3, 1, str(tmp_path))
            assert (os.environ["STAGE"], len(json_reports.files)) == ("nightly", 1)
            with UNPICKLABLE:
                assert len("ab") == 3

        @pytest.mark.gate("reports.locked")
        def locked(lock): pass

        @pytest.mark.gate("reports.requests")
        def requests(request): pass
        """
    project.pytester.makeconftest(conftest)
    project.pytester.mkpydir("lab/checks")
    (project.lab / "checks" / "inner.py").write_text(textwrap.dedent(gates))
    project.configure(gates=["checks/inner.py"])
    run = project.run(f"--import-mode={mode}", "-k", "not schema")
    travels, locked, requests = (r["findings"][0]["message"] for r in run.report["results"])
    assert "2 == 3" in travels
    assert "`lock` cannot travel" in locked
    assert "`request` cannot travel" in requests


def test_a_built_in_gate_whose_evidence_breaks_its_schema_is_an_error(project):
    gates = project.pytester.makepyfile(
        """
        import pytest
        from pytest_labgates import Measurement

        @pytest.mark.gate("reports.schema")
        def test_changed():
            return Measurement("fine", {"files_checked": 0})
        """
    )
    run = project.run(gates=str(gates))
    assert (run.exit_code, run.codes("reports.schema[good]")) == (1, {"bad_code"})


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
        (SOUND.replace("reports.a", "reports.b") + SOUND, "marks reports.b, but no function"),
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


def test_a_failing_test_that_lacks_its_mark_leaves_the_report_red(project):
    project.configure(own_gates=f"{SOUND}def test_forgotten(subject): pass")
    run = project.run("-k", "forgotten")
    assert (run.exit_code, run.report["status"]) == (1, "incomplete")
    assert "test_forgotten fails, and is no gate" in run.report["notes"][0]


def test_the_built_in_gates_run_however_tests_are_named_and_imported(project):
    project.configure({"bad": BAD}, own_gates=SOUND)
    options = ["--pyargs", "-o", "python_files=*_test.py", "--import-mode=importlib"]
    run = project.run(*options, gates="pytest_labgates.gates")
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
    def waiver(result, expires="2999-01-01", **more):
        return {"result": f"reports.{result}", "reason": "being redone", "expires": expires, **more}

    gate = '@pytest.mark.gate("reports.own")\ndef test_own(subject): assert subject.name == "good"'
    waivers = list(map(waiver, ("schema[bad]", "own[bad]", "own[good]", "own[gone]")))
    project.configure({"bad": BAD, "good": GOOD}, own_gates=gate, waivers=waivers)
    run = project.run()
    assert (run.exit_code, "2 passed, 2 xfailed" in run.output) == (0, True)
    assert run["reports.schema[bad]"]["evidence"]["violations"] == 1
    assert "1 fault waived until 2999-01-01 (being redone)" in run.output
    assert "the waiver covers nothing" in run.output
    assert run["reports.own[good]"]["findings"] == []
    assert "note: The waiver for reports.own[gone] names no result" in run.output

    waivers = [waiver("schema[bad]", "2020-01-01"), waiver("own[bad]", where="b*")]
    project.configure({"bad": BAD}, own_gates=gate, waivers=waivers)
    run = project.run()
    assert set(run.statuses.values()) == {"fail"}
    assert "the waiver expired on 2020-01-01" in run["reports.schema[bad]"]["summary"]
