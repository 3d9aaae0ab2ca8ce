import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.config.configuration import expand
from pytest_labgates.core.discovery import candidates_in
from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.folders import Disk
from pytest_labgates.core.reading.patterns import escape, fields_in, fill, search, unescape
from pytest_labgates.core.results import InputError

FILES = ["é b/r2.json", "é b/r10.json", "a[1]/a[1].json", "a[1]/x/y/r3.json", ".hid/r4.json"]


def find(root, pattern):
    return Lab(root).find(pattern)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("patterns [x]")
    for name in FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    ("pattern", "fields"),
    [
        ("{cell}/r{n}.json", [{"cell": "é b", "n": "2"}, {"cell": "é b", "n": "10"}]),
        ("./**/r{n}.json", [{"n": "3"}, {"n": "2"}, {"n": "10"}]),
        ("{same}/{same}.json", [{"same": "a[1]"}]),
        ("a[1]/*.json", [{}]),
        ("*/r?.json", [{}]),
        ("{a}/{b}{c}.yaml", []),
    ],
)
def test_matches_come_in_natural_order_with_their_fields(root, pattern, fields):
    assert [match.fields for match in find(root, pattern)] == fields
    assert [match.fields for match in find(root / "elsewhere", f"{root}/{pattern}")] == fields


@pytest.mark.parametrize("pattern", ["a[1]/**", "a[1]/**/*"])
def test_everything_in_a_tree_means_its_files(root, pattern):
    assert [file.name for file in Lab(root).files(pattern)] == FILES[2:4]


PIECES = [
    "{a}",
    "{b}",
    "{",
    "}",
    "[",
    "]",
    "(",
    "\\",
    "\0",
    "/",
    "é b",
    "r",
    "2",
    ".json",
    "*",
    "?",
]


@settings(derandomize=True, deadline=None, max_examples=500, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=7).map("".join))
def test_any_pattern_gives_matches_that_fit_it(root, text):
    pattern = "./" + text
    for match in find(root, pattern):
        assert list(match.fields) == fields_in(pattern)
        assert match.path in [m.path for m in find(root, fill(pattern, match.fields))]


def test_stored_paths_follow_the_longest_whole_prefix(root):
    lab = Lab(root, path_map={"/data": "old", "/data/corpus/": "speech"})
    stored = ["/data/corpus/a.tar", "/data/corpus2/a.tar", "/database/a.tar", "a.tar"]
    assert [lab.name(lab.stored_path(path, root / "lists")) for path in stored] == [
        "speech/a.tar",
        "old/corpus2/a.tar",
        "/database/a.tar",
        "lists/a.tar",
    ]


def make(lab, *names):
    """A name that ends in a slash is a folder, and `a -> b` is a link."""
    for text in names:
        name, _, target = text.partition(" -> ")
        (lab / name).parent.mkdir(parents=True, exist_ok=True)
        if target:
            (lab / name).symlink_to(target)
        elif name.endswith("/"):
            (lab / name).mkdir()
        else:
            (lab / name).touch()
    return Lab(lab)


@pytest.mark.parametrize("pattern", ["t/*/*.json", "t/{n}/a.json", "t/**/a.json", "t/2/*.json"])
def test_a_dangling_link_is_missing(lab, pattern):
    with pytest.raises(InputError, match=r"^t/2: is a link to nothing") as caught:
        make(lab, "t/1/a.json", "t/2 -> unmounted").files(pattern)
    assert caught.value.finding.code == "missing_file"


def test_a_dangling_link_that_the_pattern_does_not_meet_is_no_matter(lab):
    assert len(make(lab, "t/run1/a.json", "t/latest -> gone").files("t/run*/*.json")) == 1


@pytest.mark.parametrize("pattern", ["t/*/*.json", "t/*/a.json", "**/a.json"])
def test_a_folder_that_cannot_be_listed_is_an_io_error(lab, monkeypatch, pattern):
    make(lab, "t/1/a.json", "t/2/a.json")
    (lab / "t/2").chmod(0)
    lab.chmod(0o755)
    monkeypatch.chdir(lab)
    user = os.geteuid()
    os.seteuid(user or 65534)  # Permissions do not stop root.
    try:
        _, obstacles = search(Disk(type(lab)(".")), pattern)
    finally:
        os.seteuid(user)
        (lab / "t/2").chmod(0o755)
    first = obstacles[0].error.finding
    assert (first.code, first.where[:3]) == ("io", "t/2")
    assert "Permission denied" in first.message


def test_each_real_folder_is_visited_once_under_its_own_name(lab):
    links = ["r/latest -> x", "r/x/up -> ..", "r/far -> ../outside"]
    found = make(lab, "r/x/a.json", "outside/a.json", *links).files("r/**/a.json")
    assert [file.name for file in found] == ["r/far/a.json", "r/x/a.json"]


@pytest.mark.parametrize(
    ("names", "pattern", "subjects"),
    [
        (["t/1/a.json", "t/2/", "t/3/log", "t/notes"], "t/{a}/*.json", ["1", "2", "3"]),
        (["t/1/a.json", "t/2 -> gone"], "t/{a}/a.json", ["1", "2"]),
        (["t/x/1.json", "t/y/"], "t/{a}/{b}.json", ["x-1", "y-{b}"]),
        (["t/x/1.json", "t/y -> gone"], "t/{a}/{b}.json", ["x-1", "y-{b}"]),
        (["t/x/1.json", "t/y -> gone"], "t/*/{a}.json", ["{a}", "1"]),
        (["t/m/1/a.json", "t/m/1/logs/", "t/m/2/"], "t/**/{a}/a.json", ["1", "2"]),
    ],
)
def test_a_folder_with_no_match_is_still_a_subject(lab, names, pattern, subjects):
    template = "-".join(f"{{{field}}}" for field in fields_in(pattern))
    found = expand(make(lab, *names), template, {"files": pattern})
    assert [name for name, _ in found] == subjects


def test_an_escaped_name_fits_itself_alone(lab):
    names = ["{1..3}", "a*b", "axb", "{x}", "?", "**", r"a\x2ab", r"a\*", "[a]", "{"]
    lab = make(lab, *(f"{name}/{name}.json" for name in names))
    for name in names:
        assert unescape(escape(name)) == name
        assert fields_in(escape(name)) == []
        assert lab.is_folder(escape(name))
        assert lab.file(escape(f"{name}/{name}.json")).name == f"{name}/{name}.json"
        for names_inside in ([f"{name}.json"], ["1.json", "2.json"]):
            (candidate,) = candidates_in(name, names_inside, lambda name: "*.json")
            assert [file.name for file in lab.files(candidate.pattern)] == [f"{name}/{name}.json"]
        for pattern in (escape(f"{name}/{name}.json"), f"{escape(name)}/*.json"):
            assert [file.name for file in lab.files(pattern)] == [f"{name}/{name}.json"]


def test_a_subject_takes_no_file_of_a_folder_that_its_name_would_fit(lab):
    lab = make(lab, "t/a*/", "t/ab/1.json", "t/{x}/2.json")
    subjects = dict(expand(lab, "{t}", {"files": "t/{t}/*.json", "params": {"name": "{t}"}}))
    found = {name: [m.path.name for m in lab.find(s["files"])] for name, s in subjects.items()}
    assert found == {"a*": [], "ab": ["1.json"], "{x}": ["2.json"]}
    assert subjects["a*"]["params"] == {"name": "a*"}
