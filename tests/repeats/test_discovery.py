import os

import pytest

from pytest_labgates import discovery
from pytest_labgates.core.discovery import MOST_OPENED
from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import FAMILY, Settings, check_complete, measure_cv, open_grid
from tests.repeats.support import lines


def found_in(root):
    listing = {
        os.path.relpath(folder, root).removeprefix("."): sorted(names)
        for folder, _, names in sorted(os.walk(root))
    }
    return {subject.name: subject for subject in FAMILY.discover(Lab(root), listing)}


def test_the_real_lab_gives_its_grids_and_serving_runs(shared):
    found = found_in(shared / "lab")
    assert {name: subject.settings["files"] for name, subject in found.items()} == {
        "decode-grid": "decode-grid/tp{tp}-b{batch}-r{repeat}.json",
        "decode-grid-noisy": "decode-grid-noisy/tp{tp}-b{batch}-r{repeat}.json",
        "serving": "serving/{level2}/{level3}/{level4}/run{repeat}.json",
    }
    assert found["decode-grid"].settings["grid"] == {"tp": [2, 4], "batch": [2, 4, 6, 8]}
    assert "grid" in found["decode-grid"].guesses
    assert "metrics" in found["serving"].guesses


def test_every_real_result_file_is_found_and_can_be_read(shared):
    lab = Lab(shared / "data/benchmarks")
    for subject in found_in(lab.root).values():
        assert not open_grid(lab, Settings(**subject.settings)).errors
    everything = {lab.name(path) for path in lab.root.rglob("*.json*")}
    assert everything - set(lab.inputs) == {"expected.json"}


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("Qwen3-qps{}.5-rep{}.json", "Qwen3-qps{qps}-rep{repeat}.json"),
        ("{}/run={}.json", "{level2}/run={repeat}.json"),
        ("{}_r{}.json", "{field1}_r{repeat}.json"),
    ],
)
def test_numbers_that_vary_become_fields(lab, write, name, pattern):
    for cell in (1, 2):
        for repeat in (1, 2):
            write("out/" + name.format(cell, repeat), {"avg_latency": 1, "latencies": [repeat]})
    (subject,) = found_in(lab).values()
    assert subject.settings["files"] == "out/" + pattern
    assert (
        check_complete(open_grid(Lab(lab), Settings(**subject.settings))).evidence.cells_complete
        == 2
    )


def test_numbered_runs_of_an_unknown_kind_are_reported_and_not_run(lab, write):
    for repeat in (1, 2):
        write(f"mine/run{repeat}.json", {"ms": repeat})
    assert "`metrics`" in found_in(lab)["mine"].lacks


def test_serving_results_that_are_not_numbered_are_reported_once_and_not_run(lab, write):
    for stamp in ("1200", "1300"):
        write(f"out/{stamp}.json", {"model_id": "m", "num_prompts": 1, "output_throughput": 1})
    listing = {"out": ["1200.json", "1300.json"]}
    (subject,) = FAMILY.discover(Lab(lab), listing)
    assert "which are repeats" in subject.lacks


def test_junk_is_passed_over(lab, write):
    write("run1.json", b"\xff\x00")
    write("bench.json.gz", "not zipped")
    for run in (1, 2):
        write(f"configs/run{run}.json", {"learning_rate": run})
    write("old.json", {"schema": "labgates.report.v1", "a": {"avg_latency": 1, "latencies": 1}})
    os.mkfifo(lab / "perf.json")
    assert not found_in(lab)


@pytest.mark.parametrize("name", ["{1..3}/bench.json", "a*b/run1.json"])
def test_names_are_taken_literally(lab, write, name):
    write(name, {"results": [{"command": "x", "times": [1, 1.1]}]})
    (subject,) = found_in(lab).values()
    assert open_grid(Lab(lab), Settings(**subject.settings)).files_read == 1


