"""The recipe of docs/running.md, in a repository that has tests of its own."""

import json

import pytest

from tests.docs import blocks
from tests.plugin.conftest import BAD


@pytest.fixture
def repository(project):
    (recipe,) = blocks("docs/running.md", "toml")
    project.pytester.makepyprojecttoml(recipe)
    project.pytester.mkdir("tests")
    project.pytester.makepyfile(**{"tests/test_unit": "def test_unit(): assert 1 + 1 == 2"})
    return project


@pytest.mark.slow
def test_each_command_of_the_recipe_runs_what_it_says(repository):
    repository.configure({"bad": BAD})
    pytester = repository.pytester
    everything, unit, gates = [
        line.partition("#")[0].split()[2:]
        for line in blocks("docs/running.md", "console")[0].splitlines()
    ]
    pytester.runpytest_subprocess(*unit).assert_outcomes(passed=1)
    assert not repository.report.exists()
    pytester.runpytest_subprocess(*gates).assert_outcomes(failed=1)
    pytester.runpytest_subprocess(*everything).assert_outcomes(passed=1, failed=1)
    assert json.loads((repository.report / "report.json").read_text())["status"] == "fail"


def test_a_fixture_of_the_repository_cannot_choose_the_device_of_a_gate(project):
    project.pytester.makeconftest("import pytest\n@pytest.fixture\ndef device(): return 'mps'")
    gate = "import pytest\n@pytest.mark.gate('reports.schema')\ndef test_it(device): pass"
    run = project.run(gates=str(project.pytester.makepyfile(gate)))
    assert run.codes("reports.schema[good]") == {"bad_code"}
