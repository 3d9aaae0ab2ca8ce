"""What a weight is multiplied by: the sign of its source's transmitter, and the model's scale."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from pytest_labgates.atomics.inputs.positions import joined, read_rows
from pytest_labgates.atomics.numerics.floats import Floats
from pytest_labgates.atomics.settings import Settings
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.columns import Column
from pytest_labgates.core.reading.fields import as_number, lookup
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.core.results import Finding, InputError
from pytest_labgates.core.text import clipped, listed

TRANSMITTER = "neurotransmitter"
SCALE_KEY = "model.w_syn_mv_per_anatomical_synapse"
_POLICY_KEYS = ("neurotransmitter_sign", "unclear_sign", "unknown_sign")

Policy = Mapping[str, Any]


def policy_and_scale(lab: Lab, settings: Settings) -> tuple[Policy | None, float]:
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


def read_signs(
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
