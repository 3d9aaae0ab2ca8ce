"""Demo: a decode grid, serving runs against a report, kernels against main's, and a command."""

from __future__ import annotations

import itertools
import random
from pathlib import Path
from typing import Any

from pytest_labgates.core.declaration.schemas import to_json
from pytest_labgates.core.lab import Lab
from pytest_labgates.demo.section import Section
from pytest_labgates.output.report import Report
from pytest_labgates.output.results import result_of
from pytest_labgates.repeats import Settings, measure_cv, open_grid

SHARES = {"attention": 0.22, "moe": 0.45, "collective": 0.15, "other": 0.18}
GRID = {"tp": [2, 4], "batch": [2, 4, 8]}

DECODE: dict[str, Any] = {
    "files": "benchmarks/decode/tp{tp}-b{batch}-r{repeat}.json",
    "grid": GRID,
    "metrics": ["rank_summary.slowest_rank_execute_mean_ms"],
    "components": "rank_summary.component_rank_mean_ms",
}
SERVING: dict[str, Any] = {
    "files": "benchmarks/serving/c{concurrency}-run{repeat}.json",
    "metrics": {"output_throughput": {"better": "higher"}, "mean_tpot_ms": {"better": "lower"}},
    "same": ["model_id", "num_prompts"],
    "expect": {"failed": 0},
    "min_repeats": 5,
    "confidence": 0.95,
    "baseline": "benchmarks/last-release.json",
}
KERNELS: dict[str, Any] = {
    "files": "benchmarks/kernels/branch/run{repeat}.csv",
    "baseline_files": "benchmarks/kernels/main/run{repeat}.csv",
    "cell_by": ["op", "size"],
    "metrics": {"ms": {"better": "lower"}},
    "min_repeats": 5,
}
# It prints made-up times, so that a busy machine cannot change the demo's verdict.
_SIMULATED = "awk 'BEGIN { print \"ms\"; print 20 + 1.5 * sin(%d * {repeat}) }' > {output}"
TOKENIZER: dict[str, Any] = {"command": _SIMULATED % 2, "baseline_command": _SIMULATED % 5}
OPS = {"attention": 0.9, "matmul": 0.5, "norm": 0.04, "rope": 0.03, "softmax": 0.08, "topk": 0.2}
PLANTED = {
    "repeats.complete[decode-grid]": "missing_cell",
    "repeats.cv[decode-grid]": "cv_exceeded",
    "repeats.regression[kernels]": "regressed",
}


def build(folder: Path, broken: bool) -> Section:
    noise = random.Random(7)
    _write_decode_grid(folder, noise, broken)
    _write_serving(folder, noise)
    _write_baseline(folder)
    _write_serving(folder, noise)
    _write_kernels(folder, KERNELS["baseline_files"], noise, slowdown=1.0)
    _write_kernels(folder, KERNELS["files"], noise, slowdown=1.18 if broken else 1.0)
    subjects = {
        "decode-grid": DECODE,
        "serving": SERVING,
        "kernels": KERNELS,
        "tokenizer": TOKENIZER,
    }
    return Section(subjects, planted=PLANTED if broken else {})


def _write(path: Path, document: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_json(document, indent=1))


def _write_decode_grid(folder: Path, noise: random.Random, broken: bool) -> None:
    """When broken, one cell was never run, and one repeat of another waited on the network."""
    for tp, batch, repeat in itertools.product(*GRID.values(), (1, 2)):
        if broken and (tp, batch) == (2, 8):
            continue
        step_ms = 6 + 4 * batch / tp
        parts = {name: share * step_ms * noise.gauss(1, 0.03) for name, share in SHARES.items()}
        if broken and (tp, batch, repeat) == (4, 4, 2):
            parts["collective"] += 2.5
        summary = {
            "slowest_rank_execute_mean_ms": round(sum(parts.values()), 4),
            "component_rank_mean_ms": {name: round(ms, 4) for name, ms in parts.items()},
        }
        name = DECODE["files"].format(tp=tp, batch=batch, repeat=repeat)
        _write(folder / name, {"rank_summary": summary})


def _write_serving(folder: Path, noise: random.Random) -> None:
    for concurrency, repeat in itertools.product((1, 8, 32), range(1, 6)):
        token_ms = (20 + concurrency / 4) * noise.gauss(1, 0.01)
        result = {
            "model_id": "demo-model",
            "num_prompts": 16 * concurrency,
            "failed": 0,
            "mean_tpot_ms": round(token_ms, 4),
            "output_throughput": round(1000 * concurrency / token_ms, 4),
        }
        _write(folder / SERVING["files"].format(concurrency=concurrency, repeat=repeat), result)


def _write_kernels(folder: Path, pattern: str, noise: random.Random, slowdown: float) -> None:
    """With 3% noise. Only the largest softmax slows down."""
    for repeat in range(1, 6):
        lines = ["op,size,ms"]
        for (op, unit_ms), size in itertools.product(OPS.items(), (1, 2, 4, 8)):
            ms = unit_ms * size * noise.gauss(1, 0.03)
            ms *= slowdown if (op, size) == ("softmax", 8) else 1
            lines.append(f"{op},{1024 * size},{ms:.5f}")
        path = folder / pattern.format(repeat=repeat)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(lines) + "\n")


def _write_baseline(folder: Path) -> None:
    """Measure the serving runs as they stand, and keep the result as a report."""
    measured = measure_cv(open_grid(Lab(folder.resolve()), Settings(**SERVING)))
    result = result_of("repeats.cv", "serving", measured)
    report = Report({}, [result.id], [result], finished=True)
    (folder / SERVING["baseline"]).write_text(report.to_json())
