"""The `_cuda` gates on a real card, with its own atomic adds."""

import numpy as np
import pytest
import torch
from torch import nn

from pytest_labgates.atomics import check_bound, check_matmul, check_repeatable, check_scatter
from pytest_labgates.atomics.operations.search import CURES
from pytest_labgates.testing import assert_repeatable
from tests.atomics.reading import codes, reported

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
DTYPES = ["float32", "float16", "bfloat16", "float64"]
EDGES, ROWS = 100_000, 2000


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def edges(dtype="float32", *features):
    values = torch.randn(EDGES, *features, device="cuda").to(getattr(torch, dtype))
    return torch.randint(ROWS, (EDGES,), device="cuda"), values


def found(judged):
    return [(one.operation, one.cause) for one in judged.evidence.differences]


class Gathers(nn.Module):
    def forward(self, x, index):
        return x.index_select(0, index)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.gather = nn.Linear(8, 8), Gathers()

    def forward(self, x, index, upstream):
        return (self.gather(self.stem(x), index) * upstream).float().mean() * 1000


@pytest.mark.parametrize("dtype", DTYPES)
def test_atomic_adds_in_a_backward_pass_are_rounding(dtype):
    index, upstream = edges(dtype, 8)
    net, x = Net().to(upstream), torch.randn(ROWS, 8).to(upstream)

    def step():
        net(x, index, upstream).backward()

    judged = check_repeatable(step)
    (difference,) = reported(judged, "repeatable")["differences"]
    assert (judged.status, difference["cause"]) == ("fail", "summation_order")
    assert difference["operation"].startswith("aten.index_add")
    assert difference["module"] == "Net.gather (Gathers)"
    assert difference["forward_line"] != difference["line"]
    assert "test_cuda.py" in difference["forward_line"]
    assert "test_cuda.py" in difference["line"]
    assert "card" in judged.evidence.switches
    assert_repeatable(step, accept_rounding=True)
    with CURES[difference["cure"]]():
        assert_repeatable(step)


def test_writes_to_one_element_are_a_race():
    index, values = edges()
    judged = check_repeatable(lambda: values.new_zeros(ROWS).scatter_(0, index, values))
    assert found(judged) == [("aten.scatter_", "race")]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_deterministic_step_raises_no_alarm(dtype):
    """Its last runs are unwatched, and so use the card's own autograd thread."""
    layers = [nn.Linear(64, 64), nn.BatchNorm1d(64), nn.GELU(), nn.Dropout(), nn.LayerNorm(64)]
    model, x = nn.Sequential(*layers).cuda(), torch.randn(256, 64).pin_memory()
    optimizer = torch.optim.AdamW(model.parameters(), fused=dtype == torch.bfloat16)

    def step():
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            out = model(x.cuda(non_blocking=True))
        out.float().sin().mean().backward()
        optimizer.step()
        kept = out.detach().to("cpu", non_blocking=True)
        torch.cuda.synchronize()
        return kept

    assert_repeatable(step)


def test_attention_leaves_outputs_unwritten_and_raises_no_alarm():
    for dtype in (torch.float32, torch.bfloat16):
        q = torch.randn(2, 4, 100, 64, device="cuda", dtype=dtype, requires_grad=True)
        assert_repeatable(lambda q=q: nn.functional.scaled_dot_product_attention(q, q, q))


def test_an_unseeded_generator_and_unwritten_memory_on_the_card():
    def step():
        generator = torch.Generator("cuda")
        generator.seed()
        return torch.rand(9, device="cuda", generator=generator) * torch.empty(9, device="cuda")

    assert codes(check_repeatable(step)) == ["unseeded", "uninitialised"]


def test_a_triton_kernel_is_not_watched_and_its_output_is_compared():
    kernels = pytest.importorskip("tests.atomics.triton_kernels")
    index, values = edges()

    def step(values):
        out = torch.empty(ROWS, device="cuda").zero_()
        kernels.adds(out, index, values)
        return out.sin()

    judged = check_repeatable(lambda: step(values))
    assert (judged.status, found(judged)) == ("fail", [("aten.sin", "outside_input")])
    assert "outside torch's dispatcher" in judged.findings[0].message
    assert_repeatable(lambda: step(values.round()))


def test_a_graph_that_inductor_compiled_runs_as_it_was_compiled():
    index, values = edges()
    compiled = torch.compile(lambda x: x.new_zeros(ROWS).index_add(0, index, x * 2))
    judged = check_repeatable(lambda: compiled(values).sin())
    assert (codes(judged), bool(judged.evidence.unwatched)) == (["outside_input"], True)
    assert_repeatable(lambda: compiled(values.round()).sin())


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("keys", [{}, {"reduce": "mean"}, {"reduce": "max"}, {"ignore_index": 3}])
def test_the_cards_atomics_pass_the_bound_and_the_probes(opened, dtype, keys):
    index, values = (array.cpu().numpy() for array in edges())
    graph = opened(index=index, values=values, dtype=dtype, runs=5, **keys)
    judged = check_bound(graph, "cuda")
    assert (judged.findings, reported(judged, "bound")["device"]) == ([], "cuda")
    assert judged.evidence.switches["allow_bf16_reduced_precision_reduction"] is False


def test_the_cards_atomics_are_not_deterministic_even_on_ones(opened):
    subject = {"index": np.arange(EDGES) % 50, "values": np.ones(EDGES, "f4"), "runs": 5}
    for kernel, expected in (("scatter_add", ["nondeterministic"]), ("index_put", [])):
        graph = opened(**subject, kernel=kernel, require_deterministic=True)
        assert codes(check_bound(graph, "cuda")) == expected


@pytest.mark.parametrize(
    ("kernel", "said"), [("adds", ""), ("races", "exact probe"), ("skips_the_last_edge", "99999")]
)
def test_triton_kernels_are_probed(opened, kernel, said):
    pytest.importorskip("triton")
    index, values = (array.cpu().numpy() for array in edges("float16"))
    subject = {"index": index, "values": values, "runs": 5, "shuffle": False}
    judged = check_bound(opened(**subject, kernel=f"tests.atomics.triton_kernels:{kernel}"), "cuda")
    assert judged.status == ("fail" if said else "pass")
    assert not said or said in judged.findings[0].message


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_recordings_of_the_cards_atomics_pass(dtype):
    index, values = edges(dtype, 4)
    runs = [values.new_zeros(ROWS, 4).index_add_(0, index, values) for _ in range(3)]
    assert check_scatter(index, values, runs).findings == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_cards_matrix_products_pass(dtype):
    a, b = (torch.randn(256, 256, device="cuda").to(getattr(torch, dtype)) for _ in "ab")
    assert check_matmul(a, b, a @ b).findings == []
    assert check_matmul(a, b, a[:, 1:] @ b[1:]).status == "fail"
