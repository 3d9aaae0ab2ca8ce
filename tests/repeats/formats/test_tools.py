"""The formats of benchmark tools, on files made here. test_real_data.py has the tools' own."""

import json
import re
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.results import InputError
from pytest_labgates.repeats import FAMILY, check_complete, measure_cv
from pytest_labgates.repeats.formats import FORMATS
from tests.repeats.support import codes, lines, places, said

TOOLS = [name for name, format in FORMATS.items() if format.names_cells]
JSON_TOOLS = [name for name in TOOLS if name not in ("go", "criterion")]


def values(grid):
    return {cell.name: cell.values(grid.metrics[0].name) for cell in grid.cells}


def repetition(time, unit="ms", **more):
    return {"run_name": "b", "run_type": "iteration", "real_time": time, "time_unit": unit} | more


def llama(samples, **more):
    return {"build_commit": "a", "model_type": "m", "n_gen": 8, "samples_ts": samples} | more


def jmh(forks, mode="avgt", unit="us/op", key="rawData", **more):
    return {
        "benchmark": "a.b",
        "mode": mode,
        "primaryMetric": {"scoreUnit": unit, key: forks},
    } | more


@pytest.fixture
def read(grid, write):
    """One document is one file. Several are the numbered runs of one benchmark."""

    def read(tool, *documents, suffix=".json", **settings):
        names = [write(f"r{n}{suffix}", document) for n, document in enumerate(documents, 1)]
        files = names[0] if len(names) == 1 else "r{repeat}" + suffix
        return grid(**{"files": files, "format": tool} | settings)

    return read


def test_google_benchmark_rows_are_brought_to_one_unit_and_aggregates_left_out(read):
    rows = [
        repetition(2),
        repetition(2100, "us"),
        repetition(0.05, run_type="aggregate", aggregate_name="stddev"),
        {"run_name": "family", "run_type": "aggregate", "aggregate_name": "BigO"},
        repetition(9, family_index=1),
    ]
    found = read("google-benchmark", {"benchmarks": rows})
    assert values(found) == {"b": pytest.approx([2, 2.1]), "b #2": [9]}
    assert found.repeat_unit == "sample"


@pytest.mark.parametrize(
    "flags",
    [{"error_occurred": True, "error_message": "why"}, {"skipped": True, "skip_message": "why"}],
)
def test_one_failed_google_benchmark_repetition_fails_its_cell(read, flags):
    rows = [repetition(2), repetition(2.1), repetition(2, **flags)]
    measured = check_complete(read("google-benchmark", {"benchmarks": rows}))
    assert places(measured) == [("failed_run", "r1.json benchmarks[2]")]
    assert "(why)" in said(measured)


@pytest.mark.parametrize(("code", "cause"), [(2, "exit code 2"), (None, "a signal")])
def test_steady_hyperfine_times_of_a_failing_command_never_pass(read, code, cause):
    result = {"command": "x", "times": [1, 1.01, 1], "exit_codes": [0, code, 0]}
    measured = measure_cv(read("hyperfine", {"results": [result]}))
    assert (measured.status, codes(measured)) == ("inconclusive", ["failed_run", "too_few_repeats"])
    assert f"1 of 3 runs that ended with {cause}" in said(measured)


def test_a_time_of_zero_is_no_valid_repeat(read):
    found = read("hyperfine", {"results": [{"command": "x", "times": [0, 1e-4, 0]}]})
    assert codes(check_complete(found)) == ["invalid_value", "too_few_repeats"]


def test_a_tools_own_mean_is_one_value_and_not_a_steady_series(read):
    result = {"command": "x", "mean": 2, "times": [1, 2, 3]}
    found = read("hyperfine", {"results": [result]}, metrics=["mean"])
    assert (values(found), measure_cv(found).status) == ({"x": [2]}, "inconclusive")


