"""The page, in a real browser."""

import dataclasses
import html as entities
import json
import os
import re
import shutil
import subprocess

import pytest

from pytest_labgates.core.charts import Bar, Bars, Heatmap, Interval, Intervals, Plot, Series
from pytest_labgates.core.reading.files import LabFile
from pytest_labgates.output import html, plotting
from pytest_labgates.output.report import Report

PROBE = """<!doctype html><body><script>
function inspect(frame) {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  all("details").forEach(details => details.open = true);
  const drawn = figure => figure.querySelector("svg, .bars, img, table")?.clientHeight > 0;
  document.querySelector("#out").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    background: frame.contentWindow.getComputedStyle(page.body).backgroundColor,
    subjects: all("section").map(section =>
      [...section.querySelectorAll(".result > summary .status")].map(status => status.textContent)),
    linked: all("nav a").map(link => page.querySelector(link.hash + " h3").textContent),
    broken: all("img").filter(image => !image.naturalWidth).length,
    pictured: all(".result:has(figure) h3").map(heading => heading.textContent),
    blank: all("figure").filter(figure => !drawn(figure)).length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  });
}
</script><pre id="out"></pre>
<iframe src="report.html" width="%d" height="800" onload="inspect(this)"></iframe>
"""
OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"


@pytest.fixture
def report(demo):
    return Report.read(LabFile.at(demo(broken=True)[1].folder / "report.json", "report.json"))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the path")
@pytest.mark.parametrize(("width", "dark"), [(1200, False), (360, True)])
def test_the_page_is_readable_offline(report, tmp_path, width, dark):
    (tmp_path / "report.html").write_text(html.page(report))
    (tmp_path / "probe.html").write_text(PROBE % width)
    flags = ["--headless", "--disable-gpu", "--no-first-run", *OFFLINE.split(), "--dump-dom"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--allow-file-access-from-files"]
    flags += [f"--blink-settings=preferredColorScheme={int(not dark)}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = ["chromium", *flags, (tmp_path / "probe.html").as_uri()]
    dom = subprocess.check_output(command, text=True, timeout=120)
    seen = json.loads(entities.unescape(re.search(r'<pre id="out">(.*?)</pre>', dom)[1]))

    assert (seen["overflow"], seen["blank"], seen["broken"], seen["fetched"]) == (0, 0, 0, 0)
    assert (int(re.search(r"\d+", seen["background"])[0]) < 128) == dark
    green = [[status in ("pass", "skipped") for status in each] for each in seen["subjects"]]
    assert all(results == sorted(results) for results in green)
    assert list(map(all, green)) == sorted(map(all, green))
    assert sum(map(len, green)) == len(report.results)
    assert sorted(seen["linked"]) == sorted(report)
    families = {result.partition(".")[0] for result in seen["pictured"]}
    assert families >= {"repeats", "atomics", "alignment", "tiling"}


def test_a_picture_that_cannot_be_drawn_changes_no_verdict(report):
    results = [dataclasses.replace(result, evidence={"odd": 1}) for result in report.results]
    page = html.page(dataclasses.replace(report, results=results))
    assert "could not be drawn" in page
    assert "<title>labgates: fail</title>" in page


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("values", [[0.0], [5.0, 5.0], [0.0, 1e-9, None], [-3.0, 2e12]])
def test_every_point_lies_inside_its_plot(values, log):
    plot = Plot("t", "x", "y", [Series("s", range(len(values)), values)], log_y=log)
    parts = plotting.lay_out(plot).parts
    ((_, points),) = parts["lines"]
    assert len(points) == len([value for value in values if value is not None])
    assert all(0 <= x <= 100 and 0 <= y <= 100 for x, y in points)
    assert parts["y_ticks"]


def test_red_bars_and_non_finite_cells_are_never_left_out():
    bars = [Bar(str(n), n, red=n == 99) for n in range(100)]
    assert plotting.lay_out(Bars("t", bars)).parts["bars"][0].red
    assert plotting.lay_out(Heatmap("t", [[0.0, None]])).parts["cells"] == [(1, 0, None)]


def test_a_wild_or_open_bound_runs_off_the_axis():
    rows = [Interval("a", 2, 1, 3), Interval("b", 4, None, 1e300)]
    near, wild = plotting.lay_out(Intervals("t", rows, "%", limit=5)).parts["rows"]
    assert 0 < near[1] < near[2] < near[3] < wild[2] < 100
    assert (wild[1], wild[3]) == (0, 100)
