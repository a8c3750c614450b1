"""What a reviewer can do with photos and groups, and the verdicts that say it."""

from collections import Counter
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


@dataclass(frozen=True)
class Remove:
    people: np.ndarray


Answer = Drop | Place | Separate | GiveBack | Relate | Remove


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
            case Remove(people):
                return self._remove(people)

    def _remove(self, people: np.ndarray) -> list[Override]:
        """`remove` takes a whole label, so someone who is the main person of none is named by a typical photo."""
        catalog = self.catalog
        labels = np.flatnonzero(np.isin(catalog.main, people)).tolist()
        others = catalog.members_of(np.setdiff1d(people, catalog.main).tolist())
        photos = [int(catalog.typical_first(rows)[0]) for rows in others]
        whole = [Override("remove", (("label", label),)) for label in labels]
        return whole + [Override("remove_person", (("key", row),)) for row in photos]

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
        """Photos that were merged into another label leave it, with their groups if they are all of this label's."""
        catalog, main = self.catalog, self.catalog.main[label]
        if main < 0:
            return self._send(rows, self._new_tag(rows, catalog.label_name(label)))
        members = catalog.members(main)
        if not len(merged := rows[catalog.merged[rows] & (catalog.person[rows] == main)]):
            return self._send(rows, ("label", label))
        if np.isin(members[catalog.given[members] == label], rows).all():
            group = catalog.brought_by(label, members)
            if apart := self._part_groups(np.setdiff1d(members, group), group):
                return apart + self._send(np.setdiff1d(rows, self._grouped(merged)), self._groups(group)[0])
        return self._send(rows, self._new_tag(rows, catalog.label_name(label)))

    def _place(self, rows: np.ndarray, person: int) -> list[Override]:
        """By a label if one stands for the person, as that outlasts any photo."""
        catalog, members = self.catalog, self.catalog.members(person)
        if len(labels := np.flatnonzero(catalog.main == person)):
            largest = labels[np.bincount(catalog.given[members], minlength=len(catalog.main))[labels].argmax()]
            targets = np.where(np.isin(catalog.given[rows], labels), catalog.given[rows], largest)
            return [
                v for label in np.unique(targets).tolist() for v in self._send(rows[targets == label], ("label", label))
            ]
        if target := next(iter(self._groups(members)), None) or self._tag_of(members):
            return self._send(rows, target)
        return self.verdicts(Separate(np.union1d(rows, self._loose(members))))

    def _target(self, row: int) -> Subject | None:
        """Where a verdict sends the photo."""
        return self.fates[row].ends(self.catalog.given)[1] if self._fate(row) not in (None, "drop") else None

    def _fate(self, row: int) -> str | None:
        return self.fates[row].verdict if row in self.fates else None

    def _tag_of(self, members: np.ndarray) -> Subject | None:
        tags = Counter(self._target(row) for row in members.tolist() if self._fate(row) == "separate")
        return tags.most_common(1)[0][0] if tags else None

    def _grouped(self, rows: np.ndarray) -> np.ndarray:
        return rows[(self.catalog.subcenter[rows] >= 0) & (self.catalog.subcenter[rows] == self.catalog.group[rows])]

    def _groups(self, rows: np.ndarray) -> list[Subject]:
        """The sub-centers of these photos, largest first, each by a typical photo."""
        catalog = self.catalog
        rows = catalog.typical_first(self._grouped(rows))
        _, first, sizes = np.unique(catalog.subcenter[rows], return_index=True, return_counts=True)
        return [("group", row) for row in rows[first[np.argsort(-sizes, kind="stable")]].tolist()]

    def _loose(self, side: np.ndarray) -> np.ndarray:
        """The photos of one person that follow no group, and must be named one by one.

        Those that an answer has sent elsewhere since are left out, unless it sent all: then the later answer wins.
        """
        catalog, grouped = self.catalog, self._grouped(side)
        own = [row for row in np.setdiff1d(side, grouped).tolist() if self._fate(row) != "drop"]
        tag = None if len(grouped) else self._tag_of(side)

        def stays(row: int) -> bool:
            kind, number = target = self._target(row) or ("", 0)
            vacant = kind == "label" and catalog.anchor[number] < 0 and catalog.main[number] == catalog.person[row]
            return not kind or vacant or target == tag

        return np.array([row for row in own if stays(row)] or ([] if len(grouped) else own), int)

    def _join(self, first: np.ndarray, second: np.ndarray) -> list[Override]:
        loose = np.r_[self._loose(first), self._loose(second)]
        if groups := self._groups(np.r_[first, second]):
            return [Override("same_group", (groups[0], other)) for other in groups[1:]] + self._send(loose, groups[0])
        people = [person for person in self.catalog.person[[first[0], second[0]]].tolist() if person >= 0]
        return self._place(loose, people[0]) if people else self.verdicts(Separate(loose))

    def _part(self, first: np.ndarray, second: np.ndarray) -> list[Override]:
        catalog = self.catalog
        if catalog.person[first[0]] == catalog.person[second[0]] >= 0:
            return self._part_groups(first, second) or self.verdicts(Separate(second))
        if (ours := self._groups(first)) and (theirs := self._groups(second)):
            return [Override("different_group", (ours[0], theirs[0]))]
        back = []
        for side, other in ((first, second), (second, first)):
            targets = [] if self._groups(side) else [(row, self._target(row)) for row in side.tolist()]
            if sent := [
                row for row, target in targets if target and catalog.person_of(target) == catalog.person[other[0]] >= 0
            ]:
                back += self.verdicts(Separate(np.array(sent)))
        ends = (("key", int(catalog.typical_first(side)[0])) for side in (first, second))
        return [*back, Override("different_image", tuple(ends))]

    def _part_groups(self, first: np.ndarray, second: np.ndarray) -> list[Override]:
        """Each group from each, which vouches for no join within a side. Nothing if the sides share a group."""
        ours, theirs = self._groups(first), self._groups(second)
        if (
            not ours
            or not theirs
            or np.isin(self.catalog.subcenter[first], self.catalog.group[[n for _, n in theirs]]).any()
        ):
            return []
        apart = [Override("different_group", pair) for pair in product(ours, theirs)]
        return apart + self._send(self._loose(first), ours[0]) + self._send(self._loose(second), theirs[0])
