"""A subject's graph with its signs and spikes, and the edges that a set of spikes writes."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from pytest_labgates.atomics.inputs import shapes
from pytest_labgates.atomics.inputs.edge_table import read_edge_table
from pytest_labgates.atomics.inputs.edges import Edges, Named, read_folder, read_npz, scatter_edges
from pytest_labgates.atomics.inputs.positions import joined, read_rows
from pytest_labgates.atomics.inputs.spikes import Spikes, has_trials, read_spikes
from pytest_labgates.atomics.numerics.floats import FORMATS, Dtype, Floats, Integers, holds, rounded
from pytest_labgates.atomics.numerics.scatter import Scatter
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import as_number, lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.tensors import read_tensor
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, listed

TRANSMITTER = "neurotransmitter"
SCALE_KEY = "model.w_syn_mv_per_anatomical_synapse"
_POLICY_KEYS = ("neurotransmitter_sign", "unclear_sign", "unknown_sign")

Policy = Mapping[str, Any]


@dataclass(frozen=True)
class Arrivals:
    """The edges of some bundles, one after another. `counts` are signed, and not yet scaled."""

    edges: Integers
    targets: Integers
    counts: Floats


@dataclass(frozen=True)
class Bundles:
    """The edges of one source and one delay. They start at `indptr`, and arrive together."""

    indptr: Integers
    sources: Integers


@dataclass(frozen=True)
class CsrGraph:
    """A graph as it was read, valid or not.

    Public: `settings`, `indptr`, `indices`, `weights`, `signs`, `spikes` and `faults`.
    """

    lab: Lab
    settings: Settings
    edges: Edges
    signs: Floats
    has_policy: bool
    scale: float
    spikes: Spikes
    faults: Sequence[Finding]
    other_spikes: Spikes | None = None

    @property
    def indptr(self) -> Integers:
        return self.edges.indptr

    @property
    def indices(self) -> NDArray[Any]:
        return self.edges.indices

    @property
    def weights(self) -> NDArray[Any]:
        return self.edges.weights

    @property
    def name(self) -> str:
        return self.lab.name(self.settings.graph or self.settings.index or "")

    @property
    def run_name(self) -> str:
        """The file of the spikes, or with none, of the edges."""
        return self.lab.name(self.settings.events) if self.settings.events else self.name

    @property
    def lag(self) -> int:
        """How many steps after its step in a schedule a sum arrives."""
        return 0 if self.edges.delays is not None else self.settings.delay or 0

    @cached_property
    def dtype(self) -> Dtype:
        """As set, or else the type of a recording, or else that of the values."""
        settings = self.settings
        if settings.dtype:
            return settings.dtype
        stored = "float16" if self.weights.dtype == np.float16 else "float32"
        for role in ("values", "other_inputs", "inputs", "recorded"):
            if path := getattr(settings, role):
                stored = read_tensor(self.lab.file(path), role).dtype
        dtype = cast("Dtype", stored if stored in FORMATS else "float32")
        return dtype if holds(settings.accumulate or dtype, dtype) else settings.accumulate or dtype

    def require_valid(self) -> None:
        """Compiled code trusts the indices, and a bound on a wrong graph would prove nothing."""
        if self.faults:
            fault = self.faults[0]
            message = f"makes the graph invalid ({fault.code}). Correct what atomics.graph reports."
            raise InputError("blocked", fault.where, message)
        settings = self.settings
        is_timed = settings.step is not None or settings.inputs or settings.other_inputs
        if is_timed and settings.delay is None and self.edges.delays is None:
            message = (
                "has no column `delay`, so `step` and recorded inputs need the setting `delay`. "
                "For no delay, write `delay: 0`."
            )
            raise InputError("bad_setting", self.name, message)

    @cached_property
    def bundles(self) -> Bundles:
        indptr, delays = self.indptr, self.edges.delays
        if delays is None:
            return Bundles(indptr, np.arange(self.edges.sources.count))
        starts = np.union1d(indptr, np.flatnonzero(np.diff(delays)) + 1)
        return Bundles(starts, indptr.searchsorted(starts[:-1], "right") - 1)

    @cached_property
    def schedule(self) -> Spikes:
        return self.scheduled(self.spikes)

    def scheduled(self, spikes: Spikes) -> Spikes:
        """The bundles that spikes set off, each at `lag` steps before it arrives."""
        if self.edges.delays is None:
            return spikes
        sources = self.bundles.sources
        first = sources.searchsorted(spikes.neurons)
        counts = sources.searchsorted(spikes.neurons, "right") - first
        bundles = _ranges(first, counts)
        delays = self.edges.delays[self.bundles.indptr[bundles]]
        return Spikes.of(spikes.steps.repeat(counts) + delays, bundles)

    def degrees(self, bundles: Integers) -> Integers:
        return self.bundles.indptr[bundles + 1] - self.bundles.indptr[bundles]

    def arrivals(self, bundles: Integers) -> Arrivals:
        degrees = self.degrees(bundles)
        edges = _ranges(self.bundles.indptr[bundles], degrees)
        counts = self.weights.take(edges, axis=0).astype(np.float64, copy=False)
        if self.has_policy:
            counts *= self.signs[self.bundles.sources[bundles]].repeat(degrees)
        return Arrivals(edges, self.indices.take(edges).astype(np.int64, copy=False), counts)

    def scatter(self, index: Integers, counts: Floats, rows: int) -> Scatter:
        """The scatter of some arrivals' counts, scaled as a simulator scales them."""
        settings, values = self.settings, counts
        if self.scale != 1:
            is_double = "float64" in (self.dtype, settings.accumulate)
            values = rounded(counts, "float64" if is_double else "float32", self.scale)
        return Scatter(
            index,
            values,
            rows,
            self.dtype,
            weights=self.edges.factors,
            accumulate=settings.accumulate,
            reduce=settings.reduce,
            dropped=self.edges.dropped,
        )


