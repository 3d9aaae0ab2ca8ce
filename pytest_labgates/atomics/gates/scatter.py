"""Judge any scatter or matrix product from its arrays, outside a lab."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.arrays import (
    as_array,
    as_runs,
    check_dtype,
    check_separate,
    dtype_name,
    is_list_of_arrays,
)
from pytest_labgates.atomics.inputs.edges import check_size, scatter_edges
from pytest_labgates.atomics.inputs.positions import refuse
from pytest_labgates.atomics.numerics.floats import IDENTITY, Dtype, Floats, Reduce, holds
from pytest_labgates.atomics.numerics.reductions import exact_sums
from pytest_labgates.atomics.numerics.scatter import Outputs, Product, Scatter
from pytest_labgates.atomics.runs.case import Case, Naming
from pytest_labgates.atomics.runs.verdict import ScatterEvidence, judge
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError
from pytest_labgates.core.verdict import Measurement

_OTHER_AXIS = "If the scatter is not along the first axis, give its `dim`."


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
    recorded, is_stack = as_array(outputs, "outputs"), is_list_of_arrays(outputs)
    if terms.ndim == 0:
        raise InputError("bad_value", "values", "is one number. Give one for each of `index`.")
    one = recorded.values.shape[1:] if is_stack else recorded.values.shape
    flat_index, dropped, out = shapes.lay_out(targets, terms.shape, one, dim, ignore_index)
    if one[1:] == out == (1,) and terms.ndim == 1 and np.count_nonzero(flat_index):
        # A column of targets, as SciPy gives, and no stack of runs of one target.
        recorded, out = StoredTensor(recorded.values[..., 0], recorded.dtype), one[:1]
    features = terms.shape[flat_index.ndim :]
    leading = out[: max(len(out) - len(features), 0)]
    runs, rows = as_runs(recorded, leading + features, "outputs", _OTHER_AXIS), math.prod(leading)
    if require_deterministic and len(runs) > 1:
        check_separate(outputs)
    if weights is not None:
        edge_axis = flat_index.ndim - 1 if targets.ndim == 1 else 0
        weights = _along(as_array(weights, "weights").values, terms.shape, edge_axis), "weights"
    edges = scatter_edges((flat_index, "index"), dropped, (terms, "values"), weights, reduce, rows)
    refuse(edges.faults)
    out_dtype, sum_dtype = _dtypes(recorded.dtype if dtype is None else dtype, accumulate)
    scatter = Scatter(
        edges.indices.astype(np.int64),
        edges.weights.astype(np.float64),
        rows,
        out_dtype,
        initial=_initial(initial, reduce, out, (rows, *features)),
        weights=edges.factors,
        accumulate=sum_dtype,
        reduce=reduce,
        dropped=edges.dropped,
    )
    return _judged(scatter, runs, recorded.dtype, "index", require_deterministic)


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
    left, right, recorded = _matrix(a, "a"), _matrix(b, "b"), as_array(outputs, "outputs")
    rows, columns = left.shape[-2:-1], right.shape[1:][-1:]  # A vector has none.
    left, right = np.atleast_2d(left), right if columns else right[:, None]
    try:
        batch = (left[..., :0, :] @ right[..., :0]).shape[:-2]
    except ValueError:
        message = f"has the shape {right.shape}, which cannot follow {left.shape}. Correct it."
        raise InputError("bad_value", "b", message) from None
    runs = as_runs(recorded, batch + rows + columns, "outputs")
    check_size(runs[0].size, "outputs")
    if require_deterministic and len(runs) > 1:
        check_separate(outputs)
    out_dtype, sum_dtype = _dtypes(recorded.dtype if dtype is None else dtype, accumulate)
    if sum_dtype is None and not holds(out_dtype, "float32"):
        sum_dtype = "float32"
    left, right = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (left, right))
    product = Product.of(left, right, out_dtype, sum_dtype)
    return _judged(product, runs, recorded.dtype, "a @ b", require_deterministic)


def _judged(
    scatter: Scatter, runs: Floats, stored_as: str, input_name: str, require_deterministic: bool
) -> Measurement[ScatterEvidence]:
    check_dtype(runs, stored_as, scatter.dtype, "outputs")
    names = functools.partial(shapes.names_in, runs.shape[1:])
    given, sums = Outputs(scatter, runs), exact_sums(scatter)
    naming = Naming(targets=names, source="outputs", input=input_name)
    return judge(Case(scatter, sums, given, naming, require_deterministic))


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
    is_real = matrix.dtype.kind in "biuf" and np.isfinite(matrix).all()
    if not matrix.ndim or not matrix.size or not is_real:
        message = f"holds {matrix.dtype} of shape {matrix.shape}. Give finite, real matrices."
        raise InputError("bad_value", name, message)
    return matrix.astype(np.float64)


def _dtypes(dtype: Any, accumulate: Any) -> tuple[Dtype, Dtype | None]:
    narrow = dtype_name(dtype, "dtype")
    wide = None if accumulate is None else dtype_name(accumulate, "accumulate")
    if wide is not None and not holds(wide, narrow):
        raise InputError("bad_value", "accumulate", f"is {wide}. Give one wider than {narrow}.")
    return narrow, wide


def _initial(
    initial: Any, reduce: Reduce, out: shapes.Shape, flat_shape: shapes.Shape
) -> Floats | None:
    if initial is None:
        return None
    start = as_array(initial, "initial").values
    is_real = start.dtype.kind in "biuf" and start.shape in ((), out)
    if is_real and reduce in ("max", "min") and (start == IDENTITY[reduce]).all():
        return None
    if not is_real or not np.isfinite(start).all():
        message = f"must be finite, and one number or of the shape {out}. Correct it."
        raise InputError("bad_value", "initial", message)
    return np.broadcast_to(start.astype(np.float64), out).reshape(flat_shape)


def _along(weights: NDArray[Any], values: shapes.Shape, axis: int) -> NDArray[Any]:
    """A weight for each entry of a flat index lies along the same axis as that index."""
    is_flat = weights.shape == values[axis : axis + 1]
    return weights.reshape((1,) * axis + weights.shape) if is_flat else weights
