"""`python -m benchmarks.repeats_noise [TRIALS]`: `detect` on real timings of one program.

Each trial runs the program five times for each side, in turn, and compares it with itself. The
same timings are then compared again with one cell made 15% slower.
"""

from __future__ import annotations

import collections
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.repeats import Settings, measure_cv, measure_regression, open_grid

REPEATS = 5
PROGRAM = """
import json, re, time, zlib
numbers = [n * 7919 % 10007 for n in range(4000)]
text = json.dumps(numbers)
work = {
    "sort": lambda: sorted(numbers),
    "dump": lambda: json.dumps(numbers),
    "load": lambda: json.loads(text),
    "find": lambda: re.findall("[0-9]+7,", text),
    "zip": lambda: zlib.compress(text.encode(), 1),
}
for name, function in work.items():
    for loops in (4, 6, 8, 10):
        function()
        wall, cpu = time.perf_counter(), time.process_time()
        for _ in range(loops):
            function()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(json.dumps({"op": f"{name}{loops}", "wall": wall, "cpu": cpu}))
"""


def _run_in_turn(folder: Path) -> None:
    for repeat in range(REPEATS):
        for side in ("old", "new"):
            output = subprocess.check_output([sys.executable, "-S", "-c", PROGRAM], text=True)
            (folder / f"{side}{repeat}.jsonl").write_text(output)
        rows = [json.loads(line) for line in output.splitlines()]
        rows[7] |= {clock: 1.15 * rows[7][clock] for clock in ("wall", "cpu")}
        (folder / f"slow{repeat}.jsonl").write_text("\n".join(map(json.dumps, rows)))


def main(trials: int) -> None:
    outcomes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    cvs = collections.defaultdict(list)
    for _ in range(trials):
        with tempfile.TemporaryDirectory() as folder:
            _run_in_turn(Path(folder))
            for clock in ("wall", "cpu"):
                for rule, side in (("proof", "new"), ("detect", "new"), ("detect", "slow")):
                    settings = Settings(
                        files=side + "{repeat}.jsonl",
                        baseline_files="old{repeat}.jsonl",
                        cell_by=["op"],
                        metrics={clock: {"better": "lower"}},
                        regression=rule,
                    )
                    grid = open_grid(Lab(folder), settings)
                    status = measure_regression(grid, "self").status
                    outcomes[f"{clock} {rule} {side}"][status.value] += 1
                cvs[clock] += [cell.sample_cv_pct for cell in measure_cv(grid).evidence.cells]
    print(f"load {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    for clock, values in cvs.items():
        print(f"{clock}: median CV {statistics.median(values):.1f}%")
    for name, counts in outcomes.items():
        print(name, dict(counts))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
