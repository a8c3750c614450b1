import numpy as np
import pytest

from curation.data.noise import KINDS, MIXES, Noise, plant

IDENTITY = np.r_[np.repeat(np.arange(300), 20), 300 + np.arange(1000)]


def planted(**shares):
    rows, label, kind = plant(IDENTITY, Noise(**shares))
    cells = np.unique(np.stack([label, IDENTITY[rows]]), axis=1)
    return label, kind, np.bincount(cells[0]), np.bincount(cells[1])


def test_each_kind_is_planted_at_its_rate_and_alone():
    for name in ("flip", "outlier"):
        _, kind, _, _ = planted(**{name: 0.1})
        assert set(kind) == {-1, KINDS.index(name)}
        assert (kind >= 0).sum() == pytest.approx(600, rel=0.1)
    _, _, people_in_label, labels_of_person = planted(shared=0.2)
    assert ((people_in_label - 1).sum(), labels_of_person.max()) == (60, 1)
    _, _, people_in_label, labels_of_person = planted(split=0.5)
    assert people_in_label.max() == 1
    assert (labels_of_person > 1).sum() == pytest.approx(150, rel=0.15)
    label, kind, people_in_label, _ = planted(junk=0.1)
    assert list(people_in_label[np.unique(label[kind >= 0])]) == [8] * 30


def test_the_seed_decides_and_no_image_is_used_twice():
    first, again, other = (plant(IDENTITY, MIXES["heavy"], seed, max_images=12) for seed in (1, 1, 2))
    assert all(map(np.array_equal, first, again))
    assert not np.array_equal(first.rows, other.rows)
    assert len(set(first.rows)) == len(first.rows)
    assert np.bincount(IDENTITY[first.rows]).max() == 12


def test_impossible_requests_are_refused():
    with pytest.raises(ValueError, match="flip is a share"):
        Noise(flip=1.5)
    with pytest.raises(ValueError, match="at least 3 people"):
        plant(np.arange(50), MIXES["mixed"])
