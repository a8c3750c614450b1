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


@pytest.mark.gpu
def test_half_precision_search_on_a_gpu_finds_misfiled_images(world, monkeypatch):
    monkeypatch.setattr(search, "HALF_PRECISION_PAIRS", 0)
    vectors, person = world.crowd(300)
    label = np.where(np.arange(len(person)) % 5, person, world.rng.permutation(person))
    torch.cuda.reset_peak_memory_stats()
    assert label_error(clean(vectors, label).label, person) < 0.01
    assert torch.cuda.max_memory_allocated() > torch.cuda.memory_allocated()
