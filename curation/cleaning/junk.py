"""Groups of images that resemble each other without being a person: blanks, blurs and failed crops."""

import numpy as np

from curation.cleaning.arrays import best_of, cells
from curation.cleaning.calibration import K, score
from curation.cleaning.reassign import Census

MIN_IMAGES = 6
K.update(tight=2.5)


def find_junk(census: Census, label: np.ndarray, who: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    """For each person of the census, whether it is junk, given each image's label, person and cosine to it.

    Junk is either sprinkled, an image here and there with no label of its own, or found under several labels and
    more uniform than a person's photos are. A real person under many names is neither.
    """
    people, fit = len(census.person), census.calibration
    owner, _, count = cells(who, label)
    images, labels = np.bincount(owner, count, people), np.bincount(owner, minlength=people)
    largest = np.zeros(people)
    np.maximum.at(largest, owner, count)
    at_home = np.bincount(who[(who >= 0) & (census.main[label] == who)], minlength=people)
    sprinkled = (2 * labels > images) & (4 * np.maximum(largest, at_home) < images) & (labels >= 2 * MIN_IMAGES)
    mean = np.bincount(who[who >= 0], similarity[who >= 0], people) / np.maximum(images, 1)
    uniform = (
        (score(mean**2) > fit.genuine_mean + K["tight"] * fit.genuine_spread) & (labels > 1) & (images >= MIN_IMAGES)
    )
    return sprinkled | uniform
