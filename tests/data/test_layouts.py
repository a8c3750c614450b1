"""Public sets as they are downloaded: each is read right, or is refused with the setting that reads it."""

import re
import runpy
import shlex
from collections import Counter

import numpy as np
import polars as pl
import pytest

from curation.config import parse_assignments
from curation.data.images import decode
from curation.errors import CurationError
from curation.evaluation import benchmarks
from curation.evaluation.settings import EvaluateSettings
from curation.evaluation.verification import unit
from curation.models import loading
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings


@pytest.fixture(scope="module")
def layout(shared, lfw, tmp_path_factory):
    script, root = runpy.run_path(str(shared / "formats" / "layouts.py")), tmp_path_factory.mktemp("layouts")

    def write(name):
        if not (root / name).exists():
            (make := script["LAYOUTS"][name]).__globals__.update(CROPS=lfw, OUT=root / name)
            make()
        return root / name

    return write


def middle(image):
    """A stand-in for a face model: the middle of a crop, at a few pixels."""
    values = np.asarray(image.crop((24, 32, 88, 104)).resize((6, 6)), np.float32).ravel()
    return (values - values.mean()) / np.linalg.norm(values - values.mean())


@pytest.fixture(scope="module")
def owners(shared, lfw):
    """Who is in each crop: by its very bytes, or else by the face model."""
    files = [file for folder in lfw.iterdir() if len(found := list(folder.iterdir())) >= 5 for file in found]
    exact = {file.read_bytes(): file.parent.name for file in files}
    known = pl.read_parquet(shared / "faces" / "lfw.parquet").filter(pl.len().over("identity") >= 5)
    vectors = unit(np.stack(known["embedding"].to_arrow().to_numpy(zero_copy_only=False)))
    embed = Embedder(loading.load(shared / "models" / "mobilefacenet.onnx"), ExtractSettings(mirror=False), "cpu")

    def find(images):
        if all(image in exact for image in images):
            return [exact[image] for image in images]
        return known["identity"].gather((embed(images) @ vectors.T).argmax(axis=1))

    return find


# The layout, the sources in it, the setting that it may be refused with, and its people and images.
SETS = [
    ("casia_96x112", "", None, 16, 160),
    ("celeba", "", "tables", 16, 96),
    ("celeba", "Img/img_align_celeba", "tables", 16, 96),
    ("celeba", "Anno/identity_CelebA.txt", "image_root", 16, 96),
    ("cms_celeb", "", "tables", 16, 128),
    ("cms_celeb", "clean_list.txt relabel_list.txt", None, 16, 128),
    ("flat_names", "", "label_pattern", 16, 96),
    ("flat_names", "AgeDB", "label_pattern", 16, 96),
    ("glint_lmk", "", "tables", 8, 40),
    ("glint_lmk", "celebrity_lmk", None, 8, 40),
    ("hf_imagefolder_splits", "", None, 16, 112),
    ("hf_train_test_people", "", None, 16, 128),
    ("hf_train_test_people", "train test", None, 16, 128),
    ("imdb_face_rect", "", "tables", 12, 72),
    ("imdb_face_rect", "IMDb-Face.csv", None, 12, 72),
    ("img2dataset", "wds", None, 16, 96),
    ("img2dataset", "files", None, 16, 96),
    ("learn_to_cluster", "", None, 30, 180),
    ("vggface2_lists", "train", "tables", 8, 40),
    ("vggface2_lists", "train/train_list.txt", "label_pattern", 8, 40),
]


@pytest.mark.parametrize(("name", "inside", "needs", "people", "images"), SETS)
def test_a_public_set(layout, shared, read, owners, name, inside, needs, people, images):
    sources = [layout(name) / part for part in inside.split() or [""]]
    settings = {"detector": str(shared / "models" / "yunet.onnx"), "labels": "checked", "shard_rows": 100}
    if needs:
        with pytest.raises(CurationError, match=f"--set '?ingest.{needs}=") as refusal:
            read(*sources, **settings)
        [advice] = re.findall("--set (.*)", str(refusal.value))
        settings[needs] = parse_assignments(shlex.split(advice))[f"ingest.{needs}"]
    result = read(*sources, **settings)
    sizes = Counter((row["source"], row["label"]) for row in result.rows)
    assert not result.rejects and list(sizes.values()) == [images // people] * people
    if name == "learn_to_cluster":
        vectors = np.fromfile(sources[0] / "data/features/part1_test.bin", np.float32).reshape(images, -1)
        np.testing.assert_allclose([np.multiply(r["embedding"], r["norm"]) for r in result.rows], vectors, atol=0.01)
    else:
        labels, crops = zip(*result.pairs, strict=True)
        assert len(set(zip(labels, found := owners(list(crops)), strict=True))) == len(set(found)) == people
    if name.startswith("hf_"):
        assert Counter(row["split"] for row in result.rows) == {"test": 32, "train": images - 32}
    if name == "casia_96x112":  # moved by whole pixels, and no more
        crop = np.asarray(decode(result.rows[0]["image"]), int)[:, 8:104]
        assert np.abs(crop - decode((sources[0] / result.rows[0]["key"]).read_bytes())).mean() < 2


def scores(pairs, images=None):
    settings = EvaluateSettings(str(pairs), images and str(images))
    return benchmarks.evaluate(lambda crops: np.stack(list(map(middle, crops))), settings).metrics


def test_the_same_pairs_in_each_public_form(layout):
    calfw, cvlface = layout("calfw_pairs"), layout("cvlface_eval")
    found = [scores(calfw / f"pairs_{name}.txt", calfw / "images") for name in ("CALFW", "CPLFW")]
    assert found[0] == found[1] == scores(cvlface / "pairs.csv", cvlface / "people")
    assert (found[0]["genuine_pairs"], found[0]["impostor_pairs"]) == (60, 60)
    whole = scores(cvlface / "people")
    assert (whole["people"], whole["genuine_pairs"]) == (20, 120)
    with pytest.raises(CurationError, match=f"at --images {re.escape(str(calfw))}/images"):
        scores(calfw / "pairs_CALFW.txt")


def test_genuine_pairs_first_score_as_they_do_dealt(layout):
    folder = layout("pairs_genuine_first")
    first, dealt = (scores(folder / name, folder / "images") for name in ("sorted.txt", "dealt.txt"))
    assert (first["accuracy"], first["accuracy_std"]) == (dealt["accuracy"], dealt["accuracy_std"])
