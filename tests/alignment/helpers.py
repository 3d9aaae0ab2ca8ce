import json
import os

import numpy as np
import pyarrow as pa

from pytest_labgates.alignment import (
    FAMILY,
    Settings,
    audit_ordinals,
    check_capture,
    check_collectives,
    find_straggler,
    group_records,
    open_capture,
)
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.verdict import decide
from pytest_labgates.core.waivers import Waiver
from pytest_labgates.demo.alignment_simulator import pair_scores
from pytest_labgates.demo.alignment_training import write_logs

LOG_COLUMNS = {
    "time": "timestamp",
    "step": "step",
    "duration": "step_time_ms",
    "work": "compute_ms",
}
MEASURES = {
    "alignment.capture": check_capture,
    "alignment.correlation": audit_ordinals,
    "alignment.groups": group_records,
    "alignment.collectives": check_collectives,
    "alignment.straggler": find_straggler,
}


def measured(lab, subject):
    """The measurements of the gates that the subject has."""
    settings = Settings(**subject)
    capture = open_capture(Lab(lab), settings)
    return {
        gate.name: MEASURES[gate.name](capture)
        for gate in FAMILY.gates
        if gate.applies(settings) and gate.has_input(Lab(lab), settings)
    }


def ruled(measurement, *waivers):
    """The verdict under waivers, each a `where` or a mapping of a waiver's keys."""
    always = {"result": "r", "reason": "known", "expires": "2999-01-01"}
    keys = [{"where": waiver} if isinstance(waiver, str) else waiver for waiver in waivers]
    return decide(measurement, [Waiver(**always, **own) for own in keys])


def discovered(lab):
    listing = {
        os.path.relpath(folder, lab).removeprefix("."): sorted(names)
        for folder, _, names in os.walk(lab)
    }
    return list(FAMILY.discover(Lab(lab), listing))


def places(measurement):
    return [(finding.code, finding.where) for finding in measurement.findings]


def codes(measurement):
    return {finding.code for finding in measurement.findings}


def as_json(measurement, gate):
    """The evidence as the report holds it, checked against its schema."""
    evidence = json.loads(schemas.to_json(measurement.evidence))
    assert schemas.violation(f"evidence/alignment.{gate}", evidence) is None
    return evidence


def changed(table, name, values):
    return table.set_column(table.column_names.index(name), name, pa.array(values))


def of_rank(table, rank):
    return table["dp_rank"].to_numpy() == rank


def write_sparse_logs(job, folder, every, counts_from=(0, 0)):
    """Two ranks' logs of the steps whose number is a multiple of `every`, less the first."""
    write_logs(job, folder)
    for rank, first in enumerate(counts_from):
        header, *lines = (folder / f"rank{rank}.csv").read_text().splitlines()
        rows = [line.split(",") for line in lines]
        kept = [
            ",".join([rows[step - first][0], str(step), *rows[step - first][2:]])
            for step in range(every, len(rows), every)
        ]
        (folder / f"rank{rank}.csv").write_text("\n".join([header, *kept]) + "\n")


def flat_rows(durations, arrivals=None):
    """A rank for each sequence of durations. Each record arrives as its rank's durations add up."""
    arrivals = [np.cumsum(own) for own in durations] if arrivals is None else arrivals
    ranks = [
        {
            "received_at_ns": 10**18 + (np.asarray(arrival) * 1e9).astype(np.int64),
            "dp_rank": np.full(len(own), rank),
            "counter_id": np.arange(len(own)),
            "wall_time": np.asarray(own, float),
        }
        for rank, (own, arrival) in enumerate(zip(durations, arrivals, strict=True))
    ]
    return pa.concat_tables(map(pa.table, ranks))


def scores(groups, truth):
    """Precision and recall of the `groups` artifact, which must hold each timed record once."""
    keys = ["dp_rank", "counter_id"]
    known = truth.select([*keys, "true_iteration"]).filter(truth["true_iteration"].to_numpy() >= 0)
    groups, known = (table.sort_by([(k, "ascending") for k in keys]) for table in (groups, known))
    assert all(groups[key].to_pylist() == known[key].to_pylist() for key in keys)
    return pair_scores(groups["group"].fill_null(-1).to_numpy(), known["true_iteration"].to_numpy())
