"""`python -m benchmarks.alignment_stragglers FOLDER` prints the method page's table of real runs.

Unless the folder has them already, four gloo processes record 20 runs of each scenario, which takes
about a quarter of an hour. A run's measured slowdown is against the even run of its round.
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from benchmarks.alignment_ranks import RANKS, SCENARIOS, record, slow_rank
from pytest_labgates.alignment import Settings, find_straggler, open_capture
from pytest_labgates.core.lab import Lab

ROUNDS = 20
COLUMNS = {"time": "timestamp", "step": "step", "duration": "step_time_ms", "work": "compute_ms"}
FORMS = {
    "traces": Settings(capture="*.json", ranks=RANKS),
    "logs": Settings(capture="rank{rank}.csv", ranks=RANKS, columns=COLUMNS, clock="shared"),
}


def _seconds(run: Path) -> float:
    return float(np.ptp(np.loadtxt(run / "rank0.csv", delimiter=",", skiprows=1)[:, 0]))


def _cells(folder: Path, scenario: str, settings: Settings) -> str:
    """How many runs got the right verdict and cause, and how far off their cost is."""
    _, delay, every = SCENARIOS[scenario]
    right, errors = 0, []
    for turn in range(ROUNDS):
        run = folder / f"{scenario}-{turn}"
        even = folder / f"{'even' if every == 1 else 'even-accumulation'}-{turn}"
        result = find_straggler(open_capture(Lab(run), settings))
        cause = (
            "a different rank each time" if scenario == "rotating" else f"rank {slow_rank(turn)}"
        )
        named = [own.name for own in result.evidence.causes]
        right += (result.status, named) == (("fail", [cause]) if delay else ("pass", []))
        stated = result.evidence.lost.pct if result.evidence.lost else np.inf
        errors.append(abs(stated - 100 * (1 - _seconds(even) / _seconds(run))))
    close = sum(error <= 5 for error in errors)
    return f"{right} | {close} ({np.median(errors):.1f}, {max(errors):.1f})"


def main(folder: Path) -> None:
    if not folder.exists():
        folder.mkdir()
        record(folder, ROUNDS)
    print("| Delay | " + " | ".join(f"Right, {form} | Within 5 points" for form in FORMS) + " |")
    print("| --- " * 5 + "|")
    for scenario in SCENARIOS:
        cells = (_cells(folder, scenario, settings) for settings in FORMS.values())
        print(f"| {scenario} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
