"""vLLM's and SGLang's serving results, with the keys that those programs write."""

import pytest

from pytest_labgates.repeats import check_complete, measure_cv
from tests.repeats.support import codes, lines, places, said

VLLM = {"model_id": "m", "num_prompts": 100, "completed": 100, "output_throughput": 900.0}
SGLANG = {"backend": "sglang", "completed": 100, "output_throughput": 900.0}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"completed": 99, "failed": 1}, "completed 99 of 100"),
        ({"completed": 1}, "completed 1 of 100"),
        ({"completed": "40"}, "completed 40 of 100"),
        ({"completed": 0, "num_prompts": 0}, "completed no request"),
        ({"completed": None, "failed": 2}, "has 2 failed requests"),
        ({"errors": ["", "Timeout", ""]}, "completed 100 of 101"),
    ],
)
def test_a_run_that_lost_requests_is_no_measurement(one_cell, change, cause):
    found = one_cell(VLLM | {"ms": 10}, VLLM | {"ms": 10.1}, VLLM | {"ms": 10.2} | change)
    assert places(check_complete(found)) == [("failed_run", "runs/a-3.json")]
    assert cause in said(check_complete(found))
    assert measure_cv(found).status == "inconclusive"


@pytest.mark.parametrize(("completed", "status"), [(98, "pass"), (97, "fail")])
def test_a_stated_share_of_requests_may_be_lost(one_cell, completed, status):
    runs = VLLM | {"ms": 10}, VLLM | {"ms": 10.1, "completed": completed}
    assert check_complete(one_cell(*runs, max_failed_requests_pct=2)).status == status


def test_whole_runs_of_two_sizes_lost_nothing(one_cell):
    small = VLLM | {"ms": 10, "num_prompts": 50, "completed": 50, "errors": [""] * 50}
    assert check_complete(one_cell(small, VLLM | {"ms": 10.1})).status == "pass"


def test_other_results_may_have_a_field_called_failed(one_cell):
    runs = [{"ms": ms, "failed": 3, "completed": 1} for ms in (10, 10.1)]
    assert check_complete(one_cell(*runs)).status == "pass"


@pytest.mark.parametrize(
    ("name", "completed", "failed_lines"),
    [
        ("serving.jsonl", [100, 100, 100], []),
        ("serving.jsonl", [100, 1, 100], [2]),
        ("sglang_0105_100_1024_128.jsonl", [100, 100], []),
        ("sglang-oai_1231_100_sharegpt.jsonl", [1, 1], [1, 2]),
    ],
)
def test_sglang_is_held_to_its_file_name_or_its_other_repeats(
    grid, write, name, completed, failed_lines
):
    rows = [SGLANG | {"completed": n, "mean_ttft_ms": 50 + at} for at, n in enumerate(completed)]
    found = grid(files=write(name, lines(*rows)), cell_by=[], metrics=["mean_ttft_ms"])
    failed = [where for code, where in places(check_complete(found)) if code == "failed_run"]
    assert failed == [f"{name}:{line}" for line in failed_lines]


@pytest.mark.parametrize("metrics", [["ms"], {"ms": {"better": "lower"}}])
def test_a_slow_first_run_may_be_the_only_one_that_missed_the_cache(one_cell, metrics):
    measured = measure_cv(one_cell(*[VLLM | {"ms": ms} for ms in (90, 41, 40.5)], metrics=metrics))
    assert codes(measured) == ["cv_exceeded"]
    assert "prefix cache" in said(measured)
    assert "warm up" not in said(measured)
