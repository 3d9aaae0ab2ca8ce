"""A graph's edges in CSR form, and their readers for arrays: a folder, an `.npz`, a scatter."""

from __future__ import annotations

import dataclasses
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.positions import (
    Names,
    Positions,
    joined,
    non_finite,
    out_of_range,
)
from pytest_labgates.atomics.numerics.floats import IDENTITY, Floats, Integers, Mask, Reduce
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.arrays import NPY_ERRORS, read_npy
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.patterns import escape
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
    factors: Floats | None = None
    """What a scatter's values are multiplied by: its setting `weights`."""
    dropped: Mask | None = None
    """The entries of a scatter's index that `ignore_index` marks."""
    delays: Integers | None = None
    """Each edge's own delay, in steps. A source's edges are sorted by it."""

    @property
    def features(self) -> int:
        return math.prod(self.weights.shape[1:])

    def target_names(self, targets: Integers) -> pa.Array:
        """`53` or `AVAL`, and where weights are N×F, `53[2]` for feature 2 of row 53."""
        if self.weights.ndim == 1:
            return self.targets.of_all(targets)
        # A recording may have more rows than the index shows.
        return shapes.names_in((MAX_TARGETS, *self.weights.shape[1:]), targets)


def check_size(targets: int, where: str) -> None:
    if targets > MAX_TARGETS:
        message = f"has {targets:,} targets, over the limit of {MAX_TARGETS:,}. Renumber or split."
        raise InputError("too_large", where, message)


def by_source(
    ends: tuple[NDArray[Any], NDArray[Any]],
    weights: NDArray[Any],
    names: tuple[Names, Names],
    faults: Sequence[Finding],
    delays: Integers | None = None,
) -> Edges:
    """From a list of edges. Duplicates stay apart, because each is an addition of its own."""
    pre, post = ends
    indptr = np.zeros(names[0].count + 1, np.int64)
    if faults:
        return Edges(indptr, post, weights, *names, faults)
    order = np.argsort(pre, kind="stable") if delays is None else np.lexsort((delays, pre))
    indptr[1:] = np.bincount(pre.astype(np.int64), minlength=names[0].count).cumsum()
    delays = None if delays is None else delays[order]
    return Edges(
        indptr, post[order], weights[order], *names, faults, stored_at=order, delays=delays
    )


def delays_in_steps(delays: NDArray[Any], dt_s: float | None, places: Positions) -> Integers:
    """Whole numbers are steps. Others are seconds, and go to the nearest step, as in Brian2."""
    in_seconds = bool((delays != np.rint(delays)).any())
    limit = 1 if in_seconds else 2**31
    unusable = ~((delays >= 0) & (delays < limit))
    if unusable.any():
        at = int(unusable.argmax())
        message = f"has the delay {delays[at]}. Give whole steps, or seconds below 1, from 0 on."
        raise InputError("bad_value", places.at(at), message)
    if not in_seconds:
        return delays.astype(np.int64)
    if dt_s is None:
        message = "has delays that are no whole steps. If they are seconds, set `dt_s`."
        raise InputError("bad_setting", places.name, message)
    steps: Integers = np.rint(delays / dt_s).astype(np.int64)
    return steps


def csr_files(names: Iterable[str], part: str) -> list[str]:
    """Those of a folder's files that are named as this part of a CSR graph."""
    arrays = [name for name in names if name.lower().endswith(".npy") and name[0] != "."]
    for word in CSR_FILES[part]:
        if named := [name for name in arrays if word in name.lower()]:
            return named
    return []


def read_folder(lab: Lab, folder: str, settings: Settings) -> Edges:
    names = sorted(path.name for path in Path(lab.location(folder)).glob("*"))

    def array(found: Sequence[str], word: str) -> Named:
        if len(found) != 1:
            message = f"needs one readable *{word}*.npy, and has {listed(found) or 'none'}."
            code = "bad_format" if found else "missing_file"
            raise InputError(code, lab.name(folder), f"{message} Keep exactly one in the folder.")
        file = lab.file(f"{folder}/{escape(found[0])}")
        return read_npy(file), file.name

    parts = (array(csr_files(names, part), words[0]) for part, words in CSR_FILES.items())
    indptr, indices, weights = parts
    edges = _csr(indptr, indices, weights, max(indptr[0].size - 1, 0))
    timed = [name for name in names if re.fullmatch(r"(?i)(?!\.).*delays?\.npy", name)]
    if edges.faults or not timed or not settings.events:
        return edges
    stored, name = array(timed, "delay")
    if stored.shape != edges.indices.shape or stored.dtype.kind not in "iuf":
        message = f"holds {stored.dtype} of shape {stored.shape}. Save a delay for each edge."
        raise InputError("bad_format", name, message)
    delays = delays_in_steps(stored, settings.dt_s, Positions.of_array(name, "edge"))
    pre = np.arange(edges.sources.count).repeat(np.diff(edges.indptr))
    ends = (pre, edges.indices)
    return by_source(ends, edges.weights, (edges.sources, edges.targets), [], delays)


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
        faults = joined(
            _weight_faults(weights),
            _index_faults(second, weights, targets.count),
            _index_faults(first, weights, sources.count),
        )
        return by_source((first[0], second[0]), weights[0], (sources, targets), faults)
    major, minor = (sources, targets) if layout == "csr" else (targets, sources)
    edges = _csr(first, second, weights, minor.count)
    faults = joined(edges.faults)
    if edges.sources != major:
        message = f"has {first[0].size:,} entries, not {major.count + 1:,}. Save the matrix again."
        faults.extend([Finding("length_mismatch", first[1], message)])
    if layout == "csr":
        return dataclasses.replace(edges, faults=faults)
    post = edges.indices if faults else np.arange(major.count).repeat(np.diff(edges.indptr))
    return by_source((edges.indices, post), edges.weights, (sources, targets), faults)


