"""Five-landmark alignment to the 112 x 112 crop that face models are trained on."""

import numpy as np
from PIL import Image

CROP_SIZE = 112
# The eye on the left of the picture, the other eye, the nose, and the mouth's left and right corners, as (x, y).
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
_TEMPLATE = TEMPLATE @ [1, 1j] + (0.5 + 0.5j)
_MIDDLE = _TEMPLATE.mean()


def similarity(landmarks: np.ndarray) -> tuple[complex, complex]:
    """The (a, b) for which pixel z = x + iy of the crop lies at az + b in the photo, with pixel centers at halves.

    It is the inverse of the least-squares similarity that takes the 5 x 2 `landmarks` to `TEMPLATE`.
    """
    photo = landmarks[:, 0] + 1j * landmarks[:, 1] + (0.5 + 0.5j)
    middle = photo.sum() / len(photo)
    spread = photo - middle
    a = np.vdot(spread, spread) / np.vdot(spread, _TEMPLATE - _MIDDLE)
    return complex(a), complex(middle - a * _MIDDLE)


def displacement(landmarks: np.ndarray) -> float:
    """How far aligning on these landmarks would move the face of a crop, in pixels."""
    a, b = similarity(landmarks)
    return float(np.abs(a * _TEMPLATE + b - _TEMPLATE).mean())


def misfit(landmarks: np.ndarray) -> float:
    """How unlike a face five points are, at any size and angle: 0 for `TEMPLATE`, and about 1 for random points."""
    spread, face = landmarks @ [1, 1j] - landmarks.mean(axis=0) @ [1, 1j], _TEMPLATE - _MIDDLE
    likeness = abs(np.vdot(spread, face)) / max(np.linalg.norm(spread) * np.linalg.norm(face), 1e-9)
    return float(1 - likeness**2)


def warp(pixels: np.ndarray, a: complex, b: complex, size: tuple[int, int]) -> np.ndarray:
    """The picture of this width and height whose pixel z shows az + b of the H x W x 3 `pixels`; black outside."""
    import cv2

    if (factor := min(int(abs(a)), *pixels.shape[:2])) > 1:  # sampling a large face directly would alias
        height, width = pixels.shape[0] // factor, pixels.shape[1] // factor
        whole = pixels[: height * factor, : width * factor]
        pixels, a, b = cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), a / factor, b / factor
    b += (a - 1) * (0.5 + 0.5j)  # OpenCV has pixel centers at whole numbers
    matrix = np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])
    return cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)


def align(image: Image.Image, landmarks: np.ndarray) -> Image.Image:
    return Image.fromarray(aligned_pixels(np.asarray(image), landmarks))


def aligned_pixels(pixels: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """The crop of an H x W x 3 image for 5 x 2 `landmarks`, whose pixel centers lie at whole numbers, as in OpenCV.

    Raises ValueError if they describe no face in the image.
    """
    size, points = pixels.shape[1::-1], np.asarray(landmarks, np.float64)
    if points.size != 10 or not np.isfinite(points).all() or np.ptp(points := points.reshape(5, 2), axis=0).max() < 2:
        raise ValueError("the landmarks are not five distinct points in pixels")
    if not ((points >= 0) & (points < size)).all(axis=1).any():
        raise ValueError("the landmarks lie outside the image")
    a, b = similarity(points)
    if not abs(a) < max(size):
        raise ValueError("the landmarks do not form a face")
    return warp(pixels, a, b, (CROP_SIZE, CROP_SIZE))
