"""Take and check what is handed over, without importing torch: arrays, recorded runs, functions."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, fits, holds
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import clipped

_SET_DTYPE = (
    "Set `dtype` to the type of the output, and `accumulate` if the sums ran in a wider one."
)
_NOT_FLOATS = {
    **dict.fromkeys("biu", "Give floats: sums of integers can be compared exactly."),
    "c": "Judge the real and the imaginary parts, each by itself.",
}


def as_array(value: Any, name: str) -> StoredTensor:
    """A tensor on any device, with or without gradients, or a list of arrays, which is stacked."""
    if is_list_of_arrays(value):
        parts = [as_array(part, name) for part in value]
        if len({(part.values.shape, part.dtype) for part in parts}) > 1:
            message = "holds arrays of different shapes or types. Give them all the same."
            raise InputError("bad_value", name, message)
        return StoredTensor(np.stack([part.values for part in parts]), parts[0].dtype)
    if _is_tensor(value):
        return _from_torch(value, name)
    if np.ma.is_masked(value):
        message = "has masked entries. Leave them out, or give it as `.filled(0)`."
        raise InputError("bad_value", name, message)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        message = f"is no array ({clipped(str(error))}). Give numbers, in rows of one length."
        raise InputError("bad_value", name, message) from None
    if array.dtype.name == "bfloat16":
        return StoredTensor(array.astype(np.float32), "bfloat16")
    return StoredTensor(array, array.dtype.name)


def is_list_of_arrays(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(part, np.ndarray) or _is_tensor(part) for part in value)


def check_separate(runs: Any) -> None:
    """A list or a stack whose runs share one buffer would be compared with itself."""
    if isinstance(runs, np.ndarray):
        runs = [runs[number, ...] for number in range(len(runs))]
    first_at: dict[object, int] = {}
    for number, run in enumerate(runs):
        first = first_at.setdefault(_address(run), number)
        if first != number:
            message = (
                f"has runs {first} and {number} in the same memory, so they cannot differ. "
                "Copy each output before the next run, with `.clone()` or `.copy()`."
            )
            raise InputError("bad_value", "outputs", message)


def check_callable(function: Any, name: str, role: str = "step", *arguments: str) -> None:
    try:
        inspect.signature(function, follow_wrapped=False).bind(*arguments)
    except ValueError:  # Compiled functions have no signature.
        return
    except TypeError as error:
        why = error if callable(function) else "it is no function"
        form = f"{role}({', '.join(arguments)})"
        message = f"cannot be called as {form}: {why}. Wrap it in a function of that form."
        raise InputError("bad_code", name, message) from None


def dtype_name(dtype: Any, option: str) -> Dtype:
    """`float32` for `"float32"`, `torch.float32` and `np.float32`."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in FORMATS:
        raise InputError("bad_value", option, f"is {name!r}. Use one of {', '.join(FORMATS)}.")
    return cast(Dtype, name)


def _address(array: Any) -> object:
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    if _is_tensor(array) and array.layout == sys.modules["torch"].strided:
        return array.device, array.data_ptr()
    return object()


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_torch(tensor: Any, name: str) -> StoredTensor:
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        message = "is a meta, nested or quantized tensor. Give a plain one, on a real device."
        raise InputError("bad_value", name, message)
    dtype = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().cpu().to_dense()
    if dtype.startswith(("bfloat16", "float8")):
        tensor = tensor.float()
    return StoredTensor(tensor.numpy(force=True), dtype)


def as_runs(
    recorded: StoredTensor, out: tuple[int, ...], name: str, hint: str = ""
) -> NDArray[Any]:
    """One output of the shape `out`, or a stack of them, as a stack."""
    values = recorded.values
    if values.dtype.kind != "f":
        remedy = _NOT_FLOATS.get(values.dtype.kind, "Give an array of floats, or a list of them.")
        raise InputError("bad_value", name, f"holds {recorded.dtype}. {remedy}")
    runs = values[None] if values.shape == out else values
    if runs.shape[1:] != out or not runs.shape or len(runs) == 0:
        message = f"has the shape {values.shape}. Give one output of {out}, or a stack of them."
        raise InputError("bad_value", name, f"{message} {hint}".strip())
    return runs


def check_dtype(runs: Iterable[NDArray[Any]], stored_as: str, dtype: str, name: str) -> None:
    """The bound of another dtype would raise false alarms, or be too wide to mean anything."""
    if stored_as in FORMATS and not holds(stored_as, dtype):
        message = f"holds {stored_as}, which cannot keep a {dtype} result. {_SET_DTYPE}"
        raise InputError("bad_setting", name, message)
    if stored_as != dtype and not all(fits(run, dtype) for run in runs):
        message = f"has values that are not {dtype} numbers. {_SET_DTYPE}"
        raise InputError("bad_setting", name, message)
