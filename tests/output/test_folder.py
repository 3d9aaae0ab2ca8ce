"""No output replaces, removes or hides a file that we did not write."""

import dataclasses

import pytest

from pytest_labgates import InputError, Lab, Measurement
from pytest_labgates.core import outputs
from pytest_labgates.output.folder import ReportFolder, artifact_path
from pytest_labgates.output.report import Report
from pytest_labgates.output.results import result_of


def test_an_artifact_has_a_name_that_can_be_typed():
    path = artifact_path("audio.decode[train-2]", "bad_rows.parquet")
    assert path == "artifacts/audio.decode-train-2/bad_rows.parquet"


def test_names_stay_apart_even_where_capitals_do_not_count():
    names = ["a-b", "a b", "a/b", "a--b", "A-b", "a-b.", "a-b-", "é", "è", "", "x" * 99, "x" * 98]
    paths = {artifact_path(f"a.b[{one}]", f"{other}.json") for one in names for other in names}
    assert len({path.lower() for path in paths}) == len(names) ** 2


def finished(folder, **artifacts):
    """A run whose one result has these artifacts."""
    waiting = folder.path.parent / "waiting"
    result = result_of("reports.own", "a", Measurement("", {}, [], artifacts), folder=waiting)
    folder.begin(Report({}))
    result = folder.adopt(result, ReportFolder(waiting))
    folder.finish(Report({}, [result.id], [result], finished=True))
    return result


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "out").mkdir()
    return ReportFolder(tmp_path / "out")


def test_a_run_removes_what_the_last_report_lists_and_replaces_nothing_else(folder):
    theirs = folder.path / "artifacts/reports.own-a/log.json"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("mine")
    assert finished(folder, log=[1]).artifacts == {"log": "artifacts/reports.own-a/log-2.json"}
    folder.begin(Report({}))
    assert contents(folder.path).keys() == {"report.json", "artifacts/reports.own-a/log.json"}
    assert theirs.read_text() == "mine"


@pytest.mark.parametrize("listed", ["../notes.txt", "notes.txt", "artifacts/up/notes.txt"])
def test_a_report_cannot_list_a_file_outside_its_artifacts(folder, listed):
    result = finished(folder, log=[1])
    (folder.path / "artifacts/up").symlink_to(folder.path)
    (folder.path / listed).write_text("mine")
    folder.finish(Report({}, [], [dataclasses.replace(result, artifacts={"log": listed})]))
    folder.begin(Report({}))
    assert (folder.path / listed).exists()


@pytest.mark.parametrize("name", ["report.json", "report.html", "summary.md"])
@pytest.mark.parametrize("content", ['{"results": [], "schema": "mine"}', "[]", "", None])
def test_a_clash_is_refused_before_anything_changes(folder, name, content):
    finished(folder, log=[1])
    (folder.path / name).rename(folder.path / "kept")
    if content is None:
        (folder.path / name).symlink_to("kept")
    else:
        (folder.path / name).write_text(content)
    before = contents(folder.path)
    with pytest.raises(InputError, match=f"{name}: exists"):
        folder.begin(Report({}))
    assert contents(folder.path) == before


def test_the_folder_hides_only_what_a_run_wrote(folder):
    finished(folder, log=[1])
    assert Lab(folder.path.parent, ignored=tuple(folder.passed_over())).find("out/**/*.json") == []
    (folder.path / "artifacts/input.json").touch()
    lab = Lab(folder.path.parent, ignored=tuple(folder.passed_over()))
    assert [file.name for file in lab.files("out/**/*.json")] == ["out/artifacts/input.json"]


def test_an_output_is_checked_where_it_really_lies(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "page.html").write_text("<title>ours</title>")
    (tmp_path / "store").mkdir()
    (tmp_path / "clips").symlink_to("store")
    assert outputs.new_file("~/page.html", ours="<title>ours") == tmp_path / "page.html"
    assert outputs.new_folder("~/clips/new") == tmp_path / "store/new"
    for refused in (
        lambda: outputs.new_file("~/page.html"),
        lambda: outputs.new_file("~/page.html", ours="<title>other"),
        lambda: outputs.new_folder("~"),
        lambda: outputs.new_folder("~/store/new", outside=["~/clips"]),
    ):
        with pytest.raises(InputError):
            refused()
