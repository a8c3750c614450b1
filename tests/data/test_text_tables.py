import csv
import io
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.data.text_tables import read_table
from curation.errors import CurationError


def table(text):
    return read_table(
        "t.csv",
        lambda: io.BytesIO(text.encode()),
        is_data=lambda cells: cells[0].strip() in ("drop", "keep"),
        is_header=lambda cells: cells[:2] == ["verdict", "a"],
        separators=",;\t|",
    )


def rows(text):
    return [(row.line, *row.cells) for row in table(text).rows()]


@pytest.mark.parametrize("place", range(4))
def test_the_header_may_stand_anywhere(place):
    lines = ["drop;1", "keep;2", "drpo;3"]
    lines.insert(place, "verdict;a")
    found = table("\ufeffMy verdicts, so far\r\n\r\n" + "\r\n".join(lines))
    assert (found.separator, found.header.line) == (";", place + 3)
    assert [row.text for row in found.titles] == ["My verdicts, so far", ""]
    assert [row.cells for row in found.rows()] == [["drop", "1"], ["keep", "2"], ["drpo", "3"]]


def test_cells_keep_their_spaces_and_notes_may_span_lines():
    text = 'verdict,a\ndrop, x , "b, c" \nkeep,"Al" Y,"one\n\n# ""two"""\nverdict,a\n,\ndrop,6\'2"\n'
    assert rows(text) == [(2, "drop", " x ", "b, c"), (3, "keep", '"Al" Y', 'one\n\n# "two"'), (8, "drop", "6'2\"")]


def test_the_quotes_of_a_comment_are_not_parsed():
    text = 'verdict,a\n# a,"b\ndrop,x\n"# c, d",\n'
    assert rows(text) == [(3, "drop", "x")]
    assert [row.text for row in table(text).all_rows() if row.is_comment] == ['# a,"b', '"# c, d",']


@pytest.mark.parametrize("rest", ["", "more\n", "drop,y\n", 'drop,y,6 ft 2"\n', 'x,"y"\n', 'more\n"drop","y"\n'])
def test_an_unclosed_quote_is_named_where_it_opened(rest):
    with pytest.raises(CurationError, match=r"t\.csv, line 3: a quote opens"):
        rows('verdict,a\nkeep,w\ndrop,x,"note\n' + rest)


def test_rows_come_before_the_file_has_been_read():
    content = b"verdict,a\n" + b"drop,x\n" * 100_000 + b"\xff"
    found = read_table("t.csv", lambda: io.BytesIO(content), is_data=lambda cells: cells[0] == "drop")
    assert len(list(islice(found.rows(), 5000))) == 5000
    with pytest.raises(CurationError, match="save it as UTF-8"):
        list(found.rows())


@given(st.lists(st.lists(st.text('a ,;|\t"#\n'), min_size=1, max_size=3), min_size=1), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_is_read_back(cells, separator):
    written = [["drop", *row] for row in cells]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows([["verdict", "a"], *written])
    assert [row.cells for row in table(text.getvalue()).rows()] == written