@pytest.mark.parametrize("files", ["r{repeat}.json", "r*.json"])
def test_over_several_files_each_gives_one_repeat(read, files):
    first = {"results": [{"command": "x", "times": [1, 3]}, {"command": "y", "times": [5, 5.1]}]}
    found = read(
        "hyperfine", first, {"results": [{"command": "x", "times": [2, 2.2]}]}, files=files
    )
    assert values(found) == {"x": [2, 2.1], "y": [5.05]}
    assert places(check_complete(found)) == [("too_few_repeats", "y"), ("missing_repeat", "y")]


def test_a_lone_numbered_file_does_not_pass_on_its_samples(read):
    found = read("llama-bench", [llama([10, 10.1])], files="r{repeat}.json")
    assert (found.repeat_unit, measure_cv(found).status) == ("process", "inconclusive")


def test_a_failed_file_is_no_valid_repeat(read):
    runs = [{"results": [{"command": "x", "times": [1], "exit_codes": [c]}]} for c in (0, 1)]
    assert codes(check_complete(read("hyperfine", *runs))) == ["failed_run", "too_few_repeats"]


def test_a_saved_pytest_benchmark_run_says_how_to_get_its_rounds(read):
    measured = measure_cv(
        read("pytest-benchmark", {"benchmarks": [{"fullname": "t", "stats": {}}]})
    )
    assert codes(measured) == ["aggregates_only", "too_few_repeats"]
    assert "--benchmark-save-data" in said(measured)


def test_a_pyperf_process_is_one_repeat_without_its_warm_ups(read):
    runs = [{"warmups": [[1, 99]]}, {"warmups": [[8, 50]], "values": [1, 3]}]
    suite = [{"runs": runs}, {"metadata": {"name": "idle"}, "runs": runs[:1]}]
    found = read("pyperf", {"metadata": {"name": "b"}, "benchmarks": suite})
    assert (values(found), found.repeat_unit) == ({"b": [2], "idle": []}, "process")
    assert "only calibration runs" in said(check_complete(found))


def test_llama_bench_records_stay_apart_and_are_named_by_what_differs(read):
    text = lines(
        "ggml_cuda_init: found 1 device",
        llama([1, 2], flash_attn=True),
        llama([3, 4], flash_attn=False),
        llama([5, 6], flash_attn=False, build_commit="b"),
        llama([7, 8], n_prompt=512, n_gen=0, n_depth=64),
    )
    assert values(read("llama-bench", text)) == {
        "m tg8 flash_attn=true": [1, 2],
        "m tg8 flash_attn=false": [3, 4],
        "m tg8 flash_attn=false #2": [5, 6],
        "m pp512 d64": [7, 8],
    }


@pytest.mark.parametrize("torn", ['{"build_com', "log: " + json.dumps(llama([1, 9]))])
def test_a_torn_llama_bench_record_is_no_log_line(read, torn):
    with pytest.raises(InputError, match=r"r1\.jsonl:2"):
        read("llama-bench", lines(llama([1, 1.01]), torn), suffix=".jsonl")


@pytest.mark.parametrize("tool", TOOLS)
def test_a_file_of_another_format_is_an_error(read, tool):
    with pytest.raises(InputError, match="Correct `format`"):
        read(tool, {"ms": 3})


def test_hyperfines_second_schema_gives_times_and_exit_codes(read):
    def result(codes):
        runs = [
            {"time_wall_clock": {"value": 1 + n, "unit": "second"}, "exit_code": code}
            for n, code in enumerate(codes)
        ]
        named = {"command": "x", "name": "job", "parameters": {"size": {"value": "4"}}}
        return {"schema_version": 2, "results": [named | {"measurements": runs}]}

    assert values(read("hyperfine", result([0, 0]))) == {"job size=4": [1, 2]}
    assert "failed_run" in codes(check_complete(read("hyperfine", result([0, 1]))))


