"""The one image decoder."""

import io
import re
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps

from curation.errors import CurationError

MAX_PIXELS = 64_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "GIF", "TIFF")
# Files with these extensions are meant as images. The second set does not decode, so is rejected, not passed over.
SUFFIXES = {"jpg", "jpeg", "jpe", "jfif", "png", "webp", "bmp", "pgm", "ppm", "pbm", "pnm", "gif", "tif", "tiff"}
SUFFIXES |= {"heic", "heif", "avif", "jp2", "jxl"}
SIGNATURE = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG)|(?P<webp>RIFF....WEBP)|(?P<bmp>BM....\0\0\0\0)|(?P<pgm>P[25]\s)"
    rb"|(?P<ppm>P[1346]\s)|(?P<gif>GIF8[79]a)|(?P<tif>II\*\0|MM\0\*)",
    re.DOTALL,
)


class UnreadableImage(CurationError):
    """The bytes are not a whole image in one of `FORMATS`."""


class OversizedImage(UnreadableImage):
    """The header announces more than `MAX_PIXELS`."""


def decode(data: bytes) -> Image.Image:
    """8-bit RGB, turned upright by its EXIF tag, and black where it was transparent."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow's own, on size and on damaged metadata
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)  # loads the pixels
            return _as_rgb(image)
    except Image.DecompressionBombError as error:
        raise OversizedImage(f"more than {MAX_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        raise UnreadableImage("not an image in a known format" if data else "empty file") from error
    except Exception as error:  # Pillow's plugins raise many types on damaged bytes
        raise UnreadableImage(str(error) or type(error).__name__) from error


def pixels(data: bytes) -> np.ndarray:
    """`decode` as H x W x 3, for an image that is known to decode. OpenCV is twice as fast on a plain JPEG."""
    import cv2

    is_plain = extension(data) == "jpg" and b"Exif" not in data and b"Adobe" not in data  # not turned, and not CMYK
    if is_plain and (found := cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)) is not None:
        return cv2.cvtColor(found, cv2.COLOR_BGR2RGB)
    return np.asarray(decode(data))


def as_jpeg(rgb: np.ndarray, quality: int) -> bytes:
    """With the colours at full resolution."""
    import cv2

    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    return cv2.imencode(".jpg", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def extension(data: bytes) -> str | None:
    """The usual extension of the format that the first bytes announce."""
    return match.lastgroup if (match := SIGNATURE.match(data)) else None


def is_turned(data: bytes) -> bool:
    """Whether a JPEG or PNG that decodes has an EXIF tag that turns or mirrors it."""
    if b"Exif" not in data and b"eXIf" not in data:  # spares most crops the parsing
        return False
    return Image.open(io.BytesIO(data), formats=FORMATS).getexif().get(ExifTags.Base.Orientation, 1) != 1


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip to white
        image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
