"""The product as a user gets it: installed outside the checkout, first with no extra.

Building environments is slow, so this is `make wheel-check` and no part of `make test`.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.docs import ROOT, blocks, write_documented_lab


def run(*command, cwd, code=0):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the tree as it is now, without what builds have left in it."""
    folder = tmp_path_factory.mktemp("source") / "clone"
    built = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder, ignore=built)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Copy"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, source):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, source, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def environment(tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    run(folder / "bin/pip", "install", "-c", ROOT / "constraints.txt", wheel, cwd=folder)
    return folder / "bin"


def results(folder):
    report = json.loads((folder / "labgates-report" / "report.json").read_text())
    return {result["id"]: result for result in report["results"]}


def test_the_wheel_holds_the_whole_package_and_nothing_beside_it(wheel, source):
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"pytest_labgates"}
    tracked = run("git", "ls-files", "pytest_labgates", "gates", "schemas", cwd=source).split()
    assert {f"pytest_labgates/{name.removeprefix('pytest_labgates/')}" for name in tracked} <= names


def test_the_demo_runs_without_torch_and_says_what_it_left_out(environment, tmp_path):
    assert "torch extra is not installed" in run(
        environment / "labgates", "demo", "a lab", cwd=tmp_path
    )
    run(environment / "labgates", "run", "a lab", "-n", "2", cwd=tmp_path)
    assert {result["status"] for result in results(tmp_path).values()} == {"pass"}
    assert "<svg" in (tmp_path / "labgates-report" / "report.html").read_text()


def test_a_subject_that_needs_torch_gets_the_install_command(environment, tmp_path):
    run(Path(sys.executable).with_name("labgates"), "demo", "lab", cwd=tmp_path)
    run(environment / "labgates", "run", "lab", "-m", "atomics or tiling", cwd=tmp_path, code=1)
    red = [result for result in results(tmp_path).values() if result["status"] != "pass"]
    assert {(r["status"], r["findings"][0]["code"]) for r in red} == {("error", "missing_code")}
    assert "pip install '.[torch]'" in red[0]["findings"][0]["message"]


@pytest.mark.parametrize(("limit", "status"), [(30, "pass"), (0.5, "fail")])
def test_the_documented_gate_runs_from_another_repository(environment, tmp_path, limit, status):
    write_documented_lab(tmp_path / "lab")
    gate, configuration = (blocks("docs/extending.md", kind)[0] for kind in ("python", "yaml"))
    assert len(gate.splitlines()) < 20
    (tmp_path / "clip_length.py").write_text(gate)
    (tmp_path / "labgates.yaml").write_text(configuration.replace("30", str(limit)))
    command = [environment / "labgates", "run", "lab", "--lab-config=labgates.yaml", "-n", "2"]
    run(*command, cwd=tmp_path, code=int(status == "fail"))
    assert results(tmp_path)["audio.short_clips[train]"]["status"] == status


@pytest.mark.parametrize(
    ("extra", "section", "options"),
    [
        ("ffmpeg", "audio: {a: {manifest: speech/train_manifest.parquet, decoder: ffmpeg}}", []),
        ("cloud", "audio: {a: {manifest: 's3://corpus/train.parquet'}}", []),
        (
            "dask",
            "audio: {a: {manifest: speech/train_manifest.parquet}}",
            ["--lab-cluster=tcp://127.0.0.1:9"],
        ),
    ],
)
def test_a_missing_extra_is_named(environment, tmp_path, extra, section, options):
    write_documented_lab(tmp_path / "lab")
    (tmp_path / "lab/labgates.yaml").write_text(f"version: 1\n{section}")
    run(environment / "labgates", "run", "lab", "-k", "decode", *options, cwd=tmp_path, code=1)
    (finding,) = results(tmp_path)["audio.decode[a]"]["findings"]
    assert (finding["code"], f"'.[{extra}]'" in finding["message"]) == ("missing_code", True)


def test_a_git_url_installs_a_working_product(environment, source, tmp_path):
    run(environment / "pip", "uninstall", "--yes", "pytest-labgates", cwd=tmp_path)
    run(environment / "pip", "install", f"git+{source.as_uri()}", cwd=tmp_path)
    planted = run(environment / "labgates", "demo", "lab", "--broken", cwd=tmp_path)
    assert "planted for" in planted
    assert "labgates: FAIL" in run(environment / "labgates", "run", "lab", cwd=tmp_path, code=1)
    for result, code in re.findall(r"planted for (\S+): (\w+)", planted):
        assert code in {finding["code"] for finding in results(tmp_path)[result]["findings"]}

    def labgates(line, code=0):
        return run(environment / "labgates", *line.split(), cwd=tmp_path, code=code)

    assert "truncated" in labgates("bad-rows lab speech")
    labgates("clean lab speech --output=cleaned")
    labgates("run cleaned --lab-report=cleaned-report")
    kernels = "lab/benchmarks/kernels"
    assert "regressed" in labgates(f"compare {kernels}/main {kernels}/branch", code=1)
    labgates("trend labgates-report --output=trend.html")
    assert "<svg" in (tmp_path / "trend.html").read_text()
    assert "audio" in json.loads(labgates("schema"))["properties"]
    assert labgates("--version").startswith("labgates ")


def test_with_every_extra_the_whole_demo_passes(environment, wheel, tmp_path):
    """The extras' packages are borrowed from this environment, where they are installed."""
    (site,) = environment.parent.glob("lib/python*/site-packages")
    run(environment / "pip", "install", "--force-reinstall", "--no-deps", wheel, cwd=tmp_path)
    # torch wants a newer setuptools than the one that comes with a new environment.
    run(environment / "pip", "uninstall", "--yes", "setuptools", cwd=tmp_path)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    extras = f"{wheel}[torch,diffusers,dask,ffmpeg,cloud]"
    run(environment / "pip", "install", "--no-index", extras, cwd=tmp_path)
    assert "Left out" not in run(environment / "labgates", "demo", "lab", cwd=tmp_path)
    config = tmp_path / "lab/labgates.yaml"
    config.write_text(config.read_text().replace("scan: checksums", "decoder: ffmpeg"))
    run(environment / "labgates", "run", "lab", cwd=tmp_path)
    assert results(tmp_path)["atomics.bound[circuit]"]["status"] == "pass"
