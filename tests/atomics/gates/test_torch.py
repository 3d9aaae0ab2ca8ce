"""`assert_scatter` on what stock torch computes: right results pass, and spoiled ones do not."""

import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from pytest_labgates.atomics import check_bound, check_matmul, check_scatter
from pytest_labgates.testing import assert_matmul, assert_scatter
from tests.atomics.reading import codes, refused

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def assert_only_it_passes(index, values, out, **options):
    assert_scatter(index, values, out, **options)
    spoiled = out.detach().to_dense().clone().contiguous()
    spoiled.view(-1)[-1] += 4
    with pytest.raises(AssertionError, match=r"fail: 1 target outside(.|\n)*race"):
        assert_scatter(index, values, spoiled, **options)


def added(index, values, rows=40):
    return values.new_zeros(rows, *values.shape[1:]).index_add(0, index, values)


@every_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_embedding_bag(device, dtype, mode):
    table = torch.randn(200, 16).to(device, dtype).requires_grad_()
    picks = torch.randint(200, (300, 6), device=device)
    weights = torch.rand(300, 6).to(device, dtype) if mode == "sum" else None
    out = functional.embedding_bag(picks, table, mode=mode, per_sample_weights=weights)
    bags = torch.arange(300)[:, None].expand(300, 6)
    assert_only_it_passes(bags, table[picks], out, weights=weights, reduce=mode, dtype=dtype)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("shape", [(4, 50), (40, 40), (2, 3, 20)])
def test_an_embeddings_gradient_has_a_batched_index(sparse, shape):
    embedding = torch.nn.Embedding(40, 8, sparse=sparse)
    tokens, upstream = torch.randint(40, shape), torch.randn(*shape, 8)
    embedding(tokens).backward(upstream)
    assert_only_it_passes(tokens, upstream, embedding.weight.grad)
    assert_scatter(tokens, upstream, [embedding.weight.grad] * shape[0])


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("says_dim", [False, True])
def test_a_scatter_along_any_axis(dim, says_dim):
    values, shape = torch.randn(20, 21, 22), [20, 21, 22]
    shape[dim] = 4
    index, initial = torch.randint(4, values.shape), torch.randn(shape)
    out = initial.scatter_add(dim, index, values)
    assert_only_it_passes(index, values, out, initial=initial, dim=dim if says_dim else None)


def test_one_index_for_every_batch_and_one_for_each():
    values, index = torch.randn(3, 200, 5), torch.randint(9, (3, 200))
    shared = torch.zeros(3, 9, 5).index_add(1, index[0], values)
    assert_only_it_passes(index[0], values, shared, dim=-2)
    own = torch.stack([added(*batch, rows=9) for batch in zip(index, values, strict=True)])
    assert_only_it_passes(index, values, own)
    own[2, 7, 4] = 99
    assert check_scatter(index, values, own).evidence.worst_targets[0].target == "2[7,4]"


@pytest.mark.parametrize("weight_shape", [(), (500,), (500, 1, 1), (500, 4), (500, 4, 8)])
def test_attention_heads_have_weights_of_their_own(weight_shape):
    index, values, weights = (
        torch.randint(40, (500,)),
        torch.randn(500, 4, 8),
        torch.rand(weight_shape),
    )
    spread = weights.reshape(*weight_shape, *[1] * (3 - len(weight_shape)))
    out = added(index, values * spread)
    assert_only_it_passes(index, values, out, weights=weights)
    assert_scatter(index[:, None, None], values, out, weights=weights)


@pytest.mark.parametrize("index", [0, torch.zeros(300, dtype=torch.int32)])
def test_a_whole_sum_a_dot_product_and_a_sum_of_rows(index):
    values, weights = torch.randn(300, 5), torch.rand(300)
    assert_only_it_passes(index, values[:, 0], values[:, 0].sum())
    assert_only_it_passes(index, values[:, 0], values[:, 0] @ weights, weights=weights)
    assert_only_it_passes(index, values, values.mean(0), reduce="mean")
    assert_scatter(index, values[:, 0], [values[:, 0].sum(), values[:, 0].flip(0).sum()])


def test_a_mean_counts_an_initial_value_as_torch_does():
    index, values, initial = torch.randint(40, (300,)), torch.randn(300), torch.randn(50)
    out = initial.scatter_reduce(0, index, values, "mean")
    assert_only_it_passes(index, values, out, reduce="mean", initial=initial)


