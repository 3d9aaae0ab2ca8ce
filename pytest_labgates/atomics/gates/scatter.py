"""Judge any scatter or matrix product from its arrays, outside a lab."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any, get_args

import numpy as np

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.edges import check_size, scatter_edges
from pytest_labgates.atomics.inputs.in_memory import (
    as_array,
    check_separate,
    check_unwritten,
    checked_runs,
    dtype_name,
    is_list_of_arrays,
)
from pytest_labgates.atomics.inputs.positions import Positions, non_finite, refuse
from pytest_labgates.atomics.numerics.floats import Dtype, Floats, Mask, Reduce, holds
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Product, Scatter
from pytest_labgates.atomics.runs.case import Case, Naming
from pytest_labgates.atomics.runs.outputs import collect
from pytest_labgates.atomics.runs.verdict import ScatterEvidence, judge
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError
from pytest_labgates.core.verdict import Measurement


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
    ignore_index: int | None = None,
    require_deterministic: bool = False,
    dim: int | None = None,
) -> Measurement[ScatterEvidence]:
    """Can some order of `out[index[i]] += values[i]` have given `outputs`, as far as a bound tells?

    Arrays may be torch tensors, NumPy arrays or lists. `outputs` is one `out`, or a list or stack
    of them. `dtype` is by default theirs, and `initial` is what `out` held before. `dim` is the
    axis of the scatter, where the shapes leave that open. The other options are the settings of
    those names.

    The result's `status` is `pass`, `fail` or `inconclusive`. Unusable input raises InputError.
    """
    _check_options(reduce, weights, dim=dim, ignore_index=ignore_index)
    terms, targets = as_array(values, "values").values, as_array(index, "index").values
    recorded = _floats(outputs)
    out_dtype, sum_dtype = _dtypes(recorded.dtype if dtype is None else dtype, accumulate)
    if terms.ndim == 0:
        raise InputError("bad_value", "values", "is one number. Give one for each of `index`.")
    check_unwritten(initial, outputs)
    is_stack = is_list_of_arrays(outputs)
    layout = shapes.lay_out(
        targets, terms.shape, recorded.values.shape, dim, is_stack, ignore_index
    )
    axes = layout.index.ndim
    edge_axis = axes - 1 if targets.ndim == 1 else 0
    runs = _runs(recorded, layout.out, trailing=terms.shape[axes:])
    flat_index, dropped = shapes.flat(layout.index, axes), shapes.flat(layout.dropped, axes)
    flat_terms = shapes.without_garbage(shapes.flat(terms, axes), dropped)
    refuse(scatter_edges((flat_index, "index"), (flat_terms, "values"), runs.shape[1]).faults)
    if weights is not None:
        weights = _weights(weights, terms.shape, axes, edge_axis, dropped)
    scatter = Scatter(
        flat_index.astype(np.int64),
        flat_terms.astype(np.float64),
        rows=runs.shape[1],
        dtype=out_dtype,
        initial=_initial(initial, reduce, layout.out, runs.shape[1:]),
        weights=weights,
        accumulate=sum_dtype,
        reduce=reduce,
        dropped=dropped,
    )
    if require_deterministic and len(runs) > 1:
        check_separate(outputs)
    return _judged(scatter, runs, recorded.dtype, layout.out, "index", require_deterministic)


def check_matmul(
    a: Any,
    b: Any,
    outputs: Any,
    *,
    dtype: Any = None,
    accumulate: Any = None,
    require_deterministic: bool = False,
) -> Measurement[ScatterEvidence]:
    """As `check_scatter`, for `a @ b`. Half precision is by default summed in float32."""
    left, right, recorded = _matrix(a, "a"), _matrix(b, "b"), _floats(outputs)
    out_dtype, sum_dtype = _dtypes(recorded.dtype if dtype is None else dtype, accumulate)
    if sum_dtype is None and not holds(out_dtype, "float32"):
        sum_dtype = "float32"
    try:
        batch = (left[..., :0, :] @ right[..., :0]).shape[:-2]
    except ValueError:
        message = f"has the shape {right.shape}, which cannot follow {left.shape}. Correct it."
        raise InputError("bad_value", "b", message) from None
    left, right = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (left, right))
    product = Product.of(left, right, out_dtype, sum_dtype)
    out, runs = product.shape[1:], recorded.values
    check_size(product.size, "outputs")
    if out not in (runs.shape, runs.shape[1:]) or not runs.size:
        message = f"has the shape {runs.shape}. Give one output of {out}, or a list of them."
        raise InputError("bad_value", "outputs", message)
    if require_deterministic and runs.shape != out:
        check_separate(outputs)
    runs = runs.reshape(-1, *product.shape)
    return _judged(product, runs, recorded.dtype, out, "a @ b", require_deterministic)


def _judged(
    scatter: Scatter,
    runs: Floats,
    stored_as: str,
    out: shapes.Shape,
    input_name: str,
    require_deterministic: bool,
) -> Measurement[ScatterEvidence]:
    given = collect(checked_runs(runs, stored_as, scatter, "outputs"), scatter.size)
    names = functools.partial(shapes.names_in, out)
    naming = Naming(targets=names, source="outputs", input=input_name)
    return judge(Case(scatter, exact_sums(scatter), given, naming, require_deterministic))


def _check_options(reduce: object, weights: object, **integers: object) -> None:
    if not isinstance(reduce, str) or reduce not in get_args(Reduce):
        raise InputError("bad_value", "reduce", f"is {reduce!r}. Use sum, mean, max or min.")
    if weights is not None and reduce in ("max", "min"):
        message = f"have no place in a {reduce}. Give the rounded products as `values`."
        raise InputError("bad_value", "weights", message)
    for name, value in integers.items():
        if value is not None and not isinstance(value, numbers.Integral):
            raise InputError("bad_value", name, f"is {value!r}. Give an integer.")


def _matrix(given: Any, name: str) -> Floats:
    matrix = as_array(given, name).values
    if matrix.ndim < 2 or matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        message = f"holds {matrix.dtype} of shape {matrix.shape}. Give finite, real matrices."
        raise InputError("bad_value", name, message)
    return matrix.astype(np.float64)


def _floats(outputs: Any) -> StoredTensor:
    recorded = as_array(outputs, "outputs")
    kind = recorded.values.dtype.kind
    if kind == "f":
        return recorded
    if kind in "biu":
        remedy = "Give floats: sums of integers can be compared exactly."
    elif kind == "c":
        remedy = "Judge the real and the imaginary parts, each by itself."
    else:
        remedy = "Give an array of floats, or a list of them."
    raise InputError("bad_value", "outputs", f"holds {recorded.dtype}. {remedy}")


def _dtypes(dtype: Any, accumulate: Any) -> tuple[Dtype, Dtype | None]:
    narrow = dtype_name(dtype, "dtype")
    wide = None if accumulate is None else dtype_name(accumulate, "accumulate")
    if wide is not None and not holds(wide, narrow):
        raise InputError("bad_value", "accumulate", f"is {wide}. Give one wider than {narrow}.")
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
        raise InputError("bad_value", "outputs", message)
    return recorded.values.reshape(math.prod(stacked), math.prod(out[:leading]), *trailing)


def _initial(
    initial: Any, reduce: Reduce, out: shapes.Shape, flat_shape: shapes.Shape
) -> Floats | None:
    if initial is None:
        return None
    start = as_array(initial, "initial").values
    is_real = start.dtype.kind in "biuf" and start.shape in ((), out)
    if is_real and (start == {"max": -np.inf, "min": np.inf}.get(reduce, np.nan)).all():
        return None
    if not is_real or not np.isfinite(start).all():
        message = f"must be finite, and one number or of the shape {out}. Correct it."
        raise InputError("bad_value", "initial", message)
    return np.broadcast_to(start.astype(np.float64), out).reshape(flat_shape)


def _weights(
    weights: Any, values: shapes.Shape, axes: int, edge_axis: int, dropped: Mask
) -> Floats:
    """A weight for each entry of a flat index lies along the same axis as that index."""
    given = as_array(weights, "weights").values
    if given.shape == values[edge_axis : edge_axis + 1]:
        given = given.reshape((1,) * edge_axis + given.shape)
    flat = shapes.without_garbage(shapes.flat_weights(given, values, axes, "weights"), dropped)
    refuse(non_finite(flat, Positions.of_array("weights", "edge")))
    return flat.astype(np.float64)
