"""Read an index with several axes as the flat scatter that it stands for.

| index | values    | out       | Reading                                                 |
| ----- | --------- | --------- | ------------------------------------------------------- |
| N     | N × …     | R × …     | Plain                                                   |
| N × F | N × F     | R × F     | Plain, if the index was only expanded over the features |
| B × T | B × T × … | R × …     | All batches add into the same rows                      |
| B × N | B × N × … | B × R × … | Along one axis, as `scatter_add_(dim, …)` does          |
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.positions import Positions, out_of_range, refuse, spelled
from pytest_labgates.atomics.numerics.floats import Integers, Mask
from pytest_labgates.core.results import InputError

Shape = tuple[int, ...]
Layout = tuple[NDArray[Any], Mask, Shape]
"""An index of flat rows with the values' leading axes, its dropped entries, and `out`'s shape."""


def lay_out(
    index: NDArray[Any], values: Shape, one: Shape, dim: int | None, ignore_index: int | None
) -> Layout:
    """`one` is the shape of one output, or perhaps of a stack. If both fit, it is one output."""
    if index.ndim == 0:
        index = np.broadcast_to(index, values[:1])
    index = _without_feature_axes(index, values)
    if dim is not None:
        return _along(index, values, one[-len(values) :], dim, ignore_index)
    if len(one) >= len(values) and one[len(one) - len(values) + 1 :] == values[1:]:
        index = unexpanded(index, values)
    if index.ndim > 1:
        check_batched(index.shape, values, "index")
        if (axis := _scatter_axis(index.ndim, values, one)) is not None:
            return _along(index, values, one[-len(values) :], axis, ignore_index)
    out_axes = 1 + max(len(values) - index.ndim, 0)
    return *unmarked(index, ignore_index), one[-out_axes:]


def unmarked(index: NDArray[Any], ignore_index: int | None) -> tuple[NDArray[Any], Mask]:
    """The index with 0 for each dropped token, and which those are."""
    if ignore_index is None or index.dtype.kind not in "iu":
        return index, np.zeros(index.shape, np.bool_)
    dropped = index == ignore_index
    return np.where(dropped, 0, index), dropped


def finite_where_dropped(values: NDArray[Any], dropped: Mask) -> NDArray[Any]:
    """A dropped token's values were perhaps never written, so they need not be finite."""
    if not dropped.any() or values.dtype.kind != "f" or values.shape[:1] != dropped.shape:
        return values
    cleaned = values.copy()
    cleaned[dropped] = np.nan_to_num(values[dropped], nan=1, posinf=1, neginf=1)
    return cleaned


def unexpanded(index: NDArray[Any], values: Shape) -> NDArray[Any]:
    """The first axis alone of an index that only repeats itself over the values' features."""
    is_expanded = index.shape in (values, values[:1] + (1,) * (len(values) - 1))
    if index.ndim < 2 or not is_expanded or 0 in values[1:]:
        return index
    columns = index.reshape(len(index), math.prod(index.shape[1:]))
    return columns[:, 0] if (columns == columns[:, :1]).all() else index


def check_batched(index: Shape, values: Shape, name: str) -> None:
    if values[: len(index)] != index:
        message = f"has the shape {index}, and the values {values}. Give it their leading axes."
        if index == (2, *values[:1]):
            message += " Of an `edge_index`, give the row of the targets alone."
        raise InputError("bad_format", name, message)


def flat(array: NDArray[Any], axes: int) -> NDArray[Any]:
    """The array with its first `axes` axes made one."""
    if axes < 2:
        return array
    return array.reshape(math.prod(array.shape[:axes]), *array.shape[axes:])


def flat_weights(weights: NDArray[Any], values: Shape, axes: int, name: str) -> NDArray[Any]:
    """Weights belong to the values' leading axes, of which the index covers `axes`."""
    leading = values[:axes]
    if weights.dtype.kind in "biuf":
        if weights.shape == (math.prod(leading),):
            return weights
        padded = weights.reshape(weights.shape + (1,) * (axes - weights.ndim))
        shape: Shape = padded.shape
        if len(shape) <= len(values) and all(n in (1, values[i]) for i, n in enumerate(shape)):
            return flat(np.broadcast_to(padded, leading + padded.shape[axes:]), axes)
    raise InputError(
        "bad_format",
        name,
        f"holds {weights.dtype} of shape {weights.shape}, and the values have the shape {values}. "
        f"Give real numbers for their leading axes, such as {leading}.",
    )


def names_in(shape: Shape, targets: Integers) -> pa.Array:
    """`53`, or `53[2]` for feature 2 of row 53."""
    row, *rest = np.unravel_index(targets, shape or (1,))
    if not rest:
        return spelled(row)
    features: list[Any] = [part for axis in rest for part in (",", axis)]
    return spelled(row, "[", *features[1:], "]")


def _without_feature_axes(index: NDArray[Any], values: Shape) -> NDArray[Any]:
    """An index of B × N × 1 for values of B × N × F is one of B × N."""
    while 1 < index.ndim <= len(values) and index.shape[-1] == 1 and values[index.ndim - 1] > 1:
        index = index[..., 0]
    return index


def _scatter_axis(index_axes: int, values: Shape, out: Shape) -> int | None:
    """The one axis on which the values and the output may differ, if they have the same axes."""
    if len(out) < len(values):
        return None
    out = out[-len(values) :]
    fitting = [axis for axis in range(index_axes) if _agree_beside(axis, values, out)]
    if len(fitting) > 1:
        message = f"may scatter along any of the axes {fitting}. Say which, with `dim`."
        raise InputError("bad_format", "index", message)
    return fitting[0] if fitting else None


def _along(
    index: NDArray[Any], values: Shape, out: Shape, dim: int, ignore_index: int | None
) -> Layout:
    axis = dim + len(values) if dim < 0 else dim
    if not 0 <= axis < len(values) == len(out) or not _agree_beside(axis, values, out):
        message = f"is {dim}, but values of shape {values} cannot give an output of shape {out}."
        raise InputError("bad_value", "dim", f"{message} Correct it, or leave it out.")
    if index.shape == (values[axis],):
        index = np.broadcast_to(index, values[: axis + 1])
    check_batched(index.shape, values, "index")
    if index.dtype.kind not in "iu" or index.ndim <= axis:
        message = f"holds {index.dtype} of shape {index.shape}. Give integers, with an axis {axis}."
        raise InputError("bad_format", "index", message)
    index, dropped = unmarked(index, ignore_index)
    refuse(out_of_range(index.ravel(), out[axis], Positions.of_array("index", "edge")))
    coordinates: list[NDArray[Any]] = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = index.astype(np.int64)
    return np.asarray(np.ravel_multi_index(coordinates, out[: index.ndim])), dropped, out


def _agree_beside(axis: int, values: Shape, out: Shape) -> bool:
    return values[:axis] == out[:axis] and values[axis + 1 :] == out[axis + 1 :]
