"""Find a tiling subject's fastest tile size that fits a memory budget and passes its gates."""

from __future__ import annotations

import argparse
import dataclasses
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_labgates.cli import RED
from pytest_labgates.core import outputs
from pytest_labgates.core.charts import Chart, Plot, Series, Table
from pytest_labgates.core.results import InputError
from pytest_labgates.core.text import listed, printable

if TYPE_CHECKING:
    from pytest_labgates.tiling import TiledDecoder
    from pytest_labgates.tiling.tuning import Candidate, Search

_TITLE = "labgates tune"
_UNITS = {"KB": 1e3, "MB": 1e6, "GB": 1e9, "KIB": 2**10, "MIB": 2**20, "GIB": 2**30}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("lab", type=Path, metavar="DIR")
    add("subject", metavar="SUBJECT", help="the name of a tiling subject")
    add("--max-memory", type=size, required=True, metavar="SIZE", help="such as 8GB or 512MiB")
    add("--shape", type=shape, required=True, help="of the served latent, such as 1,4,256,256")
    add("--device", choices=["cpu", "cuda"], help="default: a card, if the subject can have one")
    add("--output", default="labgates-tune.html", metavar="FILE", help="the page (%(default)s)")
    add("--lab-config", type=Path, metavar="FILE", help="default: labgates.yaml in the lab")


def size(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([KMG]I?B)", text.upper())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError("must be a size with its unit, such as 8GB or 512MiB")
    return float(match[1]) * _UNITS[match[2]]


def shape(text: str) -> list[int]:
    if not re.fullmatch(r"[1-9]\d*([,x×] ?[1-9]\d*){2,4}", text.strip("[]()")):
        raise argparse.ArgumentTypeError("must be 3 to 5 lengths, such as 1,4,256,256")
    return [int(length) for length in re.findall(r"\d+", text)]


def execute(options: argparse.Namespace) -> int:
    import yaml

    from pytest_labgates.output import plotting
    from pytest_labgates.output.templates import templates
    from pytest_labgates.tiling.runtime.cost import returning_memory
    from pytest_labgates.tiling.tuning import Search

    page = outputs.new_file(options.output, ours=f"<title>{_TITLE}</title>")
    with returning_memory():
        search = Search(_subject(options).live, options.shape, options.max_memory)
        best = search.best()
    lines, paste = list(_conclusions(search, best)), ""
    if best:
        keys = {**best.settings, "max_memory_mb": round(search.budget / 1e6, 3)}
        paste = yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, width=math.inf)
    pictures = [plotting.lay_out(chart) for chart in _charts(search, best)]
    template = templates().get_template("charts-page.html.jinja")
    page.parent.mkdir(parents=True, exist_ok=True)
    text = template.render(title=_TITLE, lines=lines, code=paste, pictures=pictures)
    page.write_text(text, encoding="utf-8")
    print(*(f"# {printable(line)}" for line in [*lines, f"Chart: {options.output}"]), sep="\n")
    print(paste, end="")
    return 0 if best else RED


def _subject(options: argparse.Namespace) -> TiledDecoder:
    from pytest_labgates.config import ConfigError, configure
    from pytest_labgates.core.extras import require
    from pytest_labgates.core.lab import Lab
    from pytest_labgates.core.processes.executors import usable_cores
    from pytest_labgates.core.reading.files import LabFile
    from pytest_labgates.core.reading.yaml_file import read_yaml
    from pytest_labgates.tiling import open_decoder

    path = options.lab_config or options.lab / "labgates.yaml"
    lab = Lab(options.lab, outputs.resolved(path).parent, workers=usable_cores())
    try:
        configuration = configure(lab, read_yaml(LabFile.at(path, str(path))), str(path))
    except ConfigError as error:
        raise InputError("bad_setting", "the configuration", str(error)) from None
    subjects = {s.name: s.settings for s in configuration.subjects if s.family == "tiling"}
    subjects = {name: settings for name, settings in subjects.items() if not settings.saved}
    if options.subject not in subjects:
        message = f"has no tiled decoder {options.subject!r}. It has: {listed(subjects) or 'none'}."
        raise InputError("no_match", str(path), message)
    settings = dataclasses.replace(subjects[options.subject], max_memory_mb=None)
    has_card = settings.runs_on("cuda") and require("torch", extra="torch").cuda.is_available()
    device = options.device or ("cuda" if has_card else "cpu")
    if not (has_card if device == "cuda" else settings.runs_on("cpu")):
        message = f"cannot run on {device} here. Check `devices`, or tune it where there is a GPU."
        raise InputError("bad_setting", options.subject, message)
    return open_decoder(dataclasses.replace(lab, path_map=configuration.path_map), settings, device)


def _conclusions(search: Search, best: Candidate | None) -> Iterator[str]:
    decoder, largest = search.live.decoder, search.candidates[-1]
    target = f"{decoder.shown(search.shape)} on {decoder.backend.platform().device}"
    faults = [candidate.fault for candidate in search.candidates if candidate.fault]
    if best and best.forecast:
        yield (
            f"Fastest for {target}: {best.cost.seconds:.3g} s and {_mb(best.cost.peak_bytes)} "
            f"(forecast {_mb(best.forecast.peak_bytes)}, budget {_mb(search.budget)})."
        )
    elif faults:
        yield f"No tile size for {target} both fits {_mb(search.budget)} and passes."
        yield f"The largest that was judged, {faults[-1].where}: {faults[-1].message}".strip()
    else:
        least = min(candidate.cost.peak_bytes or math.inf for candidate in search.candidates)
        yield f"No tile size for {target} fits {_mb(search.budget)}: it takes {_mb(least)} or more."
    if largest.fits(search.budget) and max(search.shape[2:]) > max(search.live.latent.shape[2:]):
        yield "Larger tiles may fit too. To have them judged, give the subject a larger latent."


def _charts(search: Search, best: Candidate | None) -> Iterator[Chart]:
    times: dict[str, list[tuple[float, float]]] = {}
    errors: dict[str, list[tuple[float, float]]] = {}
    rows: list[list[str]] = []
    red_rows = []
    for one in (one for one in search.candidates if math.isfinite(one.cost.seconds)):
        kind = "fails" if one.fault else "measured" if one.measured else "forecast"
        kind = "chosen" if one is best else kind
        seconds, peak, error = one.cost.seconds, one.cost.peak_bytes or 0, ""
        times.setdefault(kind, []).append((peak / 1e6, seconds))
        if one.share is not None and math.isfinite(one.share):
            errors.setdefault(kind, []).append((peak / 1e6, 100 * one.share))
            error = f"{one.share:.0%}"
        if one.fault:
            red_rows.append(len(rows))
        result = one.fault.code if one.fault else kind
        rows.append([f"{one.tile}", f"{one.overlap}", f"{seconds:.3g} s", _mb(peak), error, result])
    for title, label, groups in (
        ("Memory against time", "seconds", times),
        ("Memory against error", "worst error, in percent of its limit", errors),
    ):
        series = [
            Series(kind, [x for x, _ in points], [y for _, y in points], "dots", kind == "fails")
            for kind, points in groups.items()
        ]
        if series:
            top = max(y for points in groups.values() for _, y in points)
            series.append(Series("budget", [search.budget / 1e6] * 2, [0, top], "limit"))
            yield Plot(title, "peak memory (MB)", label, series)
    if rows:
        header = ["Tile", "Overlap", "Time", "Peak memory", "Error", "Result"]
        yield Table("Each setting, in latent cells", header, rows, red_rows)


def _mb(size: float | None) -> str:
    return f"{(size or 0) / 1e6:,.1f} MB"
