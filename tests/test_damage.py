"""Spoil each input of the sound demo in four ways. The run is red, or `VALID` says why not."""

import contextlib
import fnmatch
import importlib
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import forget_modules_in
from pytest_labgates import InputError, Lab, families
from pytest_labgates.config import configure
from pytest_labgates.core.reading.yaml_file import read_yaml
from pytest_labgates.demo.lab import write_lab
from pytest_labgates.discovery import discover
from pytest_labgates.plugin.common import gate_names

DAMAGES = ("deleted", "emptied", "halved", "sibling")

VALID = [
    # Mode, damage and file as globs, then why what is left is a sound input.
    ("*", "sibling", "circuit/csr-weights.npy", "a number for each edge is a valid set of weights"),
    ("discovered", "deleted", "*", "what vanishes is not discovered: configure a required check"),
    ("discovered", "emptied", "captures/*.jsonl", "an empty table is of no known kind"),
    ("*", "sibling", "captures/*.jsonl", "each is the whole capture of another engine"),
    ("*", "sibling", "training/*.json", "a schema judges each file alone"),
    ("*", "deleted", "training/*.json", "seeds need not be consecutive, and `*` names no count"),
]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    root = tmp_path_factory.mktemp("damage") / "lab"
    write_lab(root)
    path, bytecode = list(sys.path), sys.dont_write_bytecode
    yield root
    sys.path[:], sys.dont_write_bytecode = path, bytecode
    forget_modules_in(root)


def subjects(root, family, mode):
    lab = Lab(root)
    if mode == "configured":
        document = read_yaml(lab.file("labgates.yaml"))
        found = configure(lab, {"version": 1, family: document[family]}, "labgates.yaml")
    else:
        found = discover(lab, [family]).configuration(lab, None)
    return {subject.name: subject for subject in found.subjects}


def judge(root, subject, siblings):
    """Whether the subject's CPU gates are all green, and the files that they read."""
    if subject.lacks or not subject.matched:
        return False, set()
    family = families.family(subject.family)
    settings = {name: other.settings for name, other in siblings.items() if not other.lacks}
    lab = Lab(root, guessed=subject.guessed, siblings=settings)
    module = importlib.import_module(f"pytest_labgates.gates.test_{subject.family}")
    functions = {gate: f for f in vars(module).values() for gate in gate_names(f)}
    with ThreadPoolExecutor(1) as executor, contextlib.suppress(InputError):
        given = {"subject": subject, "device": "cpu", "executor": executor}
        for gate in subject.in_lab(lab).gates():
            if subject.device_for(gate) == "cpu":
                given[family.fixture] = family.open(lab, subject.settings)
                code = functions[gate].__code__
                if not functions[gate](*map(given.get, code.co_varnames[: code.co_argcount])):
                    return False, set()
        return True, set(lab.inputs)
    return False, set()


def alike(path):
    """The files of its folder whose names differ from its own only in their numbers."""
    shape = re.sub(r"\d+", "0", path.name)
    return sorted(p for p in path.parent.iterdir() if re.sub(r"\d+", "0", p.name) == shape)


def spoiled(path, damage):
    """What the file holds after the damage. For a copy with no sibling to take, what it held."""
    data = path.read_bytes()
    kin = [*alike(path), *sorted(path.parent.glob(f"*{path.suffix}"))]
    sibling = next((p for p in kin if p.is_file() and p.read_bytes() != data), path)
    halved = data[: len(data) // 2]
    return {"deleted": None, "emptied": b"", "halved": halved, "sibling": sibling.read_bytes()}[
        damage
    ]


def stays_green(root, family, mode, readers, known):
    now = subjects(root, family, mode)
    changed = [s for name, s in now.items() if name in readers or known.get(name) != s]
    return all(judge(root, subject, now)[0] for subject in changed)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["configured", "discovered"])
@pytest.mark.parametrize("family", families.names())
def test_a_spoiled_input_is_red(sound, tmp_path, family, mode):
    known = subjects(sound, family, mode)
    readers = {}
    for name, subject in known.items():
        if subject.keys.keys() & {"decoder", "step"} and family != "audio":
            continue  # It is code, and reads no file.
        green, inputs = judge(sound, subject, known)
        assert green, name
        for file in inputs:
            readers.setdefault(file, set()).add(name)
    missed = []
    for file, names in sorted(readers.items()):
        path = sound / file
        if path != alike(path)[len(alike(path)) // 2]:
            continue  # One of a numbered series stands for the others.
        shutil.copy2(path, tmp_path / "kept")
        for damage in DAMAGES:
            case = (mode, damage, file)
            content = spoiled(path, damage)
            is_valid = any(all(map(fnmatch.fnmatch, case, entry)) for entry in VALID)
            if is_valid or content == path.read_bytes():
                continue
            path.unlink() if content is None else path.write_bytes(content)
            try:
                if stays_green(sound, family, mode, names, known):
                    missed.append(case)
            finally:
                shutil.copy2(tmp_path / "kept", path)
    assert missed == []
