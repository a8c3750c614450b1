"""People who were removed or forgotten stay out."""

import json
import shutil

import polars as pl
import pytest

import curation
from curation import CurationError
from curation.cli import stage

CLEANING = ("fingerprint", "ingest", "teacher", "extract", "evolve", "merge", "report")


def traces(site, folder, name="Ada"):
    """The files under a folder that hold Ada's name or one of her photos."""
    marks = [name.encode(), *(site.photo(0, shot) for shot in range(10))]

    def holds(file):
        if file.suffix != ".parquet":
            return any(mark in file.read_bytes() for mark in marks[file.suffix in (".npz", ".html") :])
        cells = (cell for row in pl.read_parquet(file).iter_rows() for cell in row)
        return any(cell in marks or (isinstance(cell, str) and name in cell) for cell in cells)

    return [file.name for file in folder.rglob("*") if file.is_file() and holds(file)]


def test_the_baseline_is_not_trained_on_removed_people(site, monkeypatch):
    settings = {"evaluate.baseline": True, "retrain.steps": 1, "retrain.start_from": site.model}
    monkeypatch.chdir(project := curation.init(site.root / "project", site.faces, model=site.model, settings=settings))
    (project / "overrides.csv").write_text("verdict,a,b\nremove,Ada,\n")
    for name in (*CLEANING[:-1], "retrain"):
        stage(name)
    trained = json.loads((project / "outputs" / "retrain" / "original_labels" / "training.json").read_text())
    assert (trained["images"], trained["labels"]) == (88, 11)


def test_a_rerun_that_names_no_overrides_keeps_people_removed(site):
    site.clean(overrides=site.say("remove,Ada"))
    assert site.clean().summary["kept"] == 88
    site.overrides.unlink()
    with pytest.raises(CurationError, match=r"removed people through .* which is gone"):
        site.clean()
    assert site.clean(settings={"merge.overrides": None}).summary["kept"] == 98


def test_removal_also_takes_their_photos_that_were_dropped(site):
    results = site.clean(overrides=site.say("drop,Bo/Ada8.jpg", "remove,Ada"))
    assert results.summary["reasons"]["removed"] == 10


def test_forget_lists_their_files_and_no_rerun_restores_them(site):
    (site.faces / "Ada" / "broken.jpg").write_bytes(b"no image")
    site.clean(settings={"ingest.shard_rows": 7})  # leaves older shards in the store
    site.clean(overrides=site.say("keep,Ada/Ada1.jpg", "different,Ada,Bo", "drop,Di/Di0.jpg"))
    assert traces(site, site.out)

    shown = []
    erasure = curation.forget(site.out, "Ada", show=shown.append)

    files = {*site.faces.glob("*/Ada*"), site.faces / "Ada" / "broken.jpg"}
    assert set(erasure.images["file"]) == set(map(str, files))
    assert all(file.exists() and str(file) in shown[0] for file in files)
    assert "overrides.csv, line 2, 3" in " ".join(erasure.still_held)
    assert traces(site, site.out) == []
    assert "Ada/" not in (site.out / "report.html").read_text()
    assert len(site.export()) == 87

    # Neither a lost store, nor her photos under new names, nor new photos under hers.
    shutil.rmtree(site.out / "store")
    (site.faces / "Bo" / "Ada8.jpg").rename(site.faces / "Ed" / "other.jpg")
    (site.faces / "Ada" / "new.jpg").write_bytes(site.photo(0, 20))
    summary = site.clean().summary
    assert (summary["images"], summary["kept"], summary["reasons"]["forgotten"]) == (100, 88, 12)
    assert traces(site, site.out) == []


def test_someone_who_was_removed_can_be_forgotten_and_their_folder_deleted(site):
    site.clean(overrides=site.say("remove,Ada", "remove,Gus"))
    assert len(curation.forget(site.out, "Ada").images) == 10
    shutil.rmtree(site.faces / "Ada")
    assert site.clean(overrides=site.overrides).summary["kept"] == 80
    assert traces(site, site.out) == []


def test_a_teammates_store_is_purged_by_the_projects_list(site, monkeypatch):
    monkeypatch.chdir(project := curation.init(site.root / "project", site.faces, model=site.model))
    for name in CLEANING:
        stage(name)
    clone = shutil.copytree(project, site.root / "clone")
    assert "dvc gc" in " ".join(curation.forget(project, "Ada").still_held)
    shutil.copy(project / "forgotten.txt", clone)
    monkeypatch.chdir(clone)
    for name in CLEANING:
        stage(name)
    assert traces(site, project / "outputs") == traces(site, clone / "outputs") == []


def test_forget_reaches_data_that_was_given_in_memory(planted, tmp_path):
    vectors, labels = planted["embedding"].to_numpy(), planted["label"].to_numpy()
    before = curation.clean(vectors, tmp_path, labels=labels).label_map.collect()
    gone = curation.forget(tmp_path, "p33").images["key"].cast(int)
    assert set(gone) >= set(range(33 * 14, 34 * 14))
    for _ in range(2):
        kept = pl.read_parquet(tmp_path / "in_memory" / "input.parquet")
        assert set(kept["embedding"].is_null().arg_true()) == set(gone)
        results = curation.clean(vectors, tmp_path, labels=labels)
    assert set(results.embeddings.collect()["key"]) == set(before["key"]) - set(gone.cast(str))


def test_forgetting_nobody_changes_nothing(site):
    site.clean()
    with pytest.raises(CurationError, match="no label 'Adda'"):
        curation.forget(site.out, ["Ada", "Adda"])
    assert len(site.export()) == 98


def test_numbers_that_pass_to_someone_else_do_not_take_them_out(site):
    for number, folder in enumerate(sorted(site.faces.iterdir())):
        for shot, file in enumerate(sorted(folder.rename(site.faces / str(number)).iterdir())):
            file.rename(file.with_name(f"{shot}.jpg"))
    curation.embed(site.faces, site.model, site.out)
    site.clean(overrides=site.say("remove,3", "different,3,4"))
    assert "line 2, 3" in str(curation.forget(site.out, "3"))
    assert not (site.out / "embeddings.parquet").exists()
    shutil.rmtree(site.faces / "3")
    (site.faces / "11").rename(site.faces / "3")
    assert site.clean().summary["kept"] == 90


def test_the_store_is_purged_though_the_sources_have_gone(site):
    site.clean()
    shutil.rmtree(site.faces)
    with pytest.raises(CurationError, match=r"(?s)out of the store.*could not be made again"):
        curation.forget(site.out, "Ada")
    assert traces(site, site.out) == []


def test_forget_deletes_nothing_of_the_users_from_the_store(site):
    site.clean()
    (mine := site.out / "store" / "ingest" / "mine.parquet").write_text("notes")
    curation.forget(site.out, "Ada")
    assert mine.exists()
