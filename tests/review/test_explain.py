import polars as pl
import pytest

from curation.errors import CurationError
from curation.review import wording
from curation.review.explain import explain
from curation.schema import Reason


def test_an_image_comes_with_its_evidence(planted_run):
    [row] = planted_run.label_map.filter(key="5/70").collect().to_dicts()
    text = explain(planted_run, "5/70")
    assert "Moved from p6 to p5: it matches that person better than its own label." in text
    assert f"is {row['similarity']:.2f}; the median" in text
    assert "same photo as 39/55" in explain(planted_run, "39/558") + explain(planted_run, "39/559")


def test_a_label_comes_with_what_became_of_it(planted_run):
    text = explain(planted_run, "alias")
    assert "Merged from alias into p0: 5 images" in text
    assert "were joined: cosine" in text
    assert "as p1~2: 9 images" in explain(planted_run, "p1")
    assert "5 from p30" in explain(planted_run, "p1~2")
    assert "Kept under {identity}: 13 images" in explain(planted_run, "{identity}")


def test_an_unknown_name_gets_a_suggestion(planted_run):
    with pytest.raises(CurationError, match=r"no image or label 'Alias'\. Did you mean 'alias'"):
        explain(planted_run, "Alias")


def test_removed_and_unreadable_images_have_no_evidence(planted, clean_planted):
    frame = planted.with_columns(label=pl.when(pl.col("key") != "3/42").then("label"))
    results = clean_planted("verdict,a\nremove,p4\n", frame=frame)
    assert explain(results, "4/56").endswith("its person was removed by the overrides file.")
    assert "Dropped: it could not be used (no_label)" in explain(results, "3/42")


@pytest.mark.parametrize("reason", sorted(set(Reason) - {Reason.UNREADABLE}))
def test_every_reason_has_words(reason):
    assert "could not be used" not in wording.why({"reason": str(reason)})
