import pyarrow.parquet
import pytest


def hyperfine(**commands):
    spread = (1, 1.004, 0.997, 1.002, 0.999)
    results = [{"command": name, "times": [t * s for s in spread]} for name, t in commands.items()]
    return {"results": results}


def test_two_files_are_recognised_and_shown_worst_first(compare, write):
    write("old.json", hyperfine(same=1, faster=2, slower=4))
    write("new.json", hyperfine(same=1.001, faster=1, slower=5))
    code, output = compare("old.json", "new.json")
    header, *rows = (line.split() for line in output.splitlines()[1:5])
    assert (code, header[:4]) == (1, ["cell", "metric", "before", "after"])
    assert [row[0] for row in rows] == ["slower", "same", "faster"]
    assert rows[0][2:5] == ["4.0016", "5.002", "+25.0%"]
    assert compare("old.json", "new.json", "--max-regression-pct=30")[0] == 0


@pytest.mark.parametrize("form", ["{}", "{}/", "{}/*.csv", "{}/run{{repeat}}.csv"])
@pytest.mark.parametrize(("slower", "code"), [({}, 0), ({4: 1.25}, 1)])
def test_folders_and_patterns_are_judged(lab, compare, write_suite, form, slower, code):
    write_suite("main", cells=12)
    write_suite("pr", cells=12, slower=slower)
    exit_code, output = compare(form.format(lab / "main"), form.format("pr"))
    assert (exit_code, "[regressed] op=op4 (ms)" in output) == (code, bool(code))


def test_every_cell_is_printed_past_the_reports_cap(compare, write_suite):
    for side in ("main", "pr"):
        write_suite(side, cells=120)
    assert sum(line.startswith("op=op") for line in compare("main", "pr")[1].splitlines()) == 120


def test_markdown_has_the_table_and_keeps_names_text(compare, write):
    write("old.json", hyperfine(**{"a | @b": 1}))
    write("new.json", hyperfine(**{"a | @b": 2}))
    code, output = compare("old.json", "new.json", "--markdown")
    assert code == 1
    assert "| ❌ | `a \\| @b` | `times` | `1.0004` | `2.0008` | `+100.0%` |" in output


def test_a_folder_accounts_for_all_of_its_files(compare, write):
    for name in ("old/a", "old/gone", "new/a", "new/added"):
        write(f"{name}.json", hyperfine(x=1 + len(name) / 1000))
    write("new/config.json", {"timeout_s": 30, "max_time_s": 5})
    code, output = compare("old", "new")
    assert code == 1
    assert "[vanished_cell] old/gone.json" in output
    assert "new/added.json is new" in output
    assert "new/config.json" in output.partition("not read:")[2]


def test_a_cell_that_only_one_folder_has_is_new(compare, write):
    for side, batch in (("old", 1), ("new", 1), ("new", 2)):
        for run in range(3):
            write(
                f"{side}/b{batch}-r{run}.json",
                {"side": side, "time_ms": 10 + run / 100 + (side == "new") / 7},
            )
    code, output = compare("old", "new")
    assert (code, "; 1 new" in output) == (0, True)


def test_an_unknown_metric_can_be_named(compare, write):
    for side, score in (("old", 100), ("new", 80)):
        for run in range(3):
            write(f"{side}/r{run}.json", {"score": score + run / 10})
    code, output = compare("old", "new")
    assert (code, "--lower or --higher" in output) == (4, True)
    assert compare("old", "new", "--higher=score")[0] == 1
    assert compare("old", "new", "--lower=score")[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "code", "cause"),
    [
        ("a.json", "absent.json", 4, "does not exist"),
        ("a.json", "*.csv", 4, "matches no file"),
        ("a.json", "notes.txt", 4, "hyperfine"),
        ("a.json", "a.json", 1, "on both sides"),
    ],
)
def test_what_cannot_be_compared_is_never_green(compare, write, old, new, code, cause):
    write("a.json", hyperfine(x=1))
    write("notes.txt", "It seemed fast.\n")
    exit_code, output = compare(old, new)
    assert (exit_code, cause in output) == (code, True)


def test_real_files_of_every_tool_are_compared(compare, shared, write):
    names = ["pyperf_telco.json", "llama_bench_gpt_oss_120b.jsonl", "sglang_one_batch.jsonl"]
    for name in [*names, "generated/hyperfine_param.json", "generated/pytest_benchmark_r1.json"]:
        original = shared / "data/benchmarks" / name
        _, output = compare(original, write(name, original.read_bytes()))
        assert "same_as_baseline" in output, name