def _ranges(starts: Integers, lengths: Integers) -> Integers:
    """`starts[i]` and the numbers after it, `lengths[i]` in all, for each `i` in turn."""
    numbers: Integers = (starts - (lengths.cumsum() - lengths)).repeat(lengths)
    numbers += np.arange(len(numbers))
    return numbers


def open_graph(lab: Lab, settings: Settings) -> CsrGraph:
    """Read a subject. What is readable but invalid is kept in `faults`, for `atomics.graph`."""
    edges = _read_edges(lab, settings)
    policy, scale = _policy_and_scale(lab, settings)
    count, faults = edges.sources.count, joined(edges.faults)
    signs = np.ones(count)
    if settings.neurons:
        signs, found = _read_signs(lab.file(settings.neurons), settings.columns, policy, count)
        faults.extend(found)
    files = [lab.file(path) for path in (settings.events, settings.other_events) if path]
    runs = []
    for file in files:
        run, found = read_spikes(file, settings, edges.sources)
        runs.append(run)
        faults.extend(found)
    if settings.trial is not None and not any(has_trials(file, settings) for file in files):
        message = "has no column `trial`. Remove the setting, or name it as `columns.trial`."
        raise InputError("missing_column", files[0].name, message)
    return CsrGraph(
        lab=lab,
        settings=settings,
        edges=edges,
        signs=signs,
        has_policy=policy is not None,
        scale=scale,
        spikes=runs[0] if runs else Spikes(np.zeros(count, np.int64), np.arange(count)),
        faults=faults,
        other_spikes=runs[1] if settings.other_events else None,
    )


def _read_edges(lab: Lab, settings: Settings) -> Edges:
    if settings.graph is None:
        return _read_scatter(lab, settings)
    if os.path.isdir(lab.location(settings.graph)):
        return read_folder(lab, settings.graph, settings)
    file = lab.file(settings.graph)
    if file.suffix == ".npz":
        return read_npz(file)
    neurons = lab.file(settings.neurons) if settings.neurons else None
    return read_edge_table(file, settings, neurons)


