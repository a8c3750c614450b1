"""Labels, splits and boxes from paths, from tables and from the files beside the images."""

import json
import re
import shlex
import zipfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import curation
from curation.config import assign, parse_assignments, validate
from curation.data import hints
from curation.data.columns import Geometry, Header
from curation.data.framing import Framing
from curation.errors import CurationError


@pytest.fixture
def flat(tmp_path, picture, plant):
    """Twelve images in one folder; the person of image n is n // 4."""
    return plant(tmp_path / "set" / "images", {f"{n:02}.jpg": picture(n) for n in range(12)})


PEOPLE = {f"{n:02}.jpg": f"p{n // 4}" for n in range(12)}


def lines(form, head=""):
    return head + "".join(form.format(path=path, stem=path[:2], label=label) + "\n" for path, label in PEOPLE.items())


def test_ingest_says_what_it_read(flat, read, capsys):
    (flat / "list.csv").write_text(lines("{path},{label},test", "file,Person,Split\n").replace("p2,test", "p1,train"))
    read(flat / "list.csv")
    said = capsys.readouterr().err
    assert "2 labels from the column `Person` of list.csv, such as 'p1' (8), 'p0' (4); 4 to 8 images each" in said
    assert "splits test (8), train (4)" in said


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    "text", [lines("{path} {label}"), lines("x/images/{path};{label}"), lines("{stem},{label}", "file,class\n")]
)
def test_a_table_is_joined_by_path(flat, tmp_path, read, packed, text):
    (table := tmp_path / "who.txt").write_text(text[: text.rindex("\n", 0, -1)])
    with zipfile.ZipFile(tmp_path / "images.zip", "w") as archive:
        for file in flat.iterdir():
            archive.write(file, f"images/{file.name}")
    result = read(tmp_path / "images.zip" if packed else flat, tables=str(table))
    assert {key[-6:]: label for key, label in result.labels.items()} | {"11.jpg": "p2"} == PEOPLE
    assert list(result.reasons.values()) == ["no_label"]


def test_tables_that_contradict_or_miss_are_not_guessed_at(flat, tmp_path, plant, picture, read):
    plant(tmp_path, {"a.txt": lines("{path} {label}").encode(), "b.txt": b"00.jpg p2\n", "c.txt": b"other.jpg p0\n"})
    tables = [str(tmp_path / name) for name in ("a.txt", "b.txt", "c.txt")]
    assert read(flat, tables=tables[:2]).reasons == {"00.jpg": "damaged_record"}
    with pytest.raises(CurationError, match=r"c\.txt, in ingest.tables, names none"):
        read(flat, tables=tables)
    twice = plant(tmp_path / "twice", {f"{name}/00.jpg": picture(0) for name in "xy"})
    with pytest.raises(CurationError, match="fit both x/ and y/"):
        read(twice, tables=tables[1:2])


def test_a_list_among_folders_stops_only_if_it_says_more(tmp_path, faces, plant, read):
    folder = plant(tmp_path, {path: image for path, _, image in faces})
    (folder / "list.txt").write_text("".join(f"{path} name{label}\n" for path, label, _ in faces))
    assert set(read(folder).labels.values()) == {"0", "1", "2"}
    (folder / "list.txt").write_text("".join(f"{path} {n % 2}\n" for n, (path, _, _) in enumerate(faces)))
    with pytest.raises(CurationError, match=r"other labels in list\.txt"):
        read(folder)
    assert set(read(folder, tables=[]).labels.values()) == {"0", "1", "2"}


def test_json_beside_the_images(flat, tmp_path, read):
    for path, label in PEOPLE.items():
        (flat / path).with_suffix(".json").write_text(json.dumps({"id": path, "who": label}))
    with pytest.raises(CurationError, match=r"ingest\.label_column to the \.json field .*: id, who"):
        read(flat)
    assert read(flat, label_column="who", out=tmp_path / "out").labels == PEOPLE
    (flat / "02.json").write_text('{"who": 7.0}')  # it is in the part after its image's
    assert read(flat, label_column="who", out=tmp_path / "out").labels == PEOPLE | {"02.jpg": "7"}


def test_metadata_as_json_lines(flat, read):
    (flat / "metadata.jsonl").write_text(lines('{{"file_name": "{path}", "label": "{label}"}}'))
    assert read(flat).labels == PEOPLE


def test_metadata_about_something_else_is_passed_over(tmp_path, faces, plant, read):
    folder = plant(tmp_path, {path: image for path, _, image in faces} | {"metadata.csv": b"name,born\n0,1970\n"})
    assert read(folder).labels == {path: label for path, label, _ in faces}


