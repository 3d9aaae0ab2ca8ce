"""`check_scatter`, and the same judgement of `recorded` runs in a lab."""

import subprocess
import sys

import numpy as np
import pytest

from pytest_labgates import InputError
from pytest_labgates.atomics import check_bound, check_scatter
from tests.atomics.reading import codes, places, refused, reported

RANDOM = np.random.default_rng(0)
INDEX = RANDOM.integers(0, 20, 600)
VALUES = np.float32(RANDOM.uniform(0.5, 1.5, (600, 3)) * RANDOM.choice([-1, 1], (600, 3)))


def runs_of(values, count=4, rows=22):
    runs = np.zeros((count, rows, *values.shape[1:]), values.dtype)
    for seed, out in enumerate(runs):
        order = np.random.default_rng(seed).permutation(len(INDEX))
        np.add.at(out, INDEX[order], values[order])
    return runs


@pytest.mark.parametrize("values", [VALUES, VALUES[:, 0], VALUES.astype("f8") / 3])
def test_runs_that_differ_by_their_order_pass(values):
    judged = check_scatter(INDEX, values, runs_of(values))
    assert (judged.status, judged.findings) == ("pass", [])
    assert judged.evidence.dtype == values.dtype.name
    assert judged.evidence.varying_targets > 5
    assert 0 < judged.evidence.observed_max_error < judged.evidence.max_bound
    shares = [target.error / target.bound for target in judged.evidence.worst_targets]
    assert shares == sorted(shares, reverse=True)


@pytest.mark.parametrize("change", [-1, 1], ids=["lost", "doubled"])
@pytest.mark.parametrize("edge", range(4))
def test_one_wrong_update_in_one_run_fails_and_is_located(edge, change):
    runs = runs_of(VALUES)
    runs[2, INDEX[edge], 1] += change * VALUES[edge, 1]
    judged = check_scatter(INDEX, VALUES, runs)
    assert places(judged) == [("outside_bound", f"outputs target {INDEX[edge]}[1]")]
    assert "in run 2, where" in judged.findings[0].message
    (row,) = judged.artifacts["outside_bound"].to_pylist()
    assert (row["run"], row["error"]) == (2, pytest.approx(abs(VALUES[edge, 1]), rel=1e-4))


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e-30])
@pytest.mark.parametrize("run", [0, 3])
def test_an_untouched_target_must_keep_its_value(opened, value, run):
    runs = runs_of(VALUES[:, 0])
    runs[run, 21] = value
    judged = check_bound(opened(index=INDEX, values=VALUES[:, 0], recorded=runs))
    assert places(judged) == [("outside_bound", "recorded.npy target 21")]
    assert reported(judged, "bound")["worst_targets"][0]["target"] == "21"


def test_a_column_holds_targets_unless_there_is_only_one():
    assert check_scatter([0, 1, 1], [1.0, 2.0, 3.0], [[1.0], [5.0]]).status == "pass"
    assert codes(check_scatter([0, 1, 1], [1.0, 2.0, 3.0], [[1.0], [3.0]])) == ["outside_bound"]
    assert check_scatter([0, 0, 0], [1.0, 2.0, 3.0], [[6.0], [6.0]]).status == "pass"


def test_the_initial_value_is_a_term():
    arguments = ([0, 0], [1.0, 2.0])
    assert check_scatter(*arguments, [13.0, 7.0], initial=[10, 7]).status == "pass"
    assert check_scatter(*arguments, [3.0, 7.0], initial=[10, 7]).status == "fail"
    assert check_scatter(*arguments, [13.0, 0.0], initial=[10, 7]).status == "fail"
    assert check_scatter(*arguments, np.float32([2**30]), initial=2**30).evidence.max_bound > 3


