import html
import re
import unicodedata

import polars as pl
import pytest

import curation
from curation.cli import stage
from curation.commands.review import open_session
from curation.review import server


def client(session):
    return server.make_app(session, "secret").test_client()


def search(app, text):
    return html.unescape(app.get("/secret/people", query_string={"text": text, "keys": 1}).text)


def test_only_this_machines_pages_with_the_token_get_in(session):
    app, answer = client(session), {"version": session.version, "action": "drop", "row": 400}
    assert app.get("/secret/", headers={"Host": "localhost:9000"}).status_code == 200
    assert [app.get(path).status_code for path in ("/", "/guess/", "/sécret/people")] == [403] * 3
    assert app.get("/secret/", headers={"Host": "faces.example"}).status_code == 403
    for origin in ("http://faces.example", "http://localhost:1", "null"):
        assert app.post("/secret/photos", data=answer, headers={"Origin": origin}).status_code == 403
    assert not session.file.exists()
    assert app.get("/secret/file/app.html").status_code == 404
    with server.listening(session, 0) as (listener, url):
        assert listener.socket.getsockname()[0] == "127.0.0.1" and len(url.split("/")[3]) >= 32
        with pytest.raises(curation.CurationError, match="another --port"), server.listening(session, listener.port):
            pass


def test_every_person_label_and_key_is_found_however_accents_are_stored(planted, clean_planted):
    stored = unicodedata.normalize("NFD", "Renée_Ångstrøm")
    frame = planted.with_columns(
        pl.col("label").replace("p20", stored), pl.col("key").replace("7/100", f"{stored}.jpg")
    )
    app = client(session := open_session(clean_planted(frame=frame).run.out))
    for name in session.catalog.identity:
        assert f"{name}" in search(app, name).split("<main>")[1].split("</h1>")[1]
        assert app.get("/secret/person", query_string={"name": name}).status_code == 200
    for typed in ("renee angstrom", "RENÉE", "Ångstrøm"):
        assert f"{stored}: " in search(app, typed) and f"{stored}.jpg" in search(app, typed)
    assert "name=alias" in search(app, "alias")
    assert "No person, label or key" in search(app, "nobody")


def test_removed_people_appear_nowhere(clean_planted):
    app = client(session := open_session(clean_planted("verdict,a\nremove,alias\n").run.out))
    paths = ["", "people", "people?text=al", "people?text=/1&keys=1", "questions", "audit", "report"]
    paths += [f"person?name={name}" for name in ("p1", "p30")]
    for path in paths:
        assert not re.search(r'alias|[">]0/\d', app.get(f"/secret/{path}").text), path
    assert app.get("/secret/label?source=input.parquet&name=alias").status_code == 409
    assert app.post("/secret/photos", data={"version": session.version, "action": "back", "row": 0}).status_code == 409


def test_the_last_answer_does_not_name_someone_who_has_been_removed_since(session):
    (app := client(session)).post(
        "/secret/photos", data={"version": session.version, "action": "keep", "row": 400, "person": "p28"}
    )
    assert "p28" in app.get("/secret/").text
    session.file.write_text("verdict,a\nremove,p28\n")
    assert "p28" not in app.post("/secret/apply", data={"version": session.version}, follow_redirects=True).text


def test_a_faulty_edit_by_hand_is_shown_and_not_written_over(session):
    session.file.write_text(text := "verdict,a,b\nsame,p1,nobody\n")
    done = client(session).post("/secret/photos", data={"version": session.version, "action": "drop", "row": 400})
    assert done.status_code == 409 and "line 2: there is no label" in done.text
    assert session.file.read_text() == text


def test_after_apply_in_a_project_the_pipeline_agrees(planted, tmp_path, monkeypatch):
    planted.write_parquet(tmp_path / "faces.parquet")
    monkeypatch.chdir(project := curation.init(tmp_path / "project", tmp_path / "faces.parquet"))
    for name in ("fingerprint", "ingest", "teacher", "extract", "evolve", "merge", "report"):
        stage(name)
    app = client(session := open_session(project))
    app.post("/secret/photos", data={"version": session.version, "action": "drop", "row": 400})
    assert "1 photo changed" in app.post("/secret/apply", data={"version": session.version}, follow_redirects=True).text
    applied = {file: file.read_bytes() for file in (project / "outputs").glob("*.*")}
    for name in ("summary.json", "label_map.parquet", "report.html"):  # as DVC does
        (project / "outputs" / name).unlink()
    for name in ("fingerprint", "merge", "report"):
        stage(name)
    assert {file: file.read_bytes() for file in applied} == applied
    assert "drop,28/400" in (project / "overrides.csv").read_text()


def test_each_photo_is_its_own_picture(shared, lfw, tmp_path):
    import io

    import numpy as np
    from PIL import Image

    files = [file for name in ("Tony_Blair", "Colin_Powell") for file in sorted((lfw / name).iterdir())[:6]]
    frame = pl.DataFrame(
        {"label": [file.parent.name for file in files], "image": [file.read_bytes() for file in files]}
    )
    curation.clean(frame, tmp_path, model=shared / "models" / "mobilefacenet.onnx", settings={"ingest.shard_rows": 5})
    app = client(session := open_session(tmp_path))
    for row, file in enumerate(files):
        shown = Image.open(io.BytesIO(app.get(f"/secret/photo/{session.version}/{row}").data))
        assert np.abs(np.array(shown, float) - np.array(Image.open(file))).mean() < 6
    assert app.get(f"/secret/photo/{session.version}/12").status_code == 404
