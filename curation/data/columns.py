"""The roles of a user's columns, whatever their spelling."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from curation import schema
from curation.data import splits
from curation.data.records import COLUMNS, Record

# In order of preference, in lower case and without punctuation.
PERSON = "label identity labels class person subject classid identityid personid subjectid personname cls"
PATH = "path filepath imagepath imgpath file filename imagefile imagename image img photo relpath imageid"
NAMES = {
    "person": PERSON.split(),  # the names of a label that cannot be the image's own
    "label": [*PERSON.split(), "name", "id"],
    "path": PATH.split(),
    "key": ["key"],
    "image": ["image", "img", "jpg", "jpeg", "png", "imagebytes", "bytes", "face"],
    "embedding": ["embedding", "embeddings", "feature", "features", "vector"],
    "landmarks": ["landmarks", "landmark", "kps", "keypoints"],
    "box": ["box", "bbox", "rect", "facebox", "facerect", "boundingbox"],
    "verdict": ["issame", "same", "label"],  # of a pair
    "index": ["index"],
    splits.COLUMN: [splits.COLUMN, "partition"],
}
LANDMARK_COLUMNS = [
    *(
        [form.format(axis=axis, point=point) for point in range(1, 6) for axis in "xy"]
        for form in ("{axis}{point}", "p{point}{axis}")
    ),
    [point + axis for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth") for axis in "xy"],
    [f"{axis}{point}" for point in range(5) for axis in "xy"],
]
CORNER_COLUMNS = ["left top right bottom", "xmin ymin xmax ymax", "x1 y1 x2 y2", "x0 y0 x1 y1"]
SIZE_COLUMNS = ["x y w h", "x y width height", "x1 y1 w h", "x1 y1 width height", "left top width height"]
BOX_PREFIXES = ("", "box", "bbox", "face")
RESERVED = {*COLUMNS, *schema.LABEL_MAP.names, "embedding", "norm", "source_key"}
NUMBER = re.compile(r"[-+]?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def numbers(values: Sequence[Any]) -> list[float] | None:
    """The numbers of several cells, or of one that holds them all. None for empty cells; [] for what is no number."""
    if all(value in (None, "", []) for value in values):
        return None
    if len(values) == 1 and isinstance(values[0], str):
        return list(map(float, NUMBER.findall(values[0])))
    try:
        return np.array([v.replace(",", ".") if isinstance(v, str) else v for v in values], float).ravel().tolist()
    except (TypeError, ValueError):
        return []


@dataclass(frozen=True)
class Geometry:
    """The columns that say where the face is."""

    landmarks: Sequence[str] = ()
    box: Sequence[str] = ()
    box_has_size: bool = False  # its last two numbers are a width and a height

    def __bool__(self) -> bool:
        return bool(self.landmarks or self.box)

    def of(self, row: Mapping[str, Any]) -> Record:
        found = {
            role: numbers([row.get(name) for name in names])
            for role, names in (("landmarks", self.landmarks), ("box", self.box))
            if names
        }
        if self.box_has_size and (box := found["box"]):
            box[2:] = box[0] + box[2], box[1] + box[3]
        return found


@dataclass(frozen=True)
class Header:
    names: Sequence[str]

    @cached_property
    def _spelt(self) -> dict[str, str]:
        return {_plain(name): name for name in reversed(self.names)}

    def find(self, role: str, chosen: str | None = None) -> str | None:
        """The column that plays a role of `NAMES`, or the one that the user has chosen for it."""
        return next(filter(None, map(self._spelt.get, [_plain(chosen)] if chosen else NAMES[role])), None)

    def geometry(self) -> Geometry:
        landmarks = self._all_of([[name] for name in NAMES["landmarks"]] + LANDMARK_COLUMNS)
        for has_size, layouts in ((False, NAMES["box"] + CORNER_COLUMNS), (True, SIZE_COLUMNS)):
            spellings = [[prefix + name for name in names.split()] for names in layouts for prefix in BOX_PREFIXES]
            if box := Header([name for name in self.names if name not in landmarks])._all_of(spellings):
                return Geometry(landmarks, box, has_size)
        return Geometry(landmarks)

    def _all_of(self, layouts: list[list[str]]) -> list[str]:
        return next(([self._spelt[name] for name in names] for names in layouts if self._spelt.keys() >= {*names}), [])

    def extras(self, used: Sequence[str | None]) -> dict[str, str]:
        """The other columns, and the names that they are carried under."""
        carried: dict[str, str] = {}
        for name in self.names:
            if name and name not in used:
                new = name
                while new in RESERVED or (new != name and new in self.names):
                    new = f"input_{new}"
                carried[name] = new
        if splits.COLUMN not in carried and (split := self.find(splits.COLUMN)) in carried:
            carried[split] = splits.COLUMN
        return carried
