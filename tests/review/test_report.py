import base64
import io
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

from curation import api
from curation.data import sharding
from curation.data.shards import Manifest
from curation.review import pictures, report
from curation.review.catalog import Catalog


def galleries(results):
    return {gallery.title: gallery for gallery in report.galleries(Catalog(results.run))}


def embedded(page):
    return {
        int(row): data
        for row, data in re.findall(r"\.f(\d+)\{background-image:url\(data:image/webp;base64,(.*?)\)", page)
    }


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
    assert "Merged from alias into p0" in [card.title for card in found["Merges"].cards]
    assert [card.title for card in found["Splits"].cards] == ["Split from p1 as p1~2"]
    assert "Moved from p6 to p5" in [card.title for card in found["Moves"].cards]
    assert found["Drops"].total == planted_run.summary["actions"]["drop"] > 20


def test_it_has_no_script_and_speaks_plainly_first(planted_run):
    page = planted_run.report.read_text()
    assert "<script" not in page and "<img" not in page and "&lt;img src=x" in page
    headline = re.sub("<[^>]*>", " ", page.split("<body>")[1].split("Scores of pairs")[0])
    assert "input.parquet" in headline and headline.index("Good") < headline.index("d′")
    assert not re.search(r"_|N\|K|relabel", headline)


def test_the_same_run_gives_the_same_bytes_wherever_it_lies(planted_run, clean_planted):
    assert clean_planted().report.read_bytes() == planted_run.report.read_bytes()


def test_galleries_are_cut_but_counted_whole(clean_planted):
    results = clean_planted(**{"report.cards": 3})
    found = galleries(results)
    assert max(len(gallery.cards) for gallery in found.values()) == 3
    assert found["Moves"].total == results.summary["actions"]["relabel"]


def test_a_removed_person_is_not_in_it(clean_planted):
    results = clean_planted("verdict,a,b\nremove,alias,\n")
    page = results.report.read_text()
    removed = results.label_map.filter(reason="removed").collect()["key"]
    assert len(removed) >= 14
    assert "alias" not in page and not [key for key in removed if f">{key}<" in page]


def test_each_face_gets_its_own_picture(planted_run, tmp_path):
    def colour(number):
        return 30 * (number % 8), 30 * (number // 8 % 8), 25 * (number // 64)

    images = image_shards(tmp_path, planted_run, lambda number: np.full((8, 8, 3), colour(number), np.uint8))
    found = embedded(report.render(Catalog(planted_run.run), images))
    assert len(found) > 50
    for row, data in found.items():
        assert Image.open(io.BytesIO(base64.b64decode(data))).getpixel((4, 4)) == pytest.approx(colour(row), abs=10)


def test_pictures_shrink_to_fit_and_only_those_shown_are_decoded(planted_run, tmp_path, monkeypatch):
    rng, decoded, decode = np.random.default_rng(0), set(), pictures.decode
    images = image_shards(tmp_path, planted_run, lambda _: rng.integers(256, size=(64, 64, 3), dtype=np.uint8))
    monkeypatch.setattr(pictures, "decode", lambda data: decoded.add(data) or decode(data))
    monkeypatch.setattr(report, "MAX_BYTES", 400_000)
    page = report.render(Catalog(planted_run.run), images)
    assert len(page.encode()) < 400_000
    assert 'class="blank"' not in page
    assert len(decoded) == len(embedded(page)) < images.rows


def test_real_faces_are_shown_unless_turned_off(shared, lfw, tmp_path):
    files = [file for name in ("Tony_Blair", "Colin_Powell") for file in sorted((lfw / name).iterdir())[:6]]
    images = [file.read_bytes() for file in files]
    frame = pl.DataFrame({"key": [file.name for file in files], "label": [file.parent.name for file in files]})
    frame = frame.with_columns(image=pl.Series([*images[:-1], b"broken"]))
    frame[0, "label"] = "Colin_Powell"
    results = api.clean(frame, tmp_path, model=shared / "models" / "mobilefacenet.onnx")
    assert results.report.read_text().count("data:image/webp") >= 5

    without = api.clean(
        frame, tmp_path, model=shared / "models" / "mobilefacenet.onnx", settings={"report.images": False}
    )
    assert "data:image" not in without.report.read_text()


@pytest.mark.parametrize("rows", [1, 3, 20])
def test_tiny_sets(planted, clean_planted, rows):
    assert f"of {rows} images" in clean_planted(frame=planted.head(rows)).report.read_text()


def test_with_everyone_removed(planted, clean_planted):
    results = clean_planted("verdict,a\nremove,alias\n", frame=planted.head(3))
    assert "<article" not in results.report.read_text()
