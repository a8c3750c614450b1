"""The landmarks of a photo's main face, by YuNet."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from curation.data.alignment import CROP_SIZE, similarity, warp
from curation.errors import CurationError

MIN_SCORE = 0.7
SEARCH_SIDES = (224, 640, 1600)  # the photo's longer side, in pixels, in successive searches
SURROUNDINGS = 24  # pixels around the crop, in the second look
MARGIN = 0.125  # added on each side, as a face that fills the frame is often missed


class Face(NamedTuple):
    landmarks: np.ndarray  # 5 x 2, in the photo's pixels
    score: float  # how sure the detector is that this is a face, from MIN_SCORE to 1


class Detector:
    def __init__(self, model: bytes, name: str) -> None:
        import cv2

        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)  # it warns of its own defaults
        try:
            weights, no_config = np.frombuffer(model, np.uint8), np.zeros(0, np.uint8)
            self._network = cv2.FaceDetectorYN.create("onnx", weights, no_config, (64, 64), MIN_SCORE)
            self._faces(Image.new("RGB", (64, 64)), 64)
        except cv2.error as error:
            raise CurationError(f"{name} is not a YuNet model that OpenCV can run: {error.err}") from error

    def find(self, photo: Image.Image, box: Sequence[float] | None = None) -> Face | None:
        """The face that is largest and nearest the middle, or the one in `box`."""
        region = np.clip(np.reshape(box or (0, 0, *photo.size), (2, 2)), 0, photo.size)
        extent = region[1] - region[0]
        if not (extent > 0).all():
            return None
        corners = np.clip(region + np.outer([-0.5, 0.5], extent), 0, photo.size).round().astype(int)
        view = photo.crop(tuple(corners.ravel().tolist()))
        for side in SEARCH_SIDES:
            if (found := self._main_face(view, side, region - corners[0])) is not None:
                return self._refined(photo, Face(found.landmarks + corners[0], found.score))
            if side >= max(view.size):
                break
        return None

    def _refined(self, photo: Image.Image, face: Face) -> Face:
        """YuNet underrates the tilt of a face, so look again at the face set upright and at a fixed size."""
        a, b = similarity(face.landmarks)
        b -= a * complex(SURROUNDINGS, SURROUNDINGS)
        side = CROP_SIZE + 2 * SURROUNDINGS
        found = self._main_face(warp(photo, a, b, side), side, np.array([[0, 0], [CROP_SIZE] * 2]) + SURROUNDINGS)
        if found is None:
            return face
        points = a * (found.landmarks @ [1, 1j]) + b
        return Face(np.stack([points.real, points.imag], axis=1), max(face.score, found.score))

    def _main_face(self, photo: Image.Image, side: int, region: np.ndarray) -> Face | None:
        faces, scores = self._faces(photo, side)
        offset = np.abs(faces[:, 0] + faces[:, 1] / 2 - region.mean(axis=0)) / (region[1] - region[0])
        weight = np.sqrt(faces[:, 1].prod(axis=1)) * np.exp(-6 * (offset**2).sum(axis=1)) * (offset < 0.5).all(axis=1)
        return Face(faces[weight.argmax(), 2:], float(scores[weight.argmax()])) if weight.any() else None

    def _faces(self, photo: Image.Image, side: int) -> tuple[np.ndarray, np.ndarray]:
        """N x 7 x 2, in the photo's pixels: each face's corner, its size and its five landmarks. And their scores."""
        size = np.maximum(np.round(np.multiply(photo.size, side / max(photo.size))), 1).astype(int)
        margin = round(side * MARGIN)
        canvas = ImageOps.expand(photo.resize(tuple(size.tolist()), Image.Resampling.BILINEAR), margin)
        self._network.setInputSize(canvas.size)
        _, found = self._network.detect(np.ascontiguousarray(np.asarray(canvas)[..., ::-1]))
        found = np.zeros((0, 15)) if found is None else found
        faces = found[:, :14].reshape(-1, 7, 2).astype(float)
        faces[:, [0, 2, 3, 4, 5, 6]] -= margin
        return faces * (photo.size / size), found[:, 14]
