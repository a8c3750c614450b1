"""Groups of images that resemble each other without being a person: blanks, blurs, failed crops and reposts."""

import numpy as np

from curation.arrays.grouping import best_of, cells, commonest, dots, group_sums, lengths, lookup
from curation.cleaning.evolve.reassign import Census
from curation.cleaning.model.calibration import TAIL_SCALE, score
from curation.cleaning.model.prepare import Faces

TIGHT, UNIFORM = 1, 3  # how much more alike a group's images are than a usual person's, in standard deviations
UNIFORM_COSINE, UNIFORM_IMAGES = 0.83, 8  # the least mean cosine and size of a uniform group
POOR = 0.15  # how far the mean strength of a group of poor photos falls short of the set's


def find_junk(
    faces: Faces, census: Census, subcenter: np.ndarray, distinct: np.ndarray, flip_rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each person of the census is junk, and for each image the sub-center to return to, or -1.

    Many labels alone never condemn a group, since a real person can be under any number of names. It is junk if it is
    - sprinkled over more labels than chance explains, and its images are unusually alike;
    - sprinkled, or poor photos from several labels, and its images still resemble those labels: they are hard
      photos, such as profiles, and go back;
    - uniform, with images that are nearly all the same, and it fills several labels or lives beside real people.
    """
    people, label, fit = len(census.person), faces.label, census.calibration
    everyone = lookup(census.person, subcenter)
    who, main = np.where(distinct, everyone, -1), census.main[label]
    owner, place, count = cells(who, label)
    images, labels = np.bincount(owner, count, people), np.bincount(owner, minlength=people)
    alike = _likeness(faces, who, people)[1]

    guest = np.flatnonzero((who >= 0) & (main >= 0) & (main != who))
    guests = np.bincount(who[guest], minlength=people)
    homeless = lookup(count, best_of(owner, count, people), 0) <= np.maximum(2, images / 5)
    unlikely = (labels >= 3) & (people * flip_rate ** (labels - 1.0) < 0.05)
    strays = (guests >= 0.8 * images) & (images > 0)
    sprinkled = homeless & unlikely & strays
    hosts = np.maximum(images**2 / np.maximum(np.bincount(owner, count**2, people), 1), 1)  # labels, by their shares
    cosine = dots(faces.vectors, guest, census.sums, main[guest]) / np.sqrt(census.squares[main[guest]])
    excess, strength = (
        np.bincount(who[guest], values, people) / np.maximum(guests, 1)
        for values in ((score(cosine) - fit.impostor_mean) / fit.impostor_spread, faces.strength[guest])
    )
    poor = 1 - strength / faces.strength.mean()
    # The more people there are who live in others' labels, the more of them resemble their hosts by chance.
    chance = (1.5 + TAIL_SCALE * np.log(max(1, strays.sum()))) / np.sqrt(hosts)
    hard = sprinkled & (excess > np.maximum(0.5, 1.5 / np.sqrt(hosts)))
    hard |= strays & (hosts > 1.75) & (poor > POOR) & (excess + poor > np.maximum(0.5, chance))
    junk = hard | (sprinkled & (2 * labels > images) & (alike > TIGHT))

    mean, alike_with_copies = _likeness(faces, everyone, people)
    uniform = (mean > UNIFORM_COSINE) & (alike_with_copies > UNIFORM) & ((alike > 2 * TIGHT) | (images < 4))
    peopled = np.isin(label, place[(count >= 3) & ~uniform[owner]])
    size, beside = (np.bincount(everyone[(everyone >= 0) & rows], minlength=people) for rows in (True, peopled))
    owner, _, count = cells(everyone, label)
    filled = np.bincount(owner[count > 1], minlength=people)
    junk |= uniform & (size >= UNIFORM_IMAGES) & (beside >= 0.8 * size)
    scattered = (filled >= 4) & (3 * lookup(count, best_of(owner, count, people), 0) <= size)
    junk |= (
        scattered
        & (alike_with_copies > np.where(beside >= 0.8 * size, 2 * TIGHT, UNIFORM))
        & ((alike > TIGHT) | (images < 4))
    )

    home = commonest(np.where((who == main) & ~lookup(junk, who, True), label, -1), subcenter, label[-1] + 1)
    return junk, np.where(lookup(hard, who, False), home[label], -1)


def _likeness(faces: Faces, who: np.ndarray, people: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean cosine between each person's images, and its score standardised over people.

    It is taken before whitening, which shrinks the direction of any junk that is common.
    """
    as_given = np.empty_like(who)
    as_given[faces.row] = who
    images, squares = (
        np.bincount(who[who >= 0], minlength=people),
        lengths(group_sums(faces.originals, as_given, people)) ** 2,
    )
    mean = (squares - images) / np.maximum(images * (images - 1), 1)
    if (images >= 4).sum() < 5:
        return mean, np.zeros(people)
    low, middle = np.quantile(score(mean[images >= 4]), [0.16, 0.5])
    return mean, (score(mean) - middle) / max(middle - low, 0.1 * middle, 0.01)
