"""A decision as a reviewer meets it: faces side by side, the evidence, and the answers that can be given."""

from dataclasses import dataclass, field

import networkx as nx
import numpy as np

from curation.cleaning.decide.verdicts import Override
from curation.review.answers import Answer, Drop, GiveBack, Place, Relate
from curation.review.catalog import Catalog, Photo
from curation.review.wording import SAID, Row, percent, plural
from curation.schema import Action

FACES, GROUP_FACES = 4, 12  # of a side; of a group that is itself in question


@dataclass(frozen=True)
class Side:
    caption: str
    photos: list[Photo]
    person: str | None = None  # whose page has more


@dataclass(frozen=True)
class Card:
    title: str
    evidence: str
    sides: list[Side]
    choices: list[tuple[str, Answer]] = field(default_factory=list)  # the first leaves things as they are


def side(catalog: Catalog, rows: np.ndarray, caption: str | None = None, faces: int = FACES) -> Side:
    """Typical photos of a group, under the name of its person unless it has a caption."""
    name, labels = catalog.name(catalog.person[rows[0]]), catalog.given[rows]
    origin = catalog.label_name(int(np.bincount(labels).argmax()))
    named = name if name == origin else f"{name}, filed under {origin}" if name else f"Dropped from {origin}"
    photos = catalog.photos(catalog.typical_first(rows)[:faces])
    return Side(f"{caption or named}: {plural(len(rows), 'photo')}", photos, name)


def question(catalog: Catalog, asked: Row) -> Card:
    """The card for a row of the review table."""
    row, other = asked["row"], asked["other_row"]
    evidence = f"{percent(asked['confidence'])} likely to be wrong now; {plural(asked['images'], 'photo')} at stake."
    if asked["kind"] == "false_person":
        rows = np.flatnonzero(catalog.subcenter == catalog.subcenter[row])
        shown = side(catalog, rows, faces=GROUP_FACES)
        confirm = Place(np.array([photo.row for photo in shown.photos]), catalog.person[row])
        choices: list[tuple[str, Answer]] = [("One person", confirm), ("No one person: drop them", Drop(rows))]
        return Card("You took photos out of this group. Is the rest one person?", evidence, [shown], choices)
    if asked["kind"] in ("same_person", "two_people"):
        together = catalog.person[row] == catalog.person[other] >= 0
        first, second = _halves(catalog, row, other) if together else (catalog.side(row), catalog.side(other))
        choices = [("One person", Relate(first, second, True)), ("Two people", Relate(first, second, False))]
        sides = [side(catalog, first), side(catalog, second)]
        return Card("Are these one person?", evidence, sides, choices if together else choices[::-1])
    sides, choices = _candidates(catalog, row, -1 if other is None else catalog.person[other])
    return Card("Whom does this photo show?", f"{catalog.photos([row])[0].done}. {evidence}", sides, choices)


def _halves(catalog: Catalog, row: int, other: int) -> tuple[np.ndarray, np.ndarray]:
    """A person's photos, on either side of the join between the groups of two of them."""
    ours, theirs = int(catalog.subcenter[row]), int(catalog.subcenter[other])
    members = catalog.side(row)
    if not catalog.joins.has_edge(ours, theirs):
        return members[members != other], np.array([other])
    beyond = nx.node_connected_component(nx.restricted_view(catalog.joins, [ours], []), theirs)
    second = np.isin(catalog.subcenter[members], list(beyond))
    return members[~second], members[second]


