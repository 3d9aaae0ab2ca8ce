import json
import random
from datetime import date

import pytest
from pytest_labgates.config.ruling import rule

from pytest_labgates import Lab
from pytest_labgates.config import Waiver
from pytest_labgates.reports import Settings, check_schema, open_reports

SCHEMA = {"type": "object", "required": ["ms"], "properties": {"ms": {"maximum": 10}}}
SUBJECT = {"reports": {"runs": {"files": "runs/*.json", "schema": "schema.json"}}}
ID = "reports.schema[runs]"


@pytest.fixture
def judge(lab, run_gates):
    def judge(*texts, schema=SCHEMA):
        (lab / "schema.json").write_text(json.dumps(schema))
        (lab / "runs").mkdir()
        for number, text in enumerate(texts):
            (lab / "runs" / f"{number}.json").write_text(text)
        return run_gates(SUBJECT)

    return judge


def test_valid_files_pass_and_are_listed_as_inputs(judge):
    run = judge('{"ms": 10}', '\ufeff{"ms": 2}\r\n')
    assert (run.exit_code, run[ID]["status"]) == (0, "pass")
    assert [i["path"] for i in run[ID]["inputs"]] == ["schema.json", "runs/0.json", "runs/1.json"]


@pytest.mark.parametrize(
    ("text", "code", "where"),
    [
        ('{"ms": 11}', "schema_violation", "runs/1.json $.ms"),
        ("{}", "schema_violation", "runs/1.json $"),
        ('{"ms": NaN}', "non_finite", "runs/1.json $.ms"),
        ('{\n"ms": ', "invalid_json", "runs/1.json:2"),
    ],
)
def test_a_bad_file_fails_and_is_located(judge, text, code, where):
    run = judge('{"ms": 1}', text)
    assert (run.exit_code, run[ID]["status"]) == (1, "fail")
    assert [(f["code"], f["where"]) for f in run[ID]["findings"]] == [(code, where)]
    assert "Traceback" not in run.output


def test_no_matching_file_is_an_error(judge):
    run = judge()
    assert (run[ID]["status"], run.codes(ID)) == ("error", {"no_match"})


@pytest.mark.parametrize(
    "schema", [{}, True, {"title": "no rule"}, {"type": "thing"}, {"$ref": "other.json"}]
)
def test_a_schema_that_cannot_judge_is_an_error(judge, schema):
    run = judge('{"ms": 1}', schema=schema)
    assert (run[ID]["status"], run.codes(ID)) == ("error", {"bad_schema"})


def test_a_shipped_schema_is_found_by_name(lab, run_gates):
    (lab / "report.json").write_text('{"schema": "other"}')
    run = run_gates({"reports": {"runs": {"files": "*.json", "schema": "labgates.report.v1"}}})
    assert "report.json $.schema" in {finding["where"] for finding in run[ID]["findings"]}


@pytest.mark.parametrize("seed", range(8))
def test_of_two_faults_a_waiver_for_one_leaves_the_result_red(lab, seed):
    chance = random.Random(seed)
    texts = dict.fromkeys(range(6), '{"ms": 1}')
    for number in chance.sample(range(6), 2):
        texts[number] = chance.choice(['{"ms": 11}', "{}", '{"ms": NaN}', "{"])
    for number, text in texts.items():
        (lab / f"run{number}.json").write_text(text)
    (lab / "schema.json").write_text(json.dumps(SCHEMA))
    seen = check_schema(open_reports(Lab(lab), Settings(files="run*.json", schema="schema.json")))
    first, second = (Waiver(ID, "known", "2999-01-01", where=f.where) for f in seen.findings)
    statuses = [
        rule(seen, each, date.today()).status for each in ([first], [second], [first, second])
    ]
    assert statuses == ["fail", "fail", "waived"]


def test_a_waiver_that_leaves_no_json_proves_nothing(lab):
    (lab / "run.json").write_text("{")
    (lab / "schema.json").write_text(json.dumps(SCHEMA))
    seen = check_schema(open_reports(Lab(lab), Settings(files="run.json", schema="schema.json")))
    ruling = rule(seen, [Waiver(ID, "known", "2999-01-01", code="invalid_json")], date.today())
    assert (ruling.status, ruling.findings[0].code) == ("inconclusive", "nothing_left")
