"""What release 0.1.0 (commit 60c7607) stored opens whole.

The archive has the faces of `demo make --people 5 --seed 3`, a tiny teacher trained on them, an overrides file, the
output of `clean` with those, and that of a `train` of 4 steps on its label map.
"""

import json
import tarfile
from pathlib import Path

import polars as pl
import pytest

import curation
from curation import CurationError
from curation.commands.review import open_session
from curation.models import loading
from curation.review import server
from curation.training.checkpoint import Checkpoint
from curation.training.trained import TrainedHead


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("stored-by-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    settings = tmp_path / "run" / "curation.json"
    written_in = str(Path(json.loads(settings.read_text())["sources"][0]).parent)
    settings.write_text(settings.read_text().replace(written_in, str(tmp_path)))
    monkeypatch.chdir(tmp_path)


def test_the_run_is_read_and_exported(stored):
    run = curation.Results("run")
    assert run.label_map.collect().equals(pl.read_parquet("run/label_map.parquet"))
    assert [len(table.collect()) for table in (run.label_map, run.embeddings, run.rejects)] == [90, 89, 1]
    assert len(run.identities.collect()) == 4 and len(run.events.collect()) and run.review.collect().width == 11
    assert run.summary["kept"] == 68 and run.report.is_file()
    assert "Dropped" in curation.explain("run", "name001/00003.jpg")
    assert curation.export("run", "parquet", "clean.parquet") == (68, 3)
    assert all(
        image["bytes"] == Path("faces", key).read_bytes()
        for key, image in pl.read_parquet("clean.parquet")["source_key", "image"].rows()
    )


@pytest.mark.parametrize("lines", ["remove;name000", "remove;name000\nremove;name003"])
def test_a_removal_that_it_has_not_applied_stops_an_export(stored, lines):
    (file := Path("overrides.csv")).write_text(file.read_text().replace("remove;name003", lines))
    with pytest.raises(CurationError, match="has not been applied"):
        curation.export("run", "rec", "exported")


def test_the_checkpoint_opens_and_its_model_is_trained_on(stored):
    state = Checkpoint.load("trained/checkpoint.safetensors")
    assert (state.position.step, len(state.centers.vectors), len(state.images.labels)) == (4, 3, 89)
    assert TrainedHead.load(Path("trained")).centers.shape == (3, loading.load("trained/model.onnx").dimension)
    settings = {"retrain.start_from": "teacher.onnx"}
    curation.train("faces", "trained", label_map="run/label_map.parquet", steps=2, settings=settings)
    assert json.loads(Path("trained/training.json").read_text())["images"] == 68


def test_cleaning_into_it_again_keeps_the_verdicts(stored):
    rows = curation.clean("faces", "run", model="teacher.onnx", overrides="overrides.csv").label_map.collect()
    assert rows.filter(key="name001/00003.jpg")["action", "reason"].row(0) == ("drop", "override")
    assert rows.filter(original_label="name003")["reason"].unique().to_list() == ["removed"]
    assert curation.Results("run").summary["overrides"] == 3


def test_it_is_reviewed_and_someone_is_forgotten(stored):
    app = server.make_app(session := open_session(Path("run")), "secret").test_client()
    for page in ("", "people", "person?name=name001", "questions", "audit"):
        assert app.get(f"/secret/{page}").status_code == 200, page
    assert len(session.book.standing) == 3
    assert len(curation.forget("run", "name003").images) >= 20
