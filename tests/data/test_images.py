import io

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from curation.data import integrity
from curation.data.images import OversizedImage, UnreadableImage, decode, extension, is_turned, pixels


def saved(image, format, **options):
    encoded = io.BytesIO()
    image.save(encoded, format, **options)
    return encoded.getvalue()


@pytest.mark.parametrize(
    ("mode", "format", "suffix"),
    [
        ("L", "JPEG", "jpg"),
        ("CMYK", "JPEG", "jpg"),
        ("P", "PNG", "png"),
        ("RGBA", "PNG", "png"),
        ("LA", "PNG", "png"),
        ("I;16", "PNG", "png"),
        ("I;16", "PPM", "pgm"),
        ("L", "PPM", "pgm"),
        ("RGB", "PPM", "ppm"),
        ("RGB", "WEBP", "webp"),
        ("RGB", "BMP", "bmp"),
        ("P", "GIF", "gif"),
        ("I;16", "TIFF", "tif"),
    ],
)
def test_every_mode_decodes_to_the_same_grey(mode, format, suffix):
    grey = Image.new(mode, (8, 8), 102 * 257) if mode == "I;16" else Image.new("RGB", (8, 8), (102,) * 3).convert(mode)
    image = decode(data := saved(grey, format))
    assert image.mode == "RGB" and extension(data) == suffix
    assert np.abs(np.asarray(image).astype(int) - 102).max() <= 2


def test_transparent_pixels_are_black():
    assert decode(saved(Image.new("RGBA", (2, 2), (255, 0, 0, 0)), "PNG")).getpixel((0, 0)) == (0, 0, 0)


def test_exif_rotation_is_undone():
    upright = Image.new("RGB", (16, 32), "blue")
    upright.paste("red", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    image = decode(data := saved(upright.rotate(90, expand=True), "JPEG", exif=exif))
    assert is_turned(data) and not is_turned(saved(upright, "JPEG"))
    assert image.size == (16, 32) and image.getpixel((8, 4))[0] > 200


@pytest.mark.parametrize("side", [9000, 60000])
def test_too_many_pixels_are_refused_from_the_header(side):
    with pytest.raises(OversizedImage):
        decode(b"P5 %d %d 255 " % (side, side))


def test_crops_with_one_header_cost_one_decoding(picture, monkeypatch):
    decoded = []
    monkeypatch.setattr(integrity, "decode", lambda data: decoded.append(data) or decode(data))
    images = [picture(seed) for seed in range(20)]
    images[7] = images[7][:-200]
    sizes, errors = integrity.measure(pa.array(images), np.ones(20, bool))
    assert decoded == [images[0], images[7]] and list(errors) == [7]
    assert (np.delete(sizes, 7, axis=0) == 112).all()


JUNK = st.binary(max_size=6) | st.sampled_from([b"\xff", b"\xff\xd9", b"\xff\xda", b"\xff\xc4\x00\x03", b"\xff\x02"])


@settings(max_examples=400)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 8) | st.integers(0, 2000), JUNK), max_size=3), st.booleans())
def test_the_shortcut_agrees_with_the_decoder_on_damaged_files(picture, damage, edits, damaged_first):
    images = [picture(0), damage(picture(1), edits), damage(picture(2), edits)][:: -1 if damaged_first else 1]
    sizes, errors = integrity.measure(pa.array([b"sliced off", *images])[1:], np.ones(3, bool))
    for row, data in enumerate(images):
        try:
            assert decode(data).size == tuple(sizes[row])
        except UnreadableImage:
            assert row in errors


@pytest.mark.parametrize(("mode", "orientation"), [("RGB", 1), ("L", 1), ("CMYK", 1), ("RGB", 6)])
def test_both_decoders_give_the_same_pixels(picture, mode, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"exif": exif} if orientation > 1 else {}
    decode(picture(0, (90, 60))).convert(mode).save(file := io.BytesIO(), "JPEG", **options)
    assert np.abs(pixels(file.getvalue()).astype(int) - decode(file.getvalue())).max() <= 1