@pytest.mark.parametrize(
    ("index", "values", "initial"), [([0, 1], [1, 2], None), ([0, 1], [0.5, 1.5], 0.5)]
)
def test_no_collision_is_inconclusive(index, values, initial):
    judged = check_scatter(index, values, [1.0, 2.0], initial=initial)
    assert (judged.status, codes(judged)) == ("inconclusive", ["no_collision"])


def test_a_collision_of_zeros_is_none():
    assert codes(check_scatter([0, 0, 0], [1, 0, 0], [1.0])) == ["no_collision"]


@pytest.mark.parametrize("values", [[1] * 300, [1] * 256 + [-1]], ids=["wider", "equal"])
def test_a_bound_as_wide_as_the_sum_is_inconclusive(values):
    judged = check_scatter([0] * len(values), values, [256.0], dtype="bfloat16")
    assert (judged.status, codes(judged)) == ("inconclusive", ["bound_too_wide"])


@pytest.mark.parametrize("values", [[6e4, 6e4, -6e4], [1e6, -1e6, 1]])
def test_overflow_is_inconclusive_and_never_a_false_alarm(opened, values):
    subject = {"index": np.zeros(3, int), "values": np.array(values), "dtype": "float16"}
    judged = check_bound(opened(**subject, recorded=np.float16([[np.inf], [6e4]])))
    assert (judged.status, codes(judged)) == ("inconclusive", ["can_overflow"])
    assert reported(judged, "bound")["max_bound"] == 0


def test_an_index_expanded_over_the_features_is_understood():
    expanded = np.broadcast_to(INDEX[:, None], VALUES.shape)
    assert check_scatter(expanded, VALUES, runs_of(VALUES)[0]).status == "pass"


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"index": [0, 2]}, "bad_value"),
        ({"index": [0, -1]}, "bad_value"),
        ({"index": [0.0, 0.0]}, "bad_format"),
        ({"index": [0]}, "bad_value"),
        ({"weights": [1, 2, 3]}, "bad_format"),
        ({"weights": [1, np.inf]}, "bad_value"),
        ({"reduce": "prod"}, "bad_value"),
        ({"reduce": "max", "weights": [1, 1]}, "bad_value"),
        ({"index": [[0, 0], [1]]}, "bad_value"),
        ({"values": 1}, "bad_value"),
        ({"values": ["a", "b"]}, "bad_format"),
        ({"initial": "zero"}, "bad_value"),
        ({"dim": "0"}, "bad_value"),
        ({"ignore_index": 0.5}, "bad_value"),
        ({"accumulate": "float32"}, "bad_value"),
        ({"dim": 1}, "bad_value"),
        ({"outputs": [np.zeros(2), np.zeros(3)]}, "bad_value"),
        (
            {"index": [[0, 0], [0, 2]], "values": np.eye(2), "outputs": np.eye(2), "dim": 1},
            "bad_value",
        ),
        ({"index": [[0, 1], [0, 0]], "values": np.eye(2), "outputs": np.eye(2)}, "bad_format"),
        ({"values": [1, np.nan]}, "bad_value"),
        ({"values": [1j, 2]}, "bad_format"),
        ({"values": np.ones((2, 3)), "outputs": np.ones((2, 4))}, "bad_value"),
        ({"outputs": [3, 0]}, "bad_value"),
        ({"outputs": np.zeros((0, 2))}, "bad_value"),
        ({"outputs": np.float16([3, 0]), "dtype": "float32"}, "bad_setting"),
        ({"outputs": [3.1, 0], "dtype": "float32"}, "bad_setting"),
        ({"dtype": "int8"}, "bad_value"),
        ({"initial": [1, 2, 3]}, "bad_value"),
        ({"initial": np.nan}, "bad_value"),
    ],
)
def test_unusable_input_is_refused(changes, code):
    with refused(code):
        check_scatter(**{"index": [0, 0], "values": [1, 2], "outputs": [3.0, 0.0]} | changes)


