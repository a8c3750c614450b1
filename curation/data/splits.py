"""Splits such as `train` and `test`: they are kept as a column, and never name people."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property

COLUMN = "split"
TRAINING = {"train", "training"}
TESTING = {"test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation"}
NAMES = TRAINING | TESTING


def named_in(name: str) -> str | None:
    """The split that a folder or file is named after: `test` for `data/test-00001.parquet`."""
    return next((word for word in reversed(re.findall("[a-z]+", name.lower())) if word in NAMES), None)


def of_siblings(names: Collection[str]) -> dict[str, str]:
    """The split of each name, if together they divide a set into training and testing. Val Kilmer is a person."""
    found = {name: named_in(name) for name in names}
    kinds = [kind for kind in found.values() if kind]
    is_plain = {"train", "test"} <= {name.lower() for name in found}  # then half of the names will do
    if 2 * len(kinds) + is_plain > len(found) and TRAINING & {*kinds} and TESTING & {*kinds}:
        return {name: kind or name for name, kind in found.items()}
    return {}


class Folders:
    """The splits among the folders of a list's paths. The list is only gone through if a folder may be a test split."""

    def __init__(self, paths: Callable[[], Iterable[str]]) -> None:
        self._paths = paths

    def split(self, path: str, label: str | None) -> str | None:
        """The innermost folder that is a split's very name, and not a person called Val or the `dev` of /home/dev."""
        folders = path.split("/")[:-1]
        for level, name in reversed(list(enumerate(folders))):
            if name.lower() not in NAMES or name == label:
                continue
            if name.lower() in TRAINING or tuple(folders[:level]) in self._divided:
                return name
        return None

    @cached_property
    def _divided(self) -> set[tuple[str, ...]]:
        """The folders that hold a training split, or else nothing but splits and lie below the list's root."""
        kinds = defaultdict(set)
        for folder in {path.rpartition("/")[0] for path in self._paths()}:
            steps = tuple(folder.split("/"))
            for level, name in enumerate(steps):
                kinds[steps[:level]].add(named_in(name))
        return {
            parent
            for parent, found in kinds.items()
            if found & TRAINING or (None not in found and parent[:1] not in (("",), ("..",)))
        }


def is_test(split: str | None) -> bool:
    return named_in(split or "") in TESTING
