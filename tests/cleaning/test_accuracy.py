import numpy as np
import pytest

from curation.cleaning.cleaner import clean
from curation.cleaning.settings import MergeSettings
from curation.data.noise import MIXES, plant
from curation.evaluation.cleaning import label_error, right_changes
from curation.schema import Action

TARGETS = {
    "lfw": {"light": 0.005, "mixed": 0.015, "flips": 0.012, "splits": 0.002, "heavy": 0.024},
    "cfp": {"light": 0.020, "mixed": 0.050, "flips": 0.060, "splits": 0.005, "heavy": 0.059},
}


def case(faces, name, mix, seed=0):
    embeddings, identity = faces(name)
    rows, label, _ = plant(identity, MIXES[mix], seed, max_images=60)
    return embeddings[rows], label, identity[rows]


@pytest.mark.parametrize(("name", "mix"), [(name, mix) for name in TARGETS for mix in TARGETS[name]])
def test_noise_is_repaired_and_confidence_means_what_it_says(faces, name, mix):
    errors, sure, right = [], [], []
    for seed in range(200, 205):
        embeddings, label, identity = case(faces, name, mix, seed)
        decisions = clean(embeddings, label)
        changed = ~decisions.did(Action.KEEP)
        errors.append(label_error(decisions.label, identity))
        sure += list(decisions.confidence[changed] >= 0.9)
        right += list(right_changes(decisions, label, identity)[changed])
    assert np.mean(errors) <= TARGETS[name][mix]
    assert np.mean(sure) >= 0.7
    assert np.array(right)[sure].mean() >= 0.9


@pytest.mark.parametrize("name", ["lfw", "cfp", "cfp_dinov2"])
def test_good_labels_are_not_harmed(faces, name):
    embeddings, identity = faces(name)
    decisions = clean(embeddings, identity)
    assert label_error(decisions.label, identity) <= 0.003
    assert (decisions.label < 0).mean() <= 0.003


def test_one_person_under_two_spellings_and_a_misfiled_photo_are_found_in_lfw(faces):
    embeddings, identity = faces("lfw")
    label = clean(embeddings, identity).label
    assert len(set(label[np.isin(identity, ["Sepp_Blatter", "Joseph_Blatter"])])) == 1
    assert set(label[identity == "Recep_Tayyip_Erdogan"]) & set(label[identity == "Abdullah_Gul"])


def test_masks_and_sunglasses_do_not_split_people(faces):
    assert clean(*faces("rof")).did(Action.SPLIT).mean() < 0.003


@pytest.mark.parametrize("mix", ["light", "mixed", "flips", "splits", "heavy"])
def test_a_weak_teacher_makes_nothing_worse(faces, mix):
    embeddings, label, identity = case(faces, "cfp_dinov2", mix)
    assert label_error(clean(embeddings, label).label, identity) <= label_error(label, identity) + 1e-9


def test_row_order_and_label_names_change_nothing(faces):
    embeddings, label, _ = case(faces, "cfp", "heavy")
    rng = np.random.default_rng(0)
    order, names = rng.permutation(len(label)), rng.permutation(label.max() + 1).astype(str)
    assert np.array_equal(clean(embeddings[order], names[label[order]]).label, clean(embeddings, label).label[order])


def test_cleaning_its_own_output_changes_next_to_nothing(faces):
    embeddings, label, _ = case(faces, "cfp", "heavy")
    once = clean(embeddings, label).label
    assert clean(embeddings[once >= 0], once[once >= 0]).did(Action.KEEP).mean() > 0.995


def test_purity_trades_images_for_fewer_wrong_ones(faces):
    embeddings, label, identity = case(faces, "cfp", "heavy")
    kept, right = [], []
    for purity in (0.1, 0.5, 0.99):
        decisions = clean(embeddings, label, merge=MergeSettings(purity=purity))
        kept.append((decisions.label >= 0).sum())
        right.append(right_changes(decisions, label, identity)[decisions.label >= 0].mean())
    assert kept[0] > kept[1] > kept[2]
    assert right[0] < right[1] < right[2]
