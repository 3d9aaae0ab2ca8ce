"""Fill in a command's fields, run it once, and check out the commit that it is compared with."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_labgates.core.reading import patterns
from pytest_labgates.core.results import InputError

TAIL_BYTES = 400
SEARCHED_BYTES = 2**16
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_SHELL_PIECE = re.compile(r"""\\.|['"]|\$\{|\{(\w+)\}""", re.DOTALL)
_TOOL_FIGURES = re.compile(
    rb"[0-9] ns/(op|iter)|(CPU|Rounds) +Iterations|Time \(mean |Mean \+- std dev|time: +\["
    rb"|loops?, best of|Mode +Cnt +Score"
)
"""What Go, cargo, Google Benchmark, pytest-benchmark, hyperfine, pyperf, timeit and JMH print."""
_TIMES_ITSELF = (
    "runs a benchmark tool, which may loop for a set time however slow the code is, so the clock "
    "cannot judge it. Have it write its results to {output}"
)
_STRICT_SHELL = """\
set -Eo pipefail; _end() {{ [ "$1 ${{!#}}" = "141 0" ] || exit "$1"; }}; \
trap '_end $? "${{PIPESTATUS[@]}}"' ERR; {}
_end $? "${{PIPESTATUS[@]}}"
"""
"""A step that fails ends the run, also inside a pipe, or a crash would count as a fast repeat.

A writer that its reader cut short, as in `yes | head`, ends with 141 and has not failed.
"""


class CommandError(Exception):
    """A run gave no result. Its text says how it ended, and what it printed last."""


@dataclass(frozen=True)
class Command:
    """Shell text or a list of arguments, and where it runs."""

    template: str | Sequence[str]
    folder: Path
    environment: Mapping[str, str]

    def __str__(self) -> str:
        return self.template if isinstance(self.template, str) else shlex.join(self.template)

    def run(
        self,
        fields: Mapping[str, str],
        limit_s: float,
        output: Path | None = None,
        is_timed: bool = False,
    ) -> float:
        """Run it, and give the seconds that it took. It must write into any folder `output`."""
        environment = dict(self.environment)
        if isinstance(self.template, str):
            words = ["bash", "-c", _STRICT_SHELL.format(_with_variables(self.template, fields))]
            environment |= {_variable(name): value for name, value in fields.items()}
        else:
            words = [patterns.fill(word, fields) for word in self.template]
        with tempfile.TemporaryFile() as log:
            with subprocess.Popen(
                [sys.executable, "-I", "-S", _SUPERVISOR, str(min(limit_s, 1e8)), *words],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,
                text=True,
            ) as supervisor:
                assert supervisor.stdout is not None
                outcome = supervisor.stdout.read().strip() or "lost its supervisor"
            log.seek(max(log.seek(0, os.SEEK_END) - SEARCHED_BYTES, 0))
            printed = log.read()
        if outcome[0].isdecimal():
            if output and not any(map(_has_content, output.iterdir())):
                outcome = "wrote nothing to {output}"
            elif is_timed and _TOOL_FIGURES.search(printed):
                outcome = _TIMES_ITSELF
            else:
                return float(outcome)
        tail = " ".join(printed[-TAIL_BYTES:].decode(errors="replace").split())
        raise CommandError(f"`{self}` {outcome}." + (f" Its output ends: {tail}" if tail else ""))


def _has_content(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.is_file() and path.stat().st_size > 0


def _variable(name: str) -> str:
    return f"LABGATES_FIELD_{name}"


def _with_variables(text: str, fields: Mapping[str, str]) -> str:
    """Each field becomes a variable, quoted to suit its place, so no value is ever parsed."""
    quote = ""

    def replaced(piece: re.Match[str]) -> str:
        nonlocal quote
        mark = piece[0][-1] if quote == "'" else piece[0]  # A backslash is no escape in there.
        if mark in ("'", '"') and quote in ("", mark):
            quote = "" if quote else mark
        if piece[1] not in fields:
            return piece[0]
        variable = f"${{{_variable(piece[1])}}}"
        return variable if quote == '"' else f'{quote}"{variable}"{quote}'

    return _SHELL_PIECE.sub(replaced, text)


@contextlib.contextmanager
def checkouts(command: Command, ref: str, scratch: Path) -> Iterator[tuple[Command, Command, str]]:
    """The command in a worktree of `ref`, the same in the checkout, and the commit's id."""
    here = command.folder.resolve()
    top = Path(_git(here, ref, "rev-parse", "--show-toplevel"))
    commit = _git(here, ref, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    worktree = scratch / "base"
    _git(here, ref, "worktree", "add", "--detach", str(worktree), commit)
    try:
        there = worktree / here.relative_to(top)
        there.mkdir(parents=True, exist_ok=True)
        old, new = (_in_tree(command, top, tree, scratch) for tree in (worktree, top))
        yield replace(old, folder=there), new, commit
    finally:
        _git(here, ref, "worktree", "remove", "--force", str(worktree))


def _in_tree(command: Command, top: Path, tree: Path, scratch: Path) -> Command:
    """Each side finds its own modules and programs first, although the checkout may be installed.

    Neither finds compiled files that the other lacks, and none are written into the lab.
    """
    here = command.folder.resolve()
    given = map(Path, filter(None, command.environment.get("PYTHONPATH", "").split(os.pathsep)))
    # An editable install is on our own path too, or in the mapping of a finder of setuptools.
    finders = [module for name, module in sys.modules.items() if name.startswith("__editable__")]
    packages = [path for finder in finders for path in getattr(finder, "MAPPING", {}).values()]
    installed = [*map(Path, sys.path), *(Path(path).parent for path in packages)]
    inside = [p for p in installed if p.is_relative_to(top) and not p.is_relative_to(sys.prefix)]
    paths = [*given, *inside, here / "src", here, top / "src", top]
    programs = [Path(path) for path in os.get_exec_path(command.environment)]

    def moved(path: Path) -> Path:
        return tree / path.relative_to(top) if path.is_relative_to(top) else path

    # A folder that the worktree lacks, such as `.venv/bin`, is still found in the checkout.
    either = [own for path in programs for own in (moved(path), path)]
    variables = {
        "PATH": os.pathsep.join(map(str, dict.fromkeys(either))),
        "PYTHONPATH": os.pathsep.join(map(str, dict.fromkeys(map(moved, paths)))),
        "PYTHONPYCACHEPREFIX": str(scratch / "pycache"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return replace(command, environment={**command.environment, **variables})


def _git(folder: Path, ref: str, *words: str) -> str:
    """A git hook's variables would make the checkout write to the user's own index."""
    hooks = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    environment = {name: value for name, value in os.environ.items() if name not in hooks}
    command = ["git", *words]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    if done.returncode:
        reason = " ".join(done.stderr.decode(errors="replace").split())
        message = (
            f"cannot be checked out ({reason}). Name a commit of the lab's repository. "
            "A shallow clone needs `fetch-depth: 2` for HEAD^1."
        )
        raise InputError("bad_setting", ref, message)
    return os.fsdecode(done.stdout.rstrip(b"\n"))
