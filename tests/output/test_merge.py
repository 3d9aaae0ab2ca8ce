import json

import pytest

from pytest_labgates.cli import main
from pytest_labgates.core.results import Status
from pytest_labgates.output.folder import ReportFolder
from pytest_labgates.output.report import Report, Result

CPU, GPU = "atomics.bound[a]", "atomics.bound_cuda[a]"
FIRST_JOB = {
    "commit": "1111",
    "versions": {"pytest-labgates": "1.0"},
    "started": "2030-01-02T12:00:00+00:00",
}


@pytest.fixture
def job(tmp_path):
    def job(name, statuses, finished=True, artifact=None, **environment):
        folder = ReportFolder(tmp_path / name)
        folder.begin(Report({}))
        (folder.path / "artifacts").mkdir()
        (folder.path / "artifacts/log.json").write_text(json.dumps({"job": name}))
        results = [
            Result(
                *(result, result.partition("[")[0], "a", Status(status), name),
                artifacts={"log": artifact or "artifacts/log.json"},
            )
            for result, status in statuses.items()
        ]
        environment = {"config_sha256": "abc", "profile": None, **FIRST_JOB, **environment}
        folder.finish(Report(environment, [CPU, GPU], results, finished=finished))
        return folder.path

    return job


@pytest.fixture
def merge(tmp_path, capsys):
    def merge(*folders):
        code = main(["merge", str(tmp_path / "out"), *map(str, folders)])
        report = json.loads((tmp_path / "out" / "report.json").read_text())
        assert (code == 0) == (report["status"] == "pass")
        return code, {r["id"]: r for r in report["results"]}, capsys.readouterr().out

    return merge


def test_a_real_result_replaces_a_skip_and_brings_its_artifacts(job, merge, tmp_path):
    gpu, cpu = job("gpu", {GPU: "pass"}), job("cpu", {CPU: "waived", GPU: "skipped"})
    code, results, output = merge(gpu, cpu)
    assert (code, results[GPU]["summary"], results[CPU]["status"]) == (0, "gpu", "waived")
    log = tmp_path / "out" / results[GPU]["artifacts"]["log"]
    assert json.loads(log.read_text()) == {"job": "gpu"}
    assert "labgates: PASS" in output


@pytest.mark.parametrize("order", [1, -1])
def test_red_beats_green(job, merge, order):
    jobs = [job("one", {CPU: "pass", GPU: "pass"}), job("two", {GPU: "inconclusive"})]
    code, results, _ = merge(*jobs[::order])
    assert (code, results[GPU]["status"]) == (1, "inconclusive")


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"statuses": {GPU: "skipped"}}, "Every job skipped it"),
        ({"statuses": {CPU: "pass"}}, "No job ran it"),
        ({"statuses": {GPU: "pass"}, "finished": False}, "is incomplete"),
        ({"statuses": {GPU: "pass"}, "config_sha256": "def"}, "different configurations"),
        ({"statuses": {GPU: "pass"}, "profile": "pr"}, "different profiles"),
        ({"statuses": {GPU: "pass"}, "commit": "2222"}, "different commits"),
        ({"statuses": {GPU: "pass"}, "versions": {"pytest-labgates": "2"}}, "different versions"),
        ({"statuses": {GPU: "pass"}, "started": "2030-01-01T11:59:59Z"}, "raise --max-age"),
        ({"statuses": {GPU: "pass"}, "started": "today"}, "does not say when it started"),
    ],
)
def test_jobs_that_do_not_add_up_are_red(job, merge, second, message):
    code, _, output = merge(job("cpu", {CPU: "pass"}), job("gpu", **second))
    assert (code, message in output) == (1, True)


@pytest.mark.parametrize(("limit", "code"), [("48", 0), ("2d", 0), ("47.9h", 1), ("2879m", 1)])
def test_max_age_sets_how_far_apart_jobs_may_start(job, merge, limit, code):
    late = job("gpu", {GPU: "pass"}, started="2030-01-04T14:00:00+02:00")
    assert merge(job("cpu", {CPU: "pass"}), late, f"--max-age={limit}")[0] == code


def test_a_merged_report_still_answers_for_each_of_its_jobs(job, merge, tmp_path):
    assert merge(job("whole", {CPU: "pass", GPU: "pass"}))[0] == 0
    merged = (tmp_path / "out").rename(tmp_path / "merged")
    assert merge(merged, job("same", {GPU: "pass"}))[0] == 0
    assert merge(merged, job("later", {GPU: "pass"}, started="2031-01-01"))[0] == 1


def test_a_job_that_names_no_commit_is_remarked_on(job, merge):
    code, _, output = merge(job("cpu", {CPU: "pass"}), job("gpu", {GPU: "pass"}, commit=None))
    assert (code, "No commit is named in" in output) == (0, True)


def test_a_folder_that_a_run_is_writing_is_refused(job, tmp_path, capsys):
    with ReportFolder(tmp_path / "out").claimed():
        assert main(["merge", str(tmp_path / "out"), str(job("cpu", {CPU: "pass"}))]) == 4
    assert "in use by another run" in capsys.readouterr().err


@pytest.mark.parametrize("content", [None, "{", '{"status": "pass"}'])
def test_a_missing_or_damaged_report_is_red_and_replaces_a_green_one(job, merge, tmp_path, content):
    whole = job("whole", {CPU: "pass", GPU: "pass"})
    assert merge(whole)[0] == 0
    (tmp_path / "lost").mkdir()
    if content:
        (tmp_path / "lost" / "report.json").write_text(content)
    code, _, output = merge(whole, tmp_path / "lost")
    assert (code, "lost/report.json" in output) == (1, True)


def test_merging_into_a_jobs_report_is_refused_and_loses_nothing(job):
    red, green = job("red", {CPU: "fail"}), job("green", {CPU: "pass", GPU: "pass"})
    before = (red / "report.json").read_text()
    assert main(["merge", str(red), str(red)]) == main(["merge", str(red), str(green)]) == 4
    assert (red / "report.json").read_text() == before


def test_an_artifact_outside_its_folder_is_not_copied(job, merge, tmp_path):
    (tmp_path / "private.json").write_text("{}")
    _, results, _ = merge(job("whole", {CPU: "pass", GPU: "pass"}, artifact="../private.json"))
    assert results[CPU]["artifacts"] == {}


def test_a_job_may_be_named_by_its_report_file(job, merge):
    assert merge(job("all", {CPU: "pass", GPU: "pass"}) / "report.json")[0] == 0
