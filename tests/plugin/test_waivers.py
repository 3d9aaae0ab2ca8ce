"""Waivers beside a gate's own assertions, and what a gate may return."""

import textwrap

import pytest

KNOWN = 'Measurement("seen", {"rows": 3}, [Finding("known", "a.json", "It is odd.")])'
ID = "reports.mine[a]"


@pytest.fixture
def run_own(lab, run_gates):
    (lab / "a.json").write_text('{"loss": 1}')
    (lab / "schema.json").write_text('{"required": ["loss"]}')

    def run(body, waived=True, **narrowing):
        head = "import pytest\nfrom pytest_labgates import Finding, Measurement\n"
        gate = '@pytest.mark.gate("reports.mine")\ndef test_mine(record):\n'
        (lab / "own.py").write_text(head + gate + textwrap.indent(body, "    "))
        waiver = {"result": ID, "reason": "known", "expires": "2999-01-01"}
        waiver |= narrowing or {"code": "known"}
        subjects = {"a": {"files": "a.json", "schema": "schema.json"}}
        waivers = [waiver] if waived else []
        return run_gates({"reports": subjects, "gates": ["own.py"], "waivers": waivers})

    return run


def test_an_assertion_after_a_waived_finding_is_reported_with_its_text(run_own):
    result = run_own(f"record({KNOWN})\nassert 1 == 2")[ID]
    assert result["status"] == "waived"
    (reported,) = [finding for finding in result["findings"] if finding["code"] == "assertion"]
    assert "1 == 2" in reported["message"]


@pytest.mark.parametrize(
    ("narrowing", "status"),
    [({"where": "a*"}, "fail"), ({"at_most": 1}, "fail"), ({"code": "assertion"}, "waived")],
)
def test_only_a_waiver_that_means_an_assertion_covers_it(run_own, narrowing, status):
    assert run_own(f"assert 1 == 2\nreturn {KNOWN}", **narrowing)[ID]["status"] == status


@pytest.mark.parametrize(
    ("body", "waived", "status", "code"),
    [
        (f"assert 1 == 2\nreturn {KNOWN}", True, "fail", "assertion"),
        (f"return {KNOWN}", True, "waived", "known"),
        (f"return {KNOWN}", False, "fail", "known"),
        (f"record({KNOWN})\n1 / 0", True, "error", "crash"),
        ("return False", False, "error", "bad_return"),
        ("return True", False, "error", "bad_return"),
    ],
)
def test_a_returned_measurement_is_recorded_and_anything_else_is_an_error(
    run_own, body, waived, status, code
):
    run = run_own(body, waived)
    assert (run[ID]["status"], code in run.codes(ID)) == (status, True)


def test_a_red_result_lists_the_worst_first_and_its_waivers_last(run_own):
    findings = [
        'Finding("known", "a", "Odd.")',
        'Finding.inconclusive("thin", "b", "Add more.")',
        'Finding("broken", "c", "Mend.")',
    ]
    result = run_own(f'return Measurement("seen", {{}}, [{", ".join(findings)}])')[ID]
    codes = [finding["code"] for finding in result["findings"]]
    assert codes == ["broken", "thin", "known", "waived"]


def test_a_built_in_invariant_is_held_on_what_a_waiver_leaves(lab, tmp_path, run_gates):
    """The gate here is a copy of the built-in one, tightened to want three valid files."""
    for name, text in {"1": "{}", "2": '{"loss": 1}', "3": "{"}.items():
        (lab / f"run{name}.json").write_text(text)
    (lab / "schema.json").write_text('{"required": ["loss"]}')
    (tmp_path / "test_tightened.py").write_text(
        "import pytest\nfrom pytest_labgates.reports import check_schema\n"
        "@pytest.mark.gate('reports.schema')\ndef test_tight(json_reports, record):\n"
        "    assert record(check_schema(json_reports)).files_valid >= 3\n"
    )
    waiver = {"result": "reports.schema[a]", "reason": "known", "expires": "2999-01-01"}
    config = {
        "reports": {"a": {"files": "run*.json", "schema": "schema.json"}},
        "waivers": [waiver | {"where": "run1.json"}, waiver | {"where": "run3.json"}],
    }
    assert run_gates(config).statuses == {"reports.schema[a]": "waived"}
    run = run_gates(config, str(tmp_path / "test_tightened.py"), "-k", "test_tight")
    assert run.statuses == {"reports.schema[a]": "fail"}
    assert "assertion" in run.codes("reports.schema[a]")
