"""The gates on real connectomes."""

import csv
import math

import pytest

from pytest_labgates.atomics import check_bound, check_budget, check_graph
from pytest_labgates.config.configuration import Subject


def test_real_atomics_on_the_flys_visual_system(shared, opened):
    path = str(shared / "data/connectome/fly_visual_edges.parquet")
    graph = opened(graph=path, kernel="index_put", weight_scale=0.275, runs=5, max_error=0.01)
    assert (len(graph.indptr) - 1, len(graph.indices)) == (13_741, 390_798)
    judged = check_bound(graph)
    assert (judged.findings, check_budget(graph).findings) == ([], [])
    assert judged.evidence.observed_max_error > 0


def test_the_worms_table_of_named_neurons(shared, opened):
    path = shared / "data/connectome/celegans_connectome.csv"
    columns = {"pre": "Origin", "post": "Target", "weight": "Number of Connections"}
    graph = opened(graph=str(path), columns=columns, focus=["AVAL"], runs=2)
    with path.open() as stream:
        arriving = [
            row[columns["weight"]] for row in csv.DictReader(stream) if row["Target"] == "AVAL"
        ]
    (focus,) = check_bound(graph).evidence.focus
    assert check_graph(graph).status == "pass"
    assert (focus.terms, focus.observed) == (len(arriving), math.fsum(map(float, arriving)))


@pytest.mark.parametrize(
    ("keys", "gates"),
    [
        ({"graph": "g"}, ["graph", "bound", "bound_cuda"]),
        ({"graph": "g", "devices": ["cpu"], "max_error": 0}, ["graph", "bound", "budget"]),
        ({"graph": "g", "devices": ["cuda"]}, ["graph", "bound_cuda"]),
        ({"graph": "g", "devices": ["cuda"], "recorded": "run.npy"}, ["graph", "bound"]),
        ({"function": "m:f"}, ["repeatable", "repeatable_cuda"]),
    ],
)
def test_which_results_exist_follows_from_the_settings(keys, gates):
    assert Subject("atomics", "a", keys, {}).gates() == [f"atomics.{gate}" for gate in gates]
