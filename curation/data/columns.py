"""The roles of a user's columns, whatever their spelling."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from curation import schema
from curation.data.records import COLUMNS

# In order of preference, in lower case and without punctuation.
LABEL = "label identity labels class person subject classid identityid personid subjectid personname cls name id"
PATH = "path filepath imagepath imgpath file filename imagefile imagename image img photo relpath imageid"
NAMES = {
    "label": LABEL.split(),
    "path": PATH.split(),
    "key": ["key"],
    "image": ["image", "img", "jpg", "jpeg", "png", "imagebytes", "bytes", "face"],
    "embedding": ["embedding", "embeddings", "feature", "features", "vector"],
    "landmarks": ["landmarks", "landmark", "kps", "keypoints"],
}
LANDMARK_COLUMNS = [
    [f"{axis}{point}" for point in range(1, 6) for axis in "xy"],
    [point + axis for point in ("lefteye", "righteye", "nose", "leftmouth", "rightmouth") for axis in "xy"],
]
RESERVED = {*COLUMNS, *schema.LABEL_MAP.names, "embedding", "norm", "source_key"}


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@dataclass(frozen=True)
class Header:
    names: Sequence[str]

    def find(self, role: str, chosen: str | None = None) -> str | None:
        """The column that plays a role of `NAMES`, or the one that the user has chosen for it."""
        wanted = [_plain(chosen)] if chosen else NAMES[role]
        return next((name for alias in wanted for name in self.names if _plain(name) == alias), None)

    def landmarks(self) -> list[str]:
        """The ten columns x1, y1 .. x5, y5, or none."""
        spelt = {_plain(name): name for name in self.names}
        return next(([spelt[name] for name in names] for names in LANDMARK_COLUMNS if spelt.keys() >= {*names}), [])

    def extras(self, used: Sequence[str | None]) -> dict[str, str]:
        """The other columns, and the names that they are carried under."""
        carried: dict[str, str] = {}
        for name in self.names:
            if name and name not in used:
                new = name
                while new in RESERVED or (new != name and new in self.names):
                    new = f"input_{new}"
                carried[name] = new
        return carried
