"""Commands that write made-up times, so that no verdict here rests on the clock."""

import json
import os
import sys
import types
import zipfile

import pytest

from pytest_labgates.core.declaration.schemas import to_plain
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import (
    Settings,
    check_complete,
    measure_cv,
    measure_regression,
    open_grid,
)
from tests.repeats.support import codes, git, places, said

WOBBLE = "(1 + 0.01 * sin(7 * n))"


def prints(ms, name="new", fields=""):
    """A command whose time is an awk expression of the repeat `n`. It logs each of its runs."""
    program = f'BEGIN {{ print "op,ms"; printf "a,%.9f\\n", {ms} }}'
    return f"echo {name} >> log; awk -v n={{repeat}} {fields} '{program}' > {{output}}"


def against(old, new, **settings):
    return {"command": prints(new), "baseline_command": prints(old, "old")} | settings


def runs(lab):
    return (lab / "log").read_text().split()


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.2, "fail")])
def test_a_clear_case_stops_at_the_first_look(lab, grid, factor, status):
    found = grid(**against("10 + n / 99", f"10 * {factor} * {WOBBLE}"))
    assert found.level == pytest.approx(1 - 0.05 / 11)  # The looks share the risk.
    measured = measure_regression(found, "s")
    assert (measured.status, measured.evidence.cells[0].repeats) == (status, 5)
    assert len(runs(lab)) == 12


def test_the_sides_take_turns_and_drift_cancels(lab, grid):
    measured = measure_regression(
        grid(**against("10 + 5 * n", f"(10 + 5 * n) * {WOBBLE}", max_cv_pct=99)), "s"
    )
    assert measured.evidence.cells[0].upper_pct < 5
    firsts, seconds = runs(lab)[2::2], runs(lab)[3::2]
    assert all(map(str.__ne__, firsts, seconds))
    assert firsts.count("old") in (2, 3)


def test_noise_gets_more_repeats_and_is_inconclusive_only_when_they_end(grid):
    settings = against("10 + n / 999", "10 + sin(2 * n)", warmup=0)
    (change,) = measure_regression(grid(**settings), "s").evidence.cells
    assert (change.status, [look.repeats for look in change.looks]) == ("pass", [5, 7, 10])
    measured = measure_regression(grid(**settings, max_repeats=3), "s")
    assert (measured.status, "The budget ended" in said(measured)) == ("inconclusive", True)


def test_a_slowdown_within_the_unseen_limit_is_not_passed_early(grid):
    (change,) = measure_regression(
        grid(**against("10 + n / 999", "10.9 + 0.4 * sin(2 * n)")), "s"
    ).evidence.cells
    assert (change.looks[0].upper_pct < 20, change.status) == (True, "fail")
    assert change.lower_pct > 5


def test_an_estimate_over_the_limit_does_not_pass_when_the_budget_ends(grid):
    settings = against("10 + n / 999", "10.7 + 0.5 * sin(2 * n)", max_repeats=4, warmup=0)
    measured = measure_regression(grid(**settings), "s")
    (change,) = measured.evidence.cells
    assert change.lower_pct < 5 < change.regression_pct < change.upper_pct < 20
    assert (measured.status, "rule out one of 5%" in said(measured)) == ("inconclusive", True)


def test_the_seconds_end_it_but_never_before_the_fewest_repeats(grid):
    slow = "sleep 0.7; " + prints("n % 2 ? 1 + n / 99 : 9 + n / 99")
    found = grid(command=slow, budget_s=2, min_repeats=3, max_cv_pct=60, warmup=0)
    assert found.cells[0].valid_repeats == 3


@pytest.mark.parametrize(
    ("ms", "settings", "status", "repeats"),
    [
        (f"100 * {WOBBLE}", {}, "pass", 2),
        ("n == 1 ? 89 : n == 2 ? 111 : 100", {}, "pass", 3),
        ("n % 2 ? 50 + n / 99 : 150 + n / 99", {}, "fail", 2),
        ("100 + 3 * sin(2 * n)", {"confidence": 0.95}, "pass", 7),
    ],
)
def test_repeats_are_added_until_the_cv_is_decided(grid, ms, settings, status, repeats):
    measured = measure_cv(grid(command=prints(ms), **settings))
    assert (measured.status, measured.evidence.cells[0].repeats) == (status, repeats)