def test_a_recording_of_a_graph_must_cover_its_neurons(opened, csr):
    assert check_bound(opened(graph=csr(), recorded=np.float32([0, 5, 10]))).status == "pass"
    with refused("bad_value", r"shape \(1, 4\). Give one output of \(3,\)"):
        check_bound(opened(graph=csr(), recorded=np.float32([[0, 5, 10, 0]])))


def test_a_million_terms_that_zero_would_pass_for_are_inconclusive():
    values = np.random.default_rng(1).normal(size=1_000_000).astype("f4")
    for output in (0, values.sum()):
        judged = check_scatter(0, values, np.float32(output))
        assert (judged.status, codes(judged)) == ("inconclusive", ["bound_too_wide"])
    assert check_scatter(0, values, values.sum(dtype="f8")).status == "pass"


def test_an_initial_output_that_would_pass_is_inconclusive():
    judged = check_scatter([0, 0], [1.0, 2.0], np.float32([2**30]), initial=2**30)
    assert (judged.status, codes(judged)) == ("inconclusive", ["bound_too_wide"])
    assert "nothing was added" in judged.findings[0].message


def test_zero_may_pass_where_another_target_would_show_it():
    values = np.float32([1e8, -1e8, 1, 2, 3])
    assert check_scatter([0, 0, 0, 1, 1], values, np.float32([0, 5])).status == "pass"


@pytest.mark.parametrize(("other", "code"), [(1, []), (1e-4, ["bound_too_wide"])])
def test_a_product_that_underflows_is_inconclusive_only_if_all_do(other, code):
    weights = np.float16([1e-4, other, other])
    out = np.float16([0, 2 * weights[1] ** 2])
    assert codes(check_scatter([0, 1, 1], weights, out, weights=weights)) == code


def test_runs_that_differ_within_the_bound_fail_if_they_must_be_identical():
    runs = runs_of(VALUES)
    judged = check_scatter(INDEX, VALUES, runs, require_deterministic=True)
    assert (judged.status, codes(judged)) == ("fail", ["nondeterministic"])
    assert len(judged.findings) == (runs != runs[0]).any(axis=0).sum()
    judged = check_scatter(INDEX, VALUES, runs[[0] * 7], require_deterministic=True)
    assert (judged.findings, "identical in 7 runs" in judged.summary) == ([], True)


def test_determinism_needs_two_runs_and_says_when_no_order_could_show():
    judged = check_scatter(INDEX, VALUES, runs_of(VALUES)[0], require_deterministic=True)
    assert (judged.status, codes(judged)) == ("inconclusive", ["too_few_runs"])
    judged = check_scatter([0, 0, 0], [1, 2, 3], [[6.0], [6.0]], require_deterministic=True)
    assert (judged.status, codes(judged)) == ("inconclusive", ["order_insensitive"])


def test_the_summary_names_the_error_that_is_nearest_its_bound():
    judged = check_scatter(INDEX, VALUES, runs_of(VALUES))
    nearest = judged.evidence.worst_targets[0]
    assert f"worst error {nearest.error:.3g}" in judged.summary


def test_arrays_are_judged_without_torch():
    code = (
        "import sys; from pytest_labgates.atomics import check_scatter; "
        "assert check_scatter([0, 0], [1, 2], [3.0]) and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("index", "values", "out", "remedy"),
    [
        (INDEX, VALUES.T, runs_of(VALUES)[0].T, "give its `dim`"),
        (np.stack([INDEX, INDEX]), VALUES, runs_of(VALUES), "`edge_index`"),
        (INDEX, VALUES, runs_of(VALUES) + 0j, "imaginary parts"),
        (INDEX, VALUES, None, "an array of floats"),
        (INDEX, np.ma.masked_less(VALUES, 0), runs_of(VALUES), "masked"),
    ],
)
def test_a_common_slip_gets_its_own_remedy(index, values, out, remedy):
    with pytest.raises(InputError, match=remedy):
        check_scatter(index, values, out)


