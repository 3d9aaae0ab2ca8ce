"""`python -m benchmarks.alignment_accuracy [FIRST_SEED]` prints docs/alignment-method.md's tables.

The first scores the aligner on simulated captures. The second spoils alignments on purpose, and
counts how often the verdict is fooled.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pytest_labgates.alignment import Settings, open_capture
from pytest_labgates.alignment.capture.sessions import Session
from pytest_labgates.alignment.sequence.aligner import Alignment, align
from pytest_labgates.alignment.sequence.error_rate import estimate_errors, findings_on
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.results import Status, worst
from pytest_labgates.demo.alignment_simulator import Scenario, pair_scores, simulate

SCENARIOS = {
    "clean": Scenario(),
    "10% lost in transport": Scenario(transport_drops=0.1),
    "5% lost in the queue": Scenario(queue_drops=0.05),
    "40% idle": Scenario(idle=0.4),
    "200 µs of duration noise": Scenario(duration_noise=2e-4, transport_drops=0.01),
    "constant durations": Scenario(flat=True, transport_drops=0.01),
    "offsets to 0.5 s": Scenario(skew=0.5, transport_drops=0.01),
    "drift to 100 ppm": Scenario(skew=0.05, drift=1e-4, idle=0.1, transport_drops=0.01),
    "relays stall for 0.3 s": Scenario(stalls=0.01, stall_length=0.3, transport_drops=0.01),
    "constant durations and offsets": Scenario(flat=True, skew=0.05, queue_drops=0.01),
}
RANKS = (2, 3, 4, 8, 16)
SEEDS = 6
SPOILS = ("stretch", "scatter", "late")


@dataclasses.dataclass(frozen=True)
class Case:
    """An alignment, and the true iteration of each record of the capture."""

    session: Session
    alignment: Alignment
    truth: np.ndarray

    def outcome(self) -> tuple[Status, float, float]:
        """The status that the gate would give, and the real precision and recall."""
        tracks, groups = self.alignment.tracks, self.alignment.groups
        findings = findings_on(self.session, self.alignment, estimate_errors(tracks, groups))
        group_of = np.full(len(self.truth), -1)
        for stream, track, own in zip(self.session.streams, tracks, groups, strict=True):
            group_of[stream.rows[track.index]] = own if self.alignment.decisive else -1
        timed = self.truth >= 0
        return worst(f.status for f in findings), *pair_scores(group_of[timed], self.truth[timed])


def aligned(capture: pa.Table, scenario: Scenario, folder: Path) -> Case:
    pq.write_table(capture.drop_columns("true_iteration"), folder / "capture.parquet")
    settings = Settings(
        capture="capture.parquet", backend="vllm", ranks=scenario.ranks, clock=scenario.clock
    )
    (session,) = open_capture(Lab(folder), settings).read().sessions
    alignment = align(session.streams, scenario.clock == "per_rank")
    return Case(session, alignment, capture["true_iteration"].to_numpy())


def spoiled(case: Case, kind: str, share: float, random: np.random.Generator) -> Case:
    """Make about `share` of the pairs wrong, by moving records of one rank.

    `stretch` shifts one run of records by 1 to 3 groups. `scatter` swaps neighbours here and there,
    and `late` does so first among the records whose arrival says nothing.
    """
    groups = [own.copy() for own in case.alignment.groups]
    rank = random.integers(len(groups))
    own = groups[rank]
    count = min(len(own) // 2, max(2, round(share * sum(map(len, groups)) / 2)))
    if kind == "stretch":
        start, shift = (
            random.integers(3, len(own) - count - 3),
            random.choice([-3, -2, -1, 1, 2, 3]),
        )
        moved = np.where(own[start : start + count] < 0, -1, own[start : start + count] + shift)
        own[np.isin(own, moved)] = -1
        own[start : start + count] = moved
    else:
        at = 2 * random.permutation(len(own) // 2)
        if kind == "late":
            at = at[np.argsort(case.alignment.tracks[rank].on_time[at], kind="stable")]
        at = at[: count // 2]
        own[at], own[at + 1] = own[at + 1], own[at]
    return dataclasses.replace(case, alignment=dataclasses.replace(case.alignment, groups=groups))


def with_clock_jump(capture: pa.Table, share: float, seconds: float) -> pa.Table:
    """Mislead the aligner: rank 1's clock leaps forward before the capture's last `share`."""
    times = capture["received_at_ns"].to_numpy()
    after = (capture["dp_rank"].to_numpy() == 1) & (times > np.quantile(times, 1 - share))
    return capture.set_column(0, "received_at_ns", pa.array(times + after * int(seconds * 1e9)))


def _captures(scenario: Scenario, seeds: Iterator[int]) -> Iterator[tuple[Scenario, pa.Table]]:
    for ranks in RANKS * SEEDS:
        sized = dataclasses.replace(scenario, ranks=ranks)
        yield sized, simulate(sized, next(seeds))


def _spoiled_outcomes(
    case: Case, capture: pa.Table, scenario: Scenario, folder: Path, random: np.random.Generator
) -> Iterator[tuple[str, tuple[Status, float, float]]]:
    for kind in SPOILS * 2:
        yield kind, spoiled(case, kind, 0.01 * 4 ** random.uniform(-1, 1), random).outcome()
    share, steps = random.uniform(0.002, 0.03) * scenario.ranks, random.choice([1, 2, 5, 7.5, 40])
    jumped = with_clock_jump(capture, share, steps * scenario.step)
    # Among constant steps, a leap by whole steps looks exactly like records lost in the queue.
    kind = "clock jump, constant durations" if scenario.flat else "clock jump"
    yield kind, aligned(jumped, scenario, folder).outcome()


def main(first_seed: int, folder: Path) -> None:
    seeds, random = itertools.count(first_seed), np.random.default_rng(first_seed)
    tallies: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    print("| Scenario | Statuses | Lowest precision | Lowest recall |\n" + "| --- " * 4 + "|")
    for name, base in SCENARIOS.items():
        outcomes = []
        for scenario, capture in _captures(base, seeds):
            case = aligned(capture, scenario, folder)
            outcomes.append(case.outcome())
            spoils = _spoiled_outcomes(case, capture, scenario, folder, random)
            for kind, (status, precision, recall) in spoils if case.alignment.decisive else ():
                wrong, good = precision <= 0.99, precision >= 0.995 and recall >= 0.98
                tallies[kind].update(
                    wrong=wrong,
                    passed=wrong and status is Status.PASS,
                    good=good,
                    failed=good and status is Status.FAIL,
                )
        statuses, precisions, recalls = zip(*outcomes, strict=True)
        counts = ", ".join(f"{n} {s}" for s, n in collections.Counter(statuses).most_common())
        lowest = (
            f"{min(own):.4f}" if any(recalls) else "no groups" for own in (precisions, recalls)
        )
        print(f"| {name} | {counts} | {' | '.join(lowest)} |", flush=True)
    print("\n| Spoiled by | ≥ 1% wrong | Of those, passed | Still good | Of those, failed |")
    print("| --- " * 5 + "|")
    for kind, tally in tallies.items():
        cells = (f"{tally[key]:d}" for key in ("wrong", "passed", "good", "failed"))
        print(f"| {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000, Path(scratch))
