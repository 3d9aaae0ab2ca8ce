"""`decide`: waivers, tolerated rows, and tables of findings."""

import fnmatch
import pickle
from datetime import date

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.core import spool
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.results import Finding, Status, status_of_bounds, worst
from pytest_labgates.core.verdict import Measurement, decide
from pytest_labgates.core.waivers import Waiver

TODAY = date(2030, 6, 1)
NOISY = Finding("unstable", "tp=4 batch=6", "Rerun.")
THIN = Finding.inconclusive("too_few", "runs[2]", "Add more.")
BROKEN = Finding("missing_file", "a.json", "Restore it.", Status.ERROR)
WHOLE = Finding.inconclusive("too_few", "a.tar", "Add more.", whole=True)


def waiver(expires="2030-06-01", **narrowing):
    return Waiver("repeats.cv[grid]", "known", expires, **narrowing)


def clips(numbers, **more):
    return [Finding("corrupt", f"a.tar {n}.wav", "Bad.", group="a.tar", **more) for n in numbers]


def decided(findings, *waivers, **more):
    return decide(Measurement("", {}, findings, **more), waivers, TODAY)


@pytest.mark.parametrize(
    ("findings", "waivers", "status"),
    [
        ([NOISY, THIN], [waiver()], "waived"),
        ([NOISY], [waiver("2030-05-31")], "fail"),
        ([NOISY], [waiver(code="unstable", where="tp=4 *")], "waived"),
        ([NOISY], [waiver(code="unstable", where="tp=4")], "fail"),
        ([NOISY], [waiver(where="batch=6")], "fail"),
        ([NOISY, THIN], [waiver(code="too_few")], "fail"),
        ([NOISY, THIN], [waiver(code="unstable")], "inconclusive"),
        ([NOISY, THIN], [waiver(where="tp*"), waiver(where="runs[2]")], "waived"),
        ([NOISY, BROKEN], [waiver()], "error"),
        ([BROKEN], [waiver(code="missing_file")], "error"),
        ([Finding.warning("ties", "x", "Look.")], [waiver()], "pass"),
        ([*clips([0]), WHOLE], [waiver(where="a.tar")], "inconclusive"),
        ([*clips([0]), WHOLE], [waiver(at_most=5)], "inconclusive"),
        ([*clips([0]), WHOLE], [waiver(where="a.tar"), waiver(code="too_few")], "waived"),
        (clips(range(30)), [waiver(at_most=29)], "fail"),
        (clips(range(30)), [waiver(at_most=29), waiver(where="* 7.wav")], "waived"),
        (clips([0], also=("m.json:1",)), [waiver(where="m.json:?")], "waived"),
        (clips([0], also=("m.json:1",)), [waiver(where="a.tar*m.json:1")], "fail"),
        ([Finding("bad", "é\udcff (1)\n+", "Bad.")], [waiver(where="?\udcff (1)\n+")], "waived"),
    ],
)
def test_a_waiver_hides_only_what_it_names(findings, waivers, status):
    assert decided(findings, *waivers).status == status


@pytest.mark.parametrize(
    ("waivers", "status"),
    [([], "fail"), ([waiver(where="a.tar")], "inconclusive"), ([waiver()], "waived")],
)
def test_a_subject_with_no_sound_part_proves_nothing(waivers, status):
    assert decided(clips([0]), *waivers, sound=0).status == status
    assert decided([], sound=0).status == "inconclusive"
    assert decided([], sound=1).status == "pass"


def test_bad_rows_are_tolerated_up_to_the_count_allowed():
    bad = clips(range(3), rows=2)
    assert [decided(bad, allowed=most).status for most in (5, 6)] == ["fail", "pass"]
    assert not decided(bad, allowed=6).standing
    assert decided(bad, waiver(where="* 0.wav"), allowed=4).status == "waived"
    assert decided(bad, waiver(where="* 0.wav"), allowed=6).status == "pass"
    assert decided([*bad, NOISY], allowed=6).standing == [NOISY]
    assert decided(clips([0], rows=1, status="error"), allowed=6).status == "error"