def test_a_batched_index_may_keep_an_axis_for_the_features():
    values, out = np.stack([VALUES, -VALUES]), runs_of(VALUES)[0]
    index = np.stack([INDEX, INDEX])[..., None]
    assert check_scatter(index, values, np.stack([out, -out])).status == "pass"


def test_weights_lie_along_the_axis_of_a_flat_index():
    values, weights = np.float32([[1, 2], [3, 4]]), np.float32([1, 10])
    assert check_scatter([0, 0], values, [[21.0], [43.0]], weights=weights, dim=1).status == "pass"


def test_an_output_that_did_not_start_at_zero_is_asked_about():
    out = runs_of(VALUES)[0]
    assert "Start at zero" in check_scatter(INDEX, VALUES, out + 1).findings[0].message
    assert "Start at zero" not in check_scatter(INDEX, VALUES, -out).findings[0].message


def test_values_that_were_cast_and_then_summed_in_a_narrower_type_are_no_race():
    out = runs_of(VALUES.astype("f2"))[0]
    judged = check_scatter(INDEX, VALUES, out.astype("f4"))
    assert judged.evidence.likely_cause == "narrower_dtype"
    assert judged.findings[0].message.endswith("set `dtype: float16`.")


@pytest.mark.parametrize("reduce", ["max", "min"])
@pytest.mark.parametrize("empty", ["zero", "identity"])
def test_an_extreme_never_rounds(reduce, empty):
    best, identity = (np.maximum, -np.inf) if reduce == "max" else (np.minimum, np.inf)
    out = np.full((22, 3), identity, "f4")
    best.at(out, INDEX, VALUES)
    assert check_scatter(INDEX, VALUES, out, reduce=reduce, initial=identity).status == "pass"
    out[20:] = 0 if empty == "zero" else identity
    assert check_scatter(INDEX, VALUES, out, reduce=reduce).status == "pass"
    assert (
        check_scatter(INDEX, VALUES, out, reduce=reduce, initial=7 * -np.sign(identity)).status
        == "fail"
    )
    out[3, 1] = np.nextafter(out[3, 1], np.float32(0))
    assert places(check_scatter(INDEX, VALUES, out, reduce=reduce)) == [
        ("outside_bound", "outputs target 3[1]")
    ]


@pytest.mark.parametrize("mark", [-1, 2])
def test_dropped_tokens_add_nothing_and_do_not_count(mark):
    index, values = [[0, 0, mark, 1], [1, mark, 1, 0]], [[1, 2, np.nan, 4], [1, 9, 3, 5]]
    options = {"ignore_index": mark, "reduce": "mean", "dim": 1}
    assert check_scatter(index, values, [[1.5, 4], [5, 2]], **options).status == "pass"
    assert check_scatter(index, values, [[1.0, 4], [5, 2]], **options).status == "fail"
    assert check_scatter(index[1], values[1], [5.0, 4], ignore_index=mark).status == "pass"


def test_a_stack_of_one_buffer_is_one_run():
    with refused("bad_value", "same memory"):
        stack = np.broadcast_to(runs_of(VALUES)[0], (5, 22, 3))
        check_scatter(INDEX, VALUES, stack, require_deterministic=True)


@pytest.mark.parametrize(
    ("values", "out", "options"),
    [
        ([1, -1, 2, -2], [0, 0], {}),
        ([0, 0, 0, 0], [0, 0], {"reduce": "max"}),
        ([1, 2, 3, 4], [9, 9], {"reduce": "max", "initial": 9}),
        ([1, 1, 2, 2], [1, 2], {"reduce": "mean"}),
        ([1, 1, 2, 2], [1, 2], {"reduce": "min"}),
    ],
)
def test_a_recording_that_needs_no_update_or_just_one_proves_nothing(values, out, options):
    judged = check_scatter([0, 0, 1, 1], np.float32(values), np.float32(out), **options)
    assert (judged.status, codes(judged)) == ("inconclusive", ["bound_too_wide"])
