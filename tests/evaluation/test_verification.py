import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from curation.errors import CurationError
from curation.evaluation import identification, roc, verification
from curation.evaluation.verification import score_identities, unit


def faces(people, each, noise=1.0, seed=0):
    """Embeddings and labels. Some people vary more than others, so that a person's pairs fail together."""
    random = np.random.default_rng(seed)
    labels = random.permutation(np.arange(people).repeat(each))
    spread = noise * random.uniform(0.3, 1.5, people)[labels, None]
    return random.normal(size=(people, 16))[labels] + spread * random.normal(size=(len(labels), 16)), labels


def plain_tar(genuine, impostors, far):
    return np.mean(genuine > np.sort(impostors)[::-1][int(far * len(impostors))])


@pytest.mark.parametrize("offset", [0, 5])  # with an offset all cosines are near 1, as a barely trained model's are
def test_all_pairs_match_a_plain_count(offset, monkeypatch):
    monkeypatch.setattr(verification, "BLOCK_VALUES", 5000)
    embeddings, labels = faces(60, 4)
    scores = score_identities(embeddings + offset, labels.astype(str))
    first, second = np.triu_indices(len(labels), 1)
    cosines = (unit(embeddings + offset) @ unit(embeddings + offset).T)[first, second]
    same = labels[first] == labels[second]
    assert (scores.metrics["genuine_pairs"], scores.metrics["impostor_pairs"]) == (360, 28_320)
    for exponent in range(1, 5):
        name = f"tar_at_far_1e-{exponent}"
        assert scores.metrics[name] == pytest.approx(plain_tar(cosines[same], cosines[~same], 10**-exponent))
        assert 0 <= scores.metrics[f"{name}_low"] <= scores.metrics[name] <= scores.metrics[f"{name}_high"] <= 1
    assert "tar_at_far_1e-5" not in scores.metrics
    balanced = max(np.mean(cosines[same] >= cut) + np.mean(cosines[~same] < cut) for cut in cosines[same]) / 2
    assert scores.metrics["accuracy"] == pytest.approx(balanced, abs=1e-4)
    assert np.all(np.diff([row["tar"] for row in scores.roc]) >= 0)
    json.dumps([scores.metrics, scores.roc], allow_nan=False)


def test_the_bootstrap_has_the_spread_of_fresh_samples_of_people():
    results = [score_identities(*faces(50, 5, seed=seed)) for seed in range(30)]
    actual = np.std([result.metrics["tar_at_far_1e-2"] for result in results])
    estimated = np.mean([result.replicates["tar_at_far_1e-2"].std() for result in results])
    assert 0.7 < estimated / actual < 1.4


def test_a_constant_model_scores_chance():
    metrics = score_identities(np.ones((40, 4)), np.arange(40) // 4).metrics
    assert (metrics["accuracy"], metrics["tar_at_far_1e-2"]) == (0.5, 0)


def test_many_images_are_sampled_by_person():
    labels = np.concatenate([np.zeros(500_000, int), 1 + np.arange(9000).repeat(2), 10_000 + np.arange(100_000)])
    rows = verification.sample_identities(labels)
    counts = np.bincount(labels[rows])
    assert len(set(rows)) == len(rows) == verification.MAX_IMAGES
    assert counts[0] == verification.MAX_IMAGES_PER_PERSON
    assert (counts[1:9001] == 2).all()


def test_scoring_only_the_sample_gives_the_same_figures(monkeypatch):
    monkeypatch.setattr(verification, "MAX_IMAGES", 100)
    monkeypatch.setattr(verification, "MAX_IMAGES_PER_PERSON", 4)
    embeddings, labels = faces(40, 6)
    rows = verification.sample_identities(labels)
    whole = score_identities(embeddings, labels).metrics
    assert (whole["images"], whole["people"]) == (100, 25)
    assert whole == pytest.approx(score_identities(embeddings[rows], labels[rows]).metrics)


def test_pooled_thresholds_lose_little(monkeypatch):
    exact = score_identities(*faces(60, 6)).metrics["tar_at_far_1e-2"]
    monkeypatch.setattr(roc, "MAX_THRESHOLDS", 100)
    assert exact - 0.011 < score_identities(*faces(60, 6)).metrics["tar_at_far_1e-2"] <= exact


@pytest.mark.parametrize("labels", [[], [1, 1, 1], [1, 2, 3]])
def test_both_kinds_of_pair_are_needed(labels):
    with pytest.raises(CurationError, match="two people"):
        score_identities(np.ones((len(labels), 4)), np.array(labels))


def test_each_fold_takes_its_threshold_from_the_others():
    random = np.random.default_rng(0)
    same = random.random(103) < 0.5
    cosines = 0.3 * same + random.normal(0, 0.2, 103)
    right = ((2 - 2 * cosines)[:, None] < np.arange(0, 4, 0.01)) == same[:, None]
    folds = np.array_split(np.arange(103), 10)
    expected = [right[fold, np.delete(right, fold, 0).mean(0).argmax()].mean() for fold in folds]
    assert verification.fold_accuracies(cosines, same, 10) == pytest.approx(expected)


def test_ranks_of_real_faces_match_a_sort(shared):
    table = pq.read_table(shared / "faces" / "cfp.parquet").to_pydict()
    vectors, people = unit(np.array(table["embedding"])), np.array(table["identity"])
    known = np.isin(people, np.unique(people)[:100])
    probe = known & (np.arange(len(people)) % 7 > 0)
    gallery = known & ~probe
    scores = identification.score_ranks(
        vectors[probe], people[probe], vectors[gallery], people[gallery], np.array_split(vectors[~known], 3)
    )
    matches = people[~probe][np.argsort(-vectors[probe] @ vectors[~probe].T)] == people[probe, None]
    for rank in identification.RANKS:
        assert scores.metrics[f"rank_{rank}"] == pytest.approx(matches[:, :rank].any(1).mean())
    assert scores.metrics["rank_1_low"] < scores.metrics["accuracy"] < scores.metrics["rank_20"] < 1
