"""Kernels as a lab might write them, most with a fault."""

import torch


def loses_updates(out, index, values):
    out[index] += values


def drops_the_smallest_term(out, index, values):
    kept = values.abs().argsort()[1:]
    out.index_add_(0, index[kept], values[kept])


def doubles_the_smallest_term(out, index, values):
    order = values.abs().argsort()
    order = torch.cat([order, order[:1]])
    out.index_add_(0, index[order], values[order])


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
    order = torch.randperm(len(index)).to(index.device)
    out.index_add_(0, index[order], values[order])
