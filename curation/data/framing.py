"""Which of a source's images are aligned crops already. Size does not prove it, so a sample's landmarks decide."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from curation.data.alignment import CROP_SIZE, TEMPLATE, displacement, similarity
from curation.data.detection import Detector, Face
from curation.data.images import UnreadableImage, decode
from curation.data.records import Part, Record, pending
from curation.data.settings import IngestSettings
from curation.errors import CurationError

STANDARD, SQUARE, NARROW, PHOTO = "standard", "square", "narrow", "photo"  # NARROW is SphereFace's 96 x 112
SAMPLE_PARTS, SAMPLE_IMAGES = 4, 32
MIN_JUDGED = 8  # fewer faces than this show nothing about a source
SURE_SCORE = 0.85
# Aligning a crop again moves its face by 2 to 3 pixels, and a crop of a detector's box by 7 or more.
MAX_DISPLACEMENT, MAX_TURN_DEGREES = 5, 5
ALIGNED_SHARE, UPRIGHT_SHARE = 0.7, 0.9


@dataclass(frozen=True)
class Framing:
    crops: tuple[str, ...] = (STANDARD,)  # the shapes that are aligned already
    unaligned: tuple[str, ...] = ()  # those of the sample that need the detector
    upright: bool = False  # the photos' faces are, so the detector need not search for their tilt
    boxes_have_size: bool = False  # a box ends in a width and a height, and not in a corner

    def box(self, record: Record) -> list[float] | None:
        """Left, top, right and bottom. Raises ValueError if the record's box is none."""
        if (box := record.get("box")) is None:
            return None
        if len(box) != 4 or not np.isfinite(box).all():
            raise ValueError("the box is not four numbers")
        if 0 < max(box) <= 1:
            raise ValueError("the box is in fractions of the image, and must be in pixels")
        return [*box[:2], box[0] + box[2], box[1] + box[3]] if self.boxes_have_size else box


class _Image(NamedTuple):
    record: Record
    pixels: np.ndarray

    @property
    def shape(self) -> str:
        return str(shapes(*self.pixels.shape[1::-1]))


def shapes(width: np.ndarray | int, height: np.ndarray | int) -> np.ndarray:
    is_square = np.equal(width, height)
    kinds = [is_square & np.equal(width, CROP_SIZE), is_square, np.equal(width * 7, height * 6)]
    return np.select(kinds, [STANDARD, SQUARE, NARROW], PHOTO)


def template(width: int, height: int) -> np.ndarray:
    """The landmarks of an aligned crop of this size, which is as high as the standard one and cut at the sides."""
    return (TEMPLATE + 0.5) * height / CROP_SIZE - 0.5 + [(width - height) / 2, 0]


def find(parts: Sequence[Part], settings: IngestSettings, load: Callable[[], Detector] | None) -> Framing:
    """With no detector to `load`, only the standard size passes as aligned."""
    if settings.align != "never" and load is None:
        return Framing(() if settings.align == "always" else (STANDARD,))
    images, boxes = _sample(parts)
    if settings.align == "never":
        is_narrow = 2 * sum(image.shape == NARROW for image in images) > len(images)
        return Framing((STANDARD, SQUARE, NARROW) if is_narrow else (STANDARD, SQUARE))
    if not images or load is None:
        return Framing()
    detector = load()
    _check_given([image for image in images if image.record.get("landmarks")], detector)
    images = [image for image in images if image.record.get("landmarks") is None]
    crops = tuple(
        shape
        for shape in (STANDARD, SQUARE, NARROW)
        if settings.align == "auto" and _are_crops(shape, images, detector)
    )
    photos = [image for image in images if image.shape not in crops]
    # A corner lies beyond the first one; a size often does not.
    has_size = bool(boxes) and np.mean([box[2] <= box[0] or box[3] <= box[1] for box in boxes]) > 0.1
    framing = Framing(crops, tuple(sorted({image.shape for image in photos})), False, bool(has_size))
    return replace(framing, upright=_are_upright(photos, framing, detector))


def _sample(parts: Sequence[Part]) -> tuple[list[_Image], list[list[float]]]:
    """Images from all over the source, and the boxes of the tables that they are from."""
    chosen = parts[:: -(-len(parts) // SAMPLE_PARTS) or 1]
    images, boxes = [], []
    for part in chosen:
        if (table := next(part.read(), pa.table({}))).num_rows == 0:
            continue
        if "embedding" in table.column_names:
            break
        rows = np.random.default_rng(0).permutation(np.flatnonzero(pending(table)))
        boxes += (
            [box for box in table["box"].to_pylist() if box and len(box) == 4] if "box" in table.column_names else []
        )
        for record in table.take(rows[: SAMPLE_IMAGES // len(chosen)]).to_pylist():
            with suppress(UnreadableImage):
                images.append(_Image(record, np.asarray(decode(record["image"] or b""))))
    return images, boxes


def _are_crops(shape: str, sample: list[_Image], detector: Detector) -> bool:
    images = [image for image in sample if image.shape == shape]
    moved = []
    for image in images:
        if (face := detector.find(image.pixels)) and face.score >= SURE_SCORE:
            height, width = image.pixels.shape[:2]
            moved.append(displacement((face.landmarks - template(width, height)) * CROP_SIZE / height + TEMPLATE))
    if not moved or 2 * len(moved) <= len(images):  # nothing shows that they are off, or that they can be aligned
        return shape == STANDARD and (bool(images) or all(image.shape != PHOTO for image in sample))
    is_aligned = np.mean(np.less(moved, MAX_DISPLACEMENT)) >= ALIGNED_SHARE
    return bool(is_aligned) and (shape == STANDARD or len(moved) >= min(MIN_JUDGED, len(sample)))


def _are_upright(photos: list[_Image], framing: Framing, detector: Detector) -> bool:
    """Whether one look at a photo finds its face at the tilt that several do."""
    turns = []
    for record, pixels in photos:
        with suppress(ValueError):
            box = framing.box(record)
            if (quick := detector.find(pixels, box, upright=True)) and (careful := detector.find(pixels, box)):
                turns.append(np.angle(similarity(quick.landmarks)[0] / similarity(careful.landmarks)[0], deg=True))
    return len(turns) >= 2 * MIN_JUDGED and bool(np.mean(np.abs(turns) < MAX_TURN_DEGREES) >= UPRIGHT_SHARE)


def _check_given(images: list[_Image], detector: Detector) -> None:
    """Landmarks that were made for another copy of the images would give crops of anything but the face."""

    def fits(given: list[float], face: Face) -> bool:
        eyes = np.linalg.norm(face.landmarks[1] - face.landmarks[0])
        return len(given) == 10 and bool(
            np.linalg.norm(np.reshape(given, (5, 2)) - face.landmarks, axis=1).mean() < eyes / 2
        )

    faces = [
        (record, face) for record, pixels in images if (face := detector.find(pixels)) and face.score >= SURE_SCORE
    ]
    wrong = [record["key"] for record, face in faces if not fits(record["landmarks"], face)]
    if len(faces) >= MIN_JUDGED and len(wrong) > 0.8 * len(faces):
        raise CurationError(
            f"The given landmarks are not on the face in {len(wrong)} of {len(faces)} sampled images, such as "
            f"{wrong[0]}. They may be meant for another copy of the images: leave them out, or if the images are "
            "aligned crops, set ingest.align=never."
        )
