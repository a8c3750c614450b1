import io

import numpy as np
import pytest
from PIL import Image

from curation.data.alignment import TEMPLATE, align
from curation.data.images import decode
from curation.errors import CurationError


def placed(crop, scale, degrees, corner, size=(400, 300)):
    """A photo with the crop in it, and the crop's landmarks there."""
    turn = scale * np.exp(1j * np.radians(degrees))
    a, b = 1 / turn, -complex(*corner) / turn
    photo = crop.transform(size, Image.AFFINE, (a.real, -a.imag, b.real, a.imag, a.real, b.imag), Image.BICUBIC)
    points = (TEMPLATE @ [1, 1j] + 0.5 + 0.5j) * turn + complex(*corner) - (0.5 + 0.5j)
    return photo, np.stack([points.real, points.imag], axis=1)


def png(image):
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def difference(first, second):
    return np.abs(np.asarray(first).astype(int) - np.asarray(second))[8:-8, 8:-8].mean()


@pytest.mark.parametrize(("scale", "degrees"), [(1, 0), (0.8, -20), (2.2, 10)])
def test_alignment_undoes_a_similarity(picture, scale, degrees):
    crop = decode(picture(0))
    assert difference(align(*placed(crop, scale, degrees, (90, 35), (400, 400))), crop) < 1.5


@pytest.mark.parametrize("points", [TEMPLATE / 112, TEMPLATE + 500, TEMPLATE * np.nan, TEMPLATE[:4], TEMPLATE * 0])
def test_landmarks_that_are_no_face_are_refused(picture, points):
    with pytest.raises(ValueError, match="landmarks"):
        align(decode(picture(0)), points)


@pytest.mark.parametrize("name", ["a.csv", "a.lst"])
def test_landmarks_from_a_list_need_no_detector(tmp_path, picture, plant, read, name):
    photo, points = placed(crop := decode(picture(0)), 1.5, 15, (120, 30))
    if name == "a.csv":
        head = "path,label," + ",".join(f"x{n},y{n}" for n in range(1, 6)) + "\n"
        text = head + "".join(
            f"{path},7,{','.join(map(str, xy.ravel()))}\n" for path, xy in [("a.png", points), ("b.png", points * 0)]
        )
    else:
        rows = [
            ["0", path, "7", *"0099", *map(str, xy.T.ravel())]
            for path, xy in [("a.png", points), ("b.png", points * 0)]
        ]
        text = "".join("\t".join(row) + "\n" for row in rows)
    result = read(plant(tmp_path, {"a.png": png(photo), "b.png": png(photo), name: text.encode()}) / name)
    assert result.reasons == {"b.png": "bad_landmarks"} and difference(decode(result.rows[0]["image"]), crop) < 2


@pytest.mark.parametrize("size", [(250, 250), (96, 112)])
def test_with_no_way_to_align_ingest_stops(tmp_path, picture, plant, read, size):
    folder = plant(tmp_path, {"a/1.jpg": picture(0), "b/1.jpg": picture(1, size)})
    with pytest.raises(CurationError, match=rf"b/1.jpg \({size[0]} x {size[1]} pixels\).*no way to align"):
        read(folder)
    assert read(folder, align="never").reasons == ({} if size[0] == size[1] else {"b/1.jpg": "not_aligned"})


def test_a_file_that_is_no_detector_is_named(tmp_path, picture, plant, read):
    plant(tmp_path, {"faces/a/1.jpg": picture(0, (200, 100)), "x.onnx": b"text"})
    with pytest.raises(CurationError, match=r"x\.onnx is not a YuNet model"):
        read(tmp_path / "faces", detector=str(tmp_path / "x.onnx"))


