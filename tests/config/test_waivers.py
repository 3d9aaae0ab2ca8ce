from datetime import date

import pytest

from pytest_labgates.config.ruling import rule
from pytest_labgates.config.waivers import Waiver
from pytest_labgates.core.faults import Places, grouped
from pytest_labgates.core.results import Finding, Measurement, Remainder, Status

TODAY = date(2030, 6, 1)
NOISY = Finding("unstable", "tp=4 batch=6", "Rerun.")
THIN = Finding.inconclusive("too_few", "runs[2]", "Add more.")
BROKEN = Finding("missing_file", "a.json", "Restore it.", Status.ERROR)


def waiver(expires="2030-06-01", **narrowing):
    return Waiver("repeats.cv[grid]", "known", expires, **narrowing)


@pytest.mark.parametrize(
    ("findings", "waivers", "status", "codes"),
    [
        ([NOISY, THIN], [waiver()], "waived", ["waived"]),
        ([NOISY], [waiver("2030-05-31")], "fail", ["waiver_expired"]),
        ([NOISY], [waiver(code="unstable", where="tp=4 *")], "waived", ["waived"]),
        ([NOISY], [waiver(code="unstable", where="tp=2 *")], "fail", ["waiver_unneeded"]),
        ([NOISY, THIN], [waiver(code="too_few")], "fail", ["waived"]),
        ([NOISY, THIN], [waiver(code="unstable")], "inconclusive", ["waived"]),
        ([NOISY, THIN], [waiver(where="tp*"), waiver(where="runs[2]")], "waived", ["waived"] * 2),
        ([NOISY, BROKEN], [waiver()], "error", ["waived"]),
        ([BROKEN], [waiver(code="missing_file")], "error", ["waiver_unneeded"]),
        ([Finding.warning("ties", "x", "Look.")], [waiver()], "pass", ["waiver_unneeded"]),
    ],
)
def test_a_waiver_hides_only_what_it_names(findings, waivers, status, codes):
    ruling = rule(Measurement("", {}, findings), waivers, TODAY)
    assert (ruling.status, [warning.code for warning in ruling.on_waivers]) == (status, codes)


def clips(shard, numbers, code="corrupt"):
    return [Finding(code, f"{shard} {n}.wav", "Bad.", group=shard) for n in numbers]


def ruled(findings, *waivers, remainder=None):
    return rule(Measurement("", "whole", findings, remainder=remainder), waivers, TODAY)


@pytest.mark.parametrize("faults", [2, 30])
@pytest.mark.parametrize(
    ("narrowing", "status"),
    [
        ({"where": "a.tar 0.wav"}, "fail"),
        ({"where": "a.tar"}, "waived"),
        ({"where": "*.wav"}, "waived"),
        ({"where": "a.tar", "at_most": 1}, "fail"),
        ({"where": "*.wav", "at_most": 1}, "fail"),
        ({"at_most": 30}, "waived"),
    ],
)
def test_a_waiver_acts_on_faults_however_they_are_grouped(faults, narrowing, status):
    findings = grouped(clips("a.tar", range(faults)))
    assert len(findings) == (1 if faults == 30 else 2)
    assert ruled(findings, waiver(**narrowing)).status == status


def test_each_fault_counts_once_and_the_result_says_how_many():
    findings = grouped(clips("a.tar", range(30)))
    overlapping = ruled(findings, waiver(where="* 1*.wav"), waiver(where="* 1?.wav"))
    assert overlapping.status == "fail"
    assert "for 11 faults" in overlapping.on_waivers[0].message
    limited = ruled(findings, waiver(where="a.tar", at_most=29))
    assert "for 29 of the 30 faults" in limited.on_waivers[0].message
    assert ruled(findings, waiver(at_most=29), waiver(where="* 7.wav")).status == "waived"


def test_places_are_spelled_out_only_for_a_waiver_that_needs_them():
    spelled = []
    places = Places(10**9, lambda: spelled.append(True) or [])
    finding = Finding("corrupt", "a.tar", "Bad.", places=places)
    assert ruled([finding], waiver(where="a.tar")).status == "waived"
    assert ruled([finding], waiver(code="other", where="x")).status == "fail"
    assert not spelled


TOO_FEW = Finding("too_few", "a.tar", "Add more.", Status.INCONCLUSIVE, conclusion=True)


@pytest.mark.parametrize(
    ("rest", "waivers", "status", "evidence"),
    [
        (Remainder("rest", 5), [waiver(where="a.tar")], "waived", "rest"),
        (Remainder("rest", 0), [waiver(where="a.tar")], "inconclusive", "rest"),
        (Remainder("rest", 0), [waiver(at_most=9)], "inconclusive", "rest"),
        (Remainder("rest", 0), [waiver()], "waived", "whole"),
        (Remainder("rest", 5, [TOO_FEW]), [waiver(where="a.tar")], "inconclusive", "rest"),
        (
            Remainder("rest", 5, [TOO_FEW]),
            [waiver(where="a.tar"), waiver(code="too_few")],
            "waived",
            "rest",
        ),
        (Remainder("rest", 5), [waiver(where="* 0.wav")], "fail", "rest"),
        (Remainder("rest", 5, tolerated=["corrupt"]), [waiver(where="* 0.wav")], "waived", "rest"),
        (Remainder("rest", 5), [waiver("2020-01-01", where="a.tar")], "fail", "whole"),
    ],
)
def test_what_is_left_must_pass_by_itself(rest, waivers, status, evidence):
    ruling = ruled([*clips("a.tar", range(2)), TOO_FEW], *waivers, remainder=lambda waived: rest)
    assert (ruling.status, ruling.evidence) == (status, evidence)


@pytest.mark.parametrize(
    ("keys", "status"), [({"fatal": True}, "fail"), ({"status": "error"}, "error")]
)
def test_a_fatal_fault_or_an_error_is_not_tolerated_in_what_is_left(keys, status):
    findings = [*clips("a.tar", [0]), Finding("corrupt", "b.tar", "Bad.", **keys)]
    rest = Remainder("rest", 5, tolerated=["corrupt"])
    assert ruled(findings, waiver(where="a.tar"), remainder=lambda waived: rest).status == status


def test_an_expired_waiver_covers_no_conclusion():
    assert ruled([TOO_FEW], waiver("2030-05-31", code="too_few")).status == "inconclusive"


def test_what_keeps_a_result_red_comes_first():
    first, second = clips("a.tar", range(2))
    assert ruled([first, second], waiver(where=first.where)).findings == [second, first]
