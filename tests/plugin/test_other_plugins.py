"""Beside the real plugins, the exit code, JUnit, the terminal and the report agree."""

import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.plugin.conftest import slow

GATES = """
    import pathlib
    RED = Measurement("a loss is missing", {}, [Finding("no_loss", "a.json", "Log it.")])

    def first_time(name):
        seen = pathlib.Path(name).exists()
        pathlib.Path(name).touch()
        return not seen

    @pytest.mark.asyncio
    @pytest.mark.gate("reports.asyncio")
    async def test_asyncio(): return RED

    @pytest.mark.anyio
    @pytest.mark.gate("reports.anyio")
    async def test_anyio(): return RED

    @pytest.mark.asyncio
    @pytest.mark.gate("reports.sound")
    async def test_sound():
        return Measurement("fine", {})

    @pytest.mark.flaky(reruns=2)
    @pytest.mark.gate("reports.flaky")
    def test_flaky(): assert not first_time("flaky")

    @pytest.mark.gate("reports.dies_once")
    def test_dies_once():
        if first_time("died"): os.kill(os.getpid(), 9)

    @pytest.mark.fail_slow("0.1s")
    @pytest.mark.gate("reports.slow")
    def test_slow(): time.sleep(0.2)

    @pytest.mark.timeout(2, func_only=True)
    @pytest.mark.gate("reports.hangs")
    def test_hangs(): time.sleep(600)
    """


@pytest.fixture(autouse=True)
def _with_the_plugins(project, monkeypatch):
    """They are installed apart, since pytest-randomly would shuffle every other run."""
    folder = Path(sys.prefix, "plugins")
    if not folder.is_dir():
        pytest.skip("needs the plugins that `make test` installs")
    site = project.pytester.mkdir("site")
    (site / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(folder)!r})")
    monkeypatch.setenv("PYTHONPATH", str(site))


def failed_in_junit(project):
    cases = list(ElementTree.parse(project.pytester.path / "junit.xml").iter("testcase"))
    return len(cases), sum(
        c.find("failure") is not None or c.find("error") is not None for c in cases
    )


@pytest.mark.parametrize("options", ["", slow("-n 1 --asyncio-mode=auto")])
def test_no_plugin_turns_a_gate_green(project, options):
    project.configure(own_gates=GATES)
    (project.pytester.path / ".coveragerc").write_text("[run]\npatch = subprocess\nsource = lab\n")
    run = project.run_apart("--reruns=2", "--junitxml=junit.xml", "--cov", *options.split())
    assert {result["gate"][8:]: result["status"] for result in run.report["results"]} == {
        "schema": "pass",
        "asyncio": "fail",
        "anyio": "fail",
        "sound": "pass",
        "flaky": "fail",
        "dies_once": "error",
        "slow": "error",
        "hangs": "error",
    }, run.output
    assert (run.exit_code, failed_in_junit(project)) == (1, (8, 6))
    assert "6 failed, 2 passed" in run.output
    assert ("randomly-seed" in run.output, "own.py" in run.output.partition("Stmts")[2]) == (
        True,
        True,
    )


def test_a_failure_that_an_outer_hook_sets_reaches_the_report(project):
    plugin = """
        import pytest

        class Strict:
            @pytest.hookimpl(wrapper=True, tryfirst=True)
            def pytest_runtest_makereport(self, call):
                report = yield
                if call.when == "call":
                    report.outcome, report.longrepr = "failed", "left a file open"
                return report

        def pytest_sessionstart(session):
            session.config.pluginmanager.register(Strict())
        """
    project.pytester.makepyfile(strict=plugin)
    project.pytester.syspathinsert()
    run = project.run("-p", "strict")
    assert (run.exit_code, run.statuses) == (1, {"reports.schema[good]": "error"})
    assert "left a file open" in run.output


@pytest.mark.slow
def test_a_worker_that_dies_is_not_rerun_into_green(project):
    gate = """
    @pytest.fixture
    def kills_its_worker_once():
        if not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), 9)

    @pytest.mark.gate("reports.own")
    def test_own(kills_its_worker_once): pass
    """
    project.configure(own_gates=gate)
    run = project.run_apart("-n", "1", "--reruns=2", "--junitxml=junit.xml")
    assert run.statuses == {"reports.schema[good]": "pass", "reports.own[good]": "error"}
    assert (run.exit_code, failed_in_junit(project)) == (1, (2, 1))