def _read_scatter(lab: Lab, settings: Settings) -> Edges:
    """All the batches of a batched index add into the same rows."""

    def array(role: str) -> Named:
        file = lab.file(getattr(settings, role))
        return read_tensor(file, role).values, file.name

    (index, name), values = array("index"), array("values")
    index = shapes.unexpanded(index, values[0].shape)
    if index.ndim > 1:
        shapes.check_batched(index.shape, values[0].shape, name)
    index, dropped = shapes.unmarked(index, settings.ignore_index)
    weights = array("weights") if settings.weights else None
    return scatter_edges((index, name), dropped, values, weights, settings.reduce)


def _policy_and_scale(lab: Lab, settings: Settings) -> tuple[Policy | None, float]:
    """From the settings, or from the model file, in which all else is ignored."""
    if settings.model is None:
        return settings.sign_policy, 1.0 if settings.weight_scale is None else settings.weight_scale
    file = lab.file(settings.model)
    model = read_yaml(file)
    scale = as_number(lookup(model, SCALE_KEY), file.name)
    if scale is None or not math.isfinite(scale):
        message = f"has no finite number at {SCALE_KEY}. Add it: 1 leaves the weights as they are."
        raise InputError("bad_value", file.name, message)
    if "sign_policy" not in model:
        return None, scale
    policy = model["sign_policy"] or {}
    if isinstance(policy, dict):
        policy = {key: _numbers(policy[key], file.name) for key in _POLICY_KEYS if key in policy}
    if problem := schemas.violation("settings/atomics", {"sign_policy": policy}):
        raise InputError("bad_value", file.name, f"has a bad sign policy ({problem}). Correct it.")
    if settings.neurons is None:
        message = "has a sign policy. Set `neurons` to the table of each neuron's transmitter."
        raise InputError("bad_setting", file.name, message)
    return policy, scale


def _numbers(signs: Any, where: str) -> Any:
    """A sign, or a mapping of them, with those written as text read as numbers."""
    if isinstance(signs, dict):
        return {name: _numbers(sign, where) for name, sign in signs.items()}
    number = as_number(signs, where)
    return signs if number is None else number


def _read_signs(
    file: LabFile, renamed: Mapping[str, str], policy: Policy | None, neuron_count: int
) -> tuple[Floats, Sequence[Finding]]:
    """Each neuron's sign, from its row of the neuron table. Without a policy all are +1."""
    source = renamed.get(TRANSMITTER, TRANSMITTER)
    column = Column(TRANSMITTER, "text", (source,), required=policy is not None)
    table, places = read_rows(file, [column])
    faults = []
    if table.num_rows != neuron_count:
        message = (
            f"has {table.num_rows:,} rows for {neuron_count:,} neurons. "
            "Use the table that was written with this graph, one row for each neuron."
        )
        faults.append(Finding("metadata_length", file.name, message))
    if policy is None:
        return np.ones(neuron_count), faults

    known = {name.strip().lower(): sign for name, sign in policy["neurotransmitter_sign"].items()}
    special = {"": "unknown_sign", "unclear": "unclear_sign"}
    known |= {name: policy[key] for name, key in special.items() if key in policy}
    encoded = pc.utf8_lower(table[TRANSMITTER].combine_chunks().fill_null("")).dictionary_encode()
    transmitters, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    signs = np.array([known.get(name, np.nan) for name in transmitters], np.float64)
    lacking = [repr(clipped(name)) for name in transmitters if name not in known]

    def explained(row: np.intp) -> str:
        name = transmitters[codes[row]]
        key = special.get(name, f"neurotransmitter_sign.{clipped(name)}")
        what = f"the transmitter {clipped(name)!r}" if name else "no transmitter"
        message = f"has {what}, for which there is no sign. Add `{key}` to the sign policy."
        if len(lacking) > 1:
            message += f" It lacks {len(lacking):,} in all: {listed(lacking)}."
        return message

    rows = np.flatnonzero(np.isnan(signs[codes]))
    unsigned = places.faults("unsigned_transmitter", rows, map(explained, rows))
    return signs[codes], joined(faults, unsigned)
