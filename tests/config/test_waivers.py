from datetime import date

import pytest

from pytest_labgates.config.ruling import rule
from pytest_labgates.config.waivers import Waiver
from pytest_labgates.core.results import Finding, Measurement, Status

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
