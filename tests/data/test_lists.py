"""CSV, the toolkits' lists, and the TSV of MS-Celeb-1M."""

import base64
import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.errors import CurationError

EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=2) | st.sampled_from([b"\t", b"\n", b'"'])),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def listed(tmp_path_factory, picture, plant, read):
    folder = plant(tmp_path_factory.mktemp("lists"), {f"i/{name}.jpg": picture(0) for name in ("a", "b", "c d")})

    def ingest_text(text, **settings):
        (folder / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(folder / "list.csv", **settings)

    return ingest_text


@pytest.mark.parametrize(
    "text",
    [
        "path,label\ni/a.jpg,007\ni/b.jpg,7\n",
        "\ufeffFile Name;Identity\r\n\r\ni\\a.jpg;007\r\n;\r\n./i/b.jpg;7",
        'Faces, by name\n\n"LABEL", "Image_Path",\n"007", "i/a.jpg",\n"7", "i/b.jpg",\n',
        "label list\nwhere|class\ni/a.jpg|007\nwhere|class\n# a remark\ni/b.jpg|7\n",
        "i/a.jpg 007\ni/b.jpg  7\n",
        "007,i/a.jpg\n7,i/b.jpg\n",
        '# say "cheese\ni/a.jpg,9,007\ni/b.jpg,9,7\npath,age,label\n',
        "0\ti/a.jpg\t007\n1\ti/b.jpg\t7\n",
        "1\ti/a.jpg\t007\t1\t2\t3\t4" + "\t5" * 10 + "\n1\ti/b.jpg\t7\n",
        "4\t007\ti/a.jpg\n9\t7.000000\ti/b.jpg\nTotal\n",
    ],
)
def test_every_spelling_gives_the_same_rows(listed, text):
    result = listed(text)
    assert result.labels == {"i/a.jpg": "007", "i/b.jpg": "7"} and not result.rejects


def test_bad_rows_have_their_causes(listed):
    rows = "i/a.jpg,ann,9\ni/a.jpg,bob\ni/x.jpg,bob\ni/b.jpg,\ni/c d.jpg,Doe, Jo,9\n"
    result = listed("path,label,age\n" + rows, max_rejected_share=1)
    assert [(row["key"], row["age"]) for row in result.rows] == [("i/a.jpg", "9")]
    assert result.reasons == {
        "i/a.jpg~2": "repeated_key",
        "i/x.jpg": "missing",
        "i/b.jpg": "no_label",
        "i/c d.jpg": "damaged_record",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("path,age\ni/a.jpg,9\n", "label_column"),
        ("path,who,age\ni/a.jpg,ann,9\n", "label_column"),
        ('path,label\ni/a.jpg,"ann\ni/b.jpg,bob\n', "line 2.*quotes"),
        ('path,label,note\ni/a.jpg,ann,"tall\ni/b.jpg,bob,6 ft 2"\n', "line 2.*line 3.*quotes"),
        ("path,label\ni/a.jpg,Zoë\n".encode("cp1252"), "save it as UTF-8"),
        ("path,label,label\ni/a.jpg,a,b\n", "two columns named label"),
    ],
)
def test_a_list_that_cannot_be_read_says_why(listed, text, message):
    with pytest.raises(CurationError, match=message):
        listed(text)


LABELS = st.text(st.sampled_from("ab 07,;|\t\"'#é李=."), min_size=1, max_size=6).filter(lambda t: t == t.strip())


@given(st.lists(LABELS, min_size=3, max_size=3), st.sampled_from(",;\t|"), st.booleans())
def test_whatever_a_csv_writer_wrote_is_read_back(listed, labels, separator, label_first):
    expected = dict(zip(["i/a.jpg", "i/b.jpg", "i/c d.jpg"], labels, strict=True))
    lines = []
    rows = [row[:: -1 if label_first else 1] for row in [("path", "label"), *expected.items()]]
    csv.writer(type("Sink", (), {"write": lines.append})(), delimiter=separator).writerows(rows)
    assert listed("".join(lines)).labels == expected


@given(EDITS)
def test_a_damaged_list_never_swaps_labels(listed, damage, edits):
    text = damage(b"path,label\ni/a.jpg,anneliese\ni/b.jpg,bartholomew\ni/c d.jpg,christopher\n", edits)
    try:
        labels = listed(text, max_rejected_share=1).labels
    except CurationError as error:
        assert "list.csv" in str(error)
        return
    owners = {"anneliese": "i/a.jpg", "bartholomew": "i/b.jpg", "christopher": "i/c d.jpg"}
    assert all(owners.get(label, key) == key for key, label in labels.items())


def tsv(faces):
    return [b'm.0%s\t1\thttp://a/"b\tpage\tFaceId-0\t%s\n' % (n.encode(), base64.b64encode(i)) for _, n, i in faces]


def test_ms_celeb_with_bad_base64_and_lines_run_together(tmp_path, faces, read):
    lines = tsv(faces)
    lines[1] = lines[1][:-50] + b"*" + lines[1][-49:]
    lines[7] = lines[7].rstrip()
    (tmp_path / "ms.tsv").write_bytes(b"".join(lines))
    result = read(tmp_path / "ms.tsv")
    assert result.reasons == {"1": "damaged_record", "7": "damaged_record"}
    assert result.pairs == [(f"m.0{n}", image) for row, (_, n, image) in enumerate(faces) if row not in (1, 7, 8)]
    assert result.rows[0]["column_3"] == 'http://a/"b'


@given(EDITS)
def test_damaged_ms_celeb_never_swaps_labels(tmp_path_factory, faces, read, damage, edits):
    path = tmp_path_factory.mktemp("tsv") / "ms.tsv"
    path.write_bytes(damage(b"".join(tsv(faces)), edits))
    result = read(path)
    owners = {image: f"m.0{label}" for _, label, image in faces}
    assert len(result.rows) >= 12 - 2 * len(edits)
    assert all(owners.get(image, label) == label or label not in owners.values() for label, image in result.pairs)