def test_a_list_of_any_name_with_its_columns_and_root_given(flat, tmp_path, read):
    (listing := tmp_path / "set" / "faces.list").write_text(lines("9 {path} m {label}"))
    with pytest.raises(CurationError, match=r"its 4 columns in ingest\.columns"):
        read(listing)
    with pytest.raises(CurationError, match=f"--set ingest.image_root={flat}"):
        read(listing, columns="_,path,sex,label")
    result = read(listing, columns="_,path,sex,label", image_root=str(flat))
    assert result.labels == PEOPLE and result.rows[0]["sex"] == "m"


def test_a_pattern_takes_the_label_from_a_tables_paths(tmp_path, picture, read):
    columns = {"key": [1, 2], "path": ["x/ann_1.jpg", "other.jpg"], "image": [picture(0)] * 2}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    result = read(tmp_path / "a.parquet", label_pattern=r"(\w+)_\d")
    assert (result.labels, result.reasons) == ({"1": "ann"}, {"2": "no_label"})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"label_column": "who"}, "label_column is set, but cannot apply .* a folder"),
        ({"image_root": "."}, "image_root is set, but cannot apply"),
        ({"columns": ["path"]}, "columns is set, but cannot apply"),
        ({"label_pattern": "no group"}, "one group"),
        ({"label_pattern": "(.)", "label_depth": 1}, "only one of"),
    ],
)
def test_a_setting_that_cannot_apply_to_a_folder(tmp_path, faces, plant, read, settings, message):
    with pytest.raises(CurationError, match=message):
        read(plant(tmp_path, {path: image for path, _, image in faces}), **settings)


@pytest.mark.parametrize("settings", [{"label_depth": 1}, {"align": "always"}, {"tables": ["x.csv"]}])
def test_a_setting_that_cannot_apply_to_embeddings(tmp_path, read, settings):
    pq.write_table(pa.table({"label": ["a"], "embedding": [[1.0]]}), tmp_path / "a.parquet")
    with pytest.raises(CurationError, match=f"ingest.{next(iter(settings))} is set, but cannot apply"):
        read(tmp_path / "a.parquet", **settings)


def test_raw_features_must_fit_their_labels(tmp_path, plant, read):
    with pytest.raises(CurationError, match="for each of the 3 labels"):
        read(plant(tmp_path, {"x.bin": bytes(4 * 64), "x.meta": b"1\n1\n2\n"}) / "x.bin")


@pytest.mark.parametrize("form", ["lists", "parquet"])
def test_files_named_after_splits(flat, picture, read, form):
    for split, paths in (("train", list(PEOPLE)[::2]), ("val", list(PEOPLE)[1::2])):
        (flat / f"{split}.txt").write_text("".join(f"{path} {PEOPLE[path][1]}\n" for path in paths))
        columns = {"key": paths, "label": [PEOPLE[path][1] for path in paths], "image": [picture(0)] * 6}
        pq.write_table(pa.table(columns), flat.parent / f"{split}-00000.parquet")
    rows = read(*([flat / "train.txt", flat / "val.txt"] if form == "lists" else [flat.parent])).rows
    assert len({(row["source"], row["label"]) for row in rows}) == 3
    assert {row["key"]: row["split"] for row in rows} == dict(zip(PEOPLE, ["train", "val"] * 6, strict=True))


def test_test_splits_stay_out_of_exports_and_pictures_stay_with_their_embeddings(planted, picture, tmp_path):
    frame = planted.with_columns(
        split=pl.Series(["test" if row % 5 == 0 else "train" for row in range(len(planted))]),
        image=pl.Series([picture(row, (16, 16)) for row in range(len(planted))]),
    )
    for keep in (False, True):
        results = curation.clean(frame, tmp_path / "run", settings={"ingest.keep_test_splits": keep})
        curation.export(tmp_path / "run", "folder", out := tmp_path / f"export-{keep}")
        rows = pl.read_parquet(out / "keys.parquet").join(frame, left_on="source_key", right_on="key")
        kept = frame.join(results.label_map.filter(pl.col("label") >= 0).collect(), on="key")
        assert set(rows["source_key"]) == set(kept.filter((pl.col("split") == "train") | keep)["key"])
        assert all((out / key).read_bytes() == image for key, image in rows.select("key", "image").rows())
    assert "data:image/webp" in (tmp_path / "run" / "report.html").read_text()


