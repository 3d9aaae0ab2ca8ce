"""`python -m benchmarks.repeats_noise [TRIALS]`: the runner and hyperfine on real timings.

The command is a loop in awk that takes 0.1 s of CPU. Each trial compares it with itself, and with
a loop that is 15% longer. hyperfine takes its default number of runs, and a t test decides.
"""

from __future__ import annotations

import collections
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from scipy import stats

from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import Settings, measure_regression, open_grid

SECONDS = 0.1
CHANGES = {"unchanged": 1.0, "15% slower": 1.15}

Outcome = tuple[str, int]
"""The status, and the runs that it took on both sides together."""


def loop(steps: float) -> str:
    return f"awk 'BEGIN {{ for (i = 0; i < {steps:.0f}; i++) sum += i }}'"


def calibrated() -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run(loop(1e7), shell=True, check=True)
    return 1e7 * SECONDS / (resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before)


def ours(folder: Path, old: str, new: str) -> Outcome:
    """As `labgates compare --run OLD NEW` does it."""
    settings = Settings(command=new, baseline_command=old, max_cv_pct=1e100)
    measured = measure_regression(open_grid(Lab(folder), settings), "trial")
    return measured.status.value, 2 * measured.evidence.cells[0].repeats


def hyperfine(folder: Path, old: str, news: list[str]) -> list[Outcome]:
    """`fail` where Welch's one-sided test is significant at 2.5%, and the mean is over 5% up."""
    export = folder / "hyperfine.json"
    words = ["hyperfine", "--style=none", f"--export-json={export}", old, *news]
    subprocess.run(words, check=True, stderr=subprocess.DEVNULL)
    before, *afters = (result["times"] for result in json.loads(export.read_text())["results"])
    outcomes = []
    for after in afters:
        p = stats.ttest_ind(after, before, equal_var=False, alternative="greater").pvalue
        is_slower = p < 0.025 and statistics.fmean(after) > 1.05 * statistics.fmean(before)
        outcomes.append(("fail" if is_slower else "pass", len(before) + len(after)))
    return outcomes


def main(trials: int) -> None:
    steps = calibrated()
    commands = {name: loop(steps * factor) for name, factor in CHANGES.items()}
    outcomes: dict[str, list[Outcome]] = collections.defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        for _ in range(trials):
            theirs = hyperfine(Path(name), loop(steps), list(commands.values()))
            for (change, command), outcome in zip(commands.items(), theirs, strict=True):
                outcomes[f"hyperfine, {change}"].append(outcome)
                outcomes[f"labgates, {change}"].append(ours(Path(name), loop(steps), command))
    print(f"load {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    for case, own in sorted(outcomes.items()):
        statuses, runs = zip(*own, strict=True)
        counts = dict(collections.Counter(statuses))
        print(f"{case}: {counts}; runs: median {statistics.median(runs):g}, most {max(runs)}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
