"""Splits such as `train` and `test`: they are kept as a column, and never name people."""

import re
from collections.abc import Collection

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
    if 2 * len(kinds) > len(found) and TRAINING & {*kinds} and TESTING & {*kinds}:
        return {name: kind or name for name, kind in found.items()}
    return {}


def in_path(path: str, label: str | None) -> str | None:
    """The folder of a listed image that is a split's very name."""
    return next((folder for folder in path.split("/")[:-1] if folder.lower() in NAMES and folder != label), None)


def is_test(split: str | None) -> bool:
    return named_in(split or "") in TESTING
