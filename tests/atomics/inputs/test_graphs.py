"""Every way to give a graph means the same graph."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_labgates.atomics import Settings, check_bound, check_graph
from pytest_labgates.core.results import InputError
from tests.atomics.reading import codes, refused

PRE, POST, WEIGHT = [2, 0, 1, 0, 0], [2, 1, 2, 2, 2], [7.0, 5.0, -2.0, 1.0, 3.0]
EDGES = sorted(zip(PRE, POST, WEIGHT, strict=True))
BIG = 720575940600000000
MODEL = """
model: {w_syn_mv_per_anatomical_synapse: 275e-3, tau: 20}
sign_policy:
  note: other keys are the simulator's own
  neurotransmitter_sign: {Acetylcholine: 1, gaba: -1}
  unclear_sign: 0
  unknown_sign: "+1"
"""


def edges_of(graph):
    assert not graph.faults
    pre = np.arange(len(graph.indptr) - 1).repeat(np.diff(graph.indptr))
    return sorted(zip(pre.tolist(), graph.indices.tolist(), graph.weights.tolist(), strict=True))


def table(name_of, header="pre,post,weight"):
    rows = [f"{name_of(a)},{name_of(b)},{w}" for a, b, w in zip(PRE, POST, WEIGHT, strict=True)]
    return "\n".join([header, *rows])


@pytest.mark.parametrize("kind", [">i8", "u2", "u8"])
def test_a_csr_folder_is_mapped_whatever_its_integers(opened, csr, kind):
    folder = csr(np.array([0, 3, 4, 5], kind), np.array([1, 2, 2, 2, 2], kind), [5, 1, 3, -2, 7])
    graph = opened(graph=folder, recorded=np.float32([0, 5, 9]))
    assert edges_of(graph) == EDGES
    assert isinstance(graph.indices.base, np.memmap)
    assert check_bound(graph).status == "pass"


@pytest.mark.parametrize(
    "matrix",
    [
        scipy.sparse.coo_array((WEIGHT, (PRE, POST))),
        scipy.sparse.csr_matrix(([5, 1, 3, -2, 7], [1, 2, 2, 2, 2], [0, 3, 4, 5])),
        scipy.sparse.csc_array(([5, 7, -2, 1, 3], [0, 2, 1, 0, 0], [0, 0, 1, 5])),
    ],
)
def test_scipy_rows_are_sources_and_duplicates_stay_apart(opened, lab, matrix):
    scipy.sparse.save_npz(lab / "g.npz", matrix)
    assert edges_of(opened(graph="g.npz")) == EDGES


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_projection_between_populations_need_not_be_square(opened, lab, layout):
    matrix = scipy.sparse.coo_array([[0, 0, 0, 0.5], [1, 0, 0, 2]]).asformat(layout)
    scipy.sparse.save_npz(lab / "g.npz", matrix)
    graph = opened(graph="g.npz", recorded=np.float32([1, 0, 0, 2.5]))
    assert check_bound(graph).status == "pass"


@pytest.mark.parametrize(
    ("name", "write"), [("g.parquet", pq.write_table), ("g.feather", pa.feather.write_feather)]
)
@pytest.mark.parametrize(
    "ids",
    [
        pa.array([0, 1, 2], pa.uint8()),
        pa.array([0.0, 1.0, 2.0]),
        pa.array([BIG, BIG + 1, BIG + 2]),
        pa.array([2**63 + 1, 2**63 + 2, 2**63 + 3], pa.uint64()),
        pa.array(["ADAL", "AVAL", "Ünique"], pa.large_string()).dictionary_encode(),
    ],
)
def test_arrow_tables_with_any_kind_of_id(opened, lab, name, write, ids):
    write(pa.table({"pre": ids.take(PRE), "post": ids.take(POST), "weight": WEIGHT}), lab / name)
    assert edges_of(opened(graph=name)) == EDGES


@pytest.mark.parametrize(
    "text",
    [
        table(str),
        table(float),
        table(lambda n: BIG + n),
        table(lambda n: ["1", "2", "x"][n]),
        "\ufeff" + table(str, " Pre ,POST,Weight").replace("\n", "\r\n\r\n"),
        table(str).replace(",", ";"),
    ],
)
def test_csv_as_people_save_it(opened, text):
    assert edges_of(opened(graph=text)) == EDGES


def test_columns_are_renamed_in_every_table_and_ids_follow_the_neuron_table(opened):
    names = {"pre": "from", "post": "to", "weight": "n", "id": "cell", "neurotransmitter": "nt"}
    graph = opened(
        graph=table(lambda n: BIG + n, "from,to,n").replace("-", ""),
        neurons=f"cell,nt\n{BIG + 2},ach\n{BIG + 9},ach\n{BIG + 1},GABA \n{BIG},ach",
        events=f"t,who\n4,{BIG + 1}\n4,{BIG}\n4,{BIG + 9}\n5,{BIG + 2}",
        columns=names | {"step": "t", "neuron_idx": "who"},
        sign_policy={"neurotransmitter_sign": {"ach": 1, "gaba": -1}},
        weight_scale=0.5,
        recorded=np.float32([1, 0, 2.5, 0]),
        focus=[BIG + 2],
        step=6,
        delay=2,
    )
    judged = check_bound(graph)
    (focus,) = judged.evidence.focus
    assert (judged.status, focus.target, focus.terms) == ("pass", str(BIG + 2), 3)


def test_small_integers_are_positions_even_with_gaps(opened):
    assert edges_of(opened(graph="pre,post,weight\n3,9,1")) == [(3, 9, 1)]


@pytest.mark.parametrize(
    ("neurons", "edge"), [("root_id\n1\n0", (1, 0, 3)), (f"root_id\n{BIG}\n{BIG + 1}", (0, 1, 3))]
)
def test_integers_are_ids_if_the_neuron_table_lists_them_and_else_its_rows(opened, neurons, edge):
    assert edges_of(opened(graph="pre,post,weight\n0,1,3", neurons=neurons)) == [edge]


def test_names_are_found_in_the_neuron_table(opened):
    graph = opened(
        graph="pre,post,weight\nb,a,1", neurons="name\nb\nc\na", events="step,neuron\n0,c"
    )
    assert (edges_of(graph), graph.spikes.neurons.tolist()) == ([(0, 2, 1)], [1])


def test_ids_that_passed_through_a_float_are_refused(opened, lab):
    pq.write_table(pa.table({"pre": [float(BIG)], "post": [1], "weight": [1]}), lab / "g.parquet")
    for graph in ("g.parquet", "pre,post,weight\n7.20576E+17,1,1"):
        with refused("bad_value"):
            opened(graph=graph)


def test_a_model_file_signs_and_scales_in_float32(opened, csr):
    neurons = "name,neurotransmitter\na,ACETYLCHOLINE\nb,\nc,unclear\nd, Gaba"
    folder = csr([0, 1, 2, 3, 4], [0] * 4, [3, 5, 7, 11])
    graph = opened(graph=folder, neurons=neurons, model=MODEL)
    arrivals = graph.arrivals(np.arange(4))
    terms = graph.scatter(arrivals.targets, arrivals.counts, 4).terms.tolist()
    assert terms == (np.float32([3, 5, 0, -11]) * np.float32(0.275)).tolist()


@pytest.mark.parametrize(
    ("changes", "code", "match"),
    [
        ({"model": MODEL.replace("275e-3", ".nan")}, "bad_value", "no finite number"),
        ({"model": MODEL.partition("sign_policy")[0] + "sign_policy:\n"}, "bad_value", "policy"),
        ({"model": "- a list\n"}, "bad_value", "w_syn_mv"),
        ({"model": MODEL.replace("gaba: -1", "gaba: minus")}, "bad_value", "gaba"),
        ({"model": MODEL, "neurons": None}, "bad_setting", "Set `neurons`"),
        ({"model": MODEL, "neurons": "name\na"}, "missing_column", "neurotransmitter"),
        ({"graph": "pre,post,weight\n0,,1"}, "bad_value", "graph.csv:2: has no post"),
        ({"graph": "pre,post,weight\n0,1,big"}, "bad_value", "graph.csv:2"),
        ({"graph": "pre,post,weight\n0,1,1\n", "events": "step,neuron\n,0"}, "bad_value", "step"),
        ({"events": "step,neuron\n0,0", "step": 0}, "bad_setting", "`delay: 0`"),
        ({"graph": "absent"}, "missing_file", "absent"),
        ({"graph": "."}, "missing_file", "indptr"),
        ({"focus": [3]}, "bad_setting", "no neuron 3"),
        ({"focus": [-1]}, "bad_setting", "no neuron -1"),
    ],
)
def test_unusable_input_is_an_error(opened, csr, changes, code, match):
    with refused(code, match):
        check_bound(opened(**{"graph": csr(), "neurons": "neurotransmitter\na\nb\nc"} | changes))


def test_two_candidates_in_a_folder_are_not_chosen_between(opened, csr, lab):
    np.save(lab / csr() / "old-weights.npy", np.ones(4))
    with refused("bad_format", "csr-weights.npy, old-weights.npy"):
        opened(graph="csr")


def test_nor_are_two_files_of_delays(opened, csr, lab):
    for name in ("delays.npy", "old-delays.npy", "._delays.npy"):
        np.save(lab / csr() / name, np.ones(4, int))
    with refused("bad_format", "has delays.npy, old-delays.npy"):
        opened(graph="csr", events="step,neuron\n0,0")


def test_too_many_targets_are_refused_before_any_is_allocated(opened, lab):
    scipy.sparse.save_npz(lab / "g.npz", scipy.sparse.coo_array((10**12, 10**12)))
    for subject in ({"graph": "g.npz"}, {"index": np.array([10**12]), "values": np.ones(1)}):
        with refused("too_large"):
            opened(**subject)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: path.write_bytes(b""),
        lambda path: np.savez(path, weights=np.ones(3)),
        lambda path: np.savez(path, format=np.array([{}], object)),
        lambda path: np.savez(path, format=b"\xff"),
        lambda path: scipy.sparse.save_npz(path, scipy.sparse.dia_array(np.eye(2))),
    ],
)
def test_an_npz_that_is_no_matrix_is_refused(opened, lab, write):
    write(lab / "g.npz")
    with refused("bad_format"):
        opened(graph="g.npz")


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.booleans(), st.integers(0, 1000), st.integers(1, 255))
def test_a_damaged_npz_is_refused_or_still_the_same_graph(opened, lab, compressed, at, flip):
    buffer = io.BytesIO()
    scipy.sparse.save_npz(buffer, scipy.sparse.coo_array((WEIGHT, (PRE, POST))), compressed)
    content = bytearray(buffer.getvalue())
    content[at * (len(content) - 1) // 1000] ^= flip
    (lab / "g.npz").write_bytes(content)
    try:
        outcome = edges_of(opened(graph="g.npz"))
    except InputError as error:
        outcome = error.finding.code
    assert outcome in (EDGES, "bad_format", "io")


@pytest.mark.parametrize("subject", [{}, {"events": "step,neuron\n"}])
def test_a_table_with_no_row_proves_nothing(opened, subject):
    graph = opened(graph="pre,post,weight\n", runs=1, **subject)
    assert set(codes(check_graph(graph))) == {"empty"}
    assert check_graph(graph).status == check_bound(graph).status == "inconclusive"


@pytest.mark.parametrize(
    ("keys", "match"),
    [
        ({}, "either `graph`"),
        ({"index": "i"}, "either `graph`"),
        ({"graph": "g", "index": "i", "values": "v"}, "either `graph`"),
        ({"index": "i", "values": "v", "weight_scale": 0}, "cannot use weight_scale"),
        ({"function": "m:f", "graph": "g"}, "cannot use graph"),
        ({"function": "m:f", "runs": 1}, "2 `runs`"),
        ({"graph": "g", "accept_rounding": True}, "needs `function`"),
        ({"graph": "g", "reduce": "max", "max_error": 1}, "remove `weights`"),
        ({"graph": "g", "potentials": "p", "threshold": 1}, "needs `other_events`"),
        ({"graph": "g", "events": "e", "delay": 0}, "both `step` and `delay`"),
        ({"graph": "g", "step": 1, "delay": 0}, "needs `events`"),
        ({"graph": "g", "weights": "w"}, "needs `values`"),
        ({"graph": "g", "other_events": "o"}, "needs `events`"),
        ({"graph": "g", "events": "e", "other_inputs": "i"}, "needs `other_events`"),
        ({"graph": "g", "events": "e", "other_events": "o", "potentials": "p"}, "`threshold`"),
        ({"graph": "g", "dtype": "bfloat16", "accumulate": "float16"}, "wider than bfloat16"),
        ({"graph": "g", "columns": {"trail": "t"}}, "Did you mean 'trial'"),
        ({"graph": "g", "model": "m", "weight_scale": 2}, "inline"),
        ({"graph": "g", "sign_policy": {"neurotransmitter_sign": {}}}, "needs `neurons`"),
        ({"graph": "g", "events": "e", "recorded": "r"}, "which step"),
        ({"graph": "g", "recorded": "r", "kernel": "index_add"}, "no `kernel` runs"),
    ],
)
def test_settings_that_do_not_fit_together(keys, match):
    with pytest.raises(ValueError, match=match):
        Settings(**keys)
