"""Pictures, long lists and the manual's codes."""

import re
from pathlib import Path

from pytest_labgates.audio import FAMILY, codes
from tests.audio.corpora import clip, pack, write_rows

GOOD = clip("wav", 0.1)


def test_charts_show_where_the_bad_rows_are_or_else_what_was_decoded(lab, check):
    def titles(*clips):
        rows = [pack(lab / f"{n}.tar", {str(n): data})[0] for n, data in enumerate(clips)]
        rows = [row | {"language": row["tar_path"]} for row in rows]
        evidence = vars(check("decode", **write_rows(lab, rows)).evidence)
        return [chart.title for chart in FAMILY.charts("audio.decode", evidence)]

    assert titles(GOOD, GOOD) == ["Clips decoded by language"]
    assert titles(GOOD[:-2], GOOD[:-2]) == ["Bad rows by shard", "Bad rows by language"]


def test_long_lists_are_capped_with_the_worst_kept(lab, check):
    rows = pack(lab / "shard.tar", [GOOD] * 119 + [GOOD[:-2]])
    rows = [row | {"language": f"l{index:03}"} for index, row in enumerate(rows)]
    found = check("headers", **write_rows(lab, rows))
    assert len(found.evidence.per_language) == 100
    assert found.evidence.per_language["l119"] == {"ok": 0, "fail": 1}
    assert found.summary == "119 of 120 clips have sound headers (99.1666%), limit 99.99%"


def test_the_manual_lists_every_code():
    manual = (Path(__file__).parents[3] / "docs/audio.md").read_text()
    assert set(codes.REMEDIES) <= set(re.findall(r"`(\w+)`", manual))
