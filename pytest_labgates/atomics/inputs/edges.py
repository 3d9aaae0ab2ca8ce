"""A graph's edges in CSR form, and their readers for arrays: a folder, an `.npz`, a scatter."""

from __future__ import annotations

import dataclasses
import math
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs.names import Names
from pytest_labgates.atomics.inputs.positions import Positions, non_finite, out_of_range
from pytest_labgates.atomics.inputs.shapes import name_in
from pytest_labgates.atomics.numerics.floats import Integers
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import NPY_ERRORS, read_npy
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, listed

MAX_TARGETS = 50_000_000
CSR_FILES = {"indptr": ("indptr",), "indices": ("indices",), "weights": ("weight", "data")}
"""The words by which each `.npy` file of a CSR folder is known."""

Named = tuple[NDArray[Any], str]
"""An array, and what messages call it."""


@dataclass(frozen=True)
class Edges:
    """Source `s` has the edges from `indptr[s]` to `indptr[s + 1]`, unless there are `faults`."""

    indptr: Integers
    indices: NDArray[Any]
    weights: NDArray[Any]
    sources: Names
    targets: Names
    faults: Sequence[Finding]
    stored_at: Integers | None = None
    """Each edge's position in its file, if that has another order."""
    factors: NDArray[Any] | None = None
    """What a scatter's values are multiplied by: its setting `weights`."""

    @property
    def features(self) -> int:
        return math.prod(self.weights.shape[1:])

    def target_name(self, target: int) -> str:
        """`53` or `AVAL`, and where weights are N×F, `53[2]` for feature 2 of row 53."""
        if self.weights.ndim == 1:
            return self.targets.of(target)
        rows = target // self.features + 1  # A recording may have more rows than the index shows.
        return name_in((rows, *self.weights.shape[1:]), target)


def check_size(targets: int, where: str) -> None:
    if targets > MAX_TARGETS:
        message = f"has {targets:,} targets, over the limit of {MAX_TARGETS:,}. Renumber or split."
        raise InputError("too_large", where, message)


def by_source(
    ends: tuple[NDArray[Any], NDArray[Any]],
    weights: NDArray[Any],
    names: tuple[Names, Names],
    faults: Sequence[Finding],
) -> Edges:
    """From a list of edges. Duplicates stay apart, because each is an addition of its own."""
    pre, post = ends
    indptr = np.zeros(names[0].count + 1, np.int64)
    if faults:
        return Edges(indptr, post, weights, *names, faults)
    order = np.argsort(pre, kind="stable")
    indptr[1:] = np.bincount(pre.astype(np.int64), minlength=names[0].count).cumsum()
    return Edges(indptr, post[order], weights[order], *names, faults, stored_at=order)


def csr_files(names: Iterable[str], part: str) -> list[str]:
    """Those of a folder's files that are named as this part of a CSR graph."""
    arrays = [name for name in names if name.lower().endswith(".npy") and name[0] != "."]
    for word in CSR_FILES[part]:
        if named := [name for name in arrays if word in name.lower()]:
            return named
    return []


def read_folder(lab: Lab, folder: str) -> Edges:
    names = sorted(path.name for path in (lab.root / folder).glob("*"))
    arrays = []
    for part, words in CSR_FILES.items():
        if len(found := csr_files(names, part)) != 1:
            raise InputError(
                "bad_format" if found else "missing_file",
                lab.name(folder),
                f"needs one readable *{words[0]}*.npy, and has {listed(found) or 'none'}. "
                "Keep one each of indptr, indices and weights in the folder.",
            )
        file = lab.file(f"{folder}/{found[0]}")
        arrays.append((read_npy(file), file.name))
    indptr, indices, weights = arrays
    return _csr(indptr, indices, weights, max(indptr[0].size - 1, 0))