def rows(**columns):
    """Three runs of two operations. A float is a measurement, and varies a little."""
    return [
        {"op": op, "run": run}
        | {k: v * (1 + run / 997) if isinstance(v, float) else v for k, v in columns.items()}
        for op in ("a", "b")
        for run in range(3)
    ]


def table(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [rows[0], *map(dict.values, rows)])


@pytest.mark.parametrize(
    "lost", [{}, {"decode_time_ms": 9.0}, {"decode_ms": ""}, {"decode_ms": "failed"}]
)
def test_a_metric_that_the_newer_side_lost_is_red(compare, write, lost):
    write("old.csv", table(rows(ms=1.0, decode_ms=2.0)))
    write("new.csv", table(rows(ms=1.001, **lost)))
    code, output = compare("old.csv", "new.csv")
    assert (code, "decode_ms" in output) == (1, True)


def test_a_rate_that_fell_is_a_regression(compare, write):
    write("old.csv", table(rows(tok_s=100.0)))
    write("new.csv", table(rows(tok_s=50.0)))
    code, output = compare("old.csv", "new.csv")
    assert (code, "higher is taken as better for tok_s" in output) == (1, True)


@pytest.mark.parametrize(("name", "way"), [("clips_s", "higher"), ("errors_per_s", "lower")])
def test_an_open_direction_is_asked_for_and_the_answer_keeps_every_metric(
    compare, write, name, way
):
    write("old.csv", table(rows(ms=1.0, **{name: 100.0})))
    write("new.csv", table(rows(ms=2.0, **{name: 100.1})))
    code, output = compare("old.csv", "new.csv")
    options = output.partition("or pass ")[2].replace("lower|higher", way).split()
    assert (code, options) == (4, ["--lower=ms", f"--{way}={name}"])
    assert "2 of 4 regressed" in compare("old.csv", "new.csv", *options)[1]


@pytest.mark.parametrize("extra", [{"notes": "ok"}, {"machine": "a"}, {"dtype": "fp16"}])
@pytest.mark.parametrize("order", [1, -1])
def test_a_column_that_one_side_alone_has_changes_nothing(compare, write, extra, order):
    write("a.csv", table(rows(ms=1.0)))
    write("b.csv", table(rows(MS=1.001, **extra)).replace("op,", "Op,"))
    code, output = compare(*["a.csv", "b.csv"][::order])
    assert (code, "0 of 2 regressed" in output) == (0, True)


def test_a_new_column_that_tells_work_apart_is_not_pooled(compare, write):
    write("old.csv", table(rows(ms=10.0)))
    write("new.csv", table(rows(ms=11.0, dtype="fp32") + rows(ms=8.0, dtype="fp16")))
    code, output = compare("old.csv", "new.csv")
    assert (code, "has no 'dtype'" in output) == (1, True)


@pytest.mark.parametrize(("us", "code"), [(1001.0, 0), (1300.0, 1)])
def test_a_column_whose_unit_changed_is_converted(compare, write, us, code):
    write("old.csv", table(rows(latency_ms=1.0)))
    write("new.csv", table(rows(latency_us=us)))
    exit_code, output = compare("old.csv", "new.csv")
    assert (exit_code, f"{2 * code} of 2 regressed" in output) == (code, True)


def test_a_name_that_gains_a_unit_is_not_taken_for_a_new_metric(compare, write):
    write("old.csv", table(rows(time=1.0, load_ms=1.0)))
    write("new.csv", table(rows(time_ms=9000.0, load_ms=1.001)))
    assert compare("old.csv", "new.csv")[0] == 1


def test_iterations_that_were_chosen_as_work_name_cells(compare, write):
    write("old.csv", table(rows(ms=1.0, iterations=10) + rows(ms=10.0, iterations=100)))
    write("new.csv", table(rows(ms=1.3, iterations=10) + rows(ms=9.0, iterations=100)))
    assert "[regressed] op=a iterations=10 (ms)" in compare("old.csv", "new.csv")[1]


@pytest.mark.parametrize(("iterations", "code"), [(1000, 0), (500, 1)])
def test_a_total_time_of_fewer_iterations_is_no_gain(compare, write, iterations, code):
    write("old.csv", table(rows(total_time_s=10.0, iterations=1000)))
    write("new.csv", table(rows(total_time_s=7.0, iterations=iterations)))
    exit_code, output = compare("old.csv", "new.csv")
    assert (exit_code, "vanished_cell" in output) == (code, bool(code))


