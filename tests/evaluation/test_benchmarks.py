import json
import os
import pickle
import shutil
import struct
from itertools import pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from curation.data.alignment import TEMPLATE
from curation.errors import CurationError
from curation.evaluation import benchmarks, crops, ijb, packs, pairs
from curation.evaluation.settings import EvaluateSettings
from curation.evaluation.verification import score_pairs, unit
from curation.models import loading
from curation.models.embedder import Embedder
from curation.models.settings import ExtractSettings

PAIRS = "2\t1\nAda_L\t1\t2\nAda_L\t1\tBo\t3\nBo\t1\t3\nBo\t1\tAda_L\t2\n"


@pytest.fixture(scope="module")
def embed(shared):
    return Embedder(loading.load(shared / "models" / "mobilefacenet.onnx"), ExtractSettings(), "cpu")


@pytest.fixture(scope="module")
def people(lfw):
    """Four crops each of eight people."""
    return [sorted(path.parent.iterdir())[:4] for path in sorted(lfw.glob("*/*_0004.jpg"))[:8]]


def evaluate(embed, path, images=None):
    scores = benchmarks.evaluate(embed, EvaluateSettings(str(path), images and str(images)))
    json.dumps([scores.metrics, scores.roc], allow_nan=False)
    return scores.metrics


def test_lfw_scores_as_its_reference_embeddings_should(shared, lfw, monkeypatch):
    table = pq.read_table(shared / "faces" / "lfw.parquet")
    stored = dict(zip(table["key"].to_pylist(), table["embedding"].to_numpy(), strict=True))
    asked = []

    def look_up(_, files, __):
        asked.extend(files)
        return np.array([stored[file.relative_to(lfw).as_posix()] for file in files])

    monkeypatch.setattr(pairs, "embed_all", look_up)
    metrics = evaluate(None, shared / "faces" / "lfw_pairs.txt", lfw)
    assert metrics["accuracy"] == pytest.approx(0.9878, abs=0.0005)
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"], metrics["bootstrap_by"]) == (3000, 3000, "person")
    assert len(asked) == len(set(asked)) == 7701


def test_the_same_pairs_score_the_same_in_each_format(embed, people, lfw, tmp_path):
    listed = [pair for one, other in pairwise(people) for pair in (one[:2], [one[0], other[1]])]
    same = [first.parent == second.parent for first, second in listed]
    (tmp_path / "lfw.txt").write_text(
        "".join(f"{a.parent.name} 1 {'' if a.parent == b.parent else b.parent.name} 2\n" for a, b in listed)
    )
    (tmp_path / "list.txt").write_text(
        "".join(f"{a.relative_to(lfw)} {b.relative_to(lfw)} {int(a.parent == b.parent)}\n" for a, b in listed)
    )
    (tmp_path / "pack.BIN").write_bytes(pickle.dumps(([path.read_bytes() for pair in listed for path in pair], same)))
    results = [evaluate(embed, tmp_path / name, lfw) for name in ("lfw.txt", "list.txt", "pack.BIN")]
    assert len({result["accuracy"] for result in results}) == 1
    assert results[0]["accuracy"] > 0.8
    assert [result["bootstrap_by"] for result in results] == ["person", "pair", "pair"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PAIRS.replace("\n", "\r\n\r\n"),
        PAIRS.replace("\t", "  "),
        "LFW pairs, saved 2024\n" + PAIRS.replace("\t", ";").replace("\n", ";;\n"),
        PAIRS.replace("2\t1\n", "name,imagenum1,imagenum2,\n", 1).replace("\t", ",").replace("Bo", '"Bo"'),
    ],
)
def test_a_pairs_file_reads_the_same_however_it_was_saved(text, tmp_path):
    (tmp_path / "clean.txt").write_text(PAIRS)
    (tmp_path / "saved.txt").write_bytes(text.encode())
    listed, folds = pairs.read_pairs(tmp_path / "clean.txt")
    assert (listed[1], folds) == (pairs.Pair(("Ada_L/Ada_L_0001", "Bo/Bo_0003"), ("Ada_L", "Bo"), False), 2)
    assert pairs.read_pairs(tmp_path / "saved.txt")[0] == listed


