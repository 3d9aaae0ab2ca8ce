"""Recognise CSR folders, and the spikes, neuron table and model file that lie nearest to each."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import PurePath

from pytest_labgates.atomics.inputs.csr_graph import TRANSMITTER
from pytest_labgates.atomics.inputs.edges import CSR_FILES, csr_files
from pytest_labgates.atomics.inputs.spikes import NEURON_COLUMNS, TIME_COLUMNS
from pytest_labgates.core.discovery import Candidate, Found, Listing, Remark, recognised
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.fields import locate
from pytest_labgates.core.reading.files import LabFile, read_text
from pytest_labgates.core.reading.patterns import escape
from pytest_labgates.core.reading.tables import header
from pytest_labgates.core.reading.yaml_file import MAX_BYTES
from pytest_labgates.core.results import InputError

MAX_GRAPHS = 50

_TABLE = r".*\.(parquet|pq|feather|arrow|csv|tsv)(\.gz)?$"
_EVENTS = re.compile(rf"(?i)(spike|event){_TABLE}")
_NEURONS = re.compile(rf"(?i)(neuron|meta){_TABLE}")
_MODEL = re.compile(r"(?i)\.ya?ml$")
_MEANT = re.compile(r"(?i)spike|neuron|^model\.")
_SPIKES = re.compile(r"(?i)(^|/)spike(s|[-_]events)\.[^/]*$")
_POLICY = re.compile(r"(?m)^sign_policy *:")
_ASSUMED = {
    "kernel": "Torch's scatter_add is judged, in float32. Name the one that you use.",
    "model": "No sign policy was found, so weights count as signed and unscaled.",
    "events": "No spikes were found, so every neuron fires once.",
}


def discover(lab: Lab, listing: Listing) -> Iterator[Found | Remark]:
    folders = [folder for folder, names in listing.items() if _holds_graph(names)]
    if not (graphs := folders[:MAX_GRAPHS]):
        return
    events, more_events = _nearest(lab, listing, graphs, _EVENTS, _has_spikes, "tables of spikes")
    neurons, more_neurons = _nearest(lab, listing, graphs, _NEURONS, _has_signs, "neuron tables")
    models, more_models = _nearest(lab, listing, graphs, _MODEL, _has_policy, "model files")

    def subjects(candidate: Candidate) -> Iterator[Found]:
        """One for each table of spikes."""
        graph = candidate.pattern
        trials, name = events[graph], _name(graph or lab.root.name)
        for trial in trials or [""]:
            nearest = {"neurons": neurons[graph], "model": models[graph], "events": [trial]}
            files = {key: escape(paths[0]) for key, paths in nearest.items() if any(paths)}
            yield Found(
                f"{name}-{_name(_trial(trial, trials))}" if len(trials) > 1 else name,
                {"graph": escape(graph) or ".", **files},
                _ASSUMED | dict.fromkeys(files, "It is the nearest such file. Is it this graph's?"),
                _lacks(lab, listing[graph], files),
            )

    candidates = [Candidate(folder, [folder]) for folder in folders]
    yield from recognised(candidates, subjects, noun="CSR folders", most=MAX_GRAPHS)
    yield from (*more_events, *more_neurons, *more_models)


def _holds_graph(names: Sequence[str]) -> bool:
    """`indices.npy` alone may be anything, unless its name says that it is CSR."""
    said = [name for name in csr_files(names, "indices") if "csr" in name.lower()]
    return bool(said or csr_files(names, "indptr"))


def _nearest(
    lab: Lab,
    listing: Listing,
    graphs: Sequence[str],
    named: re.Pattern[str],
    fits: Callable[[LabFile], bool],
    noun: str,
) -> tuple[dict[str, list[str]], list[Found | Remark]]:
    """Each graph's fitting files, the nearest first, and what to say of those left unopened.

    A file goes to the graphs that share most of its path.
    """
    depths: dict[str, int] = {}
    owners: dict[str, Sequence[str]] = {}
    for folder, names in listing.items():
        if paths := [os.path.join(folder, name) for name in names if named.search(name)]:
            shared = {g: len(PurePath(os.path.commonpath([folder, g])).parts) for g in graphs}
            depth = max(shared.values())
            depths |= dict.fromkeys(paths, depth)
            owners |= dict.fromkeys(paths, tuple(g for g in graphs if shared[g] == depth))

    def fitting(candidate: Candidate) -> list[Found]:
        path = candidate.pattern
        # One that is named for its role and lies beside a graph is left for the gate to refuse.
        is_meant = _MEANT.search(os.path.basename(path)) and os.path.dirname(path) in graphs
        try:
            file = lab.file(escape(path))
            belongs = fits(file) or (is_meant and (file.size == 0 or _SPIKES.search(path)))
        except InputError:
            belongs = is_meant
        return [Found(path, {})] if belongs else []

    nearest_first = sorted(depths, key=lambda path: (-depths[path], path))
    belonging: dict[str, list[str]] = {graph: [] for graph in graphs}
    unopened = []
    for found in recognised([Candidate(p, [p]) for p in nearest_first], fitting, noun=noun):
        if isinstance(found, Remark) or found.lacks:
            unopened.append(found)
            continue
        for graph in owners[found.name]:
            belonging[graph].append(found.name)
    return belonging, unopened


def _has_spikes(file: LabFile) -> bool:
    columns = header(file)
    has_clock = any(locate(columns, name) for name in ("step", *TIME_COLUMNS))
    return has_clock and any(locate(columns, name) for name in NEURON_COLUMNS)


def _has_signs(file: LabFile) -> bool:
    return bool(locate(header(file), TRANSMITTER))


def _has_policy(file: LabFile) -> bool:
    """Unparsed, so that a policy with a mistake in it is reported by the gate, not left out."""
    return bool(_POLICY.search(read_text(file, MAX_BYTES)))


def _lacks(lab: Lab, names: Sequence[str], files: Mapping[str, str]) -> str:
    for part, words in CSR_FILES.items():
        if len(csr_files(names, part)) != 1:
            return f"the folder needs exactly one *{words[0]}*.npy"
    if "model" in files and "neurons" not in files:
        return f"the sign policy needs `neurons`, a table with the column {TRANSMITTER}"
    with contextlib.suppress(InputError):  # The gates say what is wrong with the file.
        columns = header(lab.file(files["events"])) if "events" in files else []
        if any(locate(columns, name) for name in TIME_COLUMNS) and not locate(columns, "step"):
            return "the spikes are times, so it needs `dt_s`, the length of a step in seconds"
    return ""


def _trial(path: str, siblings: Sequence[str]) -> str:
    """What sets one file of spikes apart from the others: its folders, or else its name."""
    own = [part for part in path.split("/") if not all(part in s.split("/") for s in siblings)]
    return "-".join(own) or path


def _name(path: str) -> str:
    return re.sub(r"[^\w.]+", "-", path).strip("-") or "graph"
