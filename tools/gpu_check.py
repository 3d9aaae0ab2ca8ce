"""Run every GPU test and both demos on a real card, and print what the docs need."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.processes import cards
from pytest_labgates.core.processes.sandbox import Sandbox
from pytest_labgates.core.results import Status
from pytest_labgates.demo.lab import write_lab
from pytest_labgates.output.report import Report, Result

ROOT = Path(__file__).parent.parent
LIMIT_S = 600


def main() -> int:
    start = time.monotonic()
    if not _has_card():
        print("gpu-check: torch sees no GPU here, so nothing was checked.")
        return 1
    problems = []
    try:
        if _python(start, "pytest", "tests", "-m", "gpu", "-q", "-ra") != 0:
            problems.append("a GPU test failed")
        with tempfile.TemporaryDirectory() as folder:
            sound, _ = _demo(start, Path(folder, "sound"), broken=False)
            broken, planted = _demo(start, Path(folder, "broken"), broken=True)
    except subprocess.TimeoutExpired:
        print(f"gpu-check: FAIL: not finished after {LIMIT_S} s.")
        return 1
    problems += demo_problems(sound, broken, planted)
    print("", *for_the_docs(sound, broken), "", sep="\n")
    verdict = f"FAIL: {'; '.join(problems)}" if problems else "PASS"
    print(f"gpu-check: {verdict} ({time.monotonic() - start:.0f} s)")
    return 1 if problems else 0


def _has_card() -> bool:
    with contextlib.closing(Sandbox()) as child:
        return bool(child.call(cards.visible))


def _python(start: float, module: str, *arguments: str) -> int:
    left_s = LIMIT_S - (time.monotonic() - start)
    return subprocess.call([sys.executable, "-m", module, *arguments], cwd=ROOT, timeout=left_s)


def _demo(start: float, folder: Path, broken: bool) -> tuple[Report, list[str]]:
    """The report of a demo, and the results for which a fault was planted."""
    planted = write_lab(folder / "lab", broken).planted
    options = [f"--lab-report={folder / 'report'}", "--lab-strict", "-n", "4", "-q", "--tb=no"]
    _python(start, "pytest_labgates.cli", "run", str(folder / "lab"), *options)
    return Report.read(Lab(folder).file("report/report.json")), list(planted)


def demo_problems(sound: Report, broken: Report, planted: list[str]) -> Iterator[str]:
    """The sound demo passes, and a CUDA twin catches the fault that was planted for its gate."""
    if not sound:
        yield f"the sound demo is not green ({sound.tally})"
    for name, report in (("sound", sound), ("broken", broken)):
        if not _on_cards(report):
            yield f"no gate of the {name} demo ran on a card"
    errors = {result.id for result in broken.results if result.status is Status.ERROR}
    for result in _on_cards(broken):
        on_the_cpu = result.id.replace("_cuda[", "[", 1)
        missed = on_the_cpu in planted and result.status is not Status.FAIL
        broke = result.status is Status.ERROR and on_the_cpu not in errors
        if missed or broke:
            yield f"{result.id} is `{result.status}` in the broken demo"


def for_the_docs(sound: Report, broken: Report) -> Iterator[str]:
    environment = sound.environment
    versions = ", ".join(f"{name} {number}" for name, number in environment["versions"].items())
    yield f"Measured with `make gpu-check` on {environment['device']} and {environment['cpu']}."
    yield f"Versions: {versions}."
    yield ""
    yield "| Demo | Result | Status | Seconds | Measured against limit |"
    yield "| --- | --- | --- | --- | --- |"
    for name, report in (("sound", sound), ("broken", broken)):
        for result in _on_cards(report):
            cells = [name, f"`{result.id}`", result.status, f"{result.duration_s:.1f}"]
            yield f"| {' | '.join(cells)} | {result.summary} |"


def _on_cards(report: Report) -> list[Result]:
    twins = [result for result in report.results if result.gate.endswith("_cuda")]
    return [result for result in twins if result.status is not Status.SKIPPED]


if __name__ == "__main__":
    sys.exit(main())
