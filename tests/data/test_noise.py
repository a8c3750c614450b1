import numpy as np
import pytest

from curation.data.noise import KINDS, MIXES, Noise, plant
from curation.data.noisy_embeddings import looks_of, plant_embeddings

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


def test_wrong_labels_go_to_lookalikes_and_unevenly_if_asked():
    looks = looks_of(np.random.default_rng(0).standard_normal((len(IDENTITY), 8)), IDENTITY)

    def wrong(**options):
        rows, label, kind = plant(IDENTITY, Noise(flip=0.2, outlier=0.1, **options), looks=looks)
        owner = np.zeros(label.max() + 1, int)
        owner[label[kind < 0]] = IDENTITY[rows[kind < 0]]
        person, host = IDENTITY[rows[kind >= 0]], owner[label[kind >= 0]]
        assert (person != host).all()
        return (looks[person] * looks[host]).sum(1).mean(), np.bincount(host).max()

    (likeness, most), alike, uneven = wrong(), wrong(alike=0.97), wrong(uneven=True)
    assert abs(likeness) < 0.05 and alike[0] > 0.6 and uneven[1] > 3 * most


def test_placeholders_are_copies_and_frames_are_close_to_their_photo():
    embeddings = np.random.default_rng(0).standard_normal((len(IDENTITY), 64))
    vectors, planted = plant_embeddings(embeddings, IDENTITY, Noise(placeholder=0.1, failed_crop=0.05, filmed=0.1))
    copies, crops = (vectors[planted.kind == KINDS.index(kind)] for kind in ("placeholder", "failed_crop"))
    assert (len(copies), len(np.unique(copies, axis=0)), len(np.unique(crops, axis=0))) == (600, 3, 300)
    assert len(set(planted.truth(IDENTITY)[planted.rows < 0]) - set(IDENTITY)) == 900
    rows, frames = planted.rows[planted.rows >= 0], vectors[planted.rows >= 0]
    cosine = (frames * embeddings[rows]).sum(1) / np.linalg.norm(embeddings[rows], axis=1) ** 2
    filmed = np.bincount(rows)[rows] > 1
    assert len(set(rows[filmed])) == pytest.approx(600, rel=0.15)
    assert 0.899 < cosine[filmed].min() < cosine[filmed].max() < 0.981 and np.allclose(cosine[~filmed], 1)