def scatter_edges(
    index: Named,
    dropped: Mask,
    values: Named,
    weights: Named | None,
    reduce: Reduce,
    rows: int | None = None,
) -> Edges:
    """Any scatter is a graph with one source. Without `rows`, the largest index is the last.

    The index and `dropped` have the values' leading axes, which become one.
    """
    axes, shape = dropped.ndim, values[0].shape
    targets, dropped = shapes.flat(index[0], axes), shapes.flat(dropped, axes)
    terms = shapes.finite_where_dropped(shapes.flat(values[0], axes), dropped)
    index, values, factors = (targets, index[1]), (terms, values[1]), None
    _expect(index, "iu")
    if rows is None:
        rows = int(targets.max(initial=0)) + 1
    _expect(values, "biuf", has_features=True)
    unfinite = non_finite(terms, Positions.of_array(values[1], "edge"), IDENTITY[reduce])
    faults = joined(unfinite, _index_faults(index, values, rows))
    check_size(rows * math.prod(terms.shape[1:]), values[1] if terms.ndim > 1 else index[1])
    if weights is not None:
        factors = shapes.flat_weights(weights[0], shape, axes, weights[1]).astype(np.float64)
        factors = shapes.finite_where_dropped(factors, dropped)
        faults.extend(non_finite(factors, Positions.of_array(weights[1], "edge")))
    indptr, names = np.array([0, len(targets)]), (Names(1), Names(rows))
    return Edges(indptr, targets, terms, *names, faults, factors=factors, dropped=dropped)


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
    faults = joined(_weight_faults(weights), _index_faults(indices, weights, target_count))
    starts, edge_count = indptr[0].astype(np.int64), len(indices[0])
    falls = np.flatnonzero(starts[1:] < starts[:-1]) + 1
    messages = (f"falls from {starts[at - 1]} to {starts[at]}. Rebuild the graph." for at in falls)
    places = Positions.of_array(indptr[1], "entry")
    faults.extend(places.faults("indptr_not_monotone", falls, messages))
    ends = [int(starts[0]), int(starts[-1])] if len(starts) else []
    if ends != [0, edge_count]:
        message = f"spans {ends}, and the edges span [0, {edge_count}]. Rebuild the graph."
        faults.extend([Finding("length_mismatch", indptr[1], message)])
    sources = Names(max(len(starts) - 1, 0))
    return Edges(starts, indices[0], weights[0], sources, Names(target_count), faults)


def _weight_faults(weights: Named) -> Sequence[Finding]:
    _expect(weights, "biuf")
    return non_finite(weights[0], Positions.of_array(weights[1], "edge"))


def _index_faults(indices: Named, weights: Named, count: int) -> Sequence[Finding]:
    _expect(indices, "iu")
    faults = out_of_range(indices[0], count, Positions.of_array(indices[1], "edge"))
    if len(indices[0]) == len(weights[0]):
        return faults
    message = (
        f"has {len(weights[0]):,} edges, and {indices[1]} has {len(indices[0]):,}. "
        "Write both from the same graph."
    )
    return joined(faults, [Finding("length_mismatch", weights[1], message)])


def _expect(named: Named, kinds: str, has_features: bool = False) -> None:
    array, name = named
    has_axes = array.ndim >= 1 if has_features else array.ndim == 1
    if array.dtype.kind not in kinds or not has_axes or 0 in array.shape[1:]:
        shape = "N or N×F" if has_features else "N"
        numbers = "real numbers" if "f" in kinds else "integers"
        message = f"holds {array.dtype} of shape {array.shape}. Save it as {shape} {numbers}."
        raise InputError("bad_format", name, message)
