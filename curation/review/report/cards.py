"""A decision as a reviewer meets it: faces side by side, the evidence, and the override that each answer stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from curation.review.report.selection import People, image_of, label_of
from curation.review.wording import Row, done, percent, plural, why
from curation.schema import Action, Reason

Name = tuple[str, str]  # a source, and a key or a label in it


@dataclass(frozen=True)
class Choice:
    text: str
    verdict: str
    a: Name
    b: Name | None = None


@dataclass(frozen=True)
class Card:
    title: str
    evidence: str
    sides: list[tuple[str, list[Row]]]  # a caption and its faces
    choices: list[Choice] = field(default_factory=list)  # what the cleaner did; its opposite; perhaps a third way


def make_card(row: Row, people: People) -> Card:
    """The card for a row of `selection.select`."""
    other, whole = row["other"], row["action"] in (Action.MERGE, Action.SPLIT)
    if row.get("kind") in ("same_person", "two_people") or "event" in row:
        return _pair(row, other, people) if other else _image(row, people)
    if whole and "kind" not in row and not other and row["reason"] != Reason.OVERRIDE:
        merged = row["action"] == Action.MERGE
        faces = people.portrait(row["identity"] if merged else people.main(row), row, but_label=merged)
        if faces:
            return _pair(row, faces[0], people)
    return _image(row, people)


def _pair(row: Row, other: Row, people: People) -> Card:
    """Are two groups of images one person?"""
    faces = row, other
    names = [face["original_label"] for face in faces]
    # A label speaks for all of its main person; an image only for its sub-center.
    main = all(face["identity"] is not None and face["identity"] == people.main(face) for face in faces)
    suffix, name = ("", label_of) if main and label_of(row) != label_of(other) else ("_image", image_of)
    choices = [
        Choice("One person", f"same{suffix}", name(row), name(other)),
        Choice("Two people", f"different{suffix}", name(row), name(other)),
    ]
    together = row["label"] is not None and row["label"] == other["label"]
    subject = f"Two groups in {names[0]}" if label_of(row) == label_of(other) else " and ".join(names)
    sides = [(f"{done(face)} ({plural(people.size(face), 'image')})", people.group(face)) for face in faces]
    title = f"{subject}: {'one person' if together else 'two people'}"
    return Card(title, " ".join(_evidence(row)), sides, choices if together else choices[::-1])


def _image(row: Row, people: People) -> Card:
    """Where does one image belong?"""
    home, now, other = people.main(row), row["identity"], row["other"]
    suggested = other["identity"] if other and "kind" in row else None
    sides = [("This image", [row])]
    if other and "kind" not in row:
        sides.append((f"The same photo, under {other['original_label']}", [other]))
    places = {home: Choice(f"It is {row['original_label']}", "keep", image_of(row))}
    for person in dict.fromkeys((home, now, suggested)):
        if faces := people.portrait(person, row):
            sides.append((f"Label {row['original_label']}" if person == home else str(person), faces))
        if person and person != home and (label := people.label(person)):
            places[person] = Choice(f"It is {person}", "relabel", image_of(row), label)
        elif person != home and faces:
            places[person] = Choice(f"It is {person}", "same_image", image_of(row), image_of(faces[0]))
    drop = Choice("Drop it", "drop", image_of(row))
    # An image that is a person by itself has nobody to be tied to: what it got is to be apart from its label.
    if now is not None and now not in places:
        beside = people.portrait(home, row)
        places[now] = (
            Choice("It is someone else", "different_image", image_of(row), image_of(beside[0]))
            if beside
            else places[home]
        )
    current = drop if now is None else places[now]
    choices = list(dict.fromkeys([current, *places.values(), drop]))[:3]
    return Card(done(row), " ".join(_evidence(row)), sides, choices)


def _evidence(row: Row) -> Iterator[str]:
    if "event" in row:
        yield f"Cosine {row['cosine']:.2f}: {percent(row['score'])} likely one person."
    elif "doubt" in row:
        yield f"Question {row['rank']}: {percent(row['doubt'])} likely to be wrong."
    else:
        yield f"Why: {why(row)}."
        if row["confidence"] is not None and row["reason"] != Reason.OVERRIDE:
            yield f"{percent(row['confidence'])} sure."


def label_card(label: Row) -> Card:
    sides = [
        (f"{action}: {faces[0]['size']:,}", faces)
        for action in Action
        if (faces := [face for face in label["faces"] if face["action"] == action])
    ]
    counts = f"{label['changed']:,} of {plural(label['images'], 'image')} changed."
    return Card(label["original_label"], f"{counts} N = {label['N']}, K = {label['K']}, C = {label['C']}.", sides)
