import os
import shutil

import fsspec
import pytest

from curation.data import records, sharding
from curation.data.sources import fingerprint, survey
from curation.errors import CurationError
from curation.stages import ingest


@pytest.fixture
def folder(tmp_path, faces, plant):
    return plant(tmp_path / "faces", {path: image for path, _, image in faces})


@pytest.fixture
def parts_read(monkeypatch):
    """The source of each part that is read."""
    seen, work = [], sharding.Sharder.__call__
    monkeypatch.setattr(sharding.Sharder, "__call__", lambda self, job: seen.append(self.source) or work(self, job))
    return seen


def test_a_folder_as_it_really_is(tmp_path, picture, plant, read):
    good = {
        "007/a.JPG": picture(0),
        "7/a.Png": picture(1, format="PNG"),
        "7/holiday/2019/b.webp": picture(2, format="WEBP"),
        "Zoë 李/a b.bmp": picture(3, format="BMP"),
        "Zoë 李/no_extension": picture(4),
        "x::[*]/a.pgm": picture(5, format="PPM"),
        os.fsdecode(b"caf\xe9/a.jpg"): picture(6),
    }
    junk = dict.fromkeys([".DS_Store", "7/._a.Png", "7/notes.txt", "README", ".git/a.jpg", "__MACOSX/7/a.jpg"], b"x")
    bad = {"7/cut.jpg": picture(7)[:-99], "7/empty.jpg": b"", "7/phone.heic": b"....ftypheic", "top.jpg": picture(8)}
    root = plant(tmp_path / "faces", good | junk | bad)
    (root / "linked").symlink_to(plant(tmp_path / "elsewhere", {"a.jpg": picture(9)}))
    (root / "007/link.jpg").symlink_to(root / "007/a.JPG")
    (root / "007/broken.jpg").symlink_to("nowhere")
    (root / "007/loop").symlink_to(root)
    (root / "007/self").symlink_to("self")
    os.mkfifo(root / "007/pipe.jpg")

    result = read(root)
    keys = [*list(good)[:-1], "caf\\xe9/a.jpg", "linked/a.jpg", "007/link.jpg"]
    assert result.labels == {key: key.split("/")[0] for key in keys}
    assert {row["image"] for row in result.rows} == {*good.values(), picture(9)}
    assert result.reasons == {
        **dict.fromkeys(["7/cut.jpg", "7/empty.jpg", "7/phone.heic"], "unreadable"),
        **dict.fromkeys(["007/broken.jpg", "007/pipe.jpg"], "missing"),
        "top.jpg": "no_label",
    }


@pytest.mark.parametrize(
    ("folders", "depth", "labels"),
    [
        ("ann/v1 ann/v2 bob/v1 cy/v1", None, "ann bob cy"),
        ("set/all/ann set/all/bob", None, "ann bob"),
        ("asia/a asia/b asia/c africa/d africa/e", None, "asia/a asia/b asia/c africa/d africa/e"),
        ("train/a train/b train/c test/a test/e", None, "a b c e"),
        ("set/ann/Training/v1 set/ann/Testing/v2 set/bob/Training/v1", None, "ann bob"),
        ("Val_Kilmer Dev_Patel test_user", None, "Val_Kilmer Dev_Patel test_user"),
        ("ann/v1 ann/v2 ann/v3 bob/v1 bob/v2", 1, "ann bob"),
        ("ann", None, "ann"),
    ],
)
def test_the_level_that_names_people(tmp_path, picture, plant, read, folders, depth, labels):
    root = plant(tmp_path, {f"{name}/a.jpg": picture(0) for name in folders.split()})
    assert set(read(root, label_depth=depth).labels.values()) == set(labels.split())


