import gzip
import json
from pathlib import Path

import pytest

from pytest_labgates.cli import main
from pytest_labgates.core.declaration.schemas import to_json
from pytest_labgates.output.report import Report, Result
from pytest_labgates.repeats import measure_cv

RELEASED = Path(__file__).parents[2] / "stored/v1/report.json.gz"


@pytest.fixture
def trend(lab, monkeypatch, capsys):
    monkeypatch.chdir(lab)

    def trend(*words):
        return main(["trend", "--output=trend.html", *words]), "".join(capsys.readouterr())

    return trend


@pytest.fixture
def keep(grid, write):
    """Save a report of these runs, which started on the given day."""

    def keep(day, settings):
        measured = measure_cv(grid(**settings))
        evidence = json.loads(to_json(measured.evidence))
        result = Result("repeats.cv[s]", "repeats.cv", "s", measured.status, "", evidence=evidence)
        report = Report({"started": f"2030-01-{day:02}"}, [result.id], [result], finished=True)
        write(f"day{day}/report.json", report.to_json())
        return f"day{day}"

    return keep


def test_each_step_is_printed_with_the_first_report_that_shows_it(lab, trend, keep, write_suite):
    days = []
    for day in range(1, 13):
        slower = {2: 1.2} if 5 <= day < 10 else {}
        days.append(keep(day, write_suite("pr", cells=6, slower=slower)))
    code, output = trend(*days)
    up, down, summary = output.splitlines()
    assert (code, summary) == (0, "2 step changes in 6 cells over 12 reports: trend.html")
    assert up.startswith("s: op=op2 (ms) went from")
    assert (up.endswith("first in day5"), down.endswith("first in day10")) == (True, True)
    page = (lab / "trend.html").read_text()
    assert page.count('<path class="band') == page.count("<figure") == 6
    assert ("<script" in page, "http" in page.replace("http-equiv", "")) == (False, False)
    assert "0 step changes" in trend(*days, "--min-step-pct=30")[1]


def test_a_step_names_what_else_changed_and_skips_incomplete_cells(lab, trend, keep, write_runs):
    def day(number, ms, cpu, repeats=3):
        runs = [{"ms": ms + run / 100, "cpu": cpu} for run in range(repeats)]
        return keep(number, write_runs(**{"<b>": runs}) | {"same": ["cpu"]})

    _, output = trend(day(1, 10, "a"), day(2, 5, "b", repeats=1), day(3, 5, "b"))
    assert "(-50.0%), first in day3, where cpu changed too" in output
    assert "c=&lt;b&gt;" in (lab / "trend.html").read_text()


def test_reports_out_of_order_are_pointed_out(trend, keep, write_runs):
    days = [keep(day, write_runs(a=[10, 10.1])) for day in (10, 2)]
    assert "day2 started before day10" in trend(*days)[1]


def test_reports_of_the_first_release_are_read(trend, write):
    for name in "ab":
        write(f"{name}/report.json", gzip.decompress(RELEASED.read_bytes()))
    code, output = trend("a", "b")
    assert (code, "0 step changes in 11 cells over 2 reports" in output) == (0, True)


def test_bad_input_is_a_usage_error_and_loses_nothing(lab, trend, keep, write, write_runs):
    day = keep(1, write_runs(a=[10, 10.1]))
    write("empty/report.json", Report({}, finished=True).to_json())
    assert [trend(*words)[0] for words in ([day, "absent"], ["empty"], ["runs/a-1.json"])] == [
        4
    ] * 3
    assert "empty has no result of repeats.cv" in trend(day, "empty")[1]
    for name in (f"{day}/report.json", "runs/a-1.json"):
        before = (lab / name).read_text()
        assert trend(day, f"--output={name}")[0] == 4
        assert (lab / name).read_text() == before