def test_an_inconclusive_result_raises_too_and_a_meta_tensor_is_refused():
    with pytest.raises(AssertionError, match="no_collision"):
        assert_scatter([0, 1], torch.ones(2), torch.ones(2))
    with refused("bad_value", "real device"):
        assert_scatter([0, 0], torch.ones(2), torch.ones(1, device="meta"))


def misread_scatters():
    """The cause, the values, the output, the wrong options and those that the advice gives."""
    random = torch.Generator().manual_seed(0)
    index, values = torch.arange(240) % 40, torch.randn(240, 4, generator=random)
    half, weights = values.bfloat16(), torch.rand(240, generator=random).bfloat16()
    in_half = sum(half.view(6, 40, 4))
    wide = {"accumulate": torch.float32}
    zeros, spread = torch.zeros(40, 4), index[:, None].expand(240, 4)
    yield "narrower_dtype", half.float(), in_half.float(), {}, {"dtype": "bfloat16"}
    stored = added(index, values).half().float()
    yield "narrower_dtype", values, stored, {}, {"dtype": "float16", **wide}
    pairs = torch.where(torch.arange(240)[:, None] < 80, values, 0)
    yield "wider_accumulator", pairs, added(index, pairs).bfloat16(), {}, wide
    yield "narrower_accumulator", half, in_half, wide, {}
    products = added(index, (half * weights[:, None]).float()).bfloat16()
    yield "rounded_products", half, products, {"weights": weights, **wide}, None
    yield "mean", values, added(index, values) / 6, {}, {"reduce": "mean"}
    yield "sum", values, added(index, values), {"reduce": "mean"}, {}
    with_self = zeros.scatter_reduce(0, spread, values, "mean")
    yield (
        "mean_with_initial",
        values,
        with_self,
        {"reduce": "mean"},
        {"reduce": "mean", "initial": 0},
    )
    segments = torch.segment_reduce(values, "sum", lengths=index.bincount())
    cut = (added(index, half.float()).view(torch.int32) & -65536).view(torch.float32).bfloat16()
    yield "truncating_store", half, cut, wide, None
    largest = zeros.scatter_reduce(0, spread, values, "amax")
    yield "max_with_initial", values, largest, {"reduce": "max"}, {"reduce": "max", "initial": 0}
    result = added(index, values) + 1
    yield "initial_is_output", values, result, {"initial": result.clone()}, {"initial": 1}
    yield "nothing_added", values, zeros, {}, None
    yield "sorted_index", values, segments, {}, None


@pytest.mark.parametrize("case", list(misread_scatters()), ids=lambda case: case[0])
def test_an_innocent_cause_is_named_and_its_advice_cures(case):
    cause, values, out, wrong, advised = case
    index = torch.arange(240) % 40
    judged = check_scatter(index, values, out, **wrong)
    assert (judged.status, judged.evidence.likely_cause) == ("fail", cause)
    assert "race" not in judged.findings[0].message
    if advised is not None:
        assert_scatter(index, values, out, **advised)


def test_a_bound_that_would_pass_anything_is_no_innocent_cause():
    judged = check_scatter([0] * 300, torch.ones(300), torch.tensor([298.0]))
    assert (judged.status, judged.evidence.likely_cause) == ("fail", None)


def test_one_small_lost_update_is_not_put_down_to_a_narrow_accumulator():
    index, values = torch.arange(2000) % 100, torch.randn(2000).bfloat16()
    out = added(index, values.float(), rows=100)
    out[3] += 0.2
    judged = check_scatter(index, values, out.bfloat16(), accumulate=torch.float32)
    assert (judged.status, judged.evidence.likely_cause) == ("fail", None)


def test_one_safetensors_file_holds_a_batched_weighted_bfloat16_run(lab, opened):
    index, values = torch.randint(40, (4, 50)), torch.randn(4, 50, 2, 3).bfloat16()
    weights = torch.rand(4, 50)
    terms = (values.float() * weights[..., None, None]).flatten(0, 1)
    tensors = {"index": index, "values": values, "weights": weights}
    tensors["recorded"] = added(index.flatten(), terms).bfloat16()
    save_file(tensors, lab / "run.safetensors")
    files = dict.fromkeys(tensors, "run.safetensors")
    assert check_bound(opened(**files, dtype="bfloat16", accumulate="float32")).status == "pass"
    assert check_bound(opened(**files, accumulate="float32")).evidence.dtype == "bfloat16"
    with refused("bad_setting", "holds bfloat16"):
        check_bound(opened(**files, dtype="float32"))
    torch.save(values, lab / "values.pt")
    with refused("bad_format", "pickle"):
        opened(**files | {"values": "values.pt"})


