"""Real faces under the noise that real scrapes have."""

import io

import numpy as np
import polars as pl
import pytest
from PIL import Image, ImageDraw

import curation
from curation.arrays.grouping import cells, commonest
from curation.cleaning.cleaner import clean
from curation.data.noise import MIXES
from curation.data.noisy_embeddings import Junk, plant_embeddings
from curation.evaluation.cleaning import label_error, right_actions
from curation.models import loading
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings
from curation.schema import Action, Reason

OTHER = {"casia": "w600k", "w600k": "casia"}


def matrix(column):
    return np.stack(column.to_numpy()).astype(np.float32)


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.fixture(scope="module")
def wild(shared):
    if not (shared / "wild").is_dir():
        pytest.skip(f"no folder `wild` in {shared}")
    return lambda name: pl.read_parquet(shared / "wild" / f"{name}.parquet")


@pytest.fixture(scope="module")
def case(wild):
    """Confirmed faces with planted noise: look-alikes are chosen by the other teacher, and the junk is real."""

    def plant(name, mix, teacher, seed=300):
        table, junk = wild(name).filter(verdict="confirmed"), wild("junk")
        pictures = Junk(*(matrix(junk.filter(identity=kind)[teacher]) for kind in ("placeholder", "no_face")))
        identity, guide = table["identity"].rank("dense").to_numpy(), matrix(table[OTHER[teacher]])
        vectors, planted = plant_embeddings(matrix(table[teacher]), identity, MIXES[mix], seed, 60, guide, pictures)
        return vectors, planted.label, planted.truth(identity)

    return plant


@pytest.mark.parametrize(
    ("name", "mix", "teacher", "limit"),
    [
        ("celeba", "lookalikes", "casia", 0.045),
        ("celeba", "lookalikes", "w600k", 0.010),
        ("celeba", "scrape", "casia", 0.050),
        ("celeba", "placeholders", "casia", 0.002),
        ("fiw", "scrape", "casia", 0.085),
        ("fiw", "scrape", "w600k", 0.035),
        ("fiw", "placeholders", "casia", 0.005),
        ("pins", "video", "casia", 0.005),
        ("pins", "scrape", "w600k", 0.005),
        ("pins", "mostly_wrong", "casia", 0.035),
        ("rof", "lookalikes", "casia", 0.045),
        ("rof", "mostly_wrong", "w600k", 0.018),
    ],
)
def test_the_noise_is_repaired_and_sure_changes_are_right(case, name, mix, teacher, limit):
    vectors, label, truth = case(name, mix, teacher)
    decisions = clean(vectors, label)
    assert label_error(decisions.label, truth) <= limit
    sure = (decisions.confidence >= 0.9) & ~decisions.did(Action.KEEP)
    assert right_actions(decisions.label, truth)[sure].mean() >= 0.95
    assert label_error(clean(unit(vectors), label).label, truth) <= 1.4 * limit


@pytest.mark.parametrize("name", ["celeba", "fiw"])
def test_confidence_is_the_share_that_is_right(case, name):
    confidence, right = [], []
    for seed in (300, 301):
        vectors, label, truth = case(name, "scrape", "casia", seed)
        decisions = clean(vectors, label)
        confidence += list(decisions.confidence)
        right += list(right_actions(decisions.label, truth))
    rows = pl.DataFrame({"confidence": confidence, "right": np.array(right)})
    tenths = rows.group_by(tenth=(pl.col("confidence") * 10).floor().clip(0, 9)).agg(pl.all().mean(), pl.len())
    tenths = tenths.filter(pl.col("len") >= 100)
    assert len(tenths) >= 5
    assert (tenths["confidence"] - tenths["right"]).abs().max() <= 0.1


def test_the_headline_estimates_the_noise_that_is_left(case, tmp_path):
    vectors, label, truth = case("celeba", "scrape", "casia")
    run = curation.clean(vectors, tmp_path, labels=label)
    new = run.label_map.sort(pl.col("key").cast(int)).collect()["label"].fill_null(-1).to_numpy()
    right = right_actions(new, truth) & (commonest(truth, new, truth.max() + 1)[truth] == new)
    assert run.summary["noise_left"] == pytest.approx(1 - right[new >= 0].mean(), rel=0.4)
    assert f"an estimated {run.summary['noise_left']:.1%} of those kept" in run.summary["verdict"]