NAMES = st.text("ab.[", min_size=1, max_size=3)
FINDINGS = st.builds(
    Finding,
    code=st.sampled_from("xy"),
    where=NAMES,
    message=st.just("Mend it."),
    status=st.sampled_from(["pass", "inconclusive", "fail", "fail", "error"]),
    group=NAMES,
    whole=st.booleans(),
    rows=st.integers(0, 2),
)
WAIVERS = st.builds(
    waiver,
    expires=st.sampled_from(["2030-05-31", "2030-06-01", "2031-01-01"]),
    code=st.sampled_from([None, "x", "y"]),
    where=st.text("ab.[*?", min_size=1, max_size=3),
)


def covers(waiver, finding):
    glob = waiver.where.replace("[", "[[]")
    return (
        waiver.expires >= TODAY.isoformat()
        and finding.status in ("fail", "inconclusive")
        and waiver.code in (None, finding.code)
        and (not finding.whole or waiver.code is not None or waiver.where == "*")
        and any(fnmatch.fnmatchcase(name, glob) for name in (finding.where, finding.group))
    )


def untolerated(findings, allowed):
    if sum(finding.rows for finding in findings) > allowed:
        return findings
    return [finding for finding in findings if not finding.rows or finding.status == "error"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(FINDINGS, max_size=5), st.lists(WAIVERS, max_size=4), st.integers(0, 3))
def test_decide_agrees_with_the_rules_applied_to_one_fault_at_a_time(findings, waivers, allowed):
    red = untolerated(findings, allowed)
    left = [finding for finding in red if not any(covers(w, finding) for w in waivers)]
    standing = untolerated(left, allowed)
    status = worst(finding.status for finding in standing)
    verdict = decided(findings, *waivers, allowed=allowed)
    assert verdict.standing == standing
    assert verdict.status == ("waived" if len(left) < len(red) and not status.red else status)
    assert sum(use.covered for use in verdict.waivers) == len(verdict.waived)


def test_a_table_of_findings_is_whole_on_disk_and_in_a_copy(monkeypatch):
    monkeypatch.setattr(spool, "HELD_ROWS", 8)
    table = FindingTable([NOISY])
    for shard in "abc":
        lines = pa.array([f"m:{shard}{n}" if n else None for n in range(7)])
        where = pa.array([f"{shard} {n}" for n in range(7)])
        groups = pa.array([shard] * 6 + [None])
        table.add("corrupt", where, "Bad.", group=groups, also=[lines], rows=np.ones(7, int))
    copy = pickle.loads(pickle.dumps(table))
    del table
    assert (len(copy), copy.rows, copy[0]) == (22, 21, NOISY)
    assert copy[-2] == Finding("corrupt", "c 5", "Bad.", group="c", also=("m:c5",), rows=1)
    verdict = decided(copy, waiver(where="m:?3"), waiver(code="corrupt", at_most=17))
    assert [finding.where for finding in verdict.standing] == [NOISY.where, "c 6"]


def test_findings_that_can_be_read_once_stay_red():
    measurement = Measurement("", {}, (finding for finding in [NOISY]))
    assert [bool(measurement), bool(measurement)] == [False, False]
    with pytest.raises(TypeError, match="list of Finding"):
        Measurement("", {}, NOISY)
    with pytest.raises(TypeError, match="skipped"):
        Finding("bad", "a", "Bad.", "skipped")


@pytest.mark.parametrize(
    ("low", "high", "status"),
    [(0, 1, "pass"), (1, 2, "inconclusive"), (1.1, 2, "fail"), (np.nan, np.nan, "inconclusive")],
)
def test_bounds_decide_only_on_one_side_of_the_limit(low, high, status):
    assert status_of_bounds(low, high, at_most=1) == status
