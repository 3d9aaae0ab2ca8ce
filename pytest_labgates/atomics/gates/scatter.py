"""Judge any scatter from its arrays, outside a lab."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.edges import scatter_edges
from pytest_labgates.atomics.inputs.in_memory import (
    as_array,
    check_separate,
    dtype_name,
    is_list_of_arrays,
)
from pytest_labgates.atomics.inputs.positions import Positions, non_finite, refuse
from pytest_labgates.atomics.inputs.recordings import checked_runs
from pytest_labgates.atomics.numerics.floats import Dtype, Floats, Reduce, holds
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.runs.case import Case, Naming
from pytest_labgates.atomics.runs.evidence import ScatterEvidence
from pytest_labgates.atomics.runs.outputs import Observations, collect
from pytest_labgates.atomics.runs.verdict import judge
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError, Status
from pytest_labgates.core.verdict import Measurement


def assert_scatter(index: Any, values: Any, out: Any, **options: Any) -> None:
    """Raise AssertionError, with the findings, unless `check_scatter` passes."""
    __tracebackhide__ = True
    judged = check_scatter(index, values, out, **options)
    if judged.status is not Status.PASS:
        lines = [f"{found.code}: {found.where} {found.message}" for found in judged.findings]
        raise AssertionError("\n".join([f"{judged.status}: {judged.summary}", *lines]))


def check_scatter(
    index: Any,
    values: Any,
    outputs: Any,
    *,
    dtype: Any = None,
    initial: Any = None,
    weights: Any = None,
    accumulate: Any = None,
    reduce: Reduce = "sum",
    require_deterministic: bool = False,
    shuffle: bool = True,
    dim: int | None = None,
) -> Measurement[ScatterEvidence]:
    """Can some order of `out[index[i]] += values[i]` have given `outputs`, as far as a bound tells?

    Arrays may be torch tensors, NumPy arrays or lists. `outputs` is one `out`, or a list or stack
    of them. `dtype` is by default theirs, and `initial` is what `out` held before. `dim` is the
    axis of the scatter, where the shapes leave that open. The other options are the settings of
    those names. `shuffle` changes nothing here, where no kernel runs.

    The result's `status` is `pass`, `fail` or `inconclusive`. Unusable input raises InputError.
    """
    if reduce not in ("sum", "mean"):
        raise InputError("bad_value", "reduce", f"is {reduce!r}. Use 'sum' or 'mean'.")
    terms = as_array(values, "values").values
    recorded = as_array(outputs, "outputs")
    _check_floats(recorded)
    out_dtype, sum_dtype = _dtypes(dtype or recorded.dtype, accumulate)
    targets = as_array(index, "index").values
    is_stack = is_list_of_arrays(outputs)
    if require_deterministic and is_stack and recorded.values.size:
        check_separate(outputs)
    layout = shapes.lay_out(targets, terms.shape, recorded.values.shape, dim, is_stack)
    axes = layout.index.ndim
    edge_axis = axes - 1 if targets.ndim == 1 else 0
    runs = _runs(recorded, layout.out, trailing=terms.shape[axes:])
    flat_index, flat_terms = shapes.flat(layout.index, axes), shapes.flat(terms, axes)
    refuse(scatter_edges((flat_index, "index"), (flat_terms, "values"), runs.shape[1]).faults)
    scatter = Scatter(
        flat_index.astype(np.int64),
        flat_terms.astype(np.float64),
        rows=runs.shape[1],
        dtype=out_dtype,
        initial=None if initial is None else _initial(initial, layout.out, runs.shape[1:]),
        weights=None if weights is None else _weights(weights, terms.shape, axes, edge_axis),
        accumulate=sum_dtype,
        reduce=reduce,
    )
    checked = checked_runs(runs, recorded.dtype, scatter.shape, out_dtype, "outputs")
    seen = Observations(collect(checked, scatter.size))
    name = functools.partial(shapes.name_in, layout.out)
    naming = Naming(target=name, source="outputs", input="index")
    case = Case(scatter, exact_sums(scatter), seen, naming, require_deterministic)
    return judge(case, lambda evidence: evidence)


def _check_floats(recorded: StoredTensor) -> None:
    kind = recorded.values.dtype.kind
    if kind == "f":
        return
    if kind in "biu":
        remedy = "Give floats: sums of integers can be compared exactly."
    elif kind == "c":
        remedy = "Judge the real and the imaginary parts, each by itself."
    else:
        remedy = "Give an array of floats, or a list of them."
    raise InputError("bad_recording", "outputs", f"holds {recorded.dtype}. {remedy}")


def _dtypes(dtype: Any, accumulate: Any) -> tuple[Dtype, Dtype | None]:
    narrow = dtype_name(dtype, "dtype")
    wide = None if accumulate is None else dtype_name(accumulate, "accumulate")
    if wide is not None and not holds(wide, narrow):
        raise InputError("wrong_dtype", "accumulate", f"is {wide}. Give one wider than {narrow}.")
    return narrow, wide


def _runs(recorded: StoredTensor, out: shapes.Shape, trailing: shapes.Shape) -> Floats:
    """Runs × rows × the values' trailing axes."""
    shape, leading = recorded.values.shape, len(out) - len(trailing)
    stacked = shape[: len(shape) - len(out)]
    if leading < 0 or out[leading:] != trailing or len(stacked) > 1 or stacked == (0,):
        wanted = " × ".join(["rows", *map(str, trailing)])
        message = (
            f"has the shape {shape}. Give one output of {wanted}, or a list of them. "
            "If the scatter is not along the first axis, give its `dim`."
        )
        raise InputError("bad_recording", "outputs", message)
    return recorded.values.reshape(math.prod(stacked), math.prod(out[:leading]), *trailing)


def _initial(initial: Any, out: shapes.Shape, flat_shape: shapes.Shape) -> Floats:
    start = as_array(initial, "initial").values.astype(np.float64)
    if start.shape not in ((), out) or not np.isfinite(start).all():
        message = f"must be finite, and one number or of the shape {out}. Correct it."
        raise InputError("bad_value", "initial", message)
    return np.broadcast_to(start, out).reshape(flat_shape)


def _weights(weights: Any, values: shapes.Shape, axes: int, edge_axis: int) -> Floats:
    """A weight for each entry of a flat index lies along the same axis as that index."""
    given = as_array(weights, "weights").values
    if given.shape == values[edge_axis : edge_axis + 1]:
        given = given.reshape((1,) * edge_axis + given.shape)
    flat = shapes.flat_weights(given, values, axes, "weights")
    refuse(non_finite(flat, Positions.of_array("weights", "edge")))
    return flat.astype(np.float64)
