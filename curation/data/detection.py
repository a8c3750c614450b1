"""The landmarks of a photo's main face."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curation.data.alignment import CROP_SIZE, similarity, warp
from curation.data.yunet import STRIDES, YuNet

MIN_SCORE = 0.7
GLANCE_SIDE = 128  # the photo's longer side, in pixels, in a first look, which settles most portraits
SEARCH_SIDES = (224, 640, 1600)  # the same in successive searches
MARGIN = 0.125  # added on each side in those, as a face that fills the frame is often missed
MAIN_PIXELS = 32  # a face that is smaller at a glance may not be the main one
CLEAR_PIXELS, CLEAR_SCORE = (44, 85), 0.85  # an upright face of such a size and score needs no close look
SURROUNDINGS = 24  # pixels around the crop, in a close look
# YuNet sees only part of a face's tilt, so each close look turns the face by a multiple of what the last one saw.
MAX_CLOSE_LOOKS, TURN_GAIN, SETTLED_DEGREES = 3, 2, 1


class Face(NamedTuple):
    landmarks: np.ndarray  # 5 x 2, in the photo's pixels
    score: float  # how sure the detector is that this is a face, from MIN_SCORE to 1
    seen_pixels: float  # its size as the detector saw it


class Region(NamedTuple):
    corner: complex
    extent: complex  # width + i height


class Detector:
    def __init__(self, model: bytes, name: str) -> None:
        self._network = YuNet(model, name)

    def find(self, photo: np.ndarray, box: Sequence[float] | None = None, *, upright: bool = False) -> Face | None:
        """In H x W x 3 RGB pixels, the face that is largest and nearest the middle, or the one in `box`.

        Where faces are known to be `upright`, one look is mostly enough.
        """
        height, width = photo.shape[:2]
        region = view = Region(0j, complex(width, height))
        if box:
            if (region := _within(box, width, height)).extent.real <= 0 or not region.extent.imag > 0:
                return None
            first, last = region.corner - region.extent / 2, region.corner + 1.5 * region.extent
            view = _within((first.real, first.imag, last.real, last.imag), width, height)

        face = self._search(photo, view, region, GLANCE_SIDE, 0)
        if face is None or face.seen_pixels < MAIN_PIXELS:
            longer = max(view.extent.real, view.extent.imag)
            sides = SEARCH_SIDES[: 1 + sum(side < longer for side in SEARCH_SIDES)]
            face = next(filter(None, (self._search(photo, view, region, side, MARGIN) for side in sides)), face)
        if face is None:
            return None
        if upright and CLEAR_PIXELS[0] <= face.seen_pixels <= CLEAR_PIXELS[1] and face.score >= CLEAR_SCORE:
            return face
        return self._refined(photo, face)

    def _search(self, photo: np.ndarray, view: Region, region: Region, side: int, margin: float) -> Face | None:
        step = max(view.extent.real, view.extent.imag) / side
        width, height = (
            STRIDES[-1] * math.ceil((length / step + 2 * margin * side - 0.5) / STRIDES[-1]) or STRIDES[-1]
            for length in (view.extent.real, view.extent.imag)
        )
        corner = view.corner + (view.extent - step * complex(width, height)) / 2
        seen = Region((region.corner - corner) / step, region.extent / step)
        return self._look(photo, complex(step), corner, (width, height), seen)

    def _refined(self, photo: np.ndarray, face: Face) -> Face:
        """Look again at the face set upright and at a fixed size, until it shows no tilt."""
        side, crop = CROP_SIZE + 2 * SURROUNDINGS, Region(SURROUNDINGS * (1 + 1j), CROP_SIZE * (1 + 1j))
        turned = 0.0
        for look in range(MAX_CLOSE_LOOKS):
            a, b = similarity(face.landmarks)
            tilt = cmath.phase(a) - turned
            if look and abs(math.degrees(tilt)) < SETTLED_DEGREES:
                break
            turned += TURN_GAIN * tilt
            middle, a = a * crop.extent / 2 + b, cmath.rect(abs(a), turned)
            if (found := self._look(photo, a, middle - a * side * (0.5 + 0.5j), (side, side), crop)) is None:
                break
            face = found._replace(score=max(face.score, found.score))
        return face

    def _look(self, photo: np.ndarray, a: complex, b: complex, size: tuple[int, int], region: Region) -> Face | None:
        """The main face of `region`, in the picture whose pixel z shows az + b of the photo."""
        faces = self._network.faces(warp(photo, a, b, size), MIN_SCORE)
        offset = faces.centers - region.corner - region.extent / 2
        across, down = (offset.real / region.extent.real) ** 2, (offset.imag / region.extent.imag) ** 2
        weight = faces.sides * np.exp(-6 * (across + down)) * (np.maximum(across, down) < 0.25)
        if not weight.any():
            return None
        main = weight.argmax()
        # Neighbouring cells see the same face, and the mean of their landmarks is steadier than the surest one's.
        votes = faces.scores * (np.abs(faces.centers - faces.centers[main]) < faces.sides[main] / 4)
        points = a * (votes @ faces.landmarks / votes.sum()) + b
        return Face(points.view(float).reshape(5, 2), float(votes.max()), float(faces.sides[main]))


def _within(box: Sequence[float], width: int, height: int) -> Region:
    left, top, right, bottom = box
    corner = complex(max(left, 0), max(top, 0))
    return Region(corner, complex(min(right, width), min(bottom, height)) - corner)
