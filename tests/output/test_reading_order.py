"""What a reader meets first, and the command that each red result offers."""

import shlex

from pytest_labgates.core.results import Status
from pytest_labgates.output import html, markdown, rerun, terminal
from pytest_labgates.output.report import Entry, Report, Result
from tests.conftest import run_lab


def result(gate, subject, status="pass", message=""):
    findings = [Entry("odd", "error", "here", message)] if message else []
    return Result(f"{gate}[{subject}]", gate, subject, Status(status), "seen", findings)


def report(results, configured=()):
    return Report({}, configured, results, finished=True)


def test_a_subjects_results_stand_together_with_the_cause_first():
    results = [
        result("reports.first", "sound"),
        result("reports.first", "spoiled"),
        result("reports.second", "spoiled", "fail"),
        result("reports.third", "spoiled", "error"),
    ]
    spoiled, sound = html.by_subject(results)
    assert spoiled.cause_first() == [results[2], results[3], results[1]]
    assert sound.cause_first() == [results[0]]
    assert report(results).red_first()[:2] == results[2:]


def test_the_grid_keeps_every_red_row_and_counts_the_green_ones_that_it_leaves_out():
    results = [result("reports.own", str(n), "fail" if n >= 60 else "pass") for n in range(100)]
    (grid,) = html.grids(html.by_subject(results))
    assert sum(row.status.red for row in grid.rows) == 40
    assert len(grid.rows) + grid.hidden_rows == 100 > len(grid.rows)


def test_code_in_a_message_is_set_as_code_and_stays_text():
    page = html.page(report([result("reports.own", "a", "fail", "Set `<b>: 1` and <i>.")]))
    assert "Set <code>&lt;b&gt;: 1</code> and &lt;i&gt;." in page


def table_of(results):
    return [line for _, line in terminal.table(report(results))]


def test_green_results_are_listed_only_while_they_are_few_and_none_is_red():
    results = [result("reports.own", str(n)) for n in range(31)]
    assert [len(table_of(results[:30])), len(table_of(results))] == [30, 0]
    assert len(table_of([*results[:3], result("a.b", "c", "fail", "Mend it.")])) == 2


def test_a_result_that_is_red_through_another_takes_one_line():
    cause, same = (
        result(f"audio.{gate}", "a", "fail", "It is cut.") for gate in ("scan", "decode")
    )
    blocked = Result.unmeasured("audio.own[a]", Status.ERROR, "blocked", "See audio.scan.")
    other = result("audio.scan", "b", "fail", "It is cut.")
    lines = table_of([cause, same, blocked, other])
    assert len(lines) == 6
    assert lines[2].endswith("as audio.scan[a]")
    assert lines[3].endswith("See audio.scan.")


def test_a_partial_run_says_so_everywhere():
    partial = report([result("reports.own", "a")], ["reports.own[a]", "reports.own[b]"])
    for text in (terminal.verdict(partial), html.page(partial), markdown.summary(partial)):
        assert "1 of 2 configured results" in text
    assert "configured" not in terminal.verdict(report(partial.results, ["reports.own[a]"]))


def test_the_offered_command_reruns_that_result_alone(lab, tmp_path):
    (lab / "a.json").write_text("{}")
    (lab / "schema.json").write_text('{"required": ["loss"]}')
    subject = "{files: a.json, schema: schema.json}"
    odd = "it's é and $(not) (a)"
    (tmp_path / "my config.yaml").write_text(
        f'version: 1\nreports: {{a: {subject}, "{odd}s": {subject}, "{odd}": {subject}}}\n'
        "profiles: {pr: {}}\n"
    )
    first = run_lab(lab, tmp_path, "--lab-config=my config.yaml", "--lab-profile", "pr", "-x")
    assert "To rerun one alone: labgates run" in first.output
    result_id = f"reports.schema[{odd}]"
    words = shlex.split(rerun.command(first.report["environment"], result_id))
    again = run_lab(words[2], tmp_path, *words[3:])
    assert again.statuses == {result_id: "fail"}
    assert again.report["environment"]["profile"] == "pr"


def test_a_finding_that_two_gates_share_is_spelled_out_once():
    gates = ("reports.first", "reports.second")
    page = html.page(report([result(gate, "a", "fail", "It is cut short.") for gate in gates]))
    assert page.count("It is cut short.") == 1
    assert 'Shares 1 finding with <a href="#result-1">reports.first[a]</a>' in page
