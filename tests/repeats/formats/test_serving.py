"""vLLM's and SGLang's serving results, with the keys that those programs write."""

import pytest

from pytest_labgates.repeats import check_complete, measure_cv, measure_regression
from tests.repeats.support import codes, lines, places, said

VLLM = {"model_id": "m", "num_prompts": 100, "completed": 100, "output_throughput": 900.0}
SGLANG = {"backend": "sglang", "completed": 100, "output_throughput": 900.0}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"completed": 99, "failed": 1}, "completed 99 of 100"),
        ({"completed": 1}, "completed 1 of 100"),
        ({"completed": "40"}, "completed 40 of 100"),
        ({"completed": 0}, "completed no request"),
        ({"completed": None, "failed": 2}, "has 2 failed requests"),
        ({"errors": ["", "Timeout", ""]}, "completed 100 of 101"),
        ({"output_lens": [5, 0, 5]}, "completed 100 of 101"),
        ({"median_ttft_ms": 0.0}, "has empty replies"),
        ({"total_output_tokens": 0}, "has empty replies"),
        ({"total_output_tokens": 900, "total_output_tokens_retokenized": 400}, "replies hold 400"),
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


def test_other_work_is_another_cell_and_other_prompts_are_not(one_cell):
    loads = [(8, 100), (8, 108), (64, 100), (64, 101), (64, 2000), (64, 2050)]
    runs = [
        VLLM | {"ms": 10, "max_concurrency": c, "total_input_tokens": 100 * n} for c, n in loads
    ]
    assert [cell.name for cell in one_cell(*runs).cells] == [
        "c=a max_concurrency=8",
        "c=a max_concurrency=64 input_tokens=100",
        "c=a max_concurrency=64 input_tokens=2000",
    ]
    assert len(one_cell(*runs, may_differ=["max_concurrency", "input_tokens"]).cells) == 1


def served(run, writer=VLLM, **changes):
    figures = {"output_throughput": 900 + run / 7, "mean_ttft_ms": 50 + run / 9, "mean_tpot_ms": 9}
    return writer | figures | {"max_concurrency": 8, "total_output_tokens": 12800} | changes


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, "PASS"),
        ({"total_output_tokens": 12700, "burstiness": 1}, "PASS"),
        ({"mean_tpot_ms": 18}, "[regressed] all (mean_tpot_ms)"),
        ({"max_concurrency": 64}, "max_concurrency is 64 now and 8 there"),
        ({"total_output_tokens": 6400}, "output_tokens is 64 now and 128 there"),
    ],
)
def test_appended_vllm_results_are_compared_like_with_like(compare, write, change, cause):
    write("old.json", lines(*map(served, range(3))))
    write("new.json", lines(*[served(run, **change) for run in range(3, 6)]))
    code, output = compare("old.json", "new.json")
    assert (code, cause in output) == (cause != "PASS", True)


def test_an_offline_throughput_run_is_held_to_its_tokens(compare, write):
    for side, tokens in (("old", 9000), ("new", 900)):
        for run in range(3):
            load = {"elapsed_time": 1, "num_requests": 10, "total_num_tokens": tokens}
            write(f"{side}/r{run}.json", load | {"tokens_per_second": 50 + run / tokens})
    assert "tokens is 90 now and 900 there" in compare("old", "new")[1]


def test_a_load_that_is_added_leaves_the_others_compared(compare, write):
    write("old.json", lines(*map(served, range(3))))
    added = [served(run, max_concurrency=64) for run in range(3)]
    write("new.json", lines(*added, *[served(run, mean_tpot_ms=12) for run in range(3, 6)]))
    assert "[regressed] max_concurrency=8 (mean_tpot_ms)" in compare("old.json", "new.json")[1]


@pytest.mark.parametrize(
    ("completed", "status"), [(100, "pass"), (99, "fail"), (101, "inconclusive")]
)
def test_sglang_is_held_to_the_requests_that_its_baseline_completed(grid, write, completed, status):
    write("old.jsonl", lines(*[served(run, SGLANG) for run in range(3)]))
    write("new.jsonl", lines(*[served(run, SGLANG, completed=completed) for run in range(3, 6)]))
    settings = {"cell_by": [], "metrics": {"mean_ttft_ms": {"better": "lower"}}}
    found = grid(files="new.jsonl", baseline_files="old.jsonl", **settings)
    assert measure_regression(found, "s").status == status


def test_a_sweeps_summaries_are_no_subjects(compare, write):
    for side, first in (("old", 0), ("new", 3)):
        runs = [served(first + run, run_number=run) for run in range(3)]
        write(f"{side}/a/summary.json", runs)
        write(f"{side}/summary.csv", "run_number,mean_ttft_ms\n0,50.1\n")
        for number, run in enumerate(runs):
            write(f"{side}/a/run={number}.json", run)
    code, output = compare("old", "new")
    assert (code, "(1 pass)" in output) == (0, True)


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