@pytest.mark.skipif(not shutil.which("hyperfine"), reason="needs hyperfine")
def test_hyperfine_itself_is_matched_by_its_parameters(lab, compare):
    for name, sizes in (("old", "1,4"), ("new", "4,1")):
        options = f"-N -r2 -L size {sizes} -n job --export-json={name}.json --export-csv={name}.csv"
        subprocess.run(["hyperfine", *options.split(), "sleep 0.00{size}"], cwd=lab, check=True)
    output = compare("old.json", "new.json")[1]
    assert ("job size=1 " in output, "job size=4 " in output, "vanished" in output) == (1, 1, 0)
    assert "--export-json" in compare("old.csv", "new.csv")[1]


def test_a_jmh_fork_is_a_repeat_of_the_time_per_operation(read):
    rows = [
        jmh([[1, 3], [4]], params={"n": "8", "kind": "x"}),
        jmh([[1, 0.25], [0.5]], "thrpt", "ops/ms"),
        jmh([[[[1, 3], [5, 1]]], [[[3, 9]]]], "sample", key="rawDataHistogram"),
    ]
    found = read("jmh", rows)
    assert values(found) == {
        "a.b avgt kind=x n=8": [2, 4],
        "a.b thrpt": [2.5, 2],
        "a.b sample": [2, 3],
    }
    assert [cell.series["time_per_op"].unit for cell in found.cells] == ["us", "ms", "us"]
    assert "aggregates_only" in codes(check_complete(read("jmh", [jmh([])])))


GO = """goos: linux
pkg: demo
cpu: Demo CPU
BenchmarkSum/n=8-2   \t  100\t  12.5 ns/op\t 64 B/op
BenchmarkSum/n=8-2   \tprinted by the benchmark
  101\t  12.75 ns/op\t 64 B/op
PASS
ok  \tdemo\t0.5s
"""


def test_go_figures_are_found_after_what_the_benchmark_printed(read):
    assert values(read("go", GO, suffix=".txt")) == {"BenchmarkSum/n=8-2": [12.5, 12.75]}
    assert list(values(read("go", GO + GO.replace("pkg: demo", "pkg: b"), suffix=".txt"))) == [
        "BenchmarkSum/n=8-2 pkg=demo",
        "BenchmarkSum/n=8-2 pkg=b",
    ]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("--- FAIL: BenchmarkOther\nFAIL\n", "reports a failure"),
        ("panic: runtime error\n", "tests failed"),
        ("PASS\nFAIL\tother [build failed]\n", "tests failed"),
        ("", "cut short"),
    ],
)
def test_a_go_run_that_did_not_end_well_is_red(compare, write, ending, cause):
    write("old.txt", GO.replace("12.", "13."))
    write("new.txt", GO.partition("PASS")[0] + ending)
    code, output = compare("old.txt", "new.txt")
    assert (code, cause in output) == (1, True)


@pytest.mark.parametrize(("slower", "code"), [(1.001, 0), (2, 1)])
def test_a_criterion_folder_is_its_newest_samples(compare, grid, write, slower, code):
    for side, run, factor in (("old", "new", 1), ("new", "new", slower), ("new", "base", 9)):
        for name in ("sum", "sort/std/10"):
            times = [factor * time for time in (100, 201, 299)]
            write(f"{side}/{name}/{run}/sample.json", {"iters": [1, 2, 3], "times": times})
            write(f"{side}/{name}/{run}/benchmark.json", {"full_id": name, "directory_name": name})
            write(f"{side}/{name}/{run}/tukey.json", [1, 2, 3, 4])
    assert values(grid(files="old", format="criterion"))["sum"][:2] == [100, 100.5]
    exit_code, output = compare("old", "new")
    assert (exit_code, f"{2 * code} of 2 regressed" in output) == (code, True)


