import gzip
import os
import subprocess
import sys

import pytest

from pytest_labgates.core.extras import require
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.files import read_json
from pytest_labgates.core.results import InputError


@pytest.mark.parametrize(
    ("make", "code", "message"),
    [
        (lambda path: None, "missing_file", "does not exist"),
        (lambda path: path.symlink_to("nowhere"), "missing_file", "link to nothing"),
        (lambda path: path.symlink_to(path), "io", "cannot be read"),
        (lambda path: path.mkdir(), "missing_file", "a folder"),
        (os.mkfifo, "missing_file", "a pipe"),
        (lambda path: path.write_text("[" * 100_000), "bad_format", "nested too deeply"),
    ],
)
def test_what_is_no_readable_file_is_named(lab, make, code, message):
    make(lab / "a.json")
    with pytest.raises(InputError, match=f"^a.json: .*{message}") as caught:
        read_json(Lab(lab).file("a.json"))
    assert caught.value.finding.code == code


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.json", b'{"a": 1}\n{"a": 2}\n', "is JSON Lines, which is a format"),
        ("a.json", b"\x80\x04\x95", "is a Python pickle"),
        ("a.yaml", b"a: 1\n", "does not read here. It reads: JSON"),
        ("a.json", b'{"a": 1', "is not valid JSON"),
    ],
)
def test_only_broken_json_is_to_be_repaired(lab, name, content, said):
    (lab / name).write_bytes(content)
    with pytest.raises(InputError, match=said) as caught:
        read_json(Lab(lab).file(name))
    assert ("Repair" in str(caught.value)) == ("not valid" in said)


def test_a_file_without_read_permission_is_named(lab):
    (lab / "a.json").touch(mode=0)
    file = Lab(lab).file("a.json")
    user = os.geteuid()
    os.seteuid(user or 65534)  # Permissions do not stop root.
    try:
        with pytest.raises(InputError, match="Permission denied"):
            read_json(file)
    finally:
        os.seteuid(user)


def test_missing_code_and_extras_say_what_to_do(lab, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    with pytest.raises(InputError, match="Put it beside the configuration"):
        Lab(lab).load("no_such.module:thing")
    with pytest.raises(InputError, match="Is it 'dumps'"):
        Lab(lab).load("json:dumpss")
    with pytest.raises(InputError, match=r"pip install '\.\[torch\]'"):
        require("no_such_package", extra="torch")


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(50))
MERGES = "m0: &m0 {x: 1}\n" + "".join(
    f"m{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}]}}\n" for n in range(25)
)
GIGABYTES = gzip.compress(b" " * 2**24) * 256
PAST_LIMITS = {
    "long.yaml": ("read_yaml", b"# comment\n" * 2**19),
    "many.yaml": ("read_yaml", b"[" + b"1," * 2**20 + b"]"),
    "aliases.yaml": ("read_yaml", ALIASES.encode()),
    "merges.yaml": ("read_yaml", MERGES.encode()),
    "deep.yaml": ("read_yaml", b"[" * 900 + b"]" * 900),
    "line.jsonl.gz": ("json_lines", GIGABYTES),
    "document.json.gz": ("read_json", GIGABYTES),
}
UNDER_A_MEMORY_CAP = """
import psutil, resource, sys
from pathlib import Path
from pytest_labgates.core.reading.files import *
from pytest_labgates.core.reading.yaml_file import read_yaml
cap = psutil.Process().memory_info().vms + 2**29
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    list(globals()[sys.argv[1]](LabFile.at(Path(sys.argv[2]), "file")))
except InputError as error:
    print(error.finding.code)
"""


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_input_past_a_limit_is_refused_under_a_memory_cap(lab, name):
    reader, content = PAST_LIMITS[name]
    (lab / name).write_bytes(content)
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, reader, lab / name]
    assert subprocess.check_output(command, text=True, timeout=120) == "too_large\n"