def test_a_column_of_mostly_failed_runs_is_still_a_metric(compare, write):
    write("old.csv", table(rows(ms=1.0)))
    write("new.csv", table(rows(ms=1.001)[:2] + rows(ms="OOM")[2:]))
    code, output = compare("old.csv", "new.csv")
    assert (code, "has OOM" in output) == (1, True)


@pytest.mark.parametrize("content", ["op,ms\nflash,30.127\n", 'op,ms\n"flash,3\n', "op,ms\n"])
def test_no_table_of_times_is_left_out_of_a_folder(compare, write, content):
    for side, ms in (("old", 1.0), ("new", 1.001)):
        write(f"{side}/kernels.csv", table(rows(ms=ms)))
        write(f"{side}/attention.csv", content)
    code, output = compare("old", "new")
    assert (code != 0, "attention.csv" in output.partition("not read")[0]) == (True, True)


@pytest.mark.parametrize("options", [[], ["--format=hyperfine"]])
def test_hyperfines_csv_is_refused_with_the_option_to_use(compare, write, options):
    for side in ("old", "new"):
        write(f"{side}.csv", "command,mean,stddev,median,user,system,min,max\nls,2,1,2,1,1,1,3\n")
    code, output = compare("old.csv", "new.csv", *options)
    assert (code != 0, "--export-json" in output) == (True, True)


def test_results_sorted_by_a_metric_are_still_compared_on_it(compare, write):
    for side, slower in (("old", 1), ("new", 2)):
        runs = [{"op": n // 3, "ms": slower * (900 + n), "load_s": 90 + n % 3} for n in range(60)]
        write(f"{side}.csv", table(runs))
    assert "20 of 40 regressed" in compare("old.csv", "new.csv")[1]


@pytest.mark.parametrize(
    ("column", "code"),
    [("git_commit", 0), ("number_per_run", 0), ("iters", 0), ("mem_bytes", 0), ("gpu", 1)],
)
def test_a_column_that_differs_between_the_sides(compare, write, column, code):
    write("old.csv", table(rows(ms=1.0, **{column: 100})))
    write("new.csv", table(rows(ms=1.001, **{column: 200})))
    exit_code, output = compare("old.csv", "new.csv")
    assert (exit_code, "vanished_cell" in output) == (code, bool(code))


@pytest.mark.parametrize("form", ["{}", "{}/a.csv"])
def test_the_cells_of_a_table_are_recognised_for_a_named_metric(compare, write, form):
    write("old/a.csv", table(rows(score=100)))
    write("new/a.csv", table(rows(score=80)))
    output = compare(form.format("old"), form.format("new"), "--higher=score")[1]
    assert "[regressed] op=a (score)" in output


def test_a_decimal_comma_is_named(compare, write):
    for side in ("old", "new"):
        write(f"{side}.csv", "op;ms\na;1,01\na;1,02\n")
    assert "decimal comma" in compare("old.csv", "new.csv")[1]


@pytest.mark.parametrize("name", ["b.json", "b.parquet", ".benchmarks/b.json"])
def test_a_file_that_is_compared_alone_is_compared_in_a_folder(lab, compare, write, name):
    for side, ms in (("old", 1.0), ("new", 2.0)):
        write(f"{side}/a.json", hyperfine(x=1 + ms / 1000))
        if name.endswith(".json"):
            write(f"{side}/{name}", rows(ms=ms))
        else:
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows(ms=ms)), lab / side / name)
    assert "[regressed] op=a (ms)" in compare("old", "new")[1]


def test_a_subject_that_gains_a_folder_keeps_its_counterpart(compare, write):
    folders = ["old/prefill/8", "old/decode/8", "new/prefill/8", "new/decode/8", "new/decode/1"]
    for folder in folders:
        for run in range(3):
            write(f"{folder}/run{run}.json", {"time_ms": 10 + run / 100 + ("new" in folder) / 7})
    code, output = compare("old", "new")
    assert (code, "; 1 new" in output) == (0, True)


@pytest.fixture
def compare_runs(compare, write):
    """Two folders of four steady runs, each with further fields."""

    def compare_runs(old, new, *options):
        for side, fields, ms in (("old", old, 10.0123), ("new", new, 10.0241)):
            for run in range(1, 5):
                write(f"{side}/run{run}.json", {"time_ms": ms + run / 37} | fields)
        return compare("old", "new", *options)

    return compare_runs