def two_sides(tool, factor, setup):
    times = [factor * time for time in (1, 1.001, 1.003)]
    return {
        "google-benchmark": {
            "context": {"library_build_type": setup},
            "benchmarks": [repetition(time) for time in times],
        },
        "jmh": [jmh([[time] for time in times], jdkVersion=setup)],
        "llama-bench": [llama(times, gpu_info=setup)],
        "pyperf": {
            "metadata": {"name": "b", "cpu_model_name": setup},
            "benchmarks": [{"runs": [{"values": [time]} for time in times]}],
        },
        "pytest-benchmark": {
            "machine_info": {"python_version": setup},
            "benchmarks": [{"fullname": "t", "stats": {"data": times}}],
        },
    }[tool]


@pytest.mark.parametrize("tool", sorted(set(JSON_TOOLS) - {"hyperfine"}))
def test_another_machine_or_build_is_named_and_the_advice_accepts_it(compare, write, tool):
    write("old.json", two_sides(tool, 1, "one"))
    write("new.json", two_sides(tool, 1.002, "two"))
    code, output = compare("old.json", "new.json")
    (field,) = re.findall(r"\((\w+)\): is two now and one in the baseline", output)
    assert (code, "(1 inconclusive)" in output) == (1, True)
    assert compare("old.json", "new.json", f"--may-differ={field}")[0] == 0


def test_twins_are_not_matched_by_position_in_silence(compare, write):
    for name, factor in (("old", 1), ("new", 1.002)):
        write(
            f"{name}.json",
            two_sides("llama-bench", factor, "a") + two_sides("llama-bench", 2 * factor, "a"),
        )
    code, output = compare("old.json", "new.json")
    assert (code, "[ambiguous_cell] m tg8 #2" in output) == (1, True)


SOUND = {
    "jmh": [jmh([[1, 2], [2, 3]], params={"n": "1"})],
    "google-benchmark": {"context": {}, "benchmarks": [repetition(1), repetition(2, "s")]},
    "hyperfine": {"results": [{"command": "x", "times": [1, 2], "exit_codes": [0, 0]}]},
    "pytest-benchmark": {"benchmarks": [{"fullname": "t", "stats": {"mean": 1, "data": [1, 2]}}]},
    "pyperf": {"metadata": {"name": "b"}, "benchmarks": [{"runs": [{"values": [1, 2]}] * 2}]},
    "llama-bench": [llama([1, 2], model_filename="a/b"), llama([1, 3])],
}
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


def damaged(draw, value):
    """`value` with one part, at any depth, replaced by junk."""
    if not isinstance(value, dict | list) or not value or not draw(st.integers(0, 7)):
        return draw(JUNK)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = damaged(draw, value[key])
    return changed


@pytest.mark.parametrize("tool", JSON_TOOLS)
@settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_any_damage_gives_an_error_or_valid_evidence(read, tool, data):
    others = [SOUND[tool]] * data.draw(st.integers(0, 1))
    try:
        found = read(tool, json.dumps(damaged(data.draw, SOUND[tool])), *others)
    except InputError:
        return
    for gate, measure in (("repeats.complete", check_complete), ("repeats.cv", measure_cv)):
        evidence = json.loads(schemas.to_json(measure(found).evidence))
        assert schemas.violation(f"evidence/{gate}", evidence) is None
        assert all(chart.title for chart in FAMILY.charts(gate, evidence))


def test_noisy_pytest_benchmark_rounds_point_to_the_median_of_saved_runs(read):
    entry = {"fullname": "t", "stats": {"data": [1.0] * 200 + [900.0]}}
    assert "stats.median" in said(measure_cv(read("pytest-benchmark", {"benchmarks": [entry]})))


@pytest.mark.parametrize("tool", ["hyperfine", "llama-bench", "jmh", "fields"])
@pytest.mark.parametrize(
    "content", ["BenchmarkSum-8 \t 1000\t 101 ns/op\n", "[ RUN ] a\n", b"PK\x03\x04\xff\xfe"]
)
def test_a_format_that_is_not_read_is_not_blamed_on_the_file(read, tool, content):
    with pytest.raises(InputError, match=r"does not read.*hyperfine") as raised:
        read(tool, content, suffix=".txt", metrics=["ms"])
    assert "Repair" not in str(raised.value)