def test_test_splits_are_not_trained_on(tmp_path, picture, plant, monkeypatch):
    from curation.runtime import fitting

    def fit(run, settings, manifest, label, *rest):
        raise StopIteration(dict(zip(manifest.read(["key"])[0].to_pylist(), label.tolist(), strict=True)))

    monkeypatch.setattr(fitting, "fit", fit)
    names = ["test/ann/0.jpg", "train/ann/0.jpg", "train/bob/0.jpg", "val/cy/0.jpg"]
    with pytest.raises(StopIteration) as given:
        curation.train(plant(tmp_path / "faces", dict.fromkeys(names, picture(0))), tmp_path / "out")
    assert given.value.value == dict(zip(names, [-1, 0, 1, -1], strict=True))


@pytest.mark.parametrize(
    ("folders", "absolute", "expected"),
    [
        (["Val", "Dev", "Ann"], False, [None] * 3),
        (["dev/ann", "dev/bob"], True, [None] * 2),
        (["dev/train/Val", "dev/train/bob", "dev/test/ann"], True, ["train", "train", "test"]),
        (["val", "train"], False, ["val", "train"]),
        (["test/ann", "test/bob"], False, ["test"] * 2),
    ],
)
def test_a_listed_folder_is_a_split_only_among_splits(tmp_path, plant, picture, read, folders, absolute, expected):
    paths = [f"{folder}/{n}.jpg" for n, folder in enumerate(folders)]
    plant(tmp_path, {path: picture(n) for n, path in enumerate(paths)})
    rows = [f"{tmp_path / path if absolute else path},{n}" for n, path in enumerate(paths)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label", *rows]))
    assert [row.get("split") for row in read(tmp_path / "list.csv").rows] == expected


def test_train_and_test_are_splits_beside_two_other_folders(tmp_path, plant, picture, read):
    names = ["extra", "more", "test", "train"]
    result = read(plant(tmp_path, {f"{split}/{who}/0.jpg": picture(0) for split in names for who in "ab"}))
    assert {(row["split"], row["label"]) for row in result.rows} == {(split, who) for split in names for who in "ab"}


def advised(refusal):
    [assignment] = shlex.split(re.search("add --set (.*)", str(refusal.value))[1])
    return validate(assign({"sources": ["x"]}, parse_assignments([assignment]))).ingest


def test_an_advised_table_may_have_any_name(flat, read):
    (table := flat.parent / "who, v2 [new].txt").write_text(lines("{path} {label}"))
    with pytest.raises(CurationError) as refusal:
        read(flat)
    assert advised(refusal).tables == (str(table),)


def test_a_json_field_that_is_not_the_person_leads_back_to_the_folders(tmp_path, plant, faces, read):
    plant(tmp_path, {path: image for path, _, image in faces})
    plant(tmp_path, {path.replace("jpg", "json"): b'{"class": "face"}' for path, _, _ in faces})
    with pytest.raises(CurationError) as refusal:
        read(tmp_path, labels="checked")
    assert read(tmp_path, label_depth=advised(refusal).label_depth).labels == {path: who for path, who, _ in faces}


def test_refused_labels_are_not_advised_again():
    keys = [f"{'abc'[n % 3]}/{n}.jpg" for n in range(12)]
    assert hints.label_pattern(keys) and hints.label_pattern(keys, set("abc")) is None


@pytest.mark.parametrize("kind", ["<f2", "<f8", ">f4"])
def test_raw_features_of_another_type_are_refused(tmp_path, read, kind):
    np.random.default_rng(0).normal(size=(12, 64)).astype("<f4").astype(kind).tofile(tmp_path / "x.bin")
    (tmp_path / "x.txt").write_text(lines("{label}"))
    with pytest.raises(CurationError, match="does not hold little-endian float32"):
        read(tmp_path / "x.bin")


def test_points_may_be_numbered_from_zero():
    names = [f"{axis}{point}" for point in range(5) for axis in "xy"]
    assert Header(names).geometry() == Geometry(landmarks=names)
    assert Header(names[:4]).geometry() == Geometry(landmarks=[], box=names[:4])


def test_a_box_of_fractions_is_named_as_such():
    with pytest.raises(ValueError, match="must be in pixels"):
        Framing().box({"box": [0.1, 0.2, 0.6, 0.9]})


def test_an_archive_whose_metadata_names_the_people_is_to_be_unpacked(flat, tmp_path, read):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        archive.writestr("metadata.csv", lines("images/{path},{label}", "file_name,label\n"))
        for file in flat.iterdir():
            archive.write(file, f"images/{file.name}")
    with pytest.raises(CurationError, match="names the people, unpack the archive"):
        read(tmp_path / "set.zip", labels="checked")