@pytest.mark.parametrize("content", ["op,ms\n", "op,ms\na,1\nb", 'op,ms\n"a,1\n'])
def test_a_broken_table_of_times_is_not_passed_over(lab, write, content):
    write("bench.csv", content)
    assert "bench.csv" in found_in(lab)["bench"].lacks


def test_few_files_are_opened_and_likely_names_first(lab, write):
    for folder in range(MOST_OPENED + 20):
        write(f"{folder}/config.json", {})
    write("z/bench.json", {"results": [{"command": "x", "times": [1]}]})
    listing = {path.parent.name: [path.name] for path in sorted(lab.glob("*/*"))}
    searched = Lab(lab)
    unopened, subject = FAMILY.discover(searched, listing)
    assert (subject.name, "21 of 321" in unopened.lacks) == ("z-bench", True)
    assert len(searched.inputs) == MOST_OPENED


@pytest.mark.parametrize(
    ("name", "table", "cell_by", "metrics"),
    [
        ("a.csv", "op,run,time_ms\na,1,1.0\na,2,1.1\nb,1,2.0\n", ["op"], {"time_ms": "lower"}),
        ("a.tsv", "n\ttokens/s\n1\t9.51\n1\t9.62\n", ["n"], {"tokens/s": "higher"}),
        ("a.csv", 'op,times\na,"[1.0, 1.1]"\n', ["op"], {"times": "lower"}),
        ("run1.csv", "rate,ms,util\n0.5,1,0.91237\n1.5,2,0.98173\n", ["rate"], {"ms": "lower"}),
    ],
)
def test_a_table_of_times_or_rates_is_found(lab, write, name, table, cell_by, metrics):
    write(name, table)
    (subject,) = found_in(lab).values()
    assert (subject.settings["cell_by"], subject.lacks) == (cell_by, "")
    assert {name: own["better"] for name, own in subject.settings["metrics"].items()} == metrics
    assert subject.guesses.keys() == {"cell_by", "metrics"}


@pytest.mark.parametrize(
    "table",
    [
        "path,duration\na.wav,1.0\nb.wav,1.0\n",
        "rank,step_time_ms\n0,10\n0,11\n1,10\n1,11\n",
        "unit,time_ms\n" + "".join(f"{n % 2},{n}\n" for n in range(60)),
        "name,score\na,1\na,2\n",
    ],
)
def test_other_tables_are_left_alone(lab, write, table):
    write("results/table.csv", table)
    assert not found_in(lab)


def test_sglang_runs_that_are_numbered_in_their_names_are_split(lab, write):
    cell = {"batch_size": 1, "input_len": 8, "output_len": 8}
    rows = [cell | {"run_name": f"tp2_run{n}", "median_decode_latency": n} for n in (1, 2)]
    write("result.jsonl", lines(*rows))
    (subject,) = found_in(lab).values()
    (found,) = open_grid(Lab(lab), Settings(**subject.settings)).cells
    assert (found.fields["name"], found.values("median_decode_latency")) == ("tp2", [1, 2])


def test_saved_pytest_benchmark_runs_are_found_and_judged_by_their_medians(lab, write):
    for run in (1, 2, 3):
        stats = {"mean": 10**run, "median": 1 + run / 100}
        saved = {"benchmarks": [{"fullname": "test_a", "stats": stats}]}
        write(f".benchmarks/Linux-CPython-3.11-64bit/000{run}_unversioned_{run}.json", saved)
    (subject,) = discovery.discover(Lab(lab)).found["repeats"]
    measured = measure_cv(open_grid(Lab(lab), Settings(**subject.settings)))
    assert (measured.status, measured.evidence.cells[0].values) == ("pass", [1.01, 1.02, 1.03])


def test_numbered_runs_with_measured_times_are_judged(lab, write):
    for repeat in (1, 2):
        write(f"mine/run{repeat}.json", {"latency_ms": 10 + repeat / 7})
    subject = found_in(lab)["mine"]
    assert (subject.lacks, list(subject.settings["metrics"])) == ("", ["latency_ms"])
