"""The tensors that an operation reads and writes, and digests of their bits."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence, Set
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fastcrc import crc64
from numpy.typing import NDArray
from torch import Tensor, UntypedStorage

Digest = int | str


def leaves(value: object) -> list[Any]:
    """What nested lists, tuples and mappings hold."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return leaves(list(value.values())) if isinstance(value, Mapping) else [value]


def contents(returned: object) -> Iterator[Any]:
    """What a step returns. Any object but a record may count or time, so only its arrays count."""
    for value in leaves(returned):
        if isinstance(value, SimpleNamespace):
            yield from contents(vars(value))
        elif dataclasses.is_dataclass(value):
            yield from contents([getattr(value, f.name, None) for f in dataclasses.fields(value)])
        elif isinstance(value, Set):
            yield from sorted(str(digest(item)) for item in contents(list(value)))
        elif (array := _as_array(value)) is not None:
            yield from contents(array.tolist()) if array.dtype.hasobject else [array]
        elif value is not None:
            yield value
            held = leaves(getattr(value, "__dict__", None))
            yield from (array for array in held if isinstance(array, Tensor | np.ndarray))


def _as_array(value: object) -> NDArray[Any] | None:
    """A table or another library's array, unless that refuses to leave its device."""
    if hasattr(type(value), "__array__") and not isinstance(value, Tensor | float):
        with contextlib.suppress(TypeError):
            return np.asarray(value)
    return None


def mostly_not_finite(results: Sequence[object]) -> bool:
    """Whether most of the results that are floats hold nothing but NaN and infinity."""
    floats = [torch.tensor(x) for x in results if isinstance(x, float)]
    floats += [part for x in results if isinstance(x, Tensor) for part in _parts(x)]
    floats = [x for x in floats if x.is_floating_point() and x.numel()]
    return 2 * sum(bool((x.isnan() | x.isinf()).all()) for x in floats) > len(floats)


def storage_of(value: object) -> UntypedStorage | None:
    """torch keeps one Python object for each storage, so it can be a weak key."""
    if not isinstance(value, Tensor) or value.layout != torch.strided or value.is_nested:
        return None
    return value.untyped_storage()


def bytes_of(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def digest(value: object) -> Digest:
    """Equal for equal bits. An object that is no array, number or text has only its type."""
    if isinstance(value, Tensor):
        return hash(tuple((part.shape, part.dtype, _checksum(part)) for part in _parts(value)))
    if isinstance(value, UntypedStorage):
        return digest(bytes_of(value))
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return hash((value.shape, crc64.xz(value.tobytes())))
    return repr(value) if isinstance(value, numbers.Number | str | bytes) else type(value).__name__


def _parts(tensor: Tensor) -> list[Tensor]:
    """Dense tensors that hold all of its bits."""
    if hasattr(tensor, "__tensor_flatten__"):
        names = tensor.__tensor_flatten__()[0]
        inner = [getattr(tensor, name) for name in names]
        return [part for held in inner if isinstance(held, Tensor) for part in _parts(held)]
    if tensor.is_meta:
        return []
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.int_repr()]
    if tensor.layout == torch.strided:
        return [tensor]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    listed = tensor.detach().to_sparse(layout=torch.sparse_coo)
    return [listed._indices(), listed._values()]


def _checksum(tensor: Tensor) -> int:
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        # In the order of memory, and without the axes that only repeat, few tensors need a copy.
        axes = sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True)
        sizes = [size if stride else min(size, 1) for stride, size in axes]
        tensor = tensor.detach().as_strided(sizes, [stride for stride, _ in axes])
        tensor = tensor.resolve_conj().resolve_neg().contiguous().cpu()
    if tensor._is_zerotensor() or not tensor.numel():  # These have no memory.
        return 0
    # `.numpy()` is slower, and after it the user's tensor could never be resized again.
    storage, start = tensor.untyped_storage(), int(tensor.storage_offset()) * tensor.itemsize
    memory = _byte_array(storage.nbytes()).from_address(storage.data_ptr())
    return int(crc64.xz(memoryview(memory).cast("B")[start : start + tensor.nbytes]))


@functools.lru_cache(1024)
def _byte_array(size: int) -> Any:
    return ctypes.c_char * size
