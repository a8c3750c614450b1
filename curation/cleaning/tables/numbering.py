"""The number and the name of each person, and how they pass from an earlier result to this one."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from curation.arrays.grouping import best_of, cells, lookup, totals
from curation.cleaning.decide.decisions import Decisions


@dataclass(frozen=True)
class Earlier:
    """The E people of an earlier result, seen from the N images of this one."""

    number: np.ndarray  # E
    name: pl.Series  # E
    size: np.ndarray  # E: the images that each had
    person: np.ndarray  # N: whom the image showed, or -1
    named: np.ndarray  # N: whether that person was named after the image's label

    def forebears(self, label: np.ndarray, namesake: np.ndarray) -> np.ndarray:
        """For each new label, the earlier person whom it continues, or -1.

        It must hold most of their images, or some of those that named them while it is named after the same label.
        Of people who were joined the largest goes on, and of one who was split the part that gave the name.
        """
        new, old, count = cells(label, self.person)
        pair = np.searchsorted(new * len(self.size) + old, label * len(self.size) + self.person)
        pair = np.where((label >= 0) & (self.person >= 0), pair, -1)
        named, kept_name = (totals(pair, len(new), x) for x in (self.named, self.named & namesake))
        weight = np.where((2 * count > self.size[old]) | (kept_name > 0), named + count / (len(label) + 1), 0)
        forebear = np.full(label.max() + 1, -1)
        while len(open_ := np.flatnonzero(weight > 0)):
            ours, theirs = (best_of(side[open_], weight[open_], side.max() + 1) for side in (new, old))
            mutual = open_[np.intersect1d(ours[ours >= 0], theirs)]
            forebear[new[mutual]] = old[mutual]
            weight[np.isin(new, new[mutual]) | np.isin(old, old[mutual])] = 0
        return forebear


@dataclass(frozen=True)
class Numbering:
    """An entry for each label of the decisions."""

    number: np.ndarray
    name: pl.Series
    namesake: np.ndarray  # an image with the original label that most of its images had

    def as_earlier(self, label: np.ndarray, given: np.ndarray) -> Earlier:
        named = lookup(given[self.namesake], label) == given
        return Earlier(self.number, self.name, totals(label, len(self.number)), label, named)


def number_people(
    decisions: Decisions,
    given: np.ndarray,
    names: pl.Series,
    similarity: np.ndarray,
    previous: Earlier | None = None,
    retired: Collection[str] = (),
) -> Numbering:
    """`given`, `names` and `similarity` have an entry for each image. `retired` names pass to nobody.

    The people of `previous` keep their numbers and names. The others take the lowest free numbers, and as far as that
    allows, they keep what they would have had without any verdicts.
    """
    label, people = decisions.label, int(decisions.label.max()) + 1
    new, old, count = cells(label, given)
    rows = np.flatnonzero(is_namesake := lookup(old[best_of(new, count, people)], label) == given)
    namesake = rows[best_of(label[rows], np.nan_to_num(similarity[rows]), people)]

    before = None
    if unruled := decisions.unruled:
        before = number_people(unruled, given, names, similarity, previous).as_earlier(unruled.label, given)
    (fixed, kept), (liked, preferred) = (_inherited(earlier, label, is_namesake) for earlier in (previous, before))
    free = np.setdiff1d(np.arange(people), fixed)[: (fixed < 0).sum()]
    number = np.where(fixed >= 0, fixed, np.where(np.isin(liked, free), liked, -1))
    number[number < 0] = np.setdiff1d(free, number)

    name = kept.fill_null(preferred.set(preferred.is_in(kept.implode()).fill_null(False), None))
    taken = {*names.unique(), *retired, *(n for earlier in (previous, before) if earlier for n in earlier.name)}
    is_main = decisions.main[given[namesake]] == np.arange(people)
    return Numbering(number, _unique(name, names.gather(namesake), is_main, taken), namesake)


def _inherited(earlier: Earlier | None, label: np.ndarray, is_namesake: np.ndarray) -> tuple[np.ndarray, pl.Series]:
    """The earlier number and name of each label, or -1 and null."""
    if earlier is None:
        return np.full(label.max() + 1, -1), pl.Series([None] * (label.max() + 1), dtype=pl.String)
    forebear = earlier.forebears(label, is_namesake)
    return lookup(earlier.number, forebear), earlier.name.gather(pl.Series(forebear).replace(-1, None))


def _unique(inherited: pl.Series, wanted: pl.Series, is_main: np.ndarray, taken: set[str]) -> pl.Series:
    """For those who inherit none, a plain name goes first to the main person of the label, and `name~2` to the next."""
    names, last = inherited.to_list(), dict[str, int]()
    used, plain = set(names), wanted.to_list()
    for person in np.argsort(~is_main, kind="stable").tolist():
        if names[person] is None:
            name = stem = plain[person]
            while name in used or (name != stem and name in taken):
                last[stem] = last.get(stem, 1) + 1
                name = f"{stem}~{last[stem]}"
            names[person] = name
            used.add(name)
    return pl.Series(names, dtype=pl.String)