def _candidates(catalog: Catalog, row: int, suggested: int) -> tuple[list[Side], list[tuple[str, Answer]]]:
    """The photo beside each person whom it may show: the one it is with, its label's, and the best other."""
    rows, given = catalog.shot(row), catalog.given[row]
    now, home = catalog.person[row], catalog.main[given]
    copies = f", and {len(rows) - 1:,} like it" * (len(rows) > 1)
    sides = [Side(f"This photo{copies}, filed under {catalog.label_name(given)}", catalog.photos([row]))]
    choices: dict[int, tuple[str, Answer]] = {}
    for person in (p for p in dict.fromkeys([now, home, suggested, *catalog.likely(row)]) if p >= 0):
        if len(others := np.setdiff1d(catalog.members(person), rows)):
            sides.append(side(catalog, others))
        choices[person] = f"It is {catalog.name(person)}", Place(rows, person)
    if home < 0:  # the label has no person: its other photos are all that there is to go by
        if len(others := np.setdiff1d(catalog.under([given]), rows)):
            sides.append(side(catalog, others, f"Also filed under {catalog.label_name(given)}"))
        choices[-2] = f"It is {catalog.label_name(given)}", GiveBack(rows)
    choices[-1] = "None of these: drop it", Drop(rows)
    return sides, [choices.pop(now), *choices.values()]


def decision(catalog: Catalog, row: int) -> Card:
    """What was done to a photo, or to the group that it went with."""
    [photo] = catalog.photos([row])
    evidence = f"Why: {photo.why}." + f" {photo.sureness.capitalize()}." * bool(photo.sureness)
    given, person = catalog.given[row], catalog.person[row]
    members, home = catalog.members(person), catalog.members(catalog.main[given])
    if photo.action in (Action.MERGE, Action.SPLIT):
        group = members[catalog.given[members] == given]
        groups = [group, np.setdiff1d(members, group) if photo.action == Action.MERGE else home]
        return Card(photo.done, evidence, [side(catalog, rows) for rows in groups if len(rows)])
    people = [np.setdiff1d(rows, [row]) for rows in (members, home[catalog.person[home] != person])]
    return Card(photo.done, evidence, [Side("This photo", [photo]), *(side(catalog, r) for r in people if len(r))])


def audited(catalog: Catalog, row: int) -> Card:
    """A photo beside its person, or its label's if it was dropped. How sure the cleaner is, is not shown."""
    person, given = catalog.person[row], catalog.given[row]
    others = np.setdiff1d(catalog.members(person if person >= 0 else catalog.main[given]), [row])
    sides = [
        Side("This photo", catalog.photos([row])),
        *([side(catalog, others, faces=GROUP_FACES)] if len(others) else []),
    ]
    if person >= 0:
        return Card(
            f"This photo is kept as {catalog.name(person)}. Is that right?",
            "It is wrong if it shows someone else, or no face.",
            sides,
        )
    return Card(
        f"This photo was dropped from {catalog.label_name(given)}. Is that right?",
        "It is wrong if it shows that person.",
        sides,
    )


def parts(catalog: Catalog, members: np.ndarray) -> list[np.ndarray]:
    """What a person was joined from: the labels that were merged in, and then the sub-centers, largest first."""
    found = [catalog.brought_by(label, members) for label in np.unique(catalog.given[members[catalog.merged[members]]])]
    subcenters, sizes = np.unique(catalog.subcenter[members], return_counts=True)
    if (subcenters >= 0).sum() > 1:
        found += [
            members[catalog.subcenter[members] == n] for n in subcenters[np.argsort(-sizes, kind="stable")] if n >= 0
        ]
    return list({rows.tobytes(): rows for rows in found if len(rows) < len(members)}.values())[:GROUP_FACES]


def verdict(catalog: Catalog, override: Override, text: str) -> Card:
    """A line of the overrides file, with what it names."""
    sides = []
    for kind, number in override.subjects:
        if kind == "label" and len(rows := catalog.under([number])):
            sides.append(side(catalog, rows, f"The label {catalog.label_name(number)}"))
        elif kind in ("key", "group") and catalog.shown[number]:
            sides.append(Side("This photo" if kind == "key" else "The group of this photo", catalog.photos([number])))
    is_shown = len(sides) == sum(kind != "tag" for kind, _ in override.subjects)
    return Card(SAID[override.verdict], f"Line {override.line}" + f": {text.strip()}" * is_shown, sides)
