"""Five-landmark alignment to the 112 x 112 crop that face models are trained on."""

import numpy as np
from PIL import Image

CROP_SIZE = 112
# The eye on the left of the picture, the other eye, the nose, and the mouth's left and right corners, as (x, y).
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)


def similarity(landmarks: np.ndarray) -> tuple[complex, complex]:
    """The (a, b) for which pixel z = x + iy of the crop lies at az + b in the photo, with pixel centers at halves.

    It is the inverse of the least-squares similarity that takes the 5 x 2 `landmarks` to `TEMPLATE`.
    """
    photo, crop = (xy @ [1, 1j] + (0.5 + 0.5j) for xy in (landmarks, TEMPLATE))
    spread = photo - photo.mean()
    a = np.vdot(spread, spread) / np.vdot(spread, crop - crop.mean())
    return a, photo.mean() - a * crop.mean()


def warp(image: Image.Image, a: complex, b: complex, size: int) -> Image.Image:
    """The square whose pixel z shows az + b of the image; black outside."""
    if (factor := int(abs(a))) > 1:  # sampling a large face directly would alias
        image, a, b = image.reduce(factor), a / factor, b / factor
    matrix = (a.real, -a.imag, b.real, a.imag, a.real, b.imag)
    return image.transform((size, size), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def align(image: Image.Image, landmarks: np.ndarray) -> Image.Image:
    """The crop for 5 x 2 `landmarks`, whose pixel centers lie at whole numbers, as in OpenCV.

    Raises ValueError if they describe no face in the image.
    """
    points = np.asarray(landmarks, np.float64)
    if points.size != 10 or not np.isfinite(points).all() or np.ptp(points := points.reshape(5, 2), axis=0).max() < 2:
        raise ValueError("the landmarks are not five distinct points in pixels")
    if not ((points >= 0) & (points < image.size)).all(axis=1).any():
        raise ValueError("the landmarks lie outside the image")
    a, b = similarity(points)
    if not abs(a) < max(image.size):
        raise ValueError("the landmarks do not form a face")
    return warp(image, a, b, CROP_SIZE)