@pytest.mark.parametrize(
    "text",
    [
        "1 a.jpg b.jpg\n0 a.jpg c.jpg\n",
        "first,second,same\na.jpg,b.jpg,1.0\na.jpg,c.jpg,0.0\n",
        "fold,first,second,same\n0,a.jpg,b.jpg,1.0e+00\n1,a.jpg,c.jpg,0\n",
        "a.jpg 7\nb.jpg 7\na.jpg 0\nc.jpg 0\n",
        "is_same;path;index\nFalse;c.jpg;3\nTrue;a.jpg;0\nFalse;a.jpg;2\nTrue;b.jpg;1\n",
    ],
)
def test_each_form_of_a_list_of_paths(text, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    expected = [pairs.Pair(("a.jpg", "b.jpg"), None, True), pairs.Pair(("a.jpg", "c.jpg"), None, False)]
    assert pairs.read_pairs(tmp_path / "pairs.txt") == (expected, 10)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.jpg 1\na.jpg 0\nc.jpg 0\n", "line 1: its image has no partner"),
        (PAIRS + "Bo\t1\t3\n", "5 pairs, but its header announces 4"),
        (PAIRS.replace("Bo\t1\t3", "Bo\tone\t3"), "line 4"),
        ("Bo x 2\nBo 1 2\n", "line 1"),
        ("Bo 1 x\nBo 1 2\n", "line 1"),
        ("a.jpg b.jpg yse\na.jpg c.jpg 0\n", "line 1"),
        ("a.jpg,b.jpg\na.jpg,c.jpg,0\n", "line 1"),
        ("B\to,1,2\nBo,1,2\n", "line 1"),
        ("", "no pairs"),
        (PAIRS, "lacks 4 of the 4 images"),
    ],
)
def test_a_bad_pairs_file_is_refused_before_any_embedding(text, message, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(CurationError, match=message):
        evaluate(None, tmp_path / "pairs.txt", tmp_path)


def test_an_unreadable_image_is_named(tmp_path):
    (tmp_path / "a.jpg").write_text("text")
    (tmp_path / "pairs.txt").write_text("a.jpg a.jpg 1\n")
    with pytest.raises(CurationError, match=r"a\.jpg: not an image"):
        evaluate(None, tmp_path / "pairs.txt", tmp_path)
    for path, message in [("pairs.txt", "--images"), ("absent", "no benchmark"), (".", "not a benchmark")]:
        with pytest.raises(CurationError, match=message):
            evaluate(None, tmp_path / path)


@pytest.mark.parametrize("protocol", [0, 2, 4, 5])
@pytest.mark.parametrize("as_image", [bytes, lambda data: np.frombuffer(data, np.uint8).reshape(-1, 1).copy()])
@pytest.mark.parametrize(
    "flags", [[True, False], np.array([True, False]), [np.True_, np.False_], np.array([1, 0], ">i4")]
)
def test_packs_of_every_making_are_read(protocol, as_image, flags, tmp_path):
    images = [b"\xff\xd8a", b"b", b"c", b"\x80"]
    (tmp_path / "pack.bin").write_bytes(pickle.dumps((list(map(as_image, images)), flags), protocol))
    read, same = packs.read_pack(tmp_path / "pack.bin")
    assert (read, same.tolist()) == (images, [True, False])


def test_a_python_2_pack_is_read(tmp_path):
    text = pickle.BINSTRING + struct.pack("<i", 2) + b"\xff\xd8"
    (tmp_path / "pack.bin").write_bytes(b"\x80\x02](" + text * 2 + b"e]\x88a\x86.")
    assert packs.read_pack(tmp_path / "pack.bin")[0] == [b"\xff\xd8"] * 2


def test_a_real_pack_of_genuine_pairs_only(embed, shared, caplog):
    metrics = evaluate(embed, shared / "formats" / "small_lfw.bin")
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"]) == (10, 0)
    assert "all of one kind" in caplog.text


def test_a_pack_that_asks_for_other_objects_is_refused_unrun(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"),)

    for content, message in [
        (([MakesAFolder()], [True]), r"os\.makedirs"),
        ((np.array([b"a", None]), [True]), "arrays of object"),
        (([b"a"], [True]), "1 images and 1 flags"),
        (([10**12, 1], [True]), "as a verification pack"),
        (([b"a", b"a"], [True]), "image 0 of"),
    ]:
        (tmp_path / "pack.bin").write_bytes(pickle.dumps(content))
        with pytest.raises(CurationError, match=message):
            evaluate(None, tmp_path / "pack.bin")
    assert not (tmp_path / "ran").exists()


def test_ijb_aligns_and_pools_real_faces_in_its_layout(embed, people, tmp_path, monkeypatch):
    """Each person has a template of one still, and another of a still and two frames of one video."""
    for name in ("meta", "loose_crop"):
        (tmp_path / name).mkdir()
    files = [path for person in people for path in person]
    detector = np.random.default_rng(0).uniform(0.1, 1, len(files)).round(3)
    faces, landmarks = [], []
    for row, path in enumerate(files):
        loose = Image.new("RGB", (150, 170))
        loose.paste(Image.open(path), (row, 40))
        loose.save(tmp_path / "loose_crop" / f"{row}.png")
        faces.append(f"{row}.png {100 - row // 4 * 2 - (row % 4 > 0)} {min(row % 4, 2)}\n")
        landmarks.append(f"{row}.png {' '.join(map(str, np.add(TEMPLATE, (row, 40)).ravel()))} {detector[row]}\n")
    listed = [f"{100 - 2 * a} {99 - 2 * b} {int(a == b)}\n" for a in range(8) for b in range(8)]
    for kind, lines in [("face_tid_mid", faces), ("name_5pts_score", landmarks), ("template_pair_label", listed)]:
        (tmp_path / "meta" / f"ijbc_{kind}.txt").write_text("".join(lines))
    pooled = []
    monkeypatch.setattr(crops, "BLOCK_IMAGES", 7)
    monkeypatch.setattr(
        ijb, "score_pairs", lambda sums, *rest, **named: pooled.append(sums) or score_pairs(sums, *rest, **named)
    )

    metrics = evaluate(embed, tmp_path)
    assert (metrics["genuine_pairs"], metrics["impostor_pairs"], metrics["tar_at_far_1e-1"]) == (8, 56, 1)
    weighted = (embed([path.read_bytes() for path in files]) * detector[:, None]).reshape(8, 4, -1)
    expected = np.stack([weighted[:, 0], weighted[:, 1] + weighted[:, 2:].mean(1)], 1).reshape(16, -1)[::-1]
    assert (unit(pooled[0]) * unit(expected)).sum(1).min() > 0.998

    (tmp_path / "meta" / "ijbc_template_pair_label.txt").write_text("100 777 0\n")
    with pytest.raises(CurationError, match="template 777"):
        evaluate(None, tmp_path)


@pytest.mark.parametrize(
    ("probe", "gallery", "distractor"),
    [
        (
            "Testing_Set/Probe/{0}_{1}_x.jpg",
            "Testing_Set/Gallery_Match/{0}_{1}.jpg",
            "Testing_Set/Gallery_Distractor/{0}_{1}.jpg",
        ),
        ("probe/p{0}/{1}.JPG", "gallery/p{0}/{1}.jpg", "distractors/{0}/{1}.jpg"),
        ("probes/A_B{0}_{1}.jpg", "gallery/A_B{0}_{1}.jpg", "distractors/{0}{1}.jpg"),
    ],
)
def test_identification_of_real_faces_in_each_layout(probe, gallery, distractor, embed, people, tmp_path):
    def place(pattern, person, index, source):
        target = tmp_path / pattern.format(person, index)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)

    for person, paths in enumerate(people[:5]):
        place(probe, person, 0, paths[0])
        place(gallery, person, 1, paths[1])
    place(distractor, 7, 0, people[7][0])
    place(distractor, 0, 0, people[0][0])  # the first probe itself, which must outrank its match
    metrics = evaluate(embed, tmp_path)
    assert [metrics[name] for name in ("rank_1", "rank_5", "probes", "gallery", "distractors")] == [0.8, 1, 5, 5, 2]

    place(probe, 6, 0, people[6][0])
    with pytest.raises(CurationError, match="no image of 1 probed"):
        evaluate(None, tmp_path)


@pytest.mark.parametrize("by_table", [False, True])
def test_people_that_are_named_beside_the_images_are_not_taken_from_the_folders(tmp_path, by_table):
    paths = [f"shard{n % 2}/{n}.png" for n in range(12)]
    for n, path in enumerate(paths):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        Image.new("RGB", (112, 112), (n, 0, 0)).save(tmp_path / path)
        if not by_table:
            (tmp_path / path).with_suffix(".json").write_text(f'{{"label": {n // 4}}}')
    if by_table:
        rows = "".join(f"{path},{n // 4}\n" for n, path in enumerate(paths))
        (tmp_path / "metadata.csv").write_text(f"file_name,label\n{rows}")

    def embed(images):
        return np.eye(3, dtype=np.float32)[[np.asarray(image)[0, 0, 0] // 4 for image in images]]

    assert benchmarks.evaluate(embed, EvaluateSettings(pairs=str(tmp_path))).metrics["accuracy"] == 1


def test_a_column_that_marks_different_people_is_not_read_as_the_same(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("first,second,is_different\na.jpg,b.jpg,1\na.jpg,c.jpg,0\n")
    with pytest.raises(CurationError, match="1 means the same person"):
        pairs.read_pairs(path)
