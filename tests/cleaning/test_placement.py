"""Cleaning on a simulated GPU, and on several threads."""

import numpy as np
import pytest
import torch

from curation.arrays import search, vectors
from curation.arrays.search import Search
from curation.cleaning.cleaner import clean
from curation.cleaning.evolve import reassign
from curation.cleaning.model import junk, sampling, shots
from curation.cleaning.settings import EvolveSettings
from curation.evaluation.cleaning import label_error
from curation.training.trained import head_for
from tests.simulated_gpu import simulated_gpu

CUDA = torch.device("cuda")


def noisy(world, people):
    """With misfiled images, copies, and one placeholder under many labels."""
    embeddings, person = world.crowd(people, 20)
    label = np.where(np.arange(len(person)) % 5, person, world.rng.permutation(person))
    embeddings[1::100] = embeddings[2::100]
    embeddings[3::40], person[3::40] = world.directions(1), people + np.arange(len(person[3::40]))
    return embeddings, label, person


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_cleaning_computes_on_the_gpu_what_it_does_on_the_cpu(world, threads):
    embeddings, label, person = noisy(world, 60)
    threads(2)
    with simulated_gpu() as gpu:
        found = clean(embeddings, label, device="cuda")
    assert label_error(found.label, person) < 0.01
    assert np.array_equal(found.label, clean(embeddings, label, device="cpu").label)
    assert gpu.operations["mm"] and gpu.operations["bmm"] and not gpu.host_values["mm"] + gpu.host_values["bmm"]
    # The embeddings go up once, and no vector of an image comes back.
    assert gpu.peak_bytes > 2 * embeddings.size and gpu.host_values["mul_"] < embeddings.size
    assert not gpu.used_bytes and gpu.operations["empty_cache"]


def test_a_set_that_is_larger_than_the_gpu_is_cleaned_in_blocks(world, monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_PHOTOS", 600)  # the samples are as small beside the GPU as real ones are
    monkeypatch.setattr(junk, "COHORT", 100)
    monkeypatch.setattr(vectors, "GPU_BYTES_PER_VALUE", 48)
    embeddings, person = world.crowd(150, 50)
    label = np.where(np.arange(len(person)) % 5, person, world.rng.permutation(person))
    with simulated_gpu(capacity_bytes=2 * embeddings.size - 1) as gpu:
        found = clean(embeddings, label, device="cuda")
    assert gpu.operations["mm"] and not gpu.host_values["mm"] + gpu.host_values["bmm"]
    assert label_error(found.label, clean(embeddings, label, device="cpu").label) < 0.002


def test_a_published_method_trains_and_reads_its_head_on_the_gpu(world):
    embeddings, person = world.crowd(10, 10)
    with simulated_gpu() as gpu:
        found = clean(embeddings, person, EvolveSettings("skh", head_epochs=3), device="cuda", train_head=head_for)
    assert gpu.operations["mm"] and not gpu.host_values["mm"]
    assert (found.label >= 0).any()


def test_targets_that_do_not_fit_are_searched_in_parts(world):
    queries, targets = world.directions(20), world.directions(9000)
    with simulated_gpu(capacity_bytes=targets.size) as gpu:
        found = Search("exact", CUDA).nearest(queries, np.arange(20), targets, np.arange(9000), 3)
    assert np.array_equal(found, np.argsort(-queries @ targets.T)[:, :3]) and gpu.uploaded_bytes > gpu.capacity_bytes


@pytest.mark.parametrize(("pairs", "indexes"), [(10**7, 1), (10**9, 0)])
def test_a_large_search_on_a_gpu_uses_a_faiss_index_of_a_kind_that_gpus_have(world, monkeypatch, pairs, indexes):
    faiss, sent = pytest.importorskip("faiss"), []
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "StandardGpuResources", object, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda _, gpu, index: sent.append(index) or index, raising=False)
    monkeypatch.setattr(search, "GPU_APPROXIMATE_PAIRS", pairs)
    monkeypatch.setattr(search, "INDEX_QUERIES", 500)
    centers, rows = world.directions(30_000), np.arange(500)
    queries = centers[rows] + 0.8 * world.directions(500)
    with simulated_gpu():
        found = Search("auto", CUDA).nearest(queries, rows, centers, np.arange(30_000), 4)
    assert [type(index) for index in sent] == [faiss.IndexIVFScalarQuantizer] * indexes
    assert (found == rows[:, None]).any(1).mean() >= 0.97


def test_the_number_of_threads_changes_nothing(world, threads, monkeypatch):
    monkeypatch.setattr(vectors, "CPU_BLOCK_VALUES", 1 << 15)
    monkeypatch.setattr(shots, "JOB_IMAGES", 200)
    monkeypatch.setattr(reassign, "SAMPLE_PHOTOS", 200)
    embeddings, label, _ = noisy(world, 60)
    results = []
    for count in (1, 3):
        threads(count)
        results.append(clean(embeddings, label, device="cpu"))
        assert torch.get_num_threads() == count
    assert np.array_equal(results[0].label, results[1].label)
    assert results[0].confidence == pytest.approx(results[1].confidence, abs=1e-3)
