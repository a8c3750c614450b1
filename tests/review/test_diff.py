import polars as pl
import pytest

from curation.errors import CurationError
from curation.review.diff import diff


def test_other_numbers_and_names_are_no_difference(planted, planted_run, clean_planted):
    other = clean_planted(frame=planted.reverse().with_columns(label="x" + pl.col("label").str.reverse()))
    assert str(diff(planted_run, other)).startswith("The two runs group all 590 images alike")


def test_each_kind_of_change(planted, planted_run, clean_planted):
    overrides = "verdict,a,b\ndifferent,alias,p0\ndrop,3/42,\nkeep,45/565,\n"
    other = clean_planted(overrides, frame=planted.filter(pl.col("key") != "4/56"))
    found = diff(planted_run, other)
    regrouped = {f"0/{number}": "regrouped" for number in range(5)}
    expected = {**regrouped, "3/42": "dropped", "45/565": "restored", "4/56": "gone"}
    assert dict(found.changes.select("key", "change").iter_rows()) == expected
    assert (found.same, found.joined, found.split) == (582, 0, 1)
    assert "p0 -> alias: 0/0 and 4 more" in str(found)

    back = diff(other, planted_run)
    assert (back.joined, back.split) == (1, 0)
    assert back.changes.filter(change="added").select("key", "identity_a", "identity_b").rows() == [
        ("4/56", None, "p4")
    ]


def test_unrelated_runs_are_refused(planted, planted_run, clean_planted):
    with pytest.raises(CurationError, match="no image in common"):
        diff(planted_run, clean_planted(frame=planted.head(30).with_columns(key="x" + pl.col("key"))))
