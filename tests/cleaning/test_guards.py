import numpy as np
import pytest

from curation.cleaning.cleaner import clean
from curation.data.noise import MIXES, plant
from curation.errors import CurationError
from curation.evaluation.cleaning import label_error
from curation.schema import REASONS, Action, Reason


def with_extra(world, vectors, labels):
    """Clean a crowd of 600 images with more added. Gives the crowd's label error, and the new labels of both."""
    crowd, person = world.crowd()
    decisions = clean(np.concatenate([crowd, vectors]), np.concatenate([person, labels]))
    return label_error(decisions.label[:600], person), decisions.label[:600], decisions.label[600:], decisions


def test_a_chain_of_lookalikes_does_not_join_its_ends(world):
    centers = list(world.directions(1))
    for step in world.directions(11):
        centers.append(0.88 * centers[-1] + np.sqrt(1 - 0.88**2) * step)
    photos = np.concatenate([world.photos(center, 10) for center in centers])
    _, _, chain, _ = with_extra(world, photos, 100 + np.arange(120) // 10)
    assert len(set(chain)) < 12  # neighbours are alike enough to join
    assert not set(chain[:10]) & set(chain[-10:])


@pytest.mark.parametrize("labels", [np.arange(40), np.arange(40) % 2, np.arange(40) % 8], ids=["one", "many", "some"])
@pytest.mark.parametrize("cosine", [0.87, 0.99])
def test_blank_images_neither_bridge_people_nor_become_one(world, labels, cosine):
    error, _, blanks, _ = with_extra(world, world.photos(world.directions(1), 40, cosine), labels)
    assert error == 0
    assert (blanks == -1).all()


def test_hard_photos_that_resemble_each_other_stay_with_their_people(world):
    centers, profile = world.directions(60), world.directions(1)
    photos = np.concatenate([world.photos(center, 10) for center in centers])
    hard = 0.2 * centers[:30] + world.photos(profile, 30, 0.7)
    person = np.r_[np.repeat(np.arange(60), 10), np.arange(30)]
    assert label_error(clean(np.concatenate([photos, hard]), person).label, person) < 0.003


@pytest.mark.parametrize("cosine", [1, 0.94, 0.88])
def test_reposts_of_a_wrong_photo_do_not_outvote_the_real_person(world, cosine):
    error, _, reposts, decisions = with_extra(world, world.photos(world.directions(1), 30, cosine), np.zeros(30, int))
    assert error == 0
    assert decisions.did(Action.KEEP)[:10].all()
    assert (reposts == -1).all()


@pytest.mark.parametrize("first_label", [0, 100], ids=["in others' labels", "in labels of its own"])
@pytest.mark.parametrize("images", [20, 60])
def test_a_real_person_under_twenty_names_survives_as_one(world, first_label, images):
    photos = world.photos(world.directions(1), images)
    error, crowd, person, _ = with_extra(world, photos, first_label + np.arange(images) % 20)
    assert error == 0
    assert len(set(person)) == 1
    assert person[0] not in {-1, *crowd}


def test_labels_with_one_image_are_kept(world):
    _, crowd, singles, decisions = with_extra(world, world.directions(200), 100 + np.arange(200))
    assert len(set(singles) - {-1, *crowd}) == 200
    assert (decisions.reason[600:] == REASONS.index(Reason.SINGLE_IMAGE)).all()


def test_three_people_with_seven_images(world):
    person = np.array([0, 0, 0, 1, 1, 2, 2])
    photos = world.photos(world.directions(3)[person], 7, 0.65)
    assert clean(photos, person).did(Action.KEEP).all()
    assert label_error(clean(photos, [2, 0, 0, 1, 1, 2, 2]).label, person) == 0


@pytest.mark.parametrize("labels", [[0], [0, 0], [0, 1], [0, 1, 2, 3, 4, 5]])
def test_sets_with_nothing_to_learn_from_are_left_alone(world, labels):
    assert clean(world.directions(len(labels)), labels).did(Action.KEEP).all()
    assert (clean(np.ones((len(labels), 4)), labels).label >= 0).all()


def test_a_teacher_that_memorised_its_labels_is_not_taken_for_reposts(world):
    person = np.r_[np.repeat(np.arange(40), 15), 40 + np.arange(80)]
    photos = world.photos(world.directions(120)[person], len(person), world.rng.uniform(0.93, 0.99, (len(person), 1)))
    rows, label, _ = plant(person, MIXES["mixed"])
    assert label_error(clean(photos[rows], label).label, person[rows]) < 0.01


def test_a_huge_label_is_worked_in_pieces_and_stays_one(world):
    error, _, huge, _ = with_extra(world, world.photos(world.directions(1), 3000), np.full(3000, 100))
    assert error == 0
    assert len(set(huge)) == 1


@pytest.mark.parametrize(
    ("embeddings", "labels", "message"),
    [
        (np.ones((2, 4)), [0], "N x D"),
        (np.ones((0, 4)), [], "N x D"),
        ([[1, 0], [0, 0]], [0, 1], "Embedding 1 is zero"),
        ([[np.nan, 0]], [0], "not finite"),
    ],
)
def test_bad_arrays_are_refused(embeddings, labels, message):
    with pytest.raises(CurationError, match=message):
        clean(embeddings, labels)


@pytest.mark.parametrize(("noisy", "single"), [(False, 0), (False, 400), (True, 0)])
def test_a_trained_teachers_errors_on_withheld_images_are_not_taken_for_noise(world, noisy, single):
    """`single` labels have one image, which is never withheld."""
    vectors, person = world.crowd(100, 12)
    vectors, person = np.r_[vectors, world.directions(single)], np.r_[person, 100 + np.arange(single)]
    unseen, labels = np.r_[np.arange(1200) % 6 == 0, np.zeros(single, bool)], person.copy()
    if noisy:  # as many wrong labels among the withheld images as among the rest
        labels[::11] = (labels[::11] + 1) % 100
    else:  # it mistakes some faces that are new to it for someone else
        vectors[:1188:66] = world.photos(vectors[13:1200:66], 18, 0.9)
    decisions = clean(vectors, labels, unseen=unseen)
    assert label_error(decisions.label, person) < 0.005
    assert decisions.needed == (0 if noisy else 0.99)  # one that errs more than it finds is weak
    assert noisy or label_error(clean(vectors, labels).label, person) > 0.02


def test_a_teacher_is_not_tested_by_copies_of_what_it_has_learnt(world):
    vectors, person = world.crowd(100, 12)
    unseen = np.arange(1200) % 6 == 0
    assert clean(vectors, person, unseen=unseen).needed == 0
    vectors[unseen] = vectors[np.roll(unseen, 1)]
    assert clean(vectors, person, unseen=unseen).needed == 1
