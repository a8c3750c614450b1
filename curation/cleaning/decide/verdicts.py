"""What a reviewer can say, and what they cannot say together."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from curation.errors import CurationError

# What `a` and `b` name, for each verdict. A group is named by the key of any image in that sub-center.
VERDICTS = {
    "same": ("label", "label"),
    "different": ("label", "label"),
    "same_group": ("group", "group"),
    "different_group": ("group", "group"),
    "same_image": ("key", "key"),
    "different_image": ("key", "key"),
    "keep": ("key",),
    "drop": ("key",),
    "relabel": ("key", "label"),
    "move": ("key", "group"),
    "separate": ("key", "tag"),  # the images with one tag are a new person
    "remove": ("person",),  # a label, or a new name, which stands for one of its images
    "remove_person": ("key",),
}
FATES = ("keep", "drop", "relabel", "move", "separate")  # an image has at most one, which moves it alone
REMOVALS = ("remove", "remove_person")

Subject = tuple[str, int]  # its kind, and the number of an image, a label or a tag


@dataclass(frozen=True)
class Override:
    verdict: str
    subjects: tuple[Subject, ...]
    file: str = "The overrides"
    line: int = 0
    name: str = ""  # of the first subject, as written

    @property
    def a(self) -> int:
        return self.subjects[0][1]

    @property
    def removes(self) -> bool:
        return self.verdict in REMOVALS

    @property
    def parts(self) -> bool:
        return self.verdict.startswith("different")

    def ends(self, given: np.ndarray) -> tuple[Subject, ...]:
        """The two things that it joins or parts, if it does either."""
        if self.verdict == "keep":
            return self.subjects[0], ("label", int(given[self.a]))
        return self.subjects if len(self.subjects) == 2 else ()


def people_of(same: nx.Graph) -> dict[Hashable, int]:
    """A number for each vertex, shared by those that verdicts join."""
    return {member: number for number, members in enumerate(nx.connected_components(same)) for member in members}


def refuse_contradictions(overrides: Sequence[Override], given: np.ndarray) -> None:
    for override, *others in contradictions(overrides, given):
        lines = ", ".join(f"line {other.line} ({other.verdict})" for other in others) or "itself"
        raise CurationError(f"{override.file}, line {override.line}: `{override.verdict}` contradicts {lines}.")


def contradictions(
    overrides: Sequence[Override], given: np.ndarray, vertex: Callable[[Subject], Hashable] = lambda subject: subject
) -> Iterator[list[Override]]:
    """Lists of verdicts that cannot all hold. Subjects with the same `vertex` count as one."""
    fates: dict[int, Override] = {}
    removed = {override.subjects[0]: override for override in overrides if override.removes}
    for override in (override for override in overrides if override.verdict in FATES):
        first = fates.setdefault(override.a, override)
        if (first.verdict, first.subjects) != (override.verdict, override.subjects):
            yield [override, first]
        if override.verdict != "drop" and (removal := removed.get(("label", int(given[override.a])))):
            yield [override, removal]
    same = nx.Graph()
    for override in overrides:
        if (ends := override.ends(given)) and not override.parts:
            same.add_edge(*map(vertex, ends), override=override)
        for _, image in ends if override.verdict == "same_image" else ():
            if image in fates and fates[image].verdict == "drop":
                yield [override, fates[image]]
    person = people_of(same)
    for override in (override for override in overrides if override.parts):
        a, b = map(vertex, override.subjects)
        if a == b:
            yield [override]
        elif a in person and person[a] == person.get(b):
            yield [
                override,
                *(same.edges[step]["override"] for step in nx.utils.pairwise(nx.shortest_path(same, a, b))),
            ]
