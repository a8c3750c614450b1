"""What a reviewer can do with photos and groups, and the verdicts that say it."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from curation.cleaning.decide.verdicts import Override, Subject
from curation.review.catalog import Catalog
from curation.runs.names import tag


@dataclass(frozen=True)
class Drop:
    rows: np.ndarray


@dataclass(frozen=True)
class Place:
    rows: np.ndarray
    person: int


@dataclass(frozen=True)
class Separate:
    """The photos are one person, whom the set does not have yet."""

    rows: np.ndarray


@dataclass(frozen=True)
class GiveBack:
    """Each photo returns to the person of its original label."""

    rows: np.ndarray


@dataclass(frozen=True)
class Relate:
    """Two groups of photos are one person, or two."""

    first: np.ndarray
    second: np.ndarray
    same: bool


Answer = Drop | Place | Separate | GiveBack | Relate


class Phrasing:
    """Answers as verdicts. `fates` are those that stand on single photos; `tags` gains the text of each new tag."""

    def __init__(self, catalog: Catalog, fates: Mapping[int, Override], tags: dict[Subject, str]) -> None:
        self.catalog, self.fates, self.tags = catalog, fates, tags

    def verdicts(self, answer: Answer) -> list[Override]:
        catalog = self.catalog
        match answer:
            case Drop(rows):
                return [Override("drop", (("key", row),)) for row in rows.tolist()]
            case Separate(rows):
                return self._send(rows, self._new_tag(rows))
            case Place(rows, person):
                return self._place(rows, person)
            case GiveBack(rows):
                labels = catalog.given[rows]
                return [
                    v for label in np.unique(labels).tolist() for v in self._give_back(rows[labels == label], label)
                ]
            case Relate(first, second, same):
                return self._join(first, second) if same else self._part(first, second)

    def _send(self, rows: np.ndarray, target: Subject) -> list[Override]:
        verdict = {"label": "relabel", "group": "move", "tag": "separate"}[target[0]]
        return [
            Override("keep", (("key", row),))
            if target == ("label", self.catalog.given[row])
            else Override(verdict, (("key", row), target))
            for row in rows.tolist()
        ]

    def _new_tag(self, rows: np.ndarray, text: str | None = None) -> Subject:
        """Named after a photo, and unlike any that stands."""
        if text is None:
            text = first = f"person of {self.catalog.names['key'][int(rows[0])]}"
            taken, number = {fate.subjects[-1] for row, fate in self.fates.items() if row not in rows}, 1
            while tag(text) in taken:
                text = f"{first} ({(number := number + 1)})"
        self.tags[tag(text)] = text
        return tag(text)

    def _give_back(self, rows: np.ndarray, label: int) -> list[Override]:
        if self.catalog.main[label] >= 0:
            return self._send(rows, ("label", label))
        return self._send(rows, self._new_tag(rows, self.catalog.label_name(label)))  # it has no person at present

    def _place(self, rows: np.ndarray, person: int) -> list[Override]:
        """By a label if one stands for the person, as that outlasts any photo."""
        catalog, members = self.catalog, self.catalog.members(person)
        if len(labels := np.flatnonzero(catalog.main == person)):
            own = np.isin(catalog.given[rows], labels)
            largest = int(labels[np.bincount(catalog.given[members], minlength=len(catalog.main))[labels].argmax()])
            return self.verdicts(GiveBack(rows[own])) + self._send(rows[~own], ("label", largest))
        if groups := self._groups(members):
            return self._send(rows, groups[0])
        tags = (self.fates[row].subjects[-1] for row in members.tolist() if self._fate(row) == "separate")
        if target := next(tags, None):
            return self._send(rows, target)
        return self.verdicts(Separate(np.union1d(rows, self._loose(members))))

    def _fate(self, row: int) -> str | None:
        return self.fates[row].verdict if row in self.fates else None

    def _groups(self, rows: np.ndarray) -> list[Subject]:
        """The sub-centers of these photos, largest first, each by a typical photo."""
        catalog = self.catalog
        rows = catalog.typical_first(
            rows[(catalog.subcenter[rows] >= 0) & (catalog.subcenter[rows] == catalog.group[rows])]
        )
        _, first, sizes = np.unique(catalog.subcenter[rows], return_index=True, return_counts=True)
        return [("group", row) for row in rows[first[np.argsort(-sizes, kind="stable")]].tolist()]

    def _loose(self, rows: np.ndarray) -> np.ndarray:
        """The photos that follow no group: they must be named one by one."""
        catalog = self.catalog

        def is_loose(row: int) -> bool:
            if row not in self.fates:
                return catalog.subcenter[row] < 0 or catalog.subcenter[row] != catalog.group[row]
            kind, number = self.fates[row].ends(catalog.given)[-1] if self._fate(row) != "drop" else ("", 0)
            vacant = kind == "label" and catalog.anchor[number] < 0 and catalog.main[number] == catalog.person[row]
            return bool(vacant or (kind == "tag" and catalog.subcenter[row] < 0))

        return np.array([row for row in rows.tolist() if is_loose(row)], int)

    def _join(self, first: np.ndarray, second: np.ndarray) -> list[Override]:
        if groups := self._groups(rows := np.r_[first, second]):
            joined = [Override("same_group", (groups[0], other)) for other in groups[1:]]
            return joined + self._send(self._loose(rows), groups[0])
        people = [person for person in self.catalog.person[rows].tolist() if person >= 0]
        return self._place(self._loose(rows), people[0]) if people else self.verdicts(Separate(rows))

    def _part(self, first: np.ndarray, second: np.ndarray) -> list[Override]:
        catalog = self.catalog
        ours, theirs = self._groups(first), self._groups(second)
        if catalog.person[first[0]] < 0 or catalog.person[first[0]] != catalog.person[second[0]]:  # as they are
            if ours and theirs:
                return [Override("different_group", (ours[0], theirs[0]))]
            ends = (("key", int(catalog.typical_first(side)[0])) for side in (first, second))
            return [Override("different_image", tuple(ends))]
        if ours and theirs and not np.intersect1d(catalog.subcenter[first], catalog.group[[n for _, n in theirs]]).size:
            # Each from each, which does not vouch for the joins within either side.
            apart = [Override("different_group", pair) for pair in product(ours, theirs)]
            return apart + self._send(self._loose(first), ours[0]) + self._send(self._loose(second), theirs[0])
        return self.verdicts(Separate(min(first, second, key=len)))