def test_the_detector_finds_the_main_face(shared, lfw, tmp_path, picture, plant, read):
    main, other = (Image.open(lfw / name / f"{name}_0001.jpg") for name in ("Colin_Powell", "George_W_Bush"))
    group = placed(main, 1.5, 10, (140, 50))[0]
    group.paste(other, (0, 100))
    small = placed(main, 0.7, 0, (500, 400), (1200, 900))[0]
    files = {"a/group.png": png(group), "a/small.png": png(small), "a/tight.png": png(main.resize((300, 300)))}
    files |= {"b/crop.jpg": picture(0), "b/wall.png": png(Image.new("RGB", (300, 200), "grey"))}
    files["boxes.lst"] = b"0\ta/group.png\t1\t20\t115\t95\t205\n"
    detector = str(shared / "models" / "yunet.onnx")

    result = read(plant(tmp_path, files), detector=detector)
    assert result.reasons == {"b/wall.png": "no_face"} and result.rows[-1]["image"] == picture(0)
    assert [row["detector_score"] is not None and row["detector_score"] > 0.8 for row in result.rows] == [1, 1, 1, 0]
    boxed = read(tmp_path / "boxes.lst", detector=detector).rows
    for row, face in zip(result.rows[:3] + boxed, [main, main, main, other], strict=True):
        assert difference(decode(row["image"]), face) < difference(other, main) / 2


@pytest.fixture(scope="module")
def crops(lfw):
    return [Image.open(path) for path in sorted(lfw.glob("*/*_0005.jpg"))[:20]]


@pytest.fixture
def ingest_faces(shared, tmp_path, plant, read):
    def ingest(images, **settings):
        folder = plant(tmp_path / "faces", {f"{n % 2}/{n:02}.png": png(image) for n, image in enumerate(images)})
        rows = read(folder, detector=str(shared / "models" / "yunet.onnx"), shard_rows=50, **settings).rows
        return [row["image"] for row in sorted(rows, key=lambda row: row["key"][2:])]

    return ingest


def mean_difference(images, crops):
    return np.mean([difference(decode(image), crop) for image, crop in zip(images, crops, strict=True)])


@pytest.mark.parametrize("side", [64, 112])
def test_crops_are_kept_only_if_their_landmarks_are_in_place(crops, ingest_faces, side):
    aligned = [crop.resize((side, side)) for crop in crops]
    assert ingest_faces(aligned) == list(map(png, aligned))
    loose = [placed(crop, 0.75, 0, (14, 8), (112, 112))[0] for crop in crops]
    found = ingest_faces([image.resize((side, side)) for image in loose])
    assert mean_difference(found, crops) < mean_difference(map(png, loose), crops) / 2


def test_with_no_detector_only_the_standard_size_passes(tmp_path, picture, plant, read):
    with pytest.raises(CurationError, match=r"(?s)64 x 64 pixels.*ingest\.align=never"):
        read(plant(tmp_path / "small", {"a/1.jpg": picture(0, (64, 64))}))
    [row] = read(plant(tmp_path / "narrow", {"a/1.jpg": picture(0, (96, 112))}), align="never").rows
    assert difference(decode(row["image"]).crop((8, 0, 104, 112)), decode(picture(0, (96, 112)))) < 2


def test_tilted_faces_are_set_upright(crops, ingest_faces):
    found = []
    for degrees in (0, 20):
        photos = [placed(crop, 1, degrees * (-1) ** n, (44, 44), (200, 200))[0] for n, crop in enumerate(crops)]
        found.append(mean_difference(ingest_faces(photos), crops))
    assert found[1] < 1.2 * found[0]


@pytest.mark.parametrize(
    ("names", "cells"),
    [("bbox", '"[225, 25, 70, 85]"'), ("rect", "225 25 295 110"), ("X,Y,W,H", "225,25,70,85")],
)
def test_a_box_picks_its_face(shared, crops, tmp_path, plant, read, names, cells):
    group = placed(crops[0], 1, 0, (95, 0), (320, 120))[0]
    group.paste(crops[1], (205, 0))
    plant(tmp_path, {"a.png": png(group), "a.csv": f"path,label,{names}\na.png,ann,{cells}\n".encode()})
    [row] = read(tmp_path / "a.csv", detector=str(shared / "models" / "yunet.onnx")).rows
    assert difference(decode(row["image"]), crops[1]) < difference(crops[0], crops[1]) / 2


def test_landmarks_of_another_copy_of_the_images_are_refused(crops, tmp_path, ingest_faces):
    points = " ".join(map(str, TEMPLATE.ravel()))
    (tmp_path / "marks.txt").write_text("".join(f"{n % 2}/{n:02}.png {points}\n" for n in range(len(crops))))
    with pytest.raises(CurationError, match="landmarks are not on the face"):
        ingest_faces(
            [placed(crop, 1, 0, (60, 60), (200, 200))[0] for crop in crops], tables=str(tmp_path / "marks.txt")
        )
