"""A watched step runs as it would unwatched, in any layout, and its state is put back."""

import copy
import functools
import gc
import random
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from pytest_labgates.atomics import check_repeatable
from pytest_labgates.atomics.operations.tensors import digest
from pytest_labgates.testing import assert_repeatable
from tests.atomics.reading import codes
from tests.atomics.steps import VALUES, found, reseeds

pytestmark = pytest.mark.usefixtures("small_heap")


def test_a_generator_is_put_back_only_if_its_seed_was_chosen():
    chosen, drawn = torch.Generator().manual_seed(1), torch.Generator().manual_seed(2**50)
    assert_repeatable(lambda: torch.rand(4, generator=chosen) + torch.rand(4, generator=chosen))
    judged = check_repeatable(lambda: torch.rand(4, generator=drawn))
    assert (judged.status, found(judged)) == ("fail", [("aten.rand", "unseeded")])


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState])
def test_a_numpy_generator_is_put_back_only_if_its_seed_was_chosen(kind, small_heap):
    small_heap.undo()
    chosen, drawn = kind([1, 2]), kind()
    gc.freeze()  # As a gate's process does with the modules that an earlier gate imported.
    assert_repeatable(lambda: VALUES * chosen.normal(), runs=2)
    assert chosen.normal() == kind([1, 2]).normal()
    assert codes(check_repeatable(lambda: VALUES * drawn.random(), runs=2)) == ["outside_input"]


def test_a_tensor_can_be_resized_in_a_step_and_after_it():
    kept = torch.ones(4)
    assert_repeatable(lambda: torch.add(kept, 1, out=torch.empty(0)), runs=2)
    assert_repeatable(lambda: (kept + 1).resize_(900)[:4].sum(), runs=2)
    assert kept.resize_(900).shape == (900,)
    observer = torch.ao.quantization.PerChannelMinMaxObserver()
    assert_repeatable(lambda: observer(VALUES), runs=2)


def models():
    tokens = torch.randint(9, (3, 5))
    yield (
        nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.MaxPool2d(2)),
        torch.randn(2, 2, 6, 6),
    )
    yield nn.Sequential(nn.Embedding(9, 8), nn.TransformerEncoderLayer(8, 2, 8)), tokens
    yield nn.LSTM(4, 4, 2, dropout=0.5), torch.randn(5, 3, 4)
    yield nn.EmbeddingBag(9, 8, sparse=True), tokens


@pytest.mark.parametrize(
    ("model", "batch"), list(models()), ids=["conv", "attention", "lstm", "bag"]
)
def test_a_whole_training_step_repeats_and_leaves_the_model_as_it_was(model, batch):
    is_sparse = isinstance(model, nn.EmbeddingBag)
    optimizer = (torch.optim.SGD if is_sparse else torch.optim.AdamW)(model.parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=5)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    generator = torch.get_rng_state()

    def step():
        out = checkpoint(model, batch, use_reentrant=False)
        loss = (out[0] * np.random.rand() * random.random()).square().mean()
        loss.backward()
        optimizer.step()
        scheduler.step()
        return loss.item()

    judged = check_repeatable(step, runs=2)
    assert (judged.findings, judged.evidence.unwatched) == ([], [])
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(generator, torch.get_rng_state())
    assert not optimizer.state
    assert scheduler.last_epoch == 0


class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.linear = nn.Buffer(torch.zeros(4)), nn.Linear(4, 2)

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
        return self.linear(x - self.mean).square().mean()


class Assigns(torch.optim.SGD):
    """Counts in Python, and replaces its momentum and the parameters' data."""

    def step(self, closure):
        closure()
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["step"] = state.get("step", 0) + 1
            state["momentum"] = 0.9 * state.get("momentum", 0) + parameter.grad
            parameter.data = parameter.data - state["momentum"] / state["step"]


@pytest.mark.parametrize("kind", [Assigns, functools.partial(torch.optim.LBFGS, max_iter=2)])
def test_state_that_is_replaced_and_not_overwritten_is_put_back_too(kind):
    model = Centres()
    optimizer, before = kind(model.parameters()), copy.deepcopy(model.state_dict())

    def closure():
        optimizer.zero_grad()
        (loss := model(VALUES)).backward()
        return loss

    assert_repeatable(lambda: optimizer.step(closure), runs=2)
    assert all(torch.equal(before[name], value) for name, value in model.state_dict().items())
    judged = check_repeatable(lambda: (optimizer.step(closure), reseeds()), runs=2)
    assert found(judged) == [("aten.bernoulli_", "unseeded")]


def test_an_optimizer_keeps_the_state_that_it_had_before():
    model = nn.Linear(4, 2)
    optimizer = torch.optim.Adam(model.parameters())
    model(VALUES).sum().backward()
    optimizer.step()
    before = copy.deepcopy(optimizer.state_dict()["state"])
    assert_repeatable(optimizer.step, runs=2)
    torch.testing.assert_close(optimizer.state_dict()["state"], before, rtol=0, atol=0)


def test_a_lazy_module_keeps_the_parameters_that_it_builds():
    model = nn.LazyLinear(3)
    assert_repeatable(lambda: model(VALUES).sum().backward(), runs=2)


@pytest.mark.filterwarnings("ignore:.*(nested|Sparse CSR)")
def test_tensors_of_every_layout_are_compared():
    layouts = [
        lambda x: torch.nested.nested_tensor([x[:2], x[:3]]),
        lambda x: torch.nested.nested_tensor([x[:2], x[:3]], layout=torch.jagged),
        lambda x: x.to_sparse_csr(),
        lambda x: x.T[None].expand(2, -1, -1),
        lambda x: nn.Parameter(x).data,
        lambda x: x.bfloat16()[-1],
        lambda x: (x * 1j).conj(),
    ]
    for lay_out in layouts:
        assert (
            digest(lay_out(VALUES)) == digest(lay_out(VALUES.clone())) != digest(lay_out(-VALUES))
        )
        assert_repeatable(lambda lay_out=lay_out: lay_out(VALUES) * 2, runs=2)


def test_a_digest_covers_a_view_and_no_more():
    changed = VALUES.clone()
    changed[[4, 9], [-1, 0]] = 0
    assert digest(changed[5:9]) == digest(VALUES[5:9].clone())
    assert digest(changed[4:9]) != digest(VALUES[4:9])
    assert digest(changed[5:10]) != digest(VALUES[5:10])


def test_digests_are_kept_and_not_the_tensors():
    alive = []

    def step():
        x = VALUES
        for _ in range(5):
            x = x.sin()
            alive.append(weakref.ref(x.untyped_storage()))
        assert sum(storage() is not None for storage in alive) == 1

    assert check_repeatable(step).evidence.operations == 5


def test_the_steps_own_exception_is_raised_and_its_state_put_back():
    counter = torch.zeros(1)

    def step():
        counter.add_(1)
        raise KeyError("the lab's")

    with pytest.raises(KeyError, match="the lab's"):
        check_repeatable(step)
    assert counter == 0
