import base64
import csv
import io
import json
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

from curation import api
from curation.data import sharding
from curation.data.shards import Manifest
from curation.review.diff import diff
from curation.review.report import document, pictures


def embedded(page, name):
    return json.loads(re.search(f'<script type="application/json" id="{name}">(.*?)</script>', page)[1])


def galleries(results):
    return {gallery["name"]: gallery for gallery in embedded(results.report.read_text(), "data")["galleries"]}


def as_csv(choices):
    writer = csv.writer(text := io.StringIO())
    writer.writerows([("verdict", "a", "b"), *((verdict, a[1], b and b[1]) for _, verdict, a, b in choices)])
    return text.getvalue()


def image_shards(folder, results, paint):
    """Pictures for a run that has none: `paint` takes the number in an image's key."""
    rows = results.label_map.select("source", "key").collect().to_arrow()
    encoded = []
    for key in rows["key"].to_pylist():
        Image.fromarray(paint(int(key.split("/")[1]))).save(file := io.BytesIO(), "BMP")
        encoded.append(file.getvalue())
    table = rows.append_column("image", pa.array(encoded))
    return Manifest(str(folder), "images", tuple(sharding.put(str(folder), table.slice(n, 300)) for n in (0, 300)))


def test_each_planted_fault_is_in_its_gallery(planted_run):
    found = galleries(planted_run)
    assert "alias and p0: one person" in [card["title"] for card in found["merges"]["cards"]]
    assert [card["title"] for card in found["splits"]["cards"]] == ["Two groups in p1: two people"]
    assert "Moved from p6 to p5" in [card["title"] for card in found["relabels"]["cards"]]
    assert found["drops"]["total"] == planted_run.summary["actions"]["drop"] > 20
    assert found["duplicates"]["total"] == 1
    assert found["labels"]["cards"][0]["title"] == "p1"


def test_accepting_everything_changes_nothing(planted_run, clean_planted):
    accepted = [card["choices"][0] for g in galleries(planted_run).values() for card in g["cards"] if card["choices"]]
    again = clean_planted(as_csv(accepted))
    assert diff(planted_run, again).changes.is_empty()
    assert galleries(again)["drops"]["total"] == 0
    assert galleries(again)["overrides"]["total"] > 40


@pytest.mark.parametrize("gallery", ["merges", "splits", "relabels", "drops"])
def test_rejecting_a_gallery_undoes_it(planted_run, clean_planted, gallery):
    again = clean_planted(as_csv(card["choices"][1] for card in galleries(planted_run)[gallery]["cards"]))
    before, after = (run.label_map.filter(action=gallery[:-1]).collect()["key"] for run in (planted_run, again))
    assert len(before) > 0
    assert not set(before) & set(after)


def test_the_same_run_gives_the_same_bytes_wherever_it_lies(planted_run, clean_planted):
    assert clean_planted().report.read_bytes() == planted_run.report.read_bytes()


def test_galleries_are_cut_but_counted_whole(clean_planted):
    results = clean_planted(**{"report.cards": 3})
    found = galleries(results)
    assert max(len(gallery["cards"]) for gallery in found.values()) == 3
    assert found["relabels"]["total"] == results.summary["actions"]["relabel"]


def test_a_removed_person_is_named_only_in_the_carried_overrides(clean_planted):
    results = clean_planted("verdict,a,b\nremove,alias,\n")
    page = results.report.read_text()
    removed = results.label_map.filter(reason="removed").collect()["key"]
    assert len(removed) >= 14
    assert not {key for _, key in embedded(page, "data")["faces"]} & set(removed)
    assert page.count("alias") == 1
    assert embedded(page, "data")["earlier"] == [["remove", "alias", "", "", ""]]


def test_each_face_gets_its_own_picture(planted_run, tmp_path):
    def colour(number):
        return 30 * (number % 8), 30 * (number // 8 % 8), 25 * (number // 64)

    images = image_shards(tmp_path, planted_run, lambda number: np.full((8, 8, 3), colour(number), np.uint8))
    page = document.render(planted_run, images, [])
    for (_, key), url in zip(embedded(page, "data")["faces"], embedded(page, "pictures"), strict=True):
        shown = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))).getpixel((4, 4))
        assert shown == pytest.approx(colour(int(key.split("/")[1])), abs=10)


def test_pictures_shrink_to_fit_and_only_those_shown_are_decoded(planted_run, tmp_path, monkeypatch):
    rng, decoded, decode = np.random.default_rng(0), [], pictures.decode
    images = image_shards(tmp_path, planted_run, lambda _: rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
    monkeypatch.setattr(pictures, "decode", lambda data: decoded.append(1) or decode(data))
    monkeypatch.setattr(document, "MAX_BYTES", 400_000)
    page = document.render(planted_run, images, [])
    assert len(page.encode()) < 400_000
    assert all(embedded(page, "pictures"))
    assert len(decoded) == len(embedded(page, "pictures")) < images.rows


def test_real_faces_are_shown_unless_turned_off(shared, lfw, tmp_path):
    files = [file for name in ("Tony_Blair", "Colin_Powell") for file in sorted((lfw / name).iterdir())[:6]]
    images = [file.read_bytes() for file in files]
    frame = pl.DataFrame({"key": [file.name for file in files], "label": [file.parent.name for file in files]})
    frame = frame.with_columns(image=pl.Series([*images[:-1], b"broken"]))
    results = api.clean(frame, tmp_path, model=shared / "models" / "mobilefacenet.onnx")
    assert results.report.read_text().count("data:image/webp") == 11

    without = api.clean(
        frame, tmp_path, model=shared / "models" / "mobilefacenet.onnx", settings={"report.images": False}
    )
    assert "data:image" not in without.report.read_text()


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_tiny_sets(planted, clean_planted, rows):
    assert galleries(clean_planted(frame=planted.head(rows)))["labels"]["cards"]


def test_with_everyone_removed(planted, clean_planted):
    results = clean_planted("verdict,a\nremove,alias\n", frame=planted.head(3))
    assert embedded(results.report.read_text(), "data")["faces"] == []
