import json
import random

import pytest

from pytest_labgates import InputError, Lab
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.reports import Settings, check_schema, open_reports

SCHEMA = {"type": "object", "required": ["ms"], "properties": {"ms": {"maximum": 10}}}
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
ID = "reports.schema[runs]"


@pytest.fixture
def judge(lab):
    def judge(*texts, schema=SCHEMA):
        (lab / "schema.json").write_text(schema if isinstance(schema, str) else json.dumps(schema))
        for number, text in enumerate(texts):
            (lab / f"{number}.json").write_text(text)
        return check_schema(open_reports(Lab(lab), Settings(files="*.json", schema="schema.json")))

    return judge


def waiver(**narrowing):
    return Waiver(ID, "known", "2999-01-01", **narrowing)


def test_valid_files_pass_and_are_listed_as_inputs(lab, judge, run_gates):
    assert judge('{"ms": 10}', '\ufeff{"ms": 2}\r\n').evidence.files_valid == 2
    run = run_gates({"reports": {"runs": {"files": "*.json", "schema": "schema.json"}}})
    assert (run.exit_code, run[ID]["status"]) == (0, "pass")
    assert {i["path"] for i in run[ID]["inputs"]} == {"schema.json", "0.json", "1.json"}


@pytest.mark.parametrize(
    ("text", "code", "where"),
    [
        ('{"ms": 11}', "schema_violation", "1.json $.ms"),
        ("{}", "schema_violation", "1.json $"),
        ('{"ms": NaN}', "non_finite", "1.json $.ms"),
        ('{\n"ms": ', "invalid_json", "1.json:2"),
        ('{"ms": 11, "ms": 1}', "invalid_json", "1.json"),
    ],
)
def test_a_bad_file_fails_and_is_located(judge, text, code, where):
    seen = judge('{"ms": 1}', text)
    assert (seen.status, [(f.code, f.where) for f in seen.findings]) == ("fail", [(code, where)])


def test_the_schema_is_not_one_of_the_files(judge):
    with pytest.raises(InputError, match="matches no file"):
        judge(schema={"type": "object"})


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({}, "has no rule"),
        (True, "has no rule"),
        ({"title": "no rule"}, "has no rule"),
        ({"type": "thing"}, "is not a JSON Schema"),
        ({"$ref": "other.json"}, "never fetched"),
        ('{"required": ["a"], "required": ["ms"]}', "'required' twice"),
        ({"type": "object", "requried": ["a"]}, "Did you mean 'required'"),
        ({"properties": {"ms": {"type": "number", "max": 0}}}, "Did you mean 'maximum'"),
        ({"anyOf": [{"type": "object", "min_properties": 2}]}, "Did you mean 'minProperties'"),
        ({"properties": {"ms": {"type": "number", "le": 0}}}, "Did you mean 'maximum'"),
        ({"type": ["array", "null"], "minLength": 1}, "'minLength' beside the type"),
        ({"type": "array", "required": ["ms"]}, "'required' beside the type"),
        ({"type": "object", "then": {"required": ["a"]}}, "with no 'if'"),
        ({"type": "string", "format": "datetime"}, "Did you mean 'date-time'"),
        ({"type": "object", "ms": {"maximum": 0}}, "Move it into 'properties'"),
        ({"properties": {"ms": {"choices": [2]}}}, "Did you mean 'enum'"),
        ({"properties": {"ms": True, "additionalProperties": False}}, "one level up"),
        ({"properties": {"absent": {"$ref": "#/$defs/a"}}}, "which it does not hold"),
        (DRAFT_7 | {"$ref": "#/$defs/a", "$defs": {"a": {"max": 0}}}, "Did you mean 'maximum'"),
        ({"$ref": "#/Run", "Run": {"type": "thing"}}, "is not a JSON Schema"),
        ({"type": "object", "dependencies": {"ms": ["a"]}}, "its draft ignores"),
        (DRAFT_7 | {"type": "object", "unevaluatedProperties": False}, "its draft ignores"),
        (DRAFT_7 | {"type": "object", "dependentRequired": {"ms": ["a"]}}, "its draft ignores"),
    ],
)
def test_a_schema_that_cannot_judge_is_an_error(judge, schema, message):
    with pytest.raises(InputError, match=f"^schema.json: .*{message}"):
        judge('{"ms": 1}', schema=schema)


@pytest.mark.parametrize(
    "schema",
    [
        SCHEMA | {"title": "t", "version": 2, "unit": "ms", "x-ui": {"type": "table"}},
        SCHEMA | {"default": {"type": "a"}, "$defs": {"type": {"type": "string"}}},
        {"properties": {"ms": {"type": ["integer", "null"], "minimum": 0, "format": "int64"}}},
        {"properties": {"ms": {"$ref": "#/Time"}}, "Time": {"type": "number"}},
        {"properties": {"min": {"type": "string"}, "requried": True}, "required": ["ms"]},
        DRAFT_4 | {"properties": {"ms": {"maximum": 2, "exclusiveMaximum": True}}},
        DRAFT_7 | {"$ref": "#/definitions/a", "definitions": {"a": SCHEMA}},
    ],
)
def test_notes_and_older_drafts_are_no_mistakes(judge, schema):
    assert judge('{"ms": 1}', schema=schema).status == "pass"


