import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation.data.noise import MIXES
from curation.errors import CurationError
from curation.evaluation.cleaning import label_error, measure


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 4)), max_size=20))
def test_label_error_is_bcubed_over_all_pairs(images):
    label, person = np.array([(0, 0), (0, 0), *images]).T
    same_label, same_person = (label[:, None] == label) & (label >= 0), person[:, None] == person
    kept, both = same_label.sum(1) > 1, (same_label & same_person).sum(1)
    precision = np.mean(both[kept] / same_label.sum(1)[kept])
    recall = np.mean((kept * both / same_person.sum(1))[same_person.sum(1) > 1])
    assert label_error(label, person) == pytest.approx(1 - 2 * precision * recall / (precision + recall))


@pytest.mark.parametrize(("signal", "repaired"), [(1.3, True), (0, False)])
def test_measure_tells_a_good_teacher_from_a_useless_one(signal, repaired):
    rng = np.random.default_rng(0)
    person = np.r_[np.repeat(np.arange(80), 12), 80 + np.arange(200)]
    embeddings = signal * rng.standard_normal((280, 128))[person] + rng.standard_normal((len(person), 128))
    result = measure(embeddings, person, MIXES["mixed"])
    assert result["error_before"] > 0.3
    assert (result["error_after"] < 0.01) == repaired
    for kind in result["kinds"].values():
        assert kind["planted"] > 0
        assert min(kind["precision"], kind["recall"]) > 0.9 if repaired else kind["recall"] < 0.1


def test_measure_scores_withheld_images_apart_and_uses_the_device_that_is_set():
    rng, person = np.random.default_rng(0), np.r_[np.repeat(np.arange(120), 12), 120 + np.arange(300)]
    unseen = rng.random(len(person)) < 0.2
    # The teacher has learnt the other images by heart.
    embeddings = np.where(unseen, 0.3, 1.5)[:, None] * rng.standard_normal((420, 128))[person]
    embeddings += rng.standard_normal(embeddings.shape)
    result = measure(embeddings, person, MIXES["scrape"], unseen=unseen)
    assert result["withheld"]["error_after"] > 1.3 * result["error_after"] > 0
    assert result["kinds"]["placeholder"]["recall"] > 0.9
    with pytest.raises(CurationError, match="no device cuda:9"):
        measure(embeddings, person, MIXES["scrape"], device="cuda:9")
