"""When a scrape is added, only its images are read and embedded."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.cleaning import doubt
from curation.data.cuts import Cut
from curation.runtime import embedding

SMALL = {"ingest.shard_rows": 16}


def cut_up(cut, names, size):
    return [batch for _, batch in sorted(cut.batches(names, str, size))]


@given(st.lists(st.text("abc", max_size=3)), st.lists(st.text("abcd", max_size=3)), st.integers(1, 5))
def test_added_names_shift_no_earlier_part(old, added, size):
    before = cut_up(first := Cut(), sorted(old), size)
    after = cut_up(second := Cut(first.table()), sorted(old + added), size)
    assert after[: len(before)] == before
    assert [name for batch in after[len(before) :] for name in batch] == sorted(added)
    assert cut_up(third := Cut(second.table()), sorted(old + added), size) == after
    assert third.table() == second.table()


@pytest.mark.parametrize(  # from 10, 100 or 1000 images, the doubt is judged before the scrape, after it, or never
    ("way", "judged_from"), [("among the folders", 10), ("to a list", 1000), ("as a source", 100)]
)
def test_only_the_new_images_are_read_and_embedded(site, work, monkeypatch, way, judged_from):
    def clean():
        paths = (file.relative_to(site.root) for file in sorted(site.faces.glob("*/*")))
        (site.root / "list.csv").write_text("path,label\n" + "".join(f"{path},{path.parent.name}\n" for path in paths))
        sources = [site.root / "list.csv"] if way == "to a list" else [site.faces, *site.root.glob("later")]
        return site.clean(sources=sources, settings=SMALL | {"ingest.align": "never"})

    monkeypatch.setattr(doubt, "MIN_IMAGES", judged_from)
    monkeypatch.setattr(doubt, "doubtful", lambda _, label: label % 3 == len(label) % 3)
    monkeypatch.setattr(embedding, "INT8_MIN_IMAGES", 100)
    before = clean().run
    shards = [before.manifest(stage).shards for stage in ("ingest", "extract")]
    new = site.scrape(site.root / "later" if way == "as a source" else site.faces)
    work.clear()

    after = clean()

    assert work.read == work.embedded == new
    assert after.summary["kept"] == 98 + len(new)
    assert [after.run.manifest(stage).shards[:7] for stage in ("ingest", "extract")] == shards


def test_a_deleted_file_costs_its_own_shard_alone(site, work):
    site.clean(settings=SMALL)
    (site.faces / "Ada" / "Ada0.jpg").unlink()
    work.clear()
    assert site.clean(settings=SMALL).summary["kept"] == 97
    assert len(work.read) == len(work.embedded) == 15


def test_a_lost_store_is_made_again_though_the_source_has_grown(site):
    site.clean(settings=SMALL)
    site.scrape(site.faces)
    site.clean(settings=SMALL)
    before = site.export()
    (site.faces / "Bo" / "Bo.jpg").write_bytes(site.photo(1, 50))
    shutil.rmtree(site.out / "store")
    assert site.export().equals(before)


def test_another_run_of_the_store_follows_the_same_cut(site, work):
    settings = SMALL | {"runtime.store": site.root / "store"}
    site.clean(settings=settings)
    new = site.scrape(site.faces)
    work.clear()
    site.clean(site.root / "second", settings=settings)
    assert work.read == work.embedded == new
