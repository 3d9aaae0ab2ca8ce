"""The manual's configurations, commands, links and finding codes match the product."""

import math
import re
import shlex
import shutil
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pytest_labgates import families
from pytest_labgates.config import configure
from pytest_labgates.core.declaration import schemas
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.yaml_file import read_yaml
from tests.conftest import LABGATES
from tests.docs import PAGES, ROOT, blocks, write_documented_lab


def configurations(page, lab):
    for text in blocks(page, "yaml"):
        (lab / "example.yaml").write_text(text)
        yield read_yaml(Lab(lab).file("example.yaml"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")])
def test_every_configuration_is_valid(page, lab):
    for document in configurations(page, lab):
        assert configure(Lab(lab), document, page).result_ids()


def test_the_worked_examples_do_what_the_pages_say(lab, run_gates):
    write_documented_lab(lab)
    profiles, waivers = configurations("docs/ci.md", lab)
    nightly, quick = (run_gates(profiles, f"--lab-profile={name}") for name in ("nightly", "pr"))
    red = {"reports.schema[trial-2]"}
    assert {result for result, status in nightly.statuses.items() if status != "pass"} == red
    assert nightly.statuses.keys() - quick.statuses.keys() == {
        "audio.scan[train]",
        "alignment.capture[run-june]",
        "alignment.groups[run-june]",
    }
    assert run_gates(waivers).statuses["reports.schema[trial-2]"] == "waived"
    (lab / "trials/2/summary.json").write_text('{"loss": 1}')
    for page in ("docs/configuration.md", "docs/reports.md"):
        assert [run_gates(document).exit_code for document in configurations(page, lab)] == [0]


@pytest.mark.parametrize(
    ("durations", "status"),
    [([30], "pass"), ([1, 31], "fail"), ([1, math.nan], "fail"), ([1, None], "fail"), ([], "fail")],
)
def test_the_documented_gate_passes_only_clips_that_are_proven_short(
    lab, run_gates, durations, status
):
    (lab / "speech").mkdir()
    (lab / "clip_length.py").write_text(blocks("docs/extending.md", "python")[0])
    columns = dict.fromkeys(["tar_path", "tar_offset_data", "tar_nbytes"], pa.nulls(len(durations)))
    table = pa.table(columns | {"duration_s": pa.array(durations, pa.float64())})
    pq.write_table(table, lab / "speech/train_manifest.parquet")
    run = run_gates(*configurations("docs/extending.md", lab), "-k", "short_clips")
    assert run.statuses == {"audio.short_clips[train]": status}


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    return [line for line in lines if line.startswith(("labgates ", "pytest "))]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)])
def test_every_command_runs(page, demo, tmp_path):
    """On a copy of the demo. A command that is meant to be red says `# exit 1`."""
    shutil.copytree(demo(broken=False)[0], tmp_path / "workspace")
    config = tmp_path / "workspace/labgates.yaml"
    sections = yaml.safe_load(config.read_text())
    for slow in ("alignment", "atomics", "tiling"):
        if slow not in page:
            del sections[slow]
    config.write_text(yaml.safe_dump(sections))
    (tmp_path / "gates").symlink_to(ROOT / "gates")
    for line in commands(page):
        # One command with eight workers is tried elsewhere. Here they would only cost time.
        program, *words = shlex.split(
            line.replace("/workspace", "workspace").replace("-n 8", "-n 0"), comments=True
        )
        done = subprocess.run([LABGATES.with_name(program), *words], cwd=tmp_path, check=False)
        assert done.returncode == int("# exit 1" in line), line


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", (ROOT / page).read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("family", families.names())
def test_a_page_names_every_setting_and_gate_of_its_family(family):
    text = (ROOT / "docs" / f"{family}.md").read_text()
    names = [*schemas.load(f"settings/{family}")["properties"], *families.family(family).gate_names]
    assert [name for name in names if name != "params" and f"{name}`" not in text] == []


def test_every_finding_code_is_documented():
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    sources = [path for path in ROOT.glob("pytest_labgates/**/*.py") if "demo" not in path.parts]
    raised = r'(?:Finding(?:\.\w+)?|InputError)\(\s*"(\w+)"'
    codes = {code for path in sources for code in re.findall(raised, path.read_text())}
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in manual} == set()


def test_the_python_examples_run(lab):
    write_documented_lab(lab)
    first, second = ({} for _ in range(2))
    for code, names in zip(blocks("docs/python.md", "python"), (first, second), strict=True):
        exec(code.replace("/workspace", str(lab)), names)
    assert (
        first["result"].evidence["files_valid"] == second["measurement"].evidence.files_valid == 1
    )
