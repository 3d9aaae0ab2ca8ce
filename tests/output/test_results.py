"""From a measurement to the result that a report shows."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pytest_labgates import Finding, Measurement
from pytest_labgates.core.findings import FindingTable
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.output.results import result_of


def waiver(**narrowing):
    return Waiver("reports.own[a]", "known", "2999-01-01", **narrowing)


def result(findings, *waivers, **more):
    return result_of("reports.own", "a", Measurement("seen", {}, findings), waivers=waivers, **more)


def test_what_keeps_a_result_red_comes_first_and_the_worst_of_it_before_the_rest():
    findings = [
        Finding("known", "a", "Odd."),
        Finding.warning("remark", "b", "Look."),
        Finding.inconclusive("thin", "c", "Add more."),
        Finding("broken", "d", "Mend."),
    ]
    shown = result(findings, waiver(code="known")).findings
    assert [entry.code for entry in shown] == ["broken", "thin", "remark", "known"]


def test_the_faults_of_a_group_are_one_entry_and_the_artifact_has_each(tmp_path):
    findings = FindingTable()
    for shard in range(150):
        clips = pa.array([f"{shard}.tar {clip}.wav" for clip in range(500)])
        findings.add("corrupt", clips, "It is cut.", group=f"{shard}.tar")
    shown = result(findings, waiver(where="0.tar 0.wav"), folder=tmp_path)
    assert (shown.findings[0].where, len(shown.findings)) == ("0.tar", 100)
    assert shown.findings[0].message == "1.wav: It is cut. Also 2.wav, 3.wav, 4.wav and 495 more."
    assert shown.omitted == {"findings": 50 * 500 + 1}
    saved = pq.read_table(tmp_path / shown.artifacts["findings"])
    assert (len(saved), saved["where"][-1].as_py()) == (75_000, "149.tar 499.wav")


def test_the_summary_says_what_the_waivers_did(tmp_path):
    findings = [Finding("bad", f"row {number}", "Mend.") for number in range(5)]
    assert "2 of 5 faults waived" in result(findings, waiver(at_most=2)).summary
    each = [waiver(where=f"row {number}") for number in range(6)]
    shown = result(findings, *each, folder=tmp_path)
    assert shown.summary.startswith("seen; the waiver for row 5 covers nothing")
    assert (shown.summary.endswith("3 more waivers"), "waivers" in shown.artifacts) == (True, True)


@pytest.mark.parametrize("evidence", [{}, {"files_checked": 0}])
def test_a_built_in_gate_cannot_pass_without_its_evidence(evidence):
    with pytest.raises(ValueError, match="breaks its schema"):
        result_of("reports.schema", "a", Measurement("seen", evidence))
