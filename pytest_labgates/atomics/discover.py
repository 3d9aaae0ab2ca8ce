"""Recognise CSR folders, and the spikes, neuron table and model file that lie nearest to each."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePath

from pytest_labgates.atomics.edges import CSR_FILES, csr_files
from pytest_labgates.atomics.signs import TRANSMITTER
from pytest_labgates.atomics.spikes import NEURON_COLUMNS
from pytest_labgates.core.discovery import Found, Listing
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile, read_text
from pytest_labgates.core.reading.tables import header
from pytest_labgates.core.reading.yaml_file import MAX_BYTES
from pytest_labgates.core.results import InputError

MAX_GRAPHS = 50
MAX_OPENED = 200
"""Of each kind of file, the nearest to a graph first."""

_TABLE = r".*\.(parquet|pq|feather|arrow|csv|tsv)(\.gz)?$"
_EVENTS = re.compile(rf"(?i)(spike|event){_TABLE}")
_NEURONS = re.compile(rf"(?i)(neuron|meta){_TABLE}")
_MODEL = re.compile(r"(?i)\.ya?ml$")
_POLICY = re.compile(r"(?m)^sign_policy *:")


def discover(lab: Lab, listing: Listing) -> Iterator[Found]:
    folders = (folder for folder, names in listing.items() if csr_files(names, "indptr"))
    graphs = list(itertools.islice(folders, MAX_GRAPHS))
    if not graphs:
        return
    events = _companions(lab, listing, graphs, _EVENTS, _has_spikes)
    neurons = _companions(lab, listing, graphs, _NEURONS, _has_transmitters)
    models = _companions(lab, listing, graphs, _MODEL, _has_policy)
    for graph in graphs:
        settings = {"graph": graph or "."}
        guesses = {
            "kernel": "Torch's scatter_add is judged, in float32. Name the one that you use."
        }
        for key, paths in (("neurons", neurons[graph]), ("model", models[graph])):
            if paths:
                settings[key] = paths[0]
                guesses[key] = "It is the nearest such file. Is it this graph's?"
        if not models[graph]:
            guesses["model"] = "No sign policy was found, so weights count as signed and unscaled."
        lacks = _lacks(listing[graph], bool(models[graph]) and not neurons[graph])
        name = _name(graph or lab.root.name)
        if not events[graph]:
            guesses["events"] = "No spikes were found, so every neuron fires once."
            yield Found(name, settings, guesses, lacks)
        for path in events[graph]:
            trial = f"{name}-{_name(_trial(path, events[graph]))}" if events[graph][1:] else name
            advice = {"events": "No graph is nearer to it. Was it recorded on this one?"}
            yield Found(trial, settings | {"events": path}, guesses | advice, lacks)


def _companions(
    lab: Lab,
    listing: Listing,
    graphs: Sequence[str],
    named: re.Pattern[str],
    fits: Callable[[LabFile], bool],
) -> dict[str, list[str]]:
    """Each fitting file goes to the graphs that share most of its path."""
    candidates = []
    for folder, names in listing.items():
        if paths := [os.path.join(folder, name) for name in filter(named.search, names)]:
            shared = [len(PurePath(os.path.commonpath([folder, g])).parts) for g in graphs]
            owners = [g for g, depth in zip(graphs, shared, strict=True) if depth == max(shared)]
            candidates += [(-max(shared), path, owners) for path in paths[:MAX_OPENED]]
    found: dict[str, list[str]] = {graph: [] for graph in graphs}
    for _, path, owners in sorted(candidates)[:MAX_OPENED]:
        try:
            fitting = fits(lab.file(path))
        except InputError:
            continue
        for graph in owners if fitting else ():
            found[graph].append(path)
    return found


def _has_spikes(file: LabFile) -> bool:
    columns = header(file)
    return bool(locate(columns, "step")) and any(locate(columns, name) for name in NEURON_COLUMNS)


def _has_transmitters(file: LabFile) -> bool:
    return bool(locate(header(file), TRANSMITTER))


def _has_policy(file: LabFile) -> bool:
    """Unparsed, so that a policy with a mistake in it is reported by the gate, not left out."""
    return bool(_POLICY.search(read_text(file, MAX_BYTES)))


def _lacks(names: Sequence[str], policy_without_neurons: bool) -> str:
    for part, words in CSR_FILES.items():
        if len(csr_files(names, part)) != 1:
            return f"the folder needs exactly one *{words[0]}*.npy"
    if policy_without_neurons:
        return f"the sign policy needs `neurons`, a table with the column {TRANSMITTER}"
    return ""


def _trial(path: str, siblings: Sequence[str]) -> str:
    """What sets one file of spikes apart from the others: its folders, or else its name."""
    own = [part for part in path.split("/") if not all(part in s.split("/") for s in siblings)]
    return "-".join(own) or path


def _name(path: str) -> str:
    return re.sub(r"[^\w.]+", "-", path).strip("-") or "graph"
