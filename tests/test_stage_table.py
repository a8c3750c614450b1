"""All that depends on the stages follows from their table, and only a revision in the code makes results stale."""

import sys
import types
from pathlib import Path

import pytest

import curation
from curation import CurationError, config
from curation.cli import stage
from curation.runs import revisions
from curation.stages import pipeline, table


def test_the_demos_pipeline_is_the_tables():
    assert (Path(__file__).parents[1] / "dvc.yaml").read_text() == pipeline.text(), "run `make dvc.yaml`"


def test_a_stage_needs_only_its_module_and_its_entry(planted, tmp_path, monkeypatch):
    module = types.SimpleNamespace(run=lambda run: run.path("note.json").write_text("{}"))
    monkeypatch.setitem(sys.modules, "curation.stages.note", module)
    added = table.Stage("note", "Take a note", ("extract",), ("report",), ("note.json",), (1,))
    monkeypatch.setitem(table.STAGES, "note", added)
    monkeypatch.setattr("curation.cli._conclude", lambda _: None)
    planted.write_parquet(source := tmp_path / "faces.parquet")
    monkeypatch.chdir(project := curation.init(tmp_path / "project", source))

    entry = config.read_yaml(project / "dvc.yaml")["stages"]["note"]
    for name in ("fingerprint", "ingest", "teacher", "extract", "note"):
        stage(name)

    assert all(Path(name).exists() for name in (*entry["deps"], *entry["outs"]))
    curation.Results(project).run.check("note.json")
    planted[1:].write_parquet(source)
    stage("ingest")
    with pytest.raises(CurationError, match="not whole"):
        curation.Results(project).run.check("note.json")


def test_the_store_is_keyed_by_revisions_and_not_by_the_codes_text(demo_faces, untrained_model, tmp_path, monkeypatch):
    def made():
        store = {"runtime.store": tmp_path / "store"}
        curation.embed(demo_faces / "faces", untrained_model, tmp_path / "embedded", settings=store)
        curation.train(demo_faces / "faces", tmp_path / "trained", steps=1, settings=store | {"retrain.image_size": 16})
        patterns = ("embeddings/*/*.parquet", "training/*/*.safetensors")
        return [len(list((tmp_path / "store").glob(pattern))) for pattern in patterns]

    assert made() == [1, 1]
    with monkeypatch.context() as edited:
        edited.setattr(curation.storage, "file_digest", _as_if_the_code_were_edited(curation.storage.file_digest))
        assert made() == [1, 1]
    monkeypatch.setattr(revisions, "TRAINING", revisions.TRAINING + 1)
    assert made() == [1, 2]
    monkeypatch.setattr(revisions, "EMBEDDING", revisions.EMBEDDING + 1)
    assert made() == [2, 2]


def _as_if_the_code_were_edited(digest):
    return lambda file, *method: "edited" if str(file).endswith(".py") else digest(file, *method)