@pytest.mark.parametrize(
    "schema",
    [{"items": [{"maximum": 1}]}, {"items": {"maximum": 2, "exclusiveMaximum": True}}],
)
def test_a_schema_that_names_no_draft_is_read_in_one_that_fits(judge, schema):
    assert [finding.where for finding in judge("[1]", "[2]", schema=schema).findings] == [
        "1.json $[0]"
    ]


def test_a_schema_may_be_yaml(lab):
    (lab / "schema.yml").write_text("properties:\n  lr: {maximum: 1e-3}\n")
    (lab / "run.json").write_text('{"lr": 0.01}')
    seen = check_schema(open_reports(Lab(lab), Settings(files="*.json", schema="schema.yml")))
    assert [(f.code, f.where) for f in seen.findings] == [("schema_violation", "run.json $.lr")]


def test_a_rule_beside_a_reference_applies_in_an_older_draft_too(judge):
    schema = DRAFT_7 | {"$ref": "#/definitions/a", "required": ["a"], "definitions": {"a": SCHEMA}}
    assert judge('{"ms": 1}', schema=schema).status == "fail"


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        ({"required": ["ms"]}, "null"),
        ({"required": ["ms"]}, '[{"error": "out of memory"}]'),
        ({"properties": {"ms": {"maximum": 10}}}, '{"millis": 11}'),
        ({"properties": {"ms": {"maximum": 10}}}, '{"ms": "11"}'),
    ],
)
def test_a_file_to_which_no_rule_applies_proves_nothing(judge, schema, text):
    seen = judge('{"ms": 1}', text, schema=schema)
    assert [(f.code, f.where) for f in seen.findings] == [("no_rule_applies", "1.json")]
    assert (seen.status, seen.sound) == ("inconclusive", 1)


@pytest.mark.parametrize(
    ("kind", "value", "status"),
    [
        ("date-time", "2030-01-31T10:00:00.123456789Z", "pass"),
        ("date-time", "2030-01-31 10:00:00", "pass"),
        ("date-time", "2030-01-32T10:00:00Z", "fail"),
        ("date-time", "2030-01-31", "fail"),
        ("date", "31/01/2030", "fail"),
        ("uuid", "None", "fail"),
        ("time", "10:00:00.5z", "pass"),
        ("time", "25:00:00", "fail"),
        ("duration", "P1DT0.5S", "pass"),
        ("duration", "1:30:00", "fail"),
        ("uri", "s3://bucket/run-1", "pass"),
        ("uri", "None", "fail"),
    ],
)
def test_formats_are_checked(judge, kind, value, status):
    assert judge(json.dumps(value), schema={"format": kind}).status == status


def test_a_file_too_deep_to_check_is_named(judge):
    with pytest.raises(InputError, match=r"^0\.json: nests too deeply"):
        judge("[" * 400 + "]" * 400, schema={"type": "array", "items": {"$ref": "#"}})


def test_a_multiple_is_one_of_the_decimals_that_were_written(judge):
    seen = judge("0.07", "19.99", "3", "0.075", "NaN", schema={"multipleOf": 0.01})
    faults = [(finding.code, finding.group) for finding in seen.findings]
    assert faults == [("schema_violation", "3.json"), ("non_finite", "4.json")]


@pytest.mark.parametrize("name", schemas.names())
def test_a_shipped_schema_is_found_by_name(lab, name):
    (lab / "report.json").write_text('{"schema": "other"}')
    seen = check_schema(open_reports(Lab(lab), Settings(files="*.json", schema=name)))
    assert {finding.code for finding in seen.findings} == {"schema_violation"}


@pytest.mark.parametrize("seed", range(8))
def test_of_two_faults_a_waiver_for_one_leaves_the_result_red(judge, seed):
    chance = random.Random(seed)
    texts = ['{"ms": 1}'] * 6
    for number in chance.sample(range(6), 2):
        texts[number] = chance.choice(['{"ms": 11}', "{}", '{"ms": NaN}', "{"])
    seen = judge(*texts)
    first, second = (waiver(where=finding.where) for finding in seen.findings)
    statuses = [decide(seen, each).status for each in ([first], [second], [first, second])]
    assert statuses == ["fail", "fail", "waived"]


def test_a_waiver_that_leaves_no_json_proves_nothing(judge):
    verdict = decide(judge("{"), [waiver(code="invalid_json")])
    assert (verdict.status, verdict.standing[0].code) == ("inconclusive", "nothing_left")
