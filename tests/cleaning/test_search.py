import numpy as np
import pytest
import torch

from curation.arrays import search
from curation.arrays.search import Search
from curation.cleaning.cleaner import clean
from curation.evaluation.cleaning import label_error


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_exact_search_agrees_with_the_whole_matrix(world, device):
    queries, targets, among = world.directions(1500), 3 * world.directions(9000), np.arange(0, 9000, 2)
    found = Search("exact", torch.device(device)).nearest(queries, np.arange(1500), targets, among, 3)
    assert np.array_equal(found, among[np.argsort(-queries @ targets[among].T)[:, :3]])


@pytest.mark.parametrize(("targets", "recall"), [(3000, 0.99), (30_000, 0.97)], ids=["one list", "inverted lists"])
def test_approximate_search_finds_true_matches(world, targets, recall):
    pytest.importorskip("faiss")
    centers = world.directions(targets)[:, :100]  # a width that the product codes do not divide
    rows = np.arange(500)
    queries = centers[rows] + 0.8 * world.directions(500)[:, :100]
    found = Search("approximate", torch.device("cpu")).nearest(queries, rows, centers, np.arange(targets), 4)
    assert (found == rows[:, None]).any(1).mean() >= recall


@pytest.mark.parametrize("k", [1, 3, 40])
def test_ranking_in_16_bits_finds_the_best_or_their_equals(world, monkeypatch, k):
    monkeypatch.setattr(search, "HALF_PRECISION_PAIRS", 0)
    monkeypatch.setattr(search, "choose_precision", lambda device: torch.bfloat16)
    queries, targets = world.directions(100), world.directions(5001)
    found = Search("exact", torch.device("cpu")).nearest(queries, np.arange(100), targets, np.arange(5001), k)
    cosines = queries @ targets.T
    assert np.take_along_axis(cosines, found, 1) == pytest.approx(-np.sort(-cosines)[:, :k], abs=0.01)


@pytest.mark.gpu
def test_the_faiss_index_on_a_gpu_finds_true_matches(world):
    if not pytest.importorskip("faiss").get_num_gpus():
        pytest.skip("faiss was built for the CPU")
    centers, rows = world.directions(30_000), np.arange(500)
    queries = centers[rows] + 0.8 * world.directions(500)
    found = Search("approximate", torch.device("cuda")).nearest(queries, rows, centers, np.arange(30_000), 4)
    assert (found == rows[:, None]).any(1).mean() >= 0.97


@pytest.mark.gpu
def test_half_precision_search_on_a_gpu_finds_misfiled_images(world, monkeypatch):
    monkeypatch.setattr(search, "HALF_PRECISION_PAIRS", 0)
    vectors, person = world.crowd(300)
    label = np.where(np.arange(len(person)) % 5, person, world.rng.permutation(person))
    torch.cuda.reset_peak_memory_stats()
    assert label_error(clean(vectors, label).label, person) < 0.01
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
