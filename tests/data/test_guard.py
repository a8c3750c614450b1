"""Labels that are not people are never cleaned, and people's labels are, however noisy."""

import re
import runpy
import shlex

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import curation
from curation.cleaning.model.photos import Images
from curation.config import parse_assignments
from curation.data import label_shape
from curation.data.records import Origin
from curation.errors import CurationError
from curation.evaluation.agreement import disagreement
from curation.evaluation.cleaning import label_error
from curation.evaluation.verification import unit
from curation.runs import label_guard, labels

PERSON = np.arange(40).repeat(10)
RANDOM = np.random.default_rng(0)
VECTORS = unit(RANDOM.normal(size=(40, 128))[PERSON] + 0.8 * RANDOM.normal(size=(400, 128)))


@pytest.mark.parametrize(
    ("label", "why"),
    [
        (PERSON * 0, "all images have the same one"),
        (np.arange(400), "hardly any two images share one"),
        (PERSON % 3, "each holds many people"),
        (np.arange(400) % 4, "share a label .* where chance gives"),
        (RANDOM.permutation(PERSON), "share a label .* where chance gives"),
    ],
)
def test_labels_that_are_not_people_stop_the_run(tmp_path, label, why):
    frame = pl.DataFrame({"label": label, "who": PERSON, "embedding": VECTORS})
    with pytest.raises(CurationError, match=f"(?s){why}.*the column `label`.*ingest.label_column.*who") as refusal:
        curation.clean(frame, tmp_path)
    assert "teacher" not in str(refusal.value) and not (tmp_path / "label_map.parquet").exists()


def test_labels_that_were_let_through_are_checked_once_that_is_taken_back(tmp_path):
    curation.clean(VECTORS, tmp_path, labels=PERSON % 3, settings={"ingest.labels": "unchecked"})
    with pytest.raises(CurationError, match="not people"):
        curation.clean(VECTORS, tmp_path, labels=PERSON % 3)


def test_a_set_without_labels_is_clustered_when_asked(tmp_path):
    results = curation.clean(VECTORS, tmp_path, settings={"ingest.labels": "none"})
    assert label_error(results.label_map.collect()["label"].to_numpy(), PERSON) < 0.01
    assert results.summary["verdict"].startswith("400 images without labels were clustered into 40 people")
    assert results.summary["noise"]["total"] == 0


def test_one_persons_faces_can_be_embedded(tmp_path, picture, plant, untrained_model):
    folder = plant(tmp_path / "faces", {f"all/{n}.jpg": picture(n) for n in range(12)})
    assert len(pl.read_parquet(curation.embed(folder, untrained_model, tmp_path / "out"))) == 12


def objection(vectors, names):
    label = np.unique(names, return_inverse=True)[1]
    label_shape.check([label_shape.LabelShape.of("set", Origin("", ""), pl.Series(label).cast(pl.String), [])])
    return disagreement(unit(vectors), label, np.arange(len(label)), None)


def test_one_bad_source_among_good_ones_is_found():
    label = np.r_[PERSON[:200], np.full(200, 99)]
    assert disagreement(VECTORS, label, np.arange(200), None) is None
    assert "many people" in disagreement(VECTORS, label, np.arange(200, 400), None).why


def test_a_few_huge_classes_of_strangers_are_found():
    assert "thousands" in objection(RANDOM.normal(size=(6000, 32)), np.arange(6000) % 2).why


@pytest.mark.parametrize(
    "name", ["faces/lfw", "faces/rof", "faces/cfp", "faces/cfp_dinov2", "wild/celeba", "wild/fiw", "wild/pins"]
)
def test_no_real_set_is_stopped(shared, name):
    table = pl.read_parquet(shared / f"{name}.parquet")
    for column in {"embedding", "casia", "w600k"} & {*table.columns}:
        vectors = np.stack(table[column].to_arrow().to_numpy(zero_copy_only=False))
        assert objection(vectors, table["identity"].to_numpy()) is None
        assert name == "faces/cfp_dinov2" or objection(vectors, np.arange(len(table)) % 7)


@pytest.mark.parametrize("teacher", ["casia", "w600k"])
@pytest.mark.parametrize("name", ["fiw", "pins"])
def test_a_set_that_is_mostly_wrong_is_not_stopped(shared, monkeypatch, name, teacher):
    monkeypatch.syspath_prepend(shared / "bench")
    bench = runpy.run_path(str(shared / "bench" / "wildbench.py"))
    case = bench["plant"](shared / "wild" / f"{name}.parquet", bench["CASES"]["mostly_wrong"], teacher, 0)
    assert objection(case.embedding, case.label) is None


LEVELS = {
    "wrapper": lambda person, shot, size: "data",
    "split": lambda person, shot, size: "train" if shot % 3 else "test",
    "split by people": lambda person, shot, size: "train" if person % 3 else "val",
    "bucket": lambda person, shot, size: f"group{person // size}",
    "shard": lambda person, shot, size: f"{shot % size:05}",
    "clip": lambda person, shot, size: f"clip{person}_{shot % size}",
}


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([name for name in LEVELS if name != "clip"]), max_size=2, unique=True),
    st.sampled_from([[], ["clip"], ["shard"], ["split"]]),
    st.integers(4, 12),
    st.integers(2, 5),
    st.randoms(),
)
def test_a_set_nested_anew_is_read_right_or_refused(
    tmp_path_factory, picture, plant, read, above, below, people, size, random
):
    files = {}
    for number, row in enumerate(random.sample(range(10 * people), 10 * people)):
        person, shot = divmod(row, 10)
        over, under = ([LEVELS[level](person, shot, size) for level in levels] for levels in (above, below))
        files["/".join([*over, f"p{person}", *under, f"{number}.jpg"])] = row
    folder = plant(tmp_path_factory.mktemp("nested"), dict.fromkeys(files, picture(0)))

    def error(**chosen):
        result = read(folder, labels="checked", shard_rows=500, **chosen)
        rows, label = [files[key] for key in result.labels], labels.original(manifest := result.run.manifest("ingest"))
        label_guard.guarded(result.run, manifest, lambda _: Images(VECTORS[rows], np.ones(len(rows)), label))(None)
        assert len(rows) == len(files)
        return label_error(label, PERSON[rows])

    try:
        assert error() == 0
    except CurationError as refusal:
        [advice] = re.findall("--set (.*)", str(refusal))
        [(name, value)] = parse_assignments(shlex.split(advice)).items()
        assert error(**{name.removeprefix("ingest."): value}) == 0


@pytest.mark.parametrize("tested", [10, 20])
def test_splits_that_each_number_their_people_from_0_are_not_taken_for_noise(tmp_path, tested):
    keys = [
        f"{'test' if who < tested else 'train'}/{who - tested * (who >= tested)}/{n}.jpg"
        for n, who in enumerate(PERSON)
    ]
    label = np.array([int(key.split("/")[1]) for key in keys])
    found = disagreement(VECTORS, label, np.arange(400), pl.Series(keys))
    assert "several people each" in found.why and "^(.+)/" in found.advice
