"""The overrides file while it is being answered into: what an answer replaces, saving it, and taking it back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import networkx as nx
import polars as pl

from curation import schema, storage
from curation.cleaning.decide.override_file import Entry, Line, Sheet, spellings
from curation.cleaning.decide.verdicts import FATES, Override, Subject, contradictions, people_of, refuse_contradictions
from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.review.answers import Answer, Phrasing
from curation.review.catalog import Catalog
from curation.runs import ties, verdicts
from curation.runs.run import Run


@dataclass(frozen=True)
class Plan:
    added: list[Override]
    replaced: list[Entry]  # verdicts that it contradicts, which the reviewer sees first
    widened: list[Entry]  # verdicts in which a photo spoke for its group, and that now name the group

    @property
    def id(self) -> str:
        return storage.digest([entry.text for entry in self.replaced])


@dataclass(frozen=True)
class Change:
    added: list[Entry]
    removed: list[tuple[int, Entry, Override]]  # with the place that each had


class Book:
    """It reads the file anew whenever someone else has changed it."""

    def __init__(self, catalog: Catalog, file: Path, embeddings: Callable[[Run], Manifest]) -> None:
        self.catalog, self.file = catalog, file
        rejects = pl.DataFrame(schema.read_table(catalog.run.rejects))
        self.rows = ties.Rows(catalog.names, rejects, partial(embeddings, catalog.run))
        self.sheet: Sheet | None = None
        self.standing: dict[Entry, Override] = {}
        self.tags: dict[Subject, str] = {}

    def refresh(self) -> None:
        if not self.file.exists():
            self.sheet, self.standing = None, {}
        elif not self.sheet or self.sheet.content != self.file.read_bytes():
            catalog, self.sheet, sheet = self.catalog, None, Sheet(self.file)
            found = verdicts.resolve(
                catalog.run,
                str(self.file),
                sheet.lines(),
                self.rows,
                catalog.given,
                lambda _: catalog.results.label_map.collect(),
            )
            refuse_contradictions(found, catalog.given)
            by_line = {override.line: override for override in found}
            self.standing = {entry: by_line[line.number] for entry, line in sheet.numbered() if line.number in by_line}
            for entry, override in self.standing.items():
                if override.verdict == "separate" and entry.line:
                    self.tags[override.subjects[1]] = spellings(entry.line.cells["b"])[-1]
            self.sheet = sheet

    @property
    def fates(self) -> dict[int, Override]:
        return {override.a: override for override in self.standing.values() if override.verdict in FATES}

    def words(self, fate: Override) -> str:
        """What the reviewer has said of a photo."""
        if fate.verdict in ("drop", "separate"):
            return "You: drop" if fate.verdict == "drop" else "You: a new person"
        return f"You: {self.catalog.name(self.catalog.person_of(fate.ends(self.catalog.given)[1])) or 'keep'}"

    def _vertex(self, placed: set[int], subject: Subject) -> Hashable:
        """What a subject stands for in the present result, where that is a sub-center."""
        kind, number = subject
        numbers = {"group": self.catalog.group, "label": self.catalog.anchor, "key": self.catalog.subcenter}.get(kind)
        if numbers is None or numbers[number] < 0 or (kind == "key" and number in placed):
            return subject
        return "subcenter", int(numbers[number])

    def relations(self) -> Callable[[int, int], bool]:
        """A test of whether verdicts say how the groups of two photos are related."""
        vertex, given, same = partial(self._vertex, set(self.fates)), self.catalog.given, nx.Graph()
        related = [(o.parts, *map(vertex, ends)) for o in self.standing.values() if (ends := o.ends(given))]
        same.add_edges_from((a, b) for parts, a, b in related if not parts)
        person = people_of(same)
        apart = {frozenset(person.get(end, end) for end in ends) for parts, *ends in related if parts}

        def are_related(first: int, second: int) -> bool:
            sides = ({vertex(("key", int(n))) for n in [row, *self.catalog.side(row)]} for row in (first, second))
            ours, theirs = ({person.get(end, end) for end in side} for side in sides)
            if self.catalog.person[first] == self.catalog.person[second]:
                ours, theirs = ({person.get(end, end)} for end in (vertex(("key", first)), vertex(("key", second))))
            return bool(ours & theirs) or any(frozenset((a, b)) in apart for a in ours for b in theirs)

        return are_related

    def plan(self, answer: Answer) -> Plan:
        """The later answer wins: whatever stands against it, for these photos or for their groups, is replaced."""
        fates, given = self.fates, self.catalog.given
        wanted = Phrasing(self.catalog, fates, self.tags).verdicts(answer)
        said = {(override.verdict, override.subjects) for override in wanted}
        placed = {override.a for override in wanted if override.verdict in FATES}
        kept, widened = {}, {}
        for entry, old in self.standing.items():
            about_placed = any(kind == "key" and number in placed for kind, number in old.subjects)
            if not about_placed or old.removes or (old.verdict, old.subjects) in said:
                kept[entry] = old
            elif old.verdict.endswith("_image") and self._spoke_for_groups(old, set(fates)):
                kept[entry] = widened[entry] = _for_groups(old)
        present = {(old.verdict, old.subjects) for old in kept.values()}
        added = [new for new in dict.fromkeys(wanted) if (new.verdict, new.subjects) not in present]

        by_result = partial(self._vertex, set(fates) | placed)
        for vertex in (by_result, lambda subject: subject):
            while losers := {
                min(earlier, key=lambda override: (not override.parts, override.line))
                for found in contradictions([*kept.values(), *added], given, vertex)
                if any((override.verdict, override.subjects) in said for override in found)
                and (earlier := [o for o in found if (o.verdict, o.subjects) not in said and not o.removes])
            }:
                kept = {entry: override for entry, override in kept.items() if override not in losers}
        for found in contradictions([*kept.values(), *added], given):
            line = max(override.line for override in found)
            raise CurationError(f"Line {line} of {self.file} removes this person: take it out first, or Apply.")
        return Plan(added, [entry for entry in self.standing if entry not in kept], [e for e in widened if e in kept])

    def _spoke_for_groups(self, override: Override, placed: set[int]) -> bool:
        a, b = (self._vertex(placed, subject) for subject in override.subjects)
        return a != b and a not in override.subjects and b not in override.subjects

    def write(self, plan: Plan) -> Change:
        assert self.sheet
        sheet, gone = self.sheet, {*plan.replaced, *plan.widened}
        removed = [(place, entry, self.standing[entry]) for place, entry in enumerate(sheet.entries) if entry in gone]
        new = [(self._cells(override), override) for override in plan.added]
        for entry in plan.widened:
            override = _for_groups(self.standing[entry])
            new.append(((entry.line.cells if entry.line else {}) | self._cells(override), override))
        sheet.entries = [entry for entry in sheet.entries if entry not in gone]
        added = {sheet.add(cells): override for cells, override in new}
        self._save({entry: old for entry, old in self.standing.items() if entry not in gone} | added)
        return Change(list(added), removed)

    def undo(self, change: Change) -> None:
        """By the text of the lines, since the file may have been edited and read anew in between."""
        if not self.sheet:
            return
        entries, standing = list(self.sheet.entries), dict(self.standing)
        for added in change.added:
            if entry := next(
                (e for e in reversed(entries) if e.text.rstrip("\r\n") == added.text.rstrip("\r\n")), None
            ):
                entries.remove(entry)
                standing.pop(entry, None)
        for place, entry, override in change.removed:
            entries.insert(place, entry)
            standing[entry] = override
        if any(contradictions(list(standing.values()), self.catalog.given)):
            raise CurationError(f"What that answer replaced contradicts a later edit of {self.file}, so it stays.")
        self.sheet.entries = entries
        self._save(standing)

    def _cells(self, override: Override) -> dict[str, str]:
        cells, catalog = {"verdict": override.verdict}, self.catalog
        for side, (kind, number) in zip("ab", override.subjects, strict=False):
            if kind == "tag":
                cells[side] = self.tags[kind, number]
            else:
                source, cells[side] = (
                    catalog.labels.row(number)[1:] if kind == "label" else catalog.names.row(number)
                )[:2]
                cells[f"source_{side}"] = source if len(catalog.sources) > 1 else ""
        return cells

    def _save(self, standing: dict[Entry, Override]) -> None:
        """The ties are written from what each line is known to mean, so a number that has shifted misleads no line."""
        sheet, self.sheet = self.sheet, None  # read anew if this fails
        assert sheet
        numbered: list[tuple[Entry, Line]] = list(sheet.numbered())
        standing = {entry: replace(standing[entry], line=line.number) for entry, line in numbered if entry in standing}
        meant, before = {override.line: override for override in standing.values()}, ties.load(str(self.file))
        found, tied = [], dict[str, ties.Tie]()
        for mention in ties.mentions([line for _, line in numbered]):
            if override := meant.get(mention.line.number):
                kind, number = override.subjects["ab".index(mention.side)]
                found += [(mention, number)] * (kind in ties.OF_IMAGES)
                if kind != "tag" and not mention.source.strip():
                    named = self.catalog.labels if kind == "label" else self.catalog.names
                    tied[mention.id] = ties.Tie(source=named["source"][number])
            else:
                tied |= ties.standing(before, [mention])
        tied |= self.rows.tie(found)
        sheet.save()
        ties.save(str(self.file), tied)
        self.sheet, self.standing = sheet, standing


def _for_groups(override: Override) -> Override:
    subjects = tuple(("group", number) for _, number in override.subjects)
    return replace(override, verdict=override.verdict.replace("_image", "_group"), subjects=subjects)
