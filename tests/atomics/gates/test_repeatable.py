"""`assert_repeatable` and `atomics.repeatable` on real torch steps, with one fault planted in each.

Threads that race for real depend on the machine's load, so most faults here come from a mode that
stands below the watcher and does to an operation what a card's atomics do.
"""

import dataclasses
import itertools
import random
import time
import types

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from pytest_labgates import InputError
from pytest_labgates.atomics import FAMILY, Function, Settings, check_function, check_repeatable
from pytest_labgates.atomics.operations import search
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.verdict import decide
from pytest_labgates.testing import assert_repeatable
from tests.atomics.reading import codes, refused, reported, waiver
from tests.atomics.steps import INDEX, VALUES, added, found, line_of, reseeds

pytestmark = pytest.mark.usefixtures("small_heap")
aten = torch.ops.aten


class Atomics(TorchDispatchMode):
    """Adds in a new order each time, unless it is told not to. `lossy` also loses an update."""

    def __init__(self, lossy=lambda call: False, dtype=torch.float32, curable=True):
        super().__init__()
        self.lossy, self.dtype, self.curable = lossy, dtype, curable
        self.random, self.calls = random.Random(0), itertools.count()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_cured = self.curable and torch.are_deterministic_algorithms_enabled()
        is_add = func.overloadpacket in (aten.index_add, aten.index_add_)
        if is_add and args[0].dtype == self.dtype and not is_cured:
            order = self.random.sample(range(len(args[2])), len(args[2]))
            order = order[self.lossy(next(self.calls)) :]
            out = args[0] if func is aten.index_add_.default else args[0].clone()
            for part in np.array_split(order, 40):
                out.index_add_(0, args[2][part], args[3][part])
            return out
        return func(*args, **kwargs or {})


class Gathers(nn.Module):
    def forward(self, x):
        return x.index_select(0, INDEX) * VALUES


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(4, 4), Gathers(), nn.Linear(4, 1)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x.square().mean()


def test_a_backward_operation_is_named_with_its_module_and_both_lines():
    net = Net()

    def step():
        net(VALUES[:20]).backward()

    with Atomics():
        judged = check_repeatable(step, runs=2)
    (difference,) = reported(judged, "repeatable")["differences"]
    assert (judged.status, difference["cause"]) == ("fail", "summation_order")
    assert difference["operation"].startswith("aten.index_add")
    assert difference["module"] == "Net.blocks.1 (Gathers)"
    assert difference["backward"] == "IndexSelectBackward0"
    assert difference["forward_line"].endswith(line_of(Gathers.forward, "index_select"))
    assert difference["line"].endswith(line_of(step, "backward"))
    assert "repeats under `torch.use_deterministic_algorithms(True)`" in judged.findings[0].message
    (table,) = FAMILY.charts("atomics.repeatable", reported(judged, "repeatable"))
    assert (table.red_rows, table.rows[0][2]) == ([0], "Net.blocks.1 (Gathers)")
    with Atomics(), search.CURES[difference["cure"]]():
        assert_repeatable(step, runs=2)


def test_a_cure_that_does_not_work_is_not_advised():
    with Atomics(curable=False), pytest.raises(AssertionError, match="Neither deterministic"):
        assert_repeatable(added, runs=2)
    assert not torch.are_deterministic_algorithms_enabled()


def test_accepted_rounding_is_replaced_so_that_the_search_reaches_a_later_fault():
    def step(noisy):
        twice = added(added()[INDEX] * VALUES)
        return twice + torch.from_numpy(np.random.default_rng(None if noisy else 0).random(4))

    with Atomics():
        sound = check_repeatable(lambda: step(False), runs=2, accept_rounding=True)
        noisy = check_repeatable(lambda: step(True), runs=2, accept_rounding=True)
    assert (sound.status, "rounding alone" in sound.summary) == ("pass", True)
    assert (noisy.status, codes(noisy)) == ("inconclusive", ["outside_input"])
    assert line_of(step, "from_numpy") in noisy.findings[0].message


@pytest.mark.parametrize(
    "lossy", [lambda call: True, lambda call: call == 1, lambda call: call == 2]
)
def test_an_update_that_is_lost_in_any_run_is_a_race(lossy):
    with Atomics(lossy):
        judged = check_repeatable(added, runs=2, accept_rounding=True)
    assert (judged.status, found(judged)) == ("fail", [("aten.index_add_", "race")])


@pytest.mark.parametrize(("lossy", "status"), [(False, "pass"), (True, "fail")])
def test_a_race_that_hides_in_a_wide_bound_is_found_on_integers(lossy, status):
    values = (VALUES.abs() + 1).bfloat16()
    with Atomics(lambda call: lossy, torch.bfloat16):
        judged = check_repeatable(lambda: added(values, INDEX % 2), runs=2, accept_rounding=True)
    assert (judged.status, len(found(judged))) == (status, 1)
    assert all("small integers" in finding.message for finding in judged.findings)


