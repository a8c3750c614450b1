from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from curation.errors import CurationError
from curation.review.dropped import drop_rates


def test_a_thinned_group_is_flagged_in_the_report_and_even_ones_are_not(planted, clean_planted):
    rows = np.arange(len(planted))
    extra = {
        "camera": np.where(rows >= 540, "<b>night</b>", "day"),  # all the strangers are here
        "age": rows % 61,
        "taken": pl.Series([date(2020, 1, 1) + timedelta(int(row % 31)) for row in rows]),
        "smiling": pl.Series([[True, False, None][row % 3] for row in rows]),
        "box": pl.Series([[1, 2]] * len(rows)),
    }
    results = clean_planted("verdict,a\nremove,p39\n", frame=planted.with_columns(**extra))
    rates = drop_rates(results)
    dropped = results.label_map.filter(reason="outlier").collect().height
    totals = rates.group_by("attribute").agg(pl.sum("images", "dropped"))
    assert set(totals["attribute"]) == {"quality", "label size", "camera", "age", "taken", "smiling"}
    assert set(totals.drop("attribute").rows()) == {(576, dropped)}
    assert rates.filter(attribute="age").height == 5
    flagged = rates.filter("flagged", pl.col("attribute").is_in(["camera", "smiling", "quality"]))
    assert flagged.select("group", "images").rows() == [("<b>night</b>", 36)]
    assert "camera “&lt;b&gt;night&lt;/b&gt;” lost" in results.report.read_text()


def test_groups_from_a_table_of_labels(planted_run):
    rates = drop_rates(planted_run, pl.DataFrame({"original_label": ["p35", "p36"], "site": ["a", "a"]}))
    assert rates.filter(attribute="site").select("group", "images").rows() == [("a", 28), ("(none)", 562)]
    with pytest.raises(CurationError, match="one row for each"):
        drop_rates(planted_run, pl.DataFrame({"key": ["0/0", "0/0"], "site": ["a", "b"]}))