@pytest.mark.parametrize("view", [lambda out: out, torch.Tensor.detach, torch.Tensor.numpy])
def test_runs_in_one_buffer_prove_no_determinism(view):
    index, values = torch.randint(40, (600,)), torch.randn(600)
    out = torch.zeros(40)
    runs = [view(out.zero_().index_add_(0, index, values)) for _ in range(3)]
    with refused("bad_value", "runs 0 and 1 in the same memory"):
        check_scatter(index, values, runs, require_deterministic=True)
    assert_scatter(index, values, list(out.repeat(3, 1)), require_deterministic=True)


def test_a_padding_row_is_not_called_a_race():
    embedding = torch.nn.Embedding(20, 8, padding_idx=3)
    tokens, upstream = torch.randint(20, (4, 64)), torch.randn(4, 64, 8)
    (gradient,) = torch.autograd.grad(embedding(tokens), embedding.weight, upstream)
    judged = check_scatter(tokens, upstream, gradient)
    assert (judged.status, judged.evidence.likely_cause) == ("fail", "skipped_row")
    assert "`ignore_index: 3`" in judged.findings[0].message
    assert_only_it_passes(tokens, upstream, gradient, ignore_index=3)


@pytest.mark.parametrize("narrow", ["float16", "bfloat16"])
def test_values_that_were_cast_down_are_not_called_a_race(narrow):
    index, values = torch.randint(40, (600,)), torch.randn(600)
    cast = values.to(getattr(torch, narrow))
    out = added(index, cast.float())
    judged = check_scatter(index, values, out)
    assert (judged.status, judged.evidence.likely_cause) == ("fail", "rounded_values")
    assert f"rounded to {narrow}" in judged.findings[0].message
    assert_scatter(index, cast, out)


@pytest.mark.parametrize(("reduce", "said"), [("sum", "clone from before"), ("max", "no target")])
def test_an_initial_that_is_the_output_itself_is_red(reduce, said):
    out = torch.full((1,), 9.0)
    with pytest.raises(AssertionError, match=said):
        assert_scatter([0, 0], [1, 2], out, initial=out.detach(), reduce=reduce)


def test_a_count_that_was_kept_in_a_narrow_type_is_named():
    values = torch.rand(300)
    judged = check_scatter(0, values, values.sum() / 256, reduce="mean")
    assert (judged.status, judged.evidence.likely_cause) == ("fail", "narrow_count")


def added_in_type(index, values, rows):
    """One edge of each row at a time. On the CPU, torch would add half precision in float32."""
    out = values.new_zeros(rows)
    for targets, terms in zip(index.split(rows), values.split(rows), strict=True):
        out[targets] += terms
    return out


def is_close(out, exact):
    try:
        torch.testing.assert_close(out, exact)
    except AssertionError:
        return False
    return True


every_dtype = pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64]
)


@every_dtype
@pytest.mark.parametrize("terms", [4, 16, 200])
def test_no_recording_that_assert_close_rightly_refuses_is_green(dtype, terms):
    """Rightly: it accepts the same sums without the fault. The lost terms are of every size."""
    index, refusals = torch.arange(40).repeat(terms), 0
    for size in 4.0 ** -torch.arange(7):
        values = torch.randn(len(index)).to(dtype)
        values[0] = size
        exact, lossy = (added(index[n:], values[n:].double()).to(dtype) for n in (0, 1))
        if not is_close(lossy, exact):
            refusals += 1
            assert not check_scatter(index, values, lossy)
    assert refusals


