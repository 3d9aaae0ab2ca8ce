import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_labgates.core.reading.delimited import Rows
from pytest_labgates.core.results import InputError


def split(text):
    return list(Rows(io.StringIO(text, newline=""), ",", str))


@pytest.mark.parametrize(
    "rest",
    [
        "",
        "2,20,\n3,30,\n",
        '2,20,\n3,30,"door\n',
        '2,20,\n3,30,"a, b"\n',
        '2,20,\n3,30,5 inch"\n',
        '\n2,20,\n\n3,30,5 inch"\n',
        '2,20,warm, then cold\n3,30,5 inch"\n',
        "2,20,\n" * 50_000,
    ],
    ids=["last", "to the end", "another", "a quoted field", "paired", "blanks", "prose", "long"],
)
def test_an_open_quote_in_a_csv_is_refused_at_its_line(rest):
    with pytest.raises(InputError, match="opens a quote") as caught:
        split('batch,ms,note\n1,10,\n1,11,"fan noise\n' + rest)
    assert caught.value.finding.where == str(3)


def test_quotes_that_swallow_nothing_are_read():
    text = 'a,b\n1,"two\nlines"\n2,"spaced" \n3,5" disk\n'
    assert split(text)[1:] == [
        (2, ["1", "two\nlines"]),
        (4, ["2", "spaced "]),
        (5, ["3", '5" disk']),
    ]


def test_prose_over_several_lines_is_told_from_rows():
    prose = "Dear all\nwell, yes, no"
    assert split(f'a,b,c\n1,2,"{prose}"\n')[1:] == [(2, ["1", "2", prose])]
    with pytest.raises(InputError, match="opens a quote"):
        split('path,text\n1.wav,"Well, she said\n2.wav,and left."\n')
    with pytest.raises(InputError, match="opens a quote"):
        split('path, text\n1.wav, "Well\n2.wav, and left."\n')


@pytest.mark.parametrize("after", [[], ["2"]])
def test_bare_quotes_in_a_tsv_are_text(after):
    sentences = ['"Well, she said', "plain", 'and left."', '"Go," he said.', '"', '"Again']
    table = [["path", "sentence", *after]]
    table += [[f"{n}.mp3", sentence, *after] for n, sentence in enumerate(sentences)]
    assert split("".join("\t".join(row) + "\n" for row in table)) == list(enumerate(table, 1))


CELL = st.text('ab" \n', max_size=5).map(lambda text: f"x{text}")


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.tuples(CELL, CELL, CELL).map(list), max_size=4), st.sampled_from(",\t;"))
def test_what_the_csv_module_writes_is_read_back(table, delimiter):
    table = [["a", "b", "c"], *table]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=delimiter).writerows(table)
    assert [row for _, row in split(text.getvalue())] == table


@pytest.mark.parametrize("quote", ["", '"'])
def test_a_field_past_the_limit_is_refused(quote):
    with pytest.raises(InputError, match="over 131,072 characters"):
        split(f"a,b\n1,{quote}{'x' * 200_000}{quote}\n")