def test_writes_that_rarely_race_are_run_until_they_do():
    calls = itertools.count(1)

    class Rarely(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is aten.index_copy.default and next(calls) == 40:
                args = (*args[:2], args[2].flip(0), args[3].flip(0))
            return func(*args, **kwargs or {})

    with Rarely():
        judged = check_repeatable(lambda: VALUES.index_copy(0, INDEX, VALUES), accept_rounding=True)
    assert (judged.status, found(judged)) == ("fail", [("aten.index_copy", "race")])


def test_a_waiver_for_one_operation_hides_no_later_one():
    def step():
        unseeded = torch.Generator().manual_seed(random.SystemRandom().getrandbits(30))
        return added(VALUES + torch.rand(4, generator=unseeded))

    with Atomics():
        judged = check_repeatable(step, runs=2)
    assert codes(judged) == ["unseeded", "summation_order"]
    first, second = waiver(where="aten.rand"), waiver(where="*" + line_of(added, "index_add_"))
    assert decide(judged, [first]).status == decide(judged, [second]).status == "fail"
    assert decide(judged, [first, second]).status == "waived"


def pads():
    batch = torch.empty(8, 4)
    batch[torch.arange(6)] = VALUES[:6]
    return batch.tanh().sum()


def accumulates_onto_garbage():
    return torch.empty(20, dtype=torch.long).add_(5)


def refuses_garbage():
    assert np.isfinite((torch.empty(3) * 0).numpy()).all()


def logs_garbage():
    print(torch.empty(3).sum().item())


def has_garbage_in_its_loss_alone():
    (nn.Linear(4, 1)(VALUES).sum() + torch.empty(3).mean()).backward()


def seeds_from_the_clock():
    torch.manual_seed(int(time.time()))
    return torch.rand(9)


def fills_from_outside():
    out = torch.empty(4)
    out.numpy()[:] = np.random.default_rng().random(4)
    return out


@pytest.mark.parametrize(
    ("step", "operation", "cause"),
    [
        (reseeds, "aten.bernoulli_", "unseeded"),
        (pads, "aten.tanh", "uninitialised"),
        (accumulates_onto_garbage, "aten.add_", "uninitialised"),
        (refuses_garbage, "aten.mul", "uninitialised"),
        (logs_garbage, "aten.sum", "uninitialised"),
        (lambda: torch.empty(9) > 0.5, "aten.gt", "uninitialised"),
        (lambda: torch.empty(9) < 0, "aten.lt", "uninitialised"),
        (has_garbage_in_its_loss_alone, "aten.mean", "uninitialised"),
        (seeds_from_the_clock, "aten.rand", "unseeded"),
        (lambda: torch.empty(9).nan_to_num(), "aten.nan_to_num", "uninitialised"),
        (lambda: torch.ones(2).resize_(900) + 1, "aten.add", "uninitialised"),
        (lambda: (VALUES + 1, torch.empty(3)), "torch.empty", "uninitialised"),
        (lambda: fills_from_outside().exp().sum(), "aten.exp", "outside_input"),
        (lambda: (VALUES + 1, fills_from_outside()), "the result", "outside_input"),
        (lambda: VALUES * random.SystemRandom().random(), "aten.mul", "outside_input"),
        (
            lambda: VALUES.sum().item() + random.SystemRandom().random(),
            "the result",
            "outside_input",
        ),
    ],
)
def test_each_cause_is_told_once_at_the_first_operation(step, operation, cause):
    judged = check_repeatable(step, runs=2)
    assert (judged.status, found(judged)) == ("fail", [(operation, cause)])


def test_a_step_that_takes_another_course_is_not_judged_beyond_it():
    calls = itertools.count()
    judged = check_repeatable(lambda: (VALUES.exp() if next(calls) % 2 else VALUES.sin()).sum())
    assert codes(judged) == ["outside_input", "later_differences"]
    assert decide(judged, [waiver(code="outside_input")]).status == "inconclusive"


@dataclasses.dataclass(slots=True)
class Output:
    logits: object


class Holder:
    def __init__(self, logits):
        self.logits, self.made_at = logits, random.SystemRandom().random()


def as_table(logits):
    return pd.DataFrame({"name": "a", "logit": logits.flatten().numpy()})


def as_set(logits):
    return set(logits.flatten().tolist())


@pytest.mark.parametrize("kind", [Output, types.SimpleNamespace, Holder, as_table, as_set])
def test_an_array_in_a_returned_object_is_compared(kind):
    judged = check_repeatable(lambda: (VALUES + 1, kind(logits=fills_from_outside())), runs=2)
    assert (judged.status, found(judged)) == ("fail", [("the result", "outside_input")])
    assert_repeatable(lambda: kind(logits=VALUES + 1), runs=2)


@pytest.mark.parametrize("factor", [torch.nan, torch.inf])
def test_a_step_that_ends_in_nan_or_infinity_proves_nothing(factor):
    model = nn.Linear(4, 2)
    judged = check_repeatable(lambda: (model(VALUES.abs()) * factor).sum().backward(), runs=2)
    assert (judged.status, codes(judged)) == ("inconclusive", ["empty"])
    assert_repeatable(VALUES.log, runs=2)


class Trainer:
    def __call__(self):
        return added()


@pytest.mark.parametrize("built", [lambda: (nn.Linear(2, 2), added), lambda: [added(), Trainer()]])
def test_building_a_step_is_not_taken_for_running_it(built):
    with pytest.raises(InputError, match="returns a function"):
        check_repeatable(built)


def test_a_step_that_ends_early_differs():
    calls = itertools.count()

    def step():
        total = VALUES.sum()
        if next(calls) == 1:
            VALUES.exp()
        return total

    assert found(check_repeatable(step)) == [("aten.exp", "outside_input")]


@torch.library.custom_op("labgates_test::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    out = x.clone()
    out.numpy()[0] += np.random.default_rng().random(4)
    return out


@torch.library.custom_op("labgates_test::combine", mutates_args=())
def combine(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(x).sum(0)


def test_an_operation_with_no_bound_fails_and_is_never_accepted():
    def step():
        return opaque(VALUES).sum()

    strict, lenient = (check_repeatable(step, runs=2, accept_rounding=on) for on in (False, True))
    assert found(strict) == found(lenient) == [("labgates_test.opaque", "no_bound")]
    assert (strict.status, lenient.status) == ("fail", "inconclusive")


def test_a_custom_operator_is_watched_from_within():
    judged = check_repeatable(lambda: combine(VALUES))
    assert found(judged) == [("aten.sum in labgates_test.combine", "uninitialised")]


def test_what_differs_only_when_nothing_is_watched_is_found():
    def step():
        is_watched = torch._C._len_torch_dispatch_stack()
        return VALUES * (1 if is_watched else random.SystemRandom().random())

    judged = check_repeatable(step)
    assert (judged.status, found(judged)) == ("fail", [("the result", "no_bound")])


def test_memory_that_is_overwritten_or_masked_is_no_fault():
    def step():
        order, out = torch.randperm(600), torch.empty(600, 4)
        out[order[:300]] = VALUES[:300]
        out[order[300:]] = VALUES[300:]
        masked = torch.where(torch.zeros(4, dtype=torch.bool), torch.empty(4), 1)
        return torch.add(out, masked, out=torch.empty(600, 4))

    assert_repeatable(step)


@pytest.mark.parametrize("allocate", [torch.empty, torch.zeros])
def test_code_outside_the_dispatcher_is_listed(allocate):
    def step():
        out = allocate(4)
        out.numpy()[:] = 1
        return out.exp()

    judged = check_repeatable(step)
    (entry,) = judged.evidence.unwatched
    assert (judged.status, "unwatched code at 1 place" in judged.summary) == ("pass", True)
    assert entry.endswith(line_of(step, "exp"))


@pytest.mark.slow
def test_a_compiled_graph_runs_compiled_and_its_output_is_compared():
    def backend(graph, inputs):
        return lambda x: [torch.from_numpy(x.numpy() + np.random.default_rng().random())]

    compiled = torch.compile(lambda x: x + 1, backend=backend)
    assert found(check_repeatable(lambda: compiled(VALUES).sum())) == [
        ("aten.sum", "outside_input")
    ]


def test_a_step_that_runs_no_torch_proves_nothing():
    assert codes(check_repeatable(lambda: np.ones(3).sum())) == ["empty"]


def test_what_is_no_step_is_refused():
    for step in (VALUES, lambda x: x, lambda: added):
        with refused("bad_code", "step"):
            check_repeatable(step)
    with refused("bad_value", "runs"):
        check_repeatable(added, runs=1)


def builds(device):
    assert torch.get_num_threads() >= 2
    return lambda: pads().to(device)


@pytest.mark.parametrize(
    ("name", "device", "found_codes"),
    [("added", "cpu", []), ("builds", "cpu", ["uninitialised"]), ("added", "cuda", ["empty"])],
)
def test_a_subject_names_a_step_or_a_function_that_builds_one(lab, name, device, found_codes):
    settings = Settings(function=f"{__name__}:{name}", runs=2)
    assert codes(check_function(Function(Lab(lab), settings), device)) == found_codes