def test_only_the_undecided_cells_run_again(grid):
    command = prints("b == 8 && n < 3 ? 67 + 22 * n : 100 + n / 99", fields="-v b={batch}")
    found = grid(command=command, grid={"batch": [4, 8]})
    repeats = {cell.name: cell.valid_repeats for cell in found.cells}
    assert repeats == {"batch=4 op=a": 2, "batch=8 op=a": 3}


def test_a_command_gets_the_users_environment_and_not_the_gates(lab, monkeypatch):
    users = os.environ | {"OMP_NUM_THREADS": "8"}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    settings = Settings(command=prints("t", fields='-v t="$OMP_NUM_THREADS"'))
    assert open_grid(Lab(lab, environment=users), settings).cells[0].values("ms") == [8, 8]


def test_a_command_without_output_is_timed(grid):
    (cell,) = grid(command=["sleep", "0.02"], max_repeats=2).cells
    assert min(cell.values("seconds")) >= 0.02


@pytest.mark.parametrize(
    "figures", ["BenchmarkSum-2 \t 28316\t 818.7 ns/op", "Benchmark    Time     CPU   Iterations"]
)
def test_a_tool_that_loops_for_a_set_time_is_not_judged_by_the_clock(grid, figures):
    measured = check_complete(grid(command=["echo", figures]))
    assert (codes(measured), "to {output}" in said(measured)) == (["command_failed"], True)


def test_a_command_that_fails_costs_its_own_cell(grid):
    command = "[ {batch}{repeat} != 82 ] || { echo no memory; exit 1; }; " + prints(WOBBLE)
    found = grid(command=command, grid={"batch": [4, 8]})
    for measured in (check_complete(found), measure_cv(found)):
        assert (measured.status, places(measured)) == ("fail", [("command_failed", "batch=8")])
        assert measured.sound == 1
    assert "In repeat 2" in said(measured)
    assert said(measured).endswith("Its output ends: no memory")


@pytest.mark.parametrize(
    ("settings", "where"),
    [
        ({"command": "false {output}"}, "all"),
        ({"baseline_command": "true {output}"}, "all in the baseline"),
        ({"build": "false"}, "all"),
    ],
)
def test_either_side_or_the_build_may_fail(grid, settings, where):
    measured = measure_regression(grid(**against(WOBBLE, WOBBLE) | settings), "s")
    assert (measured.status, places(measured)) == ("fail", [("command_failed", where)])


def test_a_cached_result_is_no_repeat_and_an_exact_count_is(grid):
    assert "duplicate_file" in codes(check_complete(grid(command=prints("10.413719"))))
    assert check_complete(grid(command=prints("1024"))).status == "pass"


def test_results_that_cannot_be_read_cost_one_repeat(lab, grid):
    with pytest.raises(InputError, match="holds no results"):
        grid(command="echo new >> log; echo hello > {output}")
    assert len(runs(lab)) == 2


def test_a_tools_format_is_recognised_in_the_output(grid):
    result = json.dumps({"results": [{"command": "x", "times": [1, "1.0{repeat}"]}]})
    found = grid(command=["sh", "-c", 'echo "$1" > "$2"', "sh", result, "{output}"])
    assert (found.settings.format, found.cells[0].values("times")) == ("hyperfine", [1.005, 1.01])


@pytest.mark.slow
def test_a_run_starts_the_commands_once_and_keeps_their_results(lab, run_gates, tmp_path):
    log = tmp_path / "log"
    subject = {"command": prints(f"10 * {WOBBLE}").replace("log", str(log))}
    first = run_gates({"repeats": {"s": subject}})
    assert (first.exit_code, len(log.read_text().split())) == (0, 3)
    with zipfile.ZipFile(first.artifact("repeats.cv[s]", "runs")) as archive:
        assert archive.read("new/run2.csv").startswith(b"op,ms")
    assert [path.name for path in lab.iterdir()] == ["labgates.yaml"]


