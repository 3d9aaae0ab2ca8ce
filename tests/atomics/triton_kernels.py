"""A scatter in Triton, which torch's dispatcher does not see."""

import triton
import triton.language as tl


@triton.jit
def _scatter(out, index, values, count, atomic: tl.constexpr, block: tl.constexpr):
    at = tl.program_id(0) * block + tl.arange(0, block)
    is_edge = at < count
    targets = out + tl.load(index + at, mask=is_edge, other=0)
    terms = tl.load(values + at, mask=is_edge, other=0)
    if atomic:
        tl.atomic_add(targets, terms, mask=is_edge)
    else:
        tl.store(targets, tl.load(targets, mask=is_edge) + terms, mask=is_edge)


def adds(out, index, values):
    _scatter[(triton.cdiv(len(index), 128),)](out, index, values, len(index), True, 128)


def races(out, index, values):
    _scatter[(triton.cdiv(len(index), 128),)](out, index, values, len(index), False, 128)


def skips_the_last_edge(out, index, values):
    adds(out, index[:-1], values[:-1])