@pytest.mark.parametrize(
    ("sound", "failed"),
    [
        ({"success": True}, {"success": False}),
        ({"error": None}, {"error": "CUDA out of memory"}),
        ({"error": 1e-6}, {"error": True}),
        ({"Status": "done"}, {"Status": "Timed out"}),
        ({"returncode": 0}, {"returncode": -9}),
    ],
)
def test_a_run_that_says_it_failed_is_no_repeat(compare_runs, sound, failed):
    assert compare_runs({}, sound)[0] == 0
    code, output = compare_runs({}, failed)
    assert (code, "failed_run" in output) == (1, True)


@pytest.mark.parametrize(
    ("old", "new", "field"),
    [
        ({"batch_size": 8}, {"batch_size": 4}, "batch_size"),
        ({"config": {"threads": 8, "seed": 1}}, {"config": {"threads": 16}}, "config.threads"),
    ],
)
def test_runs_of_other_work_are_no_baseline(compare_runs, old, new, field):
    code, output = compare_runs(old, new)
    assert (code, f"[baseline_differs] all ({field})" in output) == (1, True)
    assert compare_runs(old, new, "--may-differ", field)[0] == 0


def test_a_percentile_is_not_passed_over(compare_runs):
    code, output = compare_runs({"p99": 20.13}, {"p99": 40.17})
    assert (code, "--lower|higher=p99" in output) == (4, True)


def test_a_time_that_is_nested_is_compared_and_a_setting_is_not(compare_runs):
    old = {"results": {"latency_ms": {"p50": 20}}, "config": {"duration_s": 10}}
    old |= {"runtime": {"gpu": 0, "queue_ms": 0}}
    assert compare_runs(old, old | {"config": {"duration_s": 60}})[0] == 0
    code, output = compare_runs(old, old | {"results": {"latency_ms": {"p50": 40}}})
    assert (code, "[regressed] all (results.latency_ms.p50)" in output) == (1, True)


@pytest.mark.parametrize(("name", "factor"), [("speed_ms_per_image", 2), ("requests/min", 0.5)])
def test_a_speed_is_judged_by_its_unit(compare_runs, name, factor):
    code, output = compare_runs({name: 40}, {name: 40 * factor})
    assert (code, f"[regressed] all ({name})" in output) == (1, True)


def test_a_unit_in_brackets_is_converted(compare, write):
    write("old.csv", "name,time (ms)\na,10.01\na,10.12\na,10.23\n")
    write("new.csv", "name,time [s]\na,0.01002\na,0.01014\na,0.01021\n")
    assert compare("old.csv", "new.csv")[0] == 0


def go(shift, figures):
    """Three runs of a benchmark that reports these figures, and of one that has `MB/s`."""
    return "".join(
        f"BenchmarkA-2 100 {run}.{shift} ns/op {figures}\n"
        f"BenchmarkB-2 100 {run}.{shift} ns/op {run}.{shift} MB/s 0 allocs/op\n"
        for run in (500, 501, 502)
    )


@pytest.mark.parametrize(
    ("option", "before", "after", "code", "words"),
    [
        ("--lower=allocs/op", "0 allocs/op", "0 allocs/op", 0, "0 of 2 regressed"),
        ("--lower=allocs/op", "2 allocs/op", "0 allocs/op", 0, "-100.0%"),
        ("--lower=allocs/op", "0 allocs/op", "2 allocs/op", 1, "[regressed] BenchmarkA-2"),
        ("--higher=MB/s", "", "", 0, "0 of 1 regressed"),
        ("--higher=MB/s", "9 MB/s", "", 1, "[vanished_cell] BenchmarkA-2 (MB/s)"),
        ("--higher=MB/s", "0 MB/s", "0 MB/s", 1, "[invalid_value]"),
    ],
)
def test_a_benchmark_may_have_none_of_a_metric(compare, write, option, before, after, code, words):
    result = compare(write("old.txt", go(1, before)), write("new.txt", go(2, after)), option)
    assert (result[0], words in result[1]) == (code, True)


@pytest.mark.parametrize(("name", "new"), [("bwd_ms", 20), ("busbw", 5)])
def test_a_metric_that_the_first_row_lacks_is_compared(compare, write, name, new):
    for side, level, shift in (("old", 10, 0.01), ("new", new, 0.02)):
        rows = [{"op": op, "ms": ms + shift} for op in "ab" for ms in (9.9, 10, 10.1)]
        for row in rows[3:]:
            row[name] = row["ms"] * level
        write(f"{side}.json", rows)
    code, output = compare("old.json", "new.json")
    assert (code, f"[regressed] op=b ({name})" in output, "op=a:" in output) == (1, True, False)