def read_npz(file: LabFile) -> Edges:
    """What `scipy.sparse.save_npz` writes. SciPy would add up duplicates, and trust indices."""
    stored = _unzipped(file)
    label = stored.get("format", np.zeros(0)).tolist()
    layout = label.decode(errors="replace") if isinstance(label, bytes) else label
    parts = ("row", "col", "data") if layout == "coo" else ("indptr", "indices", "data")
    shape = stored.get("shape", np.zeros(0))
    is_matrix = shape.shape == (2,) and shape.dtype.kind in "iu" and shape.min() >= 0
    if layout not in ("csr", "csc", "coo") or not is_matrix or not stored.keys() >= set(parts):
        message = "is not a CSR, CSC or COO matrix. Write it with scipy.sparse.save_npz(m.tocsr())."
        raise InputError("bad_format", file.name, message)
    check_size(int(shape.max()), file.name)
    sources, targets = Names(int(shape[0])), Names(int(shape[1]))
    first, second, weights = ((stored[part], f"{file.name} {part}") for part in parts)
    if layout == "coo":
        faults = _edge_faults(second, weights, targets.count)
        faults += [f for f in _edge_faults(first, weights, sources.count) if f not in faults]
        return by_source((first[0], second[0]), weights[0], (sources, targets), faults)
    major, minor = (sources, targets) if layout == "csr" else (targets, sources)
    edges = _csr(first, second, weights, minor.count)
    faults = list(edges.faults)
    if edges.sources != major:
        message = f"has {first[0].size:,} entries, not {major.count + 1:,}. Save the matrix again."
        faults.append(Finding("length_mismatch", first[1], message))
    if layout == "csr":
        return dataclasses.replace(edges, faults=faults)
    post = edges.indices if faults else np.arange(major.count).repeat(np.diff(edges.indptr))
    return by_source((edges.indices, post), edges.weights, (sources, targets), faults)


def scatter_edges(index: Named, values: Named, rows: int | None = None) -> Edges:
    """Any scatter is a graph with one source. Without `rows`, the largest index is the last."""
    (targets, index_name), (terms, values_name) = index, values
    _expect((targets, index_name), "iu")
    if rows is None:
        rows = int(targets.max(initial=0)) + 1
    faults = _edge_faults((targets, index_name), values, rows, has_features=True)
    check_size(rows * math.prod(terms.shape[1:]), values_name if terms.ndim > 1 else index_name)
    return Edges(np.array([0, len(targets)]), targets, terms, Names(1), Names(rows), faults)


def _unzipped(file: LabFile) -> dict[str, NDArray[Any]]:
    damage = (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, *NPY_ERRORS)
    with file.open() as stream:
        try:
            with np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                return {name: np.asarray(archive[name]) for name in archive}
        except damage as error:
            message = f"is not a whole .npz of plain arrays ({clipped(str(error))}). Save it again."
            raise InputError("bad_format", file.name, message) from None


def _csr(indptr: Named, indices: Named, weights: Named, target_count: int) -> Edges:
    _expect(indptr, "iu")
    check_size(target_count, indptr[1])
    faults = _edge_faults(indices, weights, target_count)
    starts, edge_count = indptr[0].astype(np.int64), len(indices[0])
    faults += Positions.of_array(indptr[1], "entry").faults(
        "indptr_not_monotone",
        np.flatnonzero(starts[1:] < starts[:-1]) + 1,
        lambda at: f"falls from {starts[at - 1]} to {starts[at]}. Rebuild the graph.",
    )
    ends = [int(starts[0]), int(starts[-1])] if len(starts) else []
    if ends != [0, edge_count]:
        message = f"spans {ends}, and the edges span [0, {edge_count}]. Rebuild the graph."
        faults.append(Finding("length_mismatch", indptr[1], message))
    sources = Names(max(len(starts) - 1, 0))
    return Edges(starts, indices[0], weights[0], sources, Names(target_count), faults)


def _edge_faults(
    indices: Named, weights: Named, count: int, has_features: bool = False
) -> list[Finding]:
    _expect(indices, "iu")
    _expect(weights, "biuf", has_features)
    faults = out_of_range(indices[0], count, Positions.of_array(indices[1], "edge"))
    faults += non_finite(weights[0], Positions.of_array(weights[1], "edge"))
    if len(indices[0]) != len(weights[0]):
        message = (
            f"has {len(weights[0]):,} edges, and {indices[1]} has {len(indices[0]):,}. "
            "Write both from the same graph."
        )
        faults.append(Finding("length_mismatch", weights[1], message))
    return faults


def _expect(named: Named, kinds: str, has_features: bool = False) -> None:
    array, name = named
    has_axes = array.ndim >= 1 if has_features else array.ndim == 1
    if array.dtype.kind not in kinds or not has_axes or 0 in array.shape[1:]:
        shape = "N or N×F" if has_features else "N"
        numbers = "real numbers" if "f" in kinds else "integers"
        message = f"holds {array.dtype} of shape {array.shape}. Save it as {shape} {numbers}."
        raise InputError("bad_format", name, message)