@pytest.mark.parametrize(
    ("dtype", "terms", "found"),
    [
        (torch.bfloat16, 6, []),
        (torch.bfloat16, 64, ["bound_too_wide"]),
        (torch.float16, 64, []),
        (torch.float16, 900, ["bound_too_wide"]),
        (torch.float32, 8000, []),
    ],
)
def test_a_sound_recording_is_green_if_a_typical_lost_update_would_show(dtype, terms, found):
    index = torch.arange(40).repeat(terms)
    values = (torch.rand(len(index)) + 0.5).to(dtype)
    out = added(index, values) if dtype == torch.float32 else added_in_type(index, values, 40)
    judged = check_scatter(index, values, out)
    assert codes(judged) == found
    if found:
        assert "`accumulate: float32`" in judged.findings[0].message


def test_an_error_that_no_other_order_comes_near_is_inconclusive():
    index, values = torch.arange(40).repeat(8000), torch.randn(320_000)
    assert_scatter(index, values, added(index, values))
    values[7] = 0.02
    judged = check_scatter(
        index, values, added(index[8:], values[8:]) + added(index[:7], values[:7])
    )
    assert (judged.status, codes(judged)) == ("inconclusive", ["unusual_error"])
    assert "target 7" in judged.findings[0].message


@every_dtype
@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_a_matrix_product(dtype, batch):
    a, b = torch.randn(*batch, 20, 300).to(dtype), torch.randn(300, 30).to(dtype)
    assert_matmul(a, b, a @ b)
    assert_matmul(a, b, [a @ b, a @ b], require_deterministic=True)
    with pytest.raises(AssertionError, match="outside_bound"):
        assert_matmul(a, b, a[..., 1:] @ b[1:])


@pytest.mark.parametrize("shapes", [[(2, 5, 30), (30,)], [(30,), (2, 30, 5)], [(30,), (30,)]])
def test_a_product_with_a_vector(shapes):
    a, b = map(torch.randn, shapes)
    assert_matmul(a, b, a @ b)
    assert codes(check_matmul(a, b, a @ b + 1)) == ["outside_bound"]


@pytest.mark.parametrize(("reduce", "mask"), [("max", -torch.inf), ("min", torch.inf)])
def test_an_extreme_may_have_masked_values(opened, reduce, mask):
    index, values = torch.arange(40) % 4, torch.randn(40)
    values[::4] = values[1] = mask
    out = torch.zeros(4).scatter_reduce(0, index, values, f"a{reduce}", include_self=False)
    assert_scatter(index, values, out, reduce=reduce)
    for wrong in (out.nan_to_num(posinf=0, neginf=0), out.index_fill(0, index[1], mask)):
        assert codes(check_scatter(index, values, wrong, reduce=reduce)) == ["outside_bound"]
    assert check_bound(opened(index=index.numpy(), values=values.numpy(), reduce=reduce, runs=1))
    with refused("bad_value", "infinite"):
        check_scatter(index, -values, out, reduce=reduce)


def test_a_product_of_rounded_factors_is_not_called_a_race():
    a, b = torch.randn(20, 64), torch.randn(64, 30)
    cut = [(side.view(torch.int32) & -8192).view(torch.float32) for side in (a, b)]
    assert check_matmul(a, b, cut[0] @ cut[1]).evidence.likely_cause == "tf32"
    out = a.bfloat16().float() @ b.bfloat16().float()
    assert check_matmul(a, b, out).evidence.likely_cause == "rounded_values"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("a", [(), (3, 2), (2,)]),
        ("b", [(2, 3), (4, 2), (2, 2)]),
        ("outputs", [(2, 3), (3, 2), (3, 2)]),
    ],
)
def test_matrices_that_do_not_fit_are_refused(name, shapes):
    with refused("bad_value", f"^{name}:"):
        check_matmul(*map(torch.ones, shapes))


@every_dtype
def test_no_order_or_bracketing_of_many_sound_sums_is_unusual(dtype):
    terms = (torch.randn(8, 5000) * 100).to(dtype)
    pairs = terms[::2] + terms[1::2]
    runs = [sum(terms.flip(0)), (pairs[0] + pairs[1]) + (pairs[2] + pairs[3])]
    assert_scatter(0, terms, runs)


@pytest.mark.parametrize("scale", [1e-9, 100])
def test_sorted_float32_gradients_of_any_scale_stay_green(scale):
    upstream = torch.randn(8000, 8).sort(0).values * scale
    index = torch.zeros(8000, dtype=torch.long)
    assert_scatter(index, upstream, added(index, upstream.flip(0), rows=1))
