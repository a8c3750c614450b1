"""Parquet and .npy."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curation import schema
from curation.errors import CurationError
from curation.stages import ingest
from curation.stages.sequence import run_stages

VECTORS = np.random.default_rng(0).normal(size=(50, 6)).astype(np.float32)


@pytest.fixture
def table(tmp_path):
    def write(name="a.parquet", metadata=None, **columns):
        pq.write_table(pa.table(columns, metadata=metadata), tmp_path / name, row_group_size=3)
        return tmp_path / name

    return write


def restored(result):
    return np.array([np.multiply(row["embedding"], row["norm"]) for row in result.rows])


def test_each_bad_embedding_has_its_cause(table, read):
    bad = [[np.nan] * 6, [0.0] * 6, [1.0] * 5, None, [np.inf] * 6, [1.0] * 5 + [None]]
    keys = [f"k{n}" for n in range(54)] + ["k6", None]
    labels = [1.0] * 51 + [np.nan, None, 2.0, 2.0, 2.0]
    result = read(table(key=keys, Label=labels, embedding=bad + VECTORS.tolist()))
    assert result.reasons == {
        **{f"k{n}": "bad_embedding" for n in range(6)},
        **{"k51": "no_label", "k52": "no_label", "k6~2": "repeated_key", "": "no_key"},
    }
    assert set(result.labels.values()) == {"1", "2"}
    np.testing.assert_allclose(restored(result), VECTORS[[*range(45), 47]], atol=0.01)


@pytest.mark.parametrize(("paths", "keys"), [("a b c d", "a b c d"), ("a b a b", "0 1 2 3")])
def test_a_hugging_face_repository(tmp_path, table, picture, plant, read, paths, keys):
    plant(tmp_path, {"README.md": b"", "assets/teaser.png": picture(0)})
    features = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["ann", "bob"]}}}})}
    images = [{"bytes": picture(n), "path": path} for n, path in enumerate(paths.split())]
    table("train-0.parquet", features, image=images[:2], label=[0, 0])
    table("train-1.parquet", features, image=images[2:], label=[1, -1])
    result = read(tmp_path)
    *accepted, last = keys.split()
    assert result.labels == dict(zip(accepted, ["ann", "ann", "bob"], strict=True))
    assert result.reasons == {last: "no_label"}


def test_extra_columns_are_carried_across_sources(table, picture, read):
    first = table(label=["a"], image=[picture(0)], age=[30], source=["web"])
    second = table("b.parquet", label=["a"], image=[picture(1)], age=["old"], yaw=[0.5])
    columns = ingest.columns(ingest.manifest(read(first, second).run)).to_pydict()
    assert columns["source"] == ["a.parquet", "b.parquet"]
    assert (columns["age"], columns["yaw"], columns["input_source"]) == (["30", "old"], [None, 0.5], ["web", None])


def test_a_file_with_images_and_embeddings_gives_either(table, picture, read):
    both = table(label=["a"], image=[picture(0)], embedding=[[1.0, 2.0]])
    assert "embedding" in read(both).rows[0] and read(both, prefer="images").pairs == [("a", picture(0))]


def test_our_own_embeddings_keep_their_sources_and_norms(tmp_path, table, read):
    sources = [table(name, label=["a"] * 50, embedding=VECTORS.tolist()) for name in ("a.parquet", "b.parquet")]
    first = read(*sources)
    ingest.manifest(first.run).join(tmp_path / "embeddings.parquet")
    again = read(tmp_path / "embeddings.parquet")
    assert [(row["source"], row["key"]) for row in again.rows] == [(row["source"], row["key"]) for row in first.rows]
    np.testing.assert_allclose(restored(again), restored(first), atol=0.01)
    with pytest.raises(CurationError, match=r"a source named a\.parquet"):
        read(tmp_path / "embeddings.parquet", sources[0])


def test_tables_that_cannot_be_used_stop(tmp_path, table, picture, read):
    two = table("two.parquet", label=["a"], embedding=[[1.0, 2.0]])
    (tmp_path / "cut.parquet").write_bytes(two.read_bytes()[:-9])
    for sources, message in [
        ([tmp_path / "cut.parquet"], r"Cannot read .*cut\.parquet"),
        ([table("who.parquet", who=["a"], embedding=[[1.0]])], "no `label` column.*who"),
        ([table("text.parquet", label=["a"], embedding=["[1]"])], r"embedding \(string\)"),
        ([table("nested.parquet", label=["a"], embedding=[[[1.0]]])], r"nested\.parquet"),
        ([table("none.parquet", label=["a"], embedding=pa.array([None], pa.list_(pa.float32())))], "no values"),
        ([table("empty.parquet", label=pa.array([], pa.string()), image=pa.array([], pa.binary()))], "no images"),
        ([two, table("three.parquet", label=["a"], embedding=[[1.0] * 3])], "mix embeddings of 2 .* of 3"),
        ([two, table("images.parquet", label=["a"], image=[picture(0)])], "mix embeddings .* and images"),
    ]:
        with pytest.raises(CurationError, match=message):
            read(*sources)
    assert read(tmp_path / "who.parquet", label_column="who").labels == {"0": "a"}


@pytest.mark.parametrize("array", [VECTORS, np.asfortranarray(VECTORS), VECTORS.astype(">f8")])
@pytest.mark.parametrize("name", ["x.txt", "labels.csv", "x_labels.npy"])
def test_npy_with_each_kind_of_label_list(tmp_path, read, array, name):
    np.save(tmp_path / "x.npy", array)
    labels = [f"{n // 5:03}" for n in range(50)]
    if name.endswith("npy"):
        np.save(tmp_path / name, labels)
    else:
        rows = ["age;Label", *(f"9;{label}" for label in labels)] if name.endswith("csv") else labels
        (tmp_path / name).write_text("\ufeff" + "\r\n".join(rows) + "\r\n\r\n")
    result = read(tmp_path / "x.npy")
    assert list(result.labels.values()) == labels
    np.testing.assert_allclose(restored(result), VECTORS, atol=0.01)


@pytest.mark.parametrize(
    ("array", "labels", "message"),
    [
        (VECTORS, None, "needs a list of labels"),
        (VECTORS, "a\n" * 49, "50 rows, but .* 49 labels"),
        (VECTORS, "k,a\n" * 50, "add a header"),
        (VECTORS[0], "a\n" * 6, "must be N x D"),
        (np.array([[{}]]), "a\n", "Python objects"),
    ],
)
def test_npy_that_cannot_be_used_stops(tmp_path, read, array, labels, message):
    np.save(tmp_path / "x.npy", array)
    if labels:
        (tmp_path / "x.txt").write_text(labels)
    with pytest.raises(CurationError, match=message):
        read(tmp_path / "x.npy")


@given(st.lists(st.tuples(st.floats(0, 0.12), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=2))
def test_a_damaged_npy_header_is_read_or_named(tmp_path_factory, read, damage, edits):
    path = tmp_path_factory.mktemp("npy") / "x.npy"
    np.save(path, VECTORS)
    path.write_bytes(damage(path.read_bytes(), edits))
    path.with_suffix(".txt").write_text("".join(f"{n}\n" for n in range(50)))
    try:
        assert all(key == label for key, label in read(path).labels.items())
    except CurationError as error:
        assert "x.npy" in str(error)


def label_map(result):
    run_stages(result.run, "teacher", "extract", "evolve", "merge")
    return {(row["source"], row["key"]): row for row in schema.read_table(result.run.label_map).to_pylist()}


def test_labels_of_two_sources_are_apart_and_a_person_in_both_is_merged(table, read):
    rng = np.random.default_rng(0)
    people = rng.normal(size=(39, 128))
    labels = np.repeat(np.arange(20), 8)
    sources = [
        table(name, label=labels, embedding=(people[labels + first] + 0.7 * rng.normal(size=(160, 128))).tolist())
        for name, first in (("a.parquet", 0), ("b.parquet", 19))
    ]
    rows = label_map(read(*sources))
    assert rows["a.parquet", "0"]["label"] != rows["b.parquet", "0"]["label"] == rows["a.parquet", "159"]["label"]
    assert len({row["label"] for row in rows.values()}) == 39


def test_a_single_label_is_kept_and_a_reject_has_its_row(table, read):
    rows = label_map(read(table(label=["a"] * 51, embedding=[*(VECTORS + 5).tolist(), None])))
    reject = rows.pop(("a.parquet", "50"))
    assert (reject["action"], reject["reason"]) == ("drop", "bad_embedding")
    assert [row["label"] for row in rows.values()] == [0] * 50