@pytest.mark.parametrize("name", ["celeba", "fiw", "pins", "rof"])
def test_confirmed_labels_are_not_harmed(case, name):
    vectors, label, truth = case(name, "clean", "casia")
    assert label_error(clean(vectors, label).label, truth) <= (0.004 if name == "rof" else 0.003)


def test_celeba_as_published_loses_its_refuted_images_and_keeps_the_confirmed(wild):
    table = wild("celeba")
    changed = ~clean(matrix(table["casia"]), table["identity"].to_numpy()).did(Action.KEEP)
    assert changed[table["verdict"] == "confirmed"].mean() <= 0.0035
    assert changed[table["verdict"] == "refuted"].mean() >= 0.85


@pytest.mark.parametrize("teacher", list(OTHER))
def test_infants_of_many_families_do_not_become_one_person(wild, teacher):
    table = wild("fiw")
    label = clean(matrix(table[teacher]), table["identity"].to_numpy()).label
    assert np.bincount(cells(label, table["family"].rank("dense").to_numpy().astype(int))[0]).max() <= 3


@pytest.mark.parametrize("seed", range(6))
def test_masks_make_no_identity_and_strangers_go_with_or_without_norms(faces, seed):
    embeddings, identity = faces("rof")
    some = np.isin(identity, np.random.default_rng(seed).permutation(np.unique(identity))[:50])
    with_norms, without = (clean(vectors[some], identity[some]) for vectors in (embeddings, unit(embeddings)))
    for decisions in (with_norms, without):
        assert set(decisions.label) - {-1} == set(decisions.main) - {-1}
    assert without.did(Action.DROP).sum() >= with_norms.did(Action.DROP).sum() / 2 > 5


def test_in_rof_a_woman_leaves_josh_brolin_and_lookalikes_stay_apart(shared):
    table = pl.read_parquet(shared / "faces" / "rof.parquet")
    decisions = clean(matrix(table["embedding"]), table["identity"].to_numpy())
    [woman] = np.flatnonzero(table["key"].str.ends_with("josh_brolin/sunglasses_000009.jpg"))
    assert decisions.did(Action.DROP)[woman]
    assert not decisions.did(Action.MERGE).any()


@pytest.mark.parametrize("seed", range(4))
def test_a_random_vector_in_a_clean_set_is_dropped(faces, seed):
    embeddings, identity = faces("cfp")
    vector = unit(np.random.default_rng(seed).standard_normal((1, 128))) * np.linalg.norm(embeddings[seed])
    assert clean(np.r_[embeddings, vector], np.r_[identity, identity[[100 * seed]]]).did(Action.DROP)[-1]


@pytest.mark.parametrize(("name", "min_photos", "copies"), [("rof", 1, 200), ("lfw", 10, 2000), ("lfw", 10, 10_000)])
def test_a_real_placeholder_is_dropped_however_common_it_is(shared, faces, name, min_photos, copies):
    picture = Image.new("RGB", (112, 112), "white")
    ImageDraw.Draw(picture).text((10, 50), "Image not available", fill="grey")
    picture.save(file := io.BytesIO(), "PNG")
    embed = Embedder(loading.load(shared / "models" / "mobilefacenet.onnx"), ExtractSettings(), "cpu")
    embeddings, identity = faces(name)
    _, person, size = np.unique(identity, return_inverse=True, return_counts=True)
    embeddings, identity = embeddings[size[person] >= min_photos], identity[size[person] >= min_photos]
    labels = np.r_[identity, np.random.default_rng(0).choice(np.unique(identity), copies)]
    decisions = clean(np.r_[embeddings, embed([file.getvalue()]).repeat(copies, 0)], labels)
    assert decisions.because(Reason.PLACEHOLDER)[-copies:].mean() >= 0.995
    assert not decisions.needed
    alone = clean(embeddings, identity).label
    assert abs(label_error(decisions.label[:-copies], identity) - label_error(alone, identity)) < 0.003


@pytest.mark.parametrize("labels", ["shuffled", "all different"])
def test_people_form_where_labels_say_nothing(case, labels):
    vectors, label, truth = case("pins", "clean", "casia")
    label = np.random.default_rng(0).permutation(label) if labels == "shuffled" else np.arange(len(label))
    assert label_error(clean(vectors, label).label, truth) <= 0.025
