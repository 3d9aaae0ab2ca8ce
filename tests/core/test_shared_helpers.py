"""The small things that every family uses."""

import re

import pytest
from scipy import stats

from pytest_labgates.core.capping import LIST_CAP, Overflow
from pytest_labgates.core.discovery import Found, candidates_in, recognised
from pytest_labgates.core.statistics import share_at_least, share_at_most
from pytest_labgates.core.text import beside_limit


@pytest.mark.parametrize(("hits", "trials"), [(0, 10), (3, 10), (10, 10), (29_990, 30_000)])
def test_the_bounds_on_a_share_are_scipys_exact_ones(hits, trials):
    exact = stats.binomtest(hits, trials).proportion_ci(0.9)
    bounds = share_at_least(hits, trials, 0.05), share_at_most(hits, trials, 0.05)
    assert bounds == pytest.approx(tuple(exact))


@pytest.mark.parametrize(
    ("value", "limit", "text"),
    [
        (2.11949, 10, "2.119"),
        (10.00001, 10, "10.00001"),
        (99.98999, 99.99, "99.98999"),
        (5, 5, "5"),
    ],
)
def test_a_value_never_reads_as_its_limit(value, limit, text):
    assert beside_limit(value, limit) == text


def test_a_capped_list_keeps_the_worst_and_spills_the_whole():
    overflow, items = Overflow(), list(range(LIST_CAP + 5))
    assert overflow.cap("long", items, rank=lambda item: item) == items[5:]
    assert overflow.cap("short", items[:LIST_CAP]) == items[:LIST_CAP]
    assert (overflow.artifacts, overflow.omitted) == ({"long": items}, {"long": 5})


def test_discovery_opens_the_likeliest_and_counts_the_rest():
    names = ["a.csv", "b.csv", "bench-1.csv", "bench-2.csv"]
    candidates = candidates_in("out", names, lambda name: re.sub("[0-9]", "*", name))
    found = recognised(
        candidates,
        lambda c: [Found(c.pattern, {})],
        noun="tables",
        hint=re.compile("bench"),
        most=2,
    )
    unopened = (
        "1 of 3 possible tables were not opened, such as out/b.csv. "
        "Name the subjects in a labgates.yaml."
    )
    assert list(found) == [
        Found("out/bench-*.csv", {}),
        Found("out/a.csv", {}),
        Found("unopened", {}, lacks=unopened),
    ]
