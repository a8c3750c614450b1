import numpy as np
import polars as pl
import pytest

import curation
from curation.cleaning.cleaner import clean, gather_evidence
from curation.cleaning.decide.decisions import decide
from curation.cleaning.model.photos import Images
from curation.cleaning.settings import EvolveSettings, MergeSettings
from curation.data.shards import unit_vectors
from curation.evaluation.cleaning import label_error
from curation.schema import Action, Reason


def with_signals(vectors, labels, **signals):
    return decide(gather_evidence(Images(*unit_vectors(vectors), labels, **signals), EvolveSettings()), MergeSettings())


@pytest.mark.parametrize(("copies", "cosine"), [(12, 1), (3000, 1), (600, 0.98)], ids=["few", "most", "saved again"])
def test_a_placeholder_is_dropped_and_bends_nothing(world, copies, cosine):
    crowd, person = world.crowd()
    pictures = world.photos(world.directions(1), copies, cosine)
    decisions = clean(np.r_[crowd, pictures], np.r_[person, np.arange(copies) % 60])
    assert decisions.because(Reason.PLACEHOLDER)[600:].all()
    assert decisions.confidence[600:].mean() > 0.95
    assert decisions.did(Action.KEEP)[:600].all()


def test_identical_files_are_one_picture_even_if_their_embeddings_differ(world):
    crowd, person = world.crowd()
    vectors, labels = np.r_[crowd, world.photos(world.directions(1), 8, 0.97)], np.r_[person, np.arange(8)]
    assert not with_signals(vectors, labels, digest=np.arange(608)).because(Reason.PLACEHOLDER).any()
    assert with_signals(vectors, labels, digest=np.minimum(np.arange(608), 600)).because(Reason.PLACEHOLDER)[600:].all()


def test_a_folder_copied_under_many_names_is_a_person(world):
    crowd, person = world.crowd()
    decisions = clean(np.r_[crowd, np.tile(crowd[:10], (6, 1))], np.r_[person, 60 + np.arange(60) // 10])
    assert set(decisions.label[600:]) == set(decisions.label[:10]) != {-1}


def test_a_doubtful_detection_stays_only_if_it_matches_its_label(world):
    crowd, person = world.crowd()
    # They are as alike as the photos of a person, and fill two labels, so nothing else gives them away.
    vectors, labels = np.r_[crowd, world.photos(world.directions(1), 12)], np.r_[person, np.arange(12) % 2]
    assert (with_signals(vectors, labels).label[600:] >= 0).all()
    detection = np.where((np.arange(612) >= 600) | (np.arange(612) == 55), 0.72, 0.93)
    decisions = with_signals(vectors, labels, detection=detection)
    assert decisions.because(Reason.DOUBTFUL_DETECTION)[600:].sum() >= 11  # one may match its label by chance
    assert decisions.did(Action.KEEP)[:600].all() and decisions.because(Reason.HARD_PHOTO)[55]


def test_low_scores_condemn_nothing_where_the_detector_gave_most_faces_one(world):
    crowd, person = world.crowd()
    assert (with_signals(crowd, person, detection=np.full(600, 0.75)).reason < 0).all()


def test_images_that_the_teacher_finds_nothing_in_do_not_become_a_person(world):
    crowd, person = world.crowd()
    decisions = clean(np.r_[crowd, 0.3 * world.photos(world.directions(1), 12)], np.r_[person, np.arange(12) % 2])
    assert decisions.because(Reason.FEATURELESS)[600:].sum() >= 11


@pytest.mark.parametrize("dimension", [1, 2])
def test_embeddings_too_short_to_tell_people_apart_change_nothing(world, dimension):
    decisions = clean(world.rng.standard_normal((500, dimension)), np.arange(500) // 10)
    assert decisions.did(Action.KEEP).all() and np.isfinite(decisions.confidence).all()


def test_frames_count_as_one_photo_so_two_labels_of_a_filmed_person_join(world):
    photos, person = world.crowd(60, 4)
    frames = world.photos((photos / np.linalg.norm(photos, axis=1, keepdims=True)).repeat(20, 0), 4800, 0.85)
    label = np.where((person < 20) & (np.arange(240) % 2 == 1), 100 + person, person)
    assert label_error(clean(frames, label.repeat(20)).label, person.repeat(20)) == 0


def test_reposts_of_a_stranger_are_dropped_surely_and_explained_as_one(world, tmp_path):
    crowd, person = world.crowd()
    vectors = np.r_[crowd, world.photos(world.directions(1), 30, 0.88)]
    run = curation.clean(vectors, tmp_path, labels=np.r_[person, [0] * 30])
    reposts = run.label_map.filter(pl.col("key").cast(int) >= 600).collect()
    assert set(reposts["action"]) == {"drop"} and reposts["confidence"].min() > 0.9
    assert "matches neither its label nor anyone else" in curation.explain(tmp_path, "610")


def test_a_detector_score_that_the_source_brings_is_used(world, tmp_path):
    crowd, person = world.crowd()
    frame = pl.DataFrame(
        {
            "key": np.arange(612),
            "label": np.r_[person, np.arange(12) % 2],
            "embedding": np.r_[crowd, world.photos(world.directions(1), 12)],
            "detector_score": np.where(np.arange(612) >= 600, 0.72, 0.93),
        }
    )
    assert curation.clean(frame, tmp_path).summary["reasons"]["doubtful_detection"] >= 11
    assert "the detector was unsure" in curation.explain(tmp_path, "610")


def test_people_whose_images_are_all_doubted_are_not_lost(world):
    crowd, person = world.crowd()
    scaled = np.where(person[:, None] < 8, crowd / np.linalg.norm(crowd, axis=1, keepdims=True), 20 * crowd)
    for decisions in (
        clean(scaled, person),  # as from two sources, of which one was normalised
        clean(np.where(person[:, None] < 8, 0.2 * crowd, crowd), person),
        with_signals(crowd, person, detection=np.where(person < 5, 0.75, 0.93)),
    ):
        assert decisions.did(Action.KEEP).all() and (decisions.reason < 0).all()


def test_a_digest_that_different_faces_share_joins_nothing(world):
    assert (with_signals(*world.crowd(), digest=np.zeros(600, int)).reason < 0).all()


def test_removing_a_person_takes_the_copies_that_passed_for_a_placeholder(project, world):
    crowd, person = world.crowd()
    labels = np.r_[person, 1 + np.arange(6)].astype(str)
    project.add("faces", np.arange(606).astype(str), labels, np.r_[crowd, crowd[[0] * 6]]).evolve()
    assert {project.merge()[str(key)]["reason"] for key in range(600, 606)} == {"placeholder"}
    assert {project.merge("verdict,a\nremove,0")[str(key)]["reason"] for key in range(600, 606)} == {"removed"}


def test_a_suspect_does_not_take_the_only_other_photo_of_its_label_with_it(world):
    crowd, person = world.crowd()
    pair = world.photos(world.directions(1), 2) * [[1], [0.3]]
    decisions = clean(np.r_[crowd * np.where(np.arange(600) % 100, 1, 0.3)[:, None], pair], np.r_[person, 60, 60])
    assert decisions.label[600] == decisions.label[601] >= 0