def test_a_stored_baseline_is_run_against_and_names_its_machine(grid, write):
    evidence = to_plain(measure_cv(grid(command=prints(f"10 * {WOBBLE}"), warmup=0)).evidence)
    result = {"id": "repeats.cv[s]", "status": "pass", "evidence": evidence}
    write("old.json", report := {"schema": "labgates.report.v1", "results": [result]})
    found = grid(command=prints(f"13 * {WOBBLE}"), baseline="old.json", warmup=0)
    assert codes(measure_regression(found, "s")) == ["regressed"]

    evidence["same_values"]["cpu"]["op=a"] = "a slower one"
    write("old.json", report)
    settings = {"command": prints("9 + n / 99"), "baseline": "old.json", "warmup": 0}
    assert places(measure_regression(grid(**settings), "s")) == [("baseline_differs", "op=a (cpu)")]
    assert measure_regression(grid(**settings, may_differ=["cpu"]), "s").status == "pass"


def test_every_result_that_a_command_writes_is_judged(grid):
    steady, shaky = prints(WOBBLE), prints("n % 2 ? 50 + n / 99 : 150 + n / 99")
    found = grid(command=f"{steady}-a.csv; {shaky}-b.csv; echo done > {{output}}.log")
    assert places(measure_cv(found)) == [("cv_exceeded", "output=result-b.csv op=a (ms)")]


def commit(lab):
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        git(lab, *words)


def test_each_side_runs_its_own_program_from_the_path(lab, compare, write, monkeypatch):
    (lab / write("bin/bench", "#!/bin/sh\necho ms; echo 10.0$1")).chmod(0o755)
    commit(lab)
    write("bin/bench", "#!/bin/sh\necho ms; echo 20.0$1")
    monkeypatch.setenv("PATH", f"{lab / 'bin'}{os.pathsep}{os.environ['PATH']}")
    code, output = compare("--base=HEAD", "--max-repeats=3", "bench {repeat} > {output}")
    assert (code, "[regressed]" in output) == (1, True)


@pytest.mark.parametrize(("ms", "code", "install"), [(10.1, 0, "path"), (13, 1, "finder")])
def test_each_side_builds_and_imports_its_own_tree(
    lab, compare, write, monkeypatch, ms, code, install
):
    """An editable install puts its folder on the path, or its modules in a finder's mapping."""
    script = "import sys, speed; print('ms', speed.MS + int(sys.argv[1]) / 97, sep='\\n')"
    write("bench/run.py", script)
    write("lib/speed.py", "MS = 10")
    write(".gitignore", "built")
    commit(lab)
    write("lib/speed.py", f"MS = {ms}")
    if install == "path":
        monkeypatch.syspath_prepend(lab / "lib")
    else:
        finder = types.SimpleNamespace(MAPPING={"speed": str(lab / "lib/speed")})
        monkeypatch.setitem(sys.modules, "__editable___speed_1_0_finder", finder)
    command = f"test -e built && {sys.executable} -S bench/run.py {{repeat}} > {{output}}"
    assert compare("--base=HEAD", "--build=touch built", "--max-repeats=3", command)[0] == code
    assert git(lab, "status", "--short", "--ignored").split() == [
        "M",
        "lib/speed.py",
        "!!",
        "built",
    ]
    assert len(git(lab, "worktree", "list").splitlines()) == 1
    exit_code, output = compare("--base=absent", command)
    assert (exit_code, "cannot be checked out" in output) == (4, True)


@pytest.mark.parametrize("words", [["a"], ["--run", "a"], ["--base=main", "a", "b"]])
def test_the_number_of_sides_is_checked(compare, words):
    assert compare(*words)[0] == 4
