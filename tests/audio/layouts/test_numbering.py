import pytest

from pytest_labgates.audio import numbering

HASH = "-0123456789abcdef.parquet"


@pytest.mark.parametrize(
    ("names", "setting", "missing"),
    [
        ("s-000000.tar s-000001.tar s-000003.tar", "s-{000000..000003}.tar", "s-000002.tar"),
        ("a_8.tar a_9.tar a_11.tar", "a_{8..11}.tar", "a_10.tar"),
        ("v2/1.tar v2/2.tar", "v2/{1..2}.tar", ""),
        ("t-00000-of-00002.pq", "t-{00000..00001}-of-00002.pq", "t-00001-of-00002.pq"),
        ("t-00001-of-00002.pq", "t-{00000..00001}-of-00002.pq", "t-00000-of-00002.pq"),
        ("t-1-of-3.pq t-3-of-3.pq", "t-{1..3}-of-3.pq", "t-2-of-3.pq"),
        (f"t-0-of-2{HASH}", "t-{0..1}-of-2-*.parquet", "t-1-of-2-*.parquet"),
        ("s-000007.tar", "s-000007.tar", ""),
        ("1h.json 10h.json", ["1h.json", "10h.json"], ""),
        ("2019.tar 2021.tar", ["2019.tar", "2021.tar"], ""),
        ("clean-100.tar clean-360.tar", ["clean-100.tar", "clean-360.tar"], ""),
        ("0.tar 99999999999.tar", ["0.tar", "99999999999.tar"], ""),
        ("1.tar 01.tar", ["1.tar", "01.tar"], ""),
        ("a0.tar a1.tar b0.tar dev.tar", ["a{0..1}.tar", "b0.tar", "dev.tar"], ""),
    ],
)
def test_a_series_gets_a_range_and_labels_do_not(names, setting, missing):
    assert numbering.as_setting(names.split()) == setting
    assert numbering.missing(names.split()) == missing.split()


def test_shards_are_numbered_anew_around_a_hole():
    assert numbering.closed_up(["t-00-of-03.pq", "t-02-of-03.pq", "s0.tar", "s1.tar"]) == {
        "t-00-of-03.pq": "t-00-of-02.pq",
        "t-02-of-03.pq": "t-01-of-02.pq",
    }
