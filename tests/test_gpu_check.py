"""What `make gpu-check` concludes, from reports in which the card is pretended."""

import pytest

from pytest_labgates.core.results import Status
from pytest_labgates.output.report import Report, Result
from tools import gpu_check

ENVIRONMENT = {"versions": {"torch": "2.4"}, "device": "cuda (Pretended)", "cpu": "x"}


def report(status):
    twin = Result("atomics.bound_cuda[a]", "atomics.bound_cuda", "a", Status(status), "measured")
    return Report(ENVIRONMENT, [twin.id], [twin], finished=True)


@pytest.mark.parametrize(
    ("sound", "broken", "green"),
    [
        ("pass", "fail", True),
        ("fail", "fail", False),
        ("pass", "pass", False),
        ("pass", "error", False),
        ("pass", "skipped", False),
    ],
)
def test_the_card_must_pass_one_demo_and_catch_the_faults_of_the_other(sound, broken, green):
    problems = gpu_check.demo_problems(report(sound), report(broken), ["atomics.bound[a]"])
    assert (list(problems) == []) == green


def test_the_table_names_the_card_and_each_result():
    lines = list(gpu_check.for_the_docs(report("pass"), report("fail")))
    assert "cuda (Pretended)" in lines[0]
    assert lines[-1] == "| broken | `atomics.bound_cuda[a]` | fail | 0.0 | measured |"


@pytest.mark.slow
def test_without_a_card_it_is_red(monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (gpu_check.main(), "sees no GPU" in capsys.readouterr().out) == (1, True)
