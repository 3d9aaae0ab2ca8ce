import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.core.lab import Lab
from pytest_labgates.core.reading.patterns import fields_in, fill, find

FILES = ["é b/r2.json", "é b/r10.json", "a[1]/a[1].json", "a[1]/x/y/r3.json", ".hid/r4.json"]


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
