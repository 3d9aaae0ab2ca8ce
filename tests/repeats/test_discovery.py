import os

import pytest

from pytest_labgates.core.discovery import MOST_OPENED
from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import FAMILY, Settings, check_complete, open_grid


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
    write("{odd}/bench.json", {"results": [{"command": "x", "times": [1]}]})
    os.mkfifo(lab / "perf.json")
    assert not found_in(lab)


def test_few_files_are_opened_and_likely_names_first(lab, write):
    for folder in range(MOST_OPENED + 20):
        write(f"{folder}/config.json", {})
    write("z/bench.json", {"results": [{"command": "x", "times": [1]}]})
    listing = {path.parent.name: [path.name] for path in sorted(lab.glob("*/*"))}
    searched = Lab(lab)
    subject, remark = FAMILY.discover(searched, listing)
    assert (subject.name, "not opened: 21 of 321" in remark.text) == ("z-bench", True)
    assert len(searched.inputs) == MOST_OPENED
