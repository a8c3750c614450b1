"""A run is whole and current, or says that it is not."""

import builtins
import errno
import os
import shutil
import threading

import onnx
import polars as pl
import pytest

import curation
from curation import CurationError
from curation.cli import stage
from curation.stages import evolve


def stored(site, pattern):
    return {file: file.stat().st_mtime_ns for file in (site.out / "store").glob(pattern)}


def swap_two_people(site):
    for old, new in (("Di", "spare"), ("Ed", "Di"), ("spare", "Ed")):
        for shot in range(8):
            (site.faces / new).mkdir(exist_ok=True)
            (site.faces / old / f"{old}{shot}.jpg").rename(site.faces / new / f"{new}{shot}.jpg")


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("failure", ["typo", "interrupt"])
def test_a_failed_rerun_leaves_the_old_run_whole(site, monkeypatch, failure):
    site.clean()
    before = site.export()
    swap_two_people(site)
    if failure == "interrupt":
        monkeypatch.setattr(evolve, "run", interrupt)
    with pytest.raises((CurationError, KeyboardInterrupt)):
        site.clean(overrides=site.say("same,Ada,Adda"))
    assert site.export().equals(before)


def test_a_repro_that_stopped_halfway_is_refused_by_every_reader(site, monkeypatch):
    monkeypatch.chdir(project := curation.init(site.root / "project", site.faces, model=site.model))
    for name in ("fingerprint", "ingest", "teacher", "extract", "evolve", "merge", "report"):
        stage(name)
    assert len(site.export(project)) == 98
    swap_two_people(site)
    for name in ("fingerprint", "ingest"):
        stage(name)
    for read in (
        lambda: site.export(project),
        lambda: curation.explain(project, "Ada"),
        lambda: curation.diff(project, project),
        lambda: curation.measure(project),
        lambda: curation.leakage(project, site.faces),
        lambda: curation.forget(project, "Ada"),
        lambda: curation.train(site.faces, site.root / "model", label_map=project / "outputs" / "label_map.parquet"),
        lambda: curation.Results(project).label_map,
        lambda: curation.Results(project).embeddings,
        lambda: curation.Results(project).report,
        lambda: stage("merge"),
    ):
        with pytest.raises(CurationError, match="not whole: run `dvc repro`"):
            read()


def test_a_second_run_into_one_folder_is_refused(site, monkeypatch):
    refusals, original = [], evolve.run

    def second():
        try:
            site.clean()
        except CurationError as error:
            refusals.append(str(error))

    def meanwhile(run):
        monkeypatch.undo()
        (thread := threading.Thread(target=second)).start()
        thread.join()
        original(run)

    monkeypatch.setattr(evolve, "run", meanwhile)
    assert site.clean().summary["kept"] == 98
    assert len(refusals) == 1 and "Another run is writing" in refusals[0]


@pytest.mark.parametrize("has_overrides", [True, False])
def test_people_that_leakage_removed_are_never_exported(site, has_overrides):
    site.clean(overrides=site.say() if has_overrides else None)
    for name in ("Ada", "Gus"):
        shutil.copytree(site.faces / name, site.root / "benchmark" / name)
    assert set(curation.leakage(site.out, site.root / "benchmark", remove=site.overrides)["identity"]) == {"Ada", "Gus"}
    with pytest.raises(CurationError, match="has not been applied"):
        site.export()
    site.clean()
    assert len(site.export()) == 80


def test_leakage_refuses_a_model_that_was_replaced(site):
    site.clean()
    site.write_model(site.model, seed=1)
    with pytest.raises(CurationError, match=r"model.onnx has changed"):
        curation.leakage(site.out, site.faces)


def test_replaced_external_weights_are_noticed(site):
    found = []
    for seed in (0, 1):
        site.write_model(site.model, seed)
        (site.root / "model.onnx_data").unlink(missing_ok=True)
        onnx.save(onnx.load(site.model), site.model, save_as_external_data=True, location="model.onnx_data")
        found.append(site.clean().embeddings.collect()["embedding"])
    assert not found[0].equals(found[1])


