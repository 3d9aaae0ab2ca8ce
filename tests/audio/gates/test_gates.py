"""The gates as pytest runs them: the demo, waivers, pictures and the manual's codes."""

import re
from pathlib import Path

import pytest

from pytest_labgates.audio import FAMILY, codes
from pytest_labgates.demo.audio import build
from tests.audio.corpora import clip, pack, write_rows

GOOD = clip("wav", 0.1)


@pytest.mark.parametrize("broken", [False, True])
def test_the_demo_fails_exactly_where_a_fault_is_planted(lab, run_gates, broken):
    section = build(lab, broken)
    run = run_gates({"audio": dict(section.subjects)}, "--lab-workers=1")
    red = {name: run.codes(name) for name, status in run.statuses.items() if status != "pass"}
    assert red == {name: {code} for name, code in section.planted.items()}
    assert (run.exit_code, len(red), "Traceback" in run.output) == (broken, 6 * broken, False)
    charts = list(FAMILY.charts("audio.decode", run["audio.decode[speech]"]["evidence"]))
    titles = [chart.title for chart in charts]
    assert titles == ([] if broken else ["Clips decoded by language"])


def test_waiving_one_shard_hides_no_other(lab, run_gates):
    one, other = (pack(lab / name, [GOOD, GOOD[:-2]]) for name in ("one.tar", "other.tar"))
    subjects = {
        "one": write_rows(lab, one, "one.parquet") | {"scan": "none"},
        "both": write_rows(lab, one + other) | {"scan": "none"},
    }
    waiver = {"code": "truncated", "where": "one.tar", "reason": "known", "expires": "2999-01-01"}
    waivers = [waiver | {"result": f"audio.decode[{name}]"} for name in subjects]
    run = run_gates({"audio": subjects, "waivers": waivers}, "-k", "not audio.manifest")
    assert run.statuses == {"audio.decode[one]": "waived", "audio.decode[both]": "fail"}


def test_long_lists_are_capped_with_the_worst_kept(lab, check):
    rows = pack(lab / "shard.tar", [GOOD] * 119 + [GOOD[:-2]])
    rows = [row | {"language": f"l{index:03}"} for index, row in enumerate(rows)]
    found = check("headers", **write_rows(lab, rows))
    assert len(found.evidence.per_language) == 100
    assert found.evidence.per_language["l119"] == {"ok": 0, "fail": 1}
    assert found.summary == "119 of 120 clips have sound headers (99.1666%), limit 99.99%"


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[3] / "docs/audio.md").read_text()
    assert set(codes.REMEDIES) <= set(re.findall(r"`(\w+)`", manual))
