"""Kernels as a lab might write them, most with a fault."""

import functools
import types

import torch


def loses_updates(out, index, values):
    out[index] += values


def needs_sorted_targets(out, index, values):
    targets, lengths = index.unique_consecutive(return_counts=True)
    out[targets] = torch.stack([part.sum(0) for part in values.split(lengths.tolist())])


def returns_a_copy(out, index, values):
    return out.index_add(0, index, values)


def clears_its_arguments(out, index, values):
    out.index_add_(0, index, values)
    index.zero_()
    values.zero_()


def insists_on_threads(out, index, values):
    assert torch.get_num_threads() == 2
    out.index_add_(0, index, values)


def raises(out, index, values):
    raise RuntimeError("a fault in the lab's kernel")


def weighs(out, index, values, weights):
    out.index_add_(0, index, values * weights)


def forgets_weights(out, index, values, weights):
    out.index_add_(0, index, values)


def averages(out, index, values):
    out.scatter_reduce_(0, index, values, "mean", include_self=False)


def checks_that_it_is_sorted(out, index, values):
    assert (index.diff() >= 0).all()
    out.index_add_(0, index, values)


def adds_in_any_order(out, index, values):
    order = torch.randperm(len(index))
    out.copy_(out.float().index_add_(0, index[order], values[order].float()))


def holds_eight_edges(out, index, values):
    out.copy_(out.double().index_add_(0, index[:8], values[:8].double()))


def clamps_its_index(out, index, values):
    out.index_add_(0, index.clamp(0, len(out) - 1), values)


def insists_on_full_reductions(out, index, values):
    assert not torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction
    out.index_add_(0, index, values)


def _faulty(fault, reduce, out, index, values):
    """The fault is at edge 417. The sums are float64, so that nothing else goes wrong."""
    counts, values = index.bincount(), values.double()
    if fault == "lost":
        values[417] = 0
    elif fault == "repeated":
        values[417] *= 2
    elif fault == "stale":
        values[417] = values[415]
    elif fault == "swapped":
        values[[416, 417]] = values[[417, 416]]
    elif fault == "misplaced":
        index[417] = 0
    how = reduce.replace("mean", "sum")
    result = out.double().scatter_reduce(0, index, values, how, include_self=False)
    out.copy_(result / counts if reduce == "mean" else result)


def largest_from_minus_infinity(out, index, values):
    out.fill_(-torch.inf).scatter_reduce_(0, index, values, "amax")


def _from_zero(reduce, out, index, values):
    out.scatter_reduce_(0, index, values, reduce)


max_from_zero, min_from_zero = (functools.partial(_from_zero, end) for end in ("amax", "amin"))

FAULTY = types.SimpleNamespace(
    **{
        f"{fault}_{reduce}": functools.partial(_faulty, fault, reduce)
        for fault in ("none", "lost", "repeated", "stale", "swapped", "misplaced")
        for reduce in ("sum", "mean", "amax", "amin")
    }
)