def test_dvc_is_told_of_a_link_that_moves_to_a_model_of_equal_size_and_time(site, monkeypatch):
    monkeypatch.chdir(curation.init(site.root / "project", site.faces, model=site.model))
    seen = set()
    for seed in (1, 2):
        site.write_model(target := site.root / f"{seed}.onnx", seed)
        os.utime(target, (1e9, 1e9))
        site.model.unlink()
        site.model.symlink_to(target)
        stage("fingerprint")
        seen.add((site.root / "project" / "outputs" / "fingerprint" / "teacher.json").read_text())
    assert len(seen) == 2


def test_a_file_that_could_not_be_opened_is_tried_again(site, monkeypatch):
    original, project = builtins.open, curation.init(site.root / "project", site.faces, model=site.model)
    monkeypatch.chdir(project)

    def flaky(name, *arguments, **options):
        if str(name).endswith("Di3.jpg"):
            raise OSError(errno.EIO, "Input/output error")
        return original(name, *arguments, **options)

    with monkeypatch.context() as failing:
        failing.setattr(builtins, "open", flaky)
        assert site.clean().summary["unreadable"] == 1
        stage("fingerprint")
        stage("ingest")
    assert site.clean().summary["unreadable"] == 0
    before = (fingerprint := project / "outputs" / "fingerprint" / "ingest.json").read_text()
    stage("fingerprint")
    assert fingerprint.read_text() != before


@pytest.mark.parametrize("pattern", ["ingest/*", "embeddings/*/*", "receipts/*"])
def test_empty_files_in_the_store_are_made_again(site, pattern):
    before = site.clean().embeddings.collect()
    assert stored(site, pattern)
    for file in stored(site, pattern):
        file.write_bytes(b"")
    assert site.clean().embeddings.collect().equals(before)
    assert len(site.export()) == 98


def test_a_verdict_reruns_no_search(site, monkeypatch):
    site.clean()
    monkeypatch.setattr(evolve, "run", interrupt)
    assert site.clean(overrides=site.say("drop,Di/Di0.jpg"), settings={"merge.purity": 0.6}).summary["kept"] == 97


def test_a_label_map_from_another_run_is_refused(site):
    site.clean()
    other = site.clean(site.root / "other", overrides=site.say("same,Di,Ed"))
    shutil.copy(other.run.label_map, site.out)
    with pytest.raises(CurationError, match=r"label_map.parquet has changed"):
        site.export()


def test_readers_go_by_the_settings_that_made_the_outputs(site, monkeypatch):
    monkeypatch.chdir(project := curation.init(site.root / "project", site.faces, model=site.model))
    for name in ("fingerprint", "ingest", "teacher", "extract", "evolve", "merge"):
        stage(name)
    (project / "params.yaml").write_text((project / "params.yaml").read_text().replace("purity: 0.5", "purity: 0.9"))
    stage("fingerprint")
    assert curation.Results(project).run.config.merge.purity == 0.5
    assert curation.Results(project).label_map.select(pl.len()).collect().item() == 98


@pytest.mark.parametrize("project", [False, True])
def test_a_run_that_was_moved_still_sees_its_overrides(site, monkeypatch, project):
    if project:
        monkeypatch.chdir(curation.init(site.root, site.faces, model=site.model))
        for name in ("fingerprint", "ingest", "teacher", "extract", "evolve", "merge"):
            stage(name)
        with pytest.raises(CurationError, match="would not read"):
            curation.leakage(site.root, site.faces, remove=site.root / "other.csv")
    else:
        site.clean(overrides=site.say())
    site.root = site.root.rename(site.root.with_name("moved"))
    run = site.root if project else site.out
    assert len(site.export(run)) == 98
    site.say("remove,Hal")
    with pytest.raises(CurationError, match="has not been applied"):
        site.export(run)


def test_a_failed_run_leaves_the_last_ones_data_in_memory(planted, tmp_path):
    curation.clean(planted, tmp_path / "run")
    (tmp_path / "typo.csv").write_text("verdict,a\nremove,nobody\n")
    with pytest.raises(CurationError, match="no label"):
        curation.clean(planted[:50], tmp_path / "run", overrides=tmp_path / "typo.csv")
    assert pl.read_parquet(tmp_path / "run" / "in_memory" / "input.parquet").equals(planted)
