import shutil

import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest

import curation
from curation import schema
from curation.arrays import vectors as matrices
from curation.cleaning.cleaner import clean
from curation.evaluation.cleaning import label_error


def test_each_fault_gets_its_action_and_reason(noisy):
    rows = noisy.merge()
    expected = {
        "p30/0": ("keep", None, "p30", None),
        "p0/0": ("merge", "same_person", "p0", "p0"),
        "p2/5": ("split", "other_person", "p1~2", "p1"),
        "p2/0": ("relabel", "misfiled", "p1~2", "p1~2"),
        "p10/0": ("relabel", "misfiled", "p10", "p10"),
        "single": ("keep", "single_image", "single", None),
    }
    columns = ("action", "reason", "identity", "counterpart")
    assert {key: tuple(rows[key][column] for column in columns) for key in expected} == expected
    assert (rows["stranger/0"]["reason"], rows["stranger/0"]["label"]) == ("outlier", None)
    assert (rows["broken"]["action"], rows["broken"]["original_label"]) == ("drop", "p4")
    assert {(rows[key]["reason"], rows[key]["duplicate_of"]) for key in ("copy", "p3/0")} in (
        {(None, None), ("duplicate", original)} for original in ("copy", "p3/0")
    )


def test_the_files_agree_with_each_other(noisy):
    noisy.merge()
    run = noisy.run
    for path, columns in {
        run.label_map: schema.LABEL_MAP,
        run.events: schema.EVENTS,
        run.review: schema.REVIEW,
    }.items():
        assert pq.read_schema(path).equals(schema.stamped(columns), check_metadata=True)
    label_map, identities, events, review = map(
        pl.read_parquet, (run.label_map, run.identities, run.events, run.review)
    )
    summary = schema.read_json(run.summary)

    assert next(iter(summary)) == "verdict"
    assert len(label_map) == label_map["key"].n_unique() == summary["images"] == sum(summary["actions"].values()) == 413
    assert sorted(label_map["label"].drop_nulls().unique()) == list(range(summary["labels"]["after"]))
    assert label_map.select("label", "identity").n_unique() == label_map["identity"].n_unique() == 42
    assert {action: identities[action].sum() for action in summary["actions"]} == summary["actions"]
    nkc = {label: rest for label, *rest in identities.select("original_label", "N", "K", "C").rows()}
    assert [nkc[label] for label in ("p35", "p1", "alias", "p25")] == [[1, 1, 0], [2, 2, 0], [1, 1, 1], [2, 1, 0]]
    assert {"alias", "p0"} in map(set, events.filter(event="merge").select("original_label", "other_label").rows())
    assert set(label_map["subcenter"].drop_nulls()) <= set(events.filter(event="produce")["subcenter"])
    assert review["gain"].is_sorted(descending=True)


def test_merge_agrees_with_the_last_round_of_evolve(noisy):
    noisy.merge()
    last = schema.read_json(noisy.run.summary)["rounds"][-1]
    assert pl.read_parquet(noisy.run.events).filter(event="merge").height == last["subcenters"] - last["people"] > 0


def test_the_threshold_undoes_a_join_and_merge_needs_no_embeddings(project, world):
    vectors, person = world.crowd(30)
    names = [f"p{p}" for p in person]
    project.add("faces", list(map(str, range(300))), ["alias"] * 4 + names[4:], vectors).evolve()
    assert project.merge()["0"]["action"] == "merge"
    shutil.rmtree(project.folder / "out" / "extract")
    assert project.merge(threshold=1 - 1e-12)["0"]["action"] == "keep"


def test_the_same_name_in_two_sources_is_two_labels_and_one_person_in_both_is_one(project, world):
    centers = world.directions(41)
    for source, people in (("a", np.arange(20)), ("b", np.r_[0, 21:40])):
        photos = world.photos(np.repeat(centers[people], 8, 0), 160)
        project.add(source, [f"{source}{n}" for n in range(160)], [str(n // 8) for n in range(160)], photos)
    rows = project.evolve().merge()
    assert rows["a0"]["label"] == rows["b0"]["label"]
    assert {rows["a8"]["identity"], rows["b8"]["identity"]} == {"1", "1~2"}


def test_a_weak_teacher_is_the_first_thing_that_the_summary_says(project, world):
    person = np.repeat(np.arange(40), 10)
    photos = world.photos(world.directions(40)[person], 400, 0.05)
    rows = project.add("faces", list(map(str, range(400))), person.astype(str), photos).evolve().merge()
    assert schema.read_json(project.run.summary)["verdict"].startswith("The teacher is too weak")
    assert {row["action"] for row in rows.values()} == {"keep"}


def test_one_photo_under_two_single_image_labels_is_reported_and_leads_the_review(project, world):
    vectors, person = world.crowd(30)
    vectors = np.concatenate([vectors, world.directions(21)[[0, *range(21)]]])
    labels = [*person.astype(str), *(f"single{n}" for n in range(22))]
    project.add("faces", list(map(str, range(322))), labels, vectors).evolve().merge()
    first = pl.read_parquet(project.run.review).row(0, named=True)
    assert (first["kind"], {first["key"], first["other_key"]}) == ("same_person", {"300", "301"})
    assert schema.read_json(project.run.summary)["duplicates"] == {"within_labels": 0, "across_labels": 1}


def test_a_set_kept_on_disk_gives_the_same_result(world, monkeypatch):
    vectors, person = world.crowd(20)
    label = np.roll(person, 2)
    in_memory = clean(vectors, label).label
    monkeypatch.setattr(matrices, "IN_MEMORY_BYTES", 0)
    assert np.array_equal(clean(vectors, label).label, in_memory)


@pytest.mark.parametrize("method", ["subcenter", "skh", "esl-published"])
def test_the_published_methods_write_the_same_files_and_obey_overrides(project, world, method):
    vectors, person = world.crowd(20, 20)
    label = np.where(np.arange(400) % 10 == 0, (person + np.arange(400) // 10 % 7 + 1) % 20, person)
    project.add("faces", list(map(str, range(400))), label.astype(str), vectors).evolve(method=method)
    rows = project.merge()
    new = np.array([-1 if rows[str(n)]["label"] is None else rows[str(n)]["label"] for n in range(400)])
    assert label_error(new, person) < label_error(label, person)
    assert schema.read_json(project.run.summary)["method"] == method
    rows = project.merge("verdict,a,b\nsame_image,1,21\n")
    assert rows["1"]["label"] == rows["21"]["label"] is not None


def test_every_kept_image_has_its_own_similarity_and_confidence(faces, tmp_path):
    embeddings, identity = faces("rof")
    kept = curation.clean(embeddings, tmp_path, labels=identity).label_map.drop_nulls("label").collect()
    assert kept["similarity"].null_count() == kept["confidence"].null_count() == 0
    doubtful = kept.filter(pl.col("confidence") < 0.99)
    assert len(doubtful) > 50 and doubtful["confidence"].n_unique() > 0.9 * len(doubtful)


def test_accepting_the_changes_leaves_the_noise_found_as_it_was(noisy):
    rows = noisy.merge()
    before = schema.read_json(noisy.run.summary)["noise"]
    lines = [f"drop,{key}" for key, row in rows.items() if row["reason"] == "outlier"]
    lines += [f"relabel,p{p}/0,p{p}" for p in range(10, 20)] + ["same,alias,p0"]
    noisy.merge("\n".join(["verdict,a,b", *lines]))
    summary = schema.read_json(noisy.run.summary)
    assert summary["reasons"]["override"] >= 20 and summary["noise"] == before
