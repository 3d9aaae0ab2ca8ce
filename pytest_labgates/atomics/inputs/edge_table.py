"""Read a graph from a table with a row for each edge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_labgates.atomics.inputs.edges import Edges, by_source, check_size, delays_in_steps
from pytest_labgates.atomics.inputs.positions import (
    UNKNOWN,
    Names,
    as_ids,
    filled,
    joined,
    non_finite,
    read_rows,
)
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.reading.columns import Column, Kind, converted
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.results import Finding

_ID_COLUMNS = ("id", "root_id", "body_id", "bodyId", "neuron_id", "neuron_idx")
_ALWAYS_POSITIONS = 1_000_000


def read_edge_table(file: LabFile, settings: Settings, neurons: LabFile | None) -> Edges:
    renamed = settings.columns
    kinds: dict[str, Kind] = {"pre": "any", "post": "any", "weight": "float"}
    columns = [Column(name, kind, (renamed.get(name, name),)) for name, kind in kinds.items()]
    delay = Column("delay", "float", (renamed.get("delay", "delay"),), "delay" in renamed)
    table, places = read_rows(file, [*columns, delay])
    ends = [as_ids(filled(table, name, places), file.name) for name in ("pre", "post")]
    if ends[0].type != ends[1].type:
        ends = [converted(filled(table, name, places), "text") for name in ("pre", "post")]
    names, faults = _listed(neurons, renamed, ends[0]) if neurons else (_implied(ends), [])
    check_size(names.count, file.name)
    pre, post = map(names.positions, ends)

    def unknown(row: np.intp) -> str:
        neuron = ends[0 if pre[row] == UNKNOWN else 1][row].as_py()
        if neurons is None:
            return f"names neuron {neuron}, and no index is negative. Correct it."
        if names.ids is not None:
            return f"names {neuron!r}, which {neurons.name} lacks. Add it there, or correct it."
        return (
            f"names {neuron!r}, which is not one of the {names.count:,} rows of {neurons.name}. "
            "Correct it, or if that table has ids, name their column as `columns.id`."
        )

    weights = table["weight"].fill_null(np.nan).to_numpy()
    strays = np.flatnonzero((pre == UNKNOWN) | (post == UNKNOWN))
    unknowns = places.faults("index_out_of_range", strays, map(unknown, strays))
    faults = joined(faults, unknowns, non_finite(weights, places))
    delays = None
    if settings.events and table["delay"].null_count < table.num_rows:
        delays = delays_in_steps(filled(table, "delay", places).to_numpy(), settings.dt_s, places)
    return by_source((pre, post), weights, (names, names), faults, delays)


def _implied(ends: list[pa.Array]) -> Names:
    """Small integers are positions. Other ids are numbered in sorted order."""
    every = pa.chunked_array(ends)
    if every.type == pa.int64():
        largest = pc.max(every).as_py() if len(every) else -1
        if largest < max(_ALWAYS_POSITIONS, len(every)):
            return Names(max(largest + 1, 0))
        every = every.filter(pc.greater_equal(every, 0))
    ids = every.unique().sort()
    return Names(len(ids), ids)


def _listed(
    neurons: LabFile, renamed: Mapping[str, str], pre: pa.Array
) -> tuple[Names, Sequence[Finding]]:
    """The rows of the neuron table are the neurons, under its ids if the edges use those."""
    textual = pre.type == pa.string()
    usual = ("name", *_ID_COLUMNS) if textual else _ID_COLUMNS
    sources = (renamed["id"],) if "id" in renamed else usual
    needs_ids = textual or "id" in renamed
    table, places = read_rows(neurons, [Column("id", "any", sources, required=needs_ids)])
    by_row = Names(table.num_rows)
    if table["id"].null_count == table.num_rows and not needs_ids:
        return by_row, []
    ids = filled(table, "id", places)
    names = Names(len(ids), converted(ids, "text") if textual else as_ids(ids, neurons.name))
    if not needs_ids and (names.positions(pre) == UNKNOWN).all():
        return by_row, []
    repeats = np.flatnonzero(names.positions(names.ids) != np.arange(names.count))
    messages = (f"lists {ids[row]} a second time. Remove or rename one." for row in repeats)
    return names, places.faults("duplicate_neuron", repeats, messages)
