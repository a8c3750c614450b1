import base64
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from curation import schema
from curation.commands import export as stage
from curation.commands.export import FORMATS, export
from curation.config import validate
from curation.data.formats import recordio, webdataset
from curation.data.shards import with_lists
from curation.data.sources import recognise
from curation.errors import CurationError
from curation.runs.run import Run
from curation.stages import extract, ingest
from curation.stages.sequence import run_stages

LABELS = [8, 3, None, 3, 8, 5] * 2


def with_label_map(result, labels):
    columns = {name: [row[name] for row in result.rows] for name in ("source", "key")}
    table = pa.table({**columns, "label": pa.array(labels, pa.int64()), "identity": [f"../{n}" for n in labels]})
    schema.write_table(result.run.label_map, table.take(np.arange(len(table))[::-1]))
    schema.write_json(result.run.summary, {})
    return result.run


@pytest.fixture
def run(tmp_path, faces, read):
    """Two sources with the same keys, and with names that would escape a folder."""
    (tmp_path / "in").mkdir()
    for name, half in (("a", faces[:6]), ("b", faces[6:])):
        rows = [{"key": f"../{n}", "label": "/etc", "image": face[2], "age": n} for n, face in enumerate(half)]
        pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in" / f"{name}.parquet")
    return with_label_map(read(*sorted((tmp_path / "in").iterdir())), LABELS)


@pytest.mark.parametrize("format", FORMATS)
def test_an_export_reads_back_to_the_same_images_and_labels(run, tmp_path, faces, read, format, monkeypatch):
    monkeypatch.setattr(webdataset, "SAMPLES_PER_SHARD", 4)
    out = tmp_path / "out"
    assert export(run, format, out) == (10, 3)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    back = {row["key"]: row for row in read(out).rows}
    table = schema.read_table(next(out.glob("*.parquet"))).to_pylist()
    assert len(back) == len(table) == 10
    for row in table:
        origin = 6 * (row["source"] == "b.parquet") + row["age"]
        assert (row["source_key"], row["original_label"]) == (f"../{row['age']}", "/etc")
        assert (row["label"], row["identity"]) == ([3, 5, 8].index(LABELS[origin]), f"../{LABELS[origin]}")
        assert (back[row["key"]]["label"], back[row["key"]]["image"]) == (str(row["label"]), faces[origin][2])


def test_nothing_is_overwritten(run, tmp_path, faces, plant, read):
    for format, out in (("parquet", tmp_path / "in/a.parquet"), ("rec", tmp_path / "in"), ("folder", run.out)):
        with pytest.raises(CurationError, match="exists already"):
            export(run, format, out)
    folder = plant(tmp_path / "faces", {path: image for path, _, image in faces})
    (tmp_path / "link").symlink_to(folder)
    with pytest.raises(CurationError, match="inside the source"):
        export(with_label_map(read(folder), LABELS), "folder", tmp_path / "link" / "clean")


def test_a_failed_export_leaves_nothing(run, tmp_path, monkeypatch):
    def full_disk(folder, labels, images):
        (folder / "train.rec").write_bytes(next(images))
        raise OSError("No space left on device")

    monkeypatch.setitem(stage.IMAGE_WRITERS, "rec", full_disk)
    with pytest.raises(CurationError, match="No space left"):
        export(run, "rec", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_embeddings_go_to_parquet_only(tmp_path, read):
    pq.write_table(pa.table({"label": ["a", "b"], "embedding": [[3.0, 4.0], [0.0, 2.0]]}), tmp_path / "a.parquet")
    run = with_label_map(read(tmp_path / "a.parquet"), [None, 0])
    with pytest.raises(CurationError, match="only parquet"):
        export(run, "rec", tmp_path / "out")
    export(run, "parquet", tmp_path / "clean.parquet")
    [row] = read(tmp_path / "clean.parquet").rows
    assert (row["label"], row["embedding"], row["norm"]) == ("0", [0, 1], 2)


def test_the_same_faces_give_the_same_label_map_in_every_format(shared, lfw, tmp_path, plant):
    people = [folder for folder in sorted(lfw.iterdir()) if len(list(folder.iterdir())) >= 8][:8]
    images = [path.read_bytes() for folder in people for path in sorted(folder.iterdir())[:8]]
    labels = np.repeat(np.arange(8), 8)
    images[3], images[41] = images[41], images[3]
    paths = [f"{label}/{row:02}.jpg" for row, label in enumerate(labels)]
    rows = list(zip(range(64), paths, labels, map(base64.b64encode, images), strict=True))
    texts = {
        "a.csv": "path,label\n" + "".join(f"faces/{path},{label}\n" for _, path, label, _ in rows),
        "im2rec.lst": "".join(f"{row}\t{label:f}\tfaces/{path}\n" for row, path, label, _ in rows),
        "insightface.lst": "".join(f"1\tfaces/{path}\t{label}\n" for _, path, label, _ in rows),
        "cvlface.tsv": "".join(f"{row}\tfaces/{path}\t{label}\n" for row, path, label, _ in rows),
        "msceleb.tsv": "".join(f"{label}\t{row}\tu\tu\tf\t{code.decode()}\n" for row, _, label, code in rows),
        "x.txt": "".join(f"{label}\n" for label in labels),
    }
    plant(tmp_path, {name: text.encode() for name, text in texts.items()})
    plant(tmp_path / "faces", dict(zip(paths, images, strict=True)))
    for kind in ("zip", "gztar"):
        shutil.make_archive(tmp_path / "a", kind, tmp_path, "faces")
    recordio.write(tmp_path, labels, images)
    webdataset.write(tmp_path, labels, images)
    pq.write_table(
        pa.table({"image": [{"bytes": i, "path": None} for i in images], "label": labels}), tmp_path / "a.pq"
    )

    def clean(name, model=True):
        teacher = {"model": str(shared / "models" / "mobilefacenet.onnx")} if model else {}
        run = Run(validate({"sources": [str(tmp_path / name)], "teacher": teacher}), tmp_path / "runs" / name)
        run_stages(run, "ingest", "teacher", "extract", "evolve", "merge")
        [(source, found)] = recognise(run.config.sources)
        for part in found.parts(source, run.config.ingest):  # as Ray would send it
            assert list(pickle.loads(pickle.dumps(part)).read()) == list(part.read())
        by_key = {row["key"]: row for row in schema.read_table(run.label_map).to_pylist()}
        table = ingest.manifest(run).read(["key", "image"] if model else ["key"])
        order = [table["image"].to_pylist().index(image) for image in images] if model else range(64)
        keys = table["key"].take(list(order)).to_pylist()
        return run, [tuple(by_key[key][column] for column in ("label", "identity", "action")) for key in keys]

    first, expected = clean("faces")
    assert expected[41][1:] == ("0", "relabel") and len({label for label, _, _ in expected} - {None}) == 8
    for name in [*list(texts)[:-1], "a.zip", "a.tar.gz", "train.rec", "shard-000000.tar", "a.pq"]:
        assert clean(name)[1] == expected, name
    table = with_lists(extract.embeddings(first).read(["embedding", "norm"])).to_pydict()
    np.save(tmp_path / "x.npy", np.multiply(table["embedding"], np.array(table["norm"])[:, None]))
    assert clean("x.npy", model=False)[1] == expected