def test_a_rerun_reads_nothing_and_a_new_source_only_itself(folder, tmp_path, read, parts_read):
    out = tmp_path / "out"
    read(folder, out=out)
    before = {path.name: path.read_bytes() for path in (out / "ingest").iterdir()}
    parts_read.clear()
    read(folder, out=out)
    assert not parts_read and before == {path.name: path.read_bytes() for path in (out / "ingest").iterdir()}

    both = read(folder, shutil.copytree(folder, tmp_path / "more" / "faces"), out=out)
    assert set(parts_read) == {"more/faces"}
    assert {row["source"] for row in both.rows} == {"faces", "more/faces"}


def test_a_changed_file_is_noticed_and_only_its_part_is_read(folder, tmp_path, picture, read, parts_read):
    read(folder, out=tmp_path / "out")
    before = fingerprint([str(folder)])
    (folder / ".DS_Store").touch()
    assert fingerprint([str(folder)]) == before
    (folder / ".DS_Store").unlink()
    (folder / "2/11.jpg").write_bytes(picture(99))
    parts_read.clear()
    assert read(folder, out=tmp_path / "out").rows[-1]["image"] == picture(99)
    assert len(parts_read) == 1 and fingerprint([str(folder)]) != before


def test_a_copy_elsewhere_gives_the_same_manifest(folder, tmp_path, read):
    runs = [read(source).run for source in (folder, shutil.copytree(folder, tmp_path / "copy" / "faces"))]
    assert len({(run.path("ingest") / "manifest.json").read_bytes() for run in runs}) == 1


def test_lost_shards_are_rebuilt_unless_the_source_has_changed(folder, read):
    run = read(folder).run
    shutil.rmtree(run.store)
    assert ingest.manifest(run).is_whole()
    shutil.rmtree(run.store)
    (folder / "0/00.jpg").unlink()
    with pytest.raises(CurationError, match="sources have changed"):
        ingest.manifest(run)


def test_outputs_inside_a_source_are_not_data(folder, picture, plant, read):
    out, store = folder / "out", folder / "cache"
    before = fingerprint([str(folder)], (out, store))
    plant(folder, {f"{name}/a.jpg": picture(0) for name in ("out", "cache", "old/ingest")} | {"old/curation.json": b""})
    assert len(read(folder, out=out, store=store).rows) == 12
    assert fingerprint([str(folder)], (out, store)) == before
    with pytest.raises(CurationError, match="both a source and the output"):
        read(folder, out=folder)


def test_a_source_and_a_store_at_a_url(faces, read, tmp_path):
    fsspec.filesystem("memory").pipe({f"/{tmp_path.name}/faces/{path}": image for path, _, image in faces})
    result = read(f"memory://{tmp_path.name}/faces", store=f"memory://{tmp_path.name}/store")
    assert result.pairs == [(label, image) for _, label, image in faces]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b""}, "holds no images"),
        ({"a/1.jpg": b"<html>", "b/1.jpg": b"<html>"}, r"2 of 2 records \(2 unreadable\).*a/1.jpg"),
        ({"1.jpg": b"", "2.jpg": b""}, "not in a person's folder"),
        ({"a.csv": b"", "b.csv": b""}, "name the file"),
    ],
)
def test_a_folder_that_cannot_be_used_stops(tmp_path, plant, read, files, message):
    with pytest.raises(CurationError, match=message):
        read(plant(tmp_path, files))


def test_sources_that_cannot_be_used_stop(folder, plant, read):
    for sources, message in [
        ([], "No source"),
        ([folder / "typo"], "does not exist"),
        ([folder / "0/00.jpg"], "no known format"),
        ([folder, folder / "1"], "overlap"),
    ]:
        with pytest.raises(CurationError, match=message):
            read(*sources)


def test_oversized_images_are_rejected(folder, plant, read):
    plant(folder, {"0/wide.pgm": b"P5 9000 9000 255 ", "0/long.jpg": b""})
    os.truncate(folder / "0/long.jpg", records.MAX_RECORD_BYTES + 1)
    assert read(folder).reasons == {"0/wide.pgm": "too_large", "0/long.jpg": "too_large"}


def test_survey_counts_without_reading(folder, faces):
    assert survey([str(folder)]) == (12, sum(len(image) for _, _, image in faces), "images", None, True)
