"""Take arrays and dtypes as torch, NumPy and JAX hand them over, without importing torch."""

from __future__ import annotations

import sys
from typing import Any, cast

import numpy as np

from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype
from pytest_labgates.core.reading.tensors import StoredTensor
from pytest_labgates.core.results import InputError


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
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        return StoredTensor(array.astype(np.float32), "bfloat16")
    return StoredTensor(array, array.dtype.name)


def is_list_of_arrays(value: Any) -> bool:
    if not isinstance(value, list | tuple) or not value:
        return False
    return all(isinstance(part, np.ndarray) or _is_tensor(part) for part in value)


def dtype_name(dtype: Any, option: str) -> Dtype:
    """`float32` for `"float32"`, `torch.float32` and `np.float32`."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in FORMATS:
        raise InputError("wrong_dtype", option, f"is {name!r}. Use one of {', '.join(FORMATS)}.")
    return cast(Dtype, name)


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _from_torch(tensor: Any, name: str) -> StoredTensor:
    if tensor.is_meta:
        message = "is on the meta device, which holds no values. Run the kernel on a real one."
        raise InputError("bad_value", name, message)
    dtype = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.detach().cpu().to_dense()
    if dtype.startswith(("bfloat16", "float8")):
        tensor = tensor.float()
    return StoredTensor(tensor.numpy(force=True), dtype)
