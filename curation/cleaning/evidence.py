"""What evolve hands to merge: everything that took a search to find."""

from dataclasses import dataclass

import numpy as np

from curation.cleaning.evolve.agglomerate import Graph
from curation.cleaning.model.photos import Histograms
from curation.cleaning.model.posterior import Model

PLACEMENT = np.dtype(
    [
        ("subcenter", "i4"),  # of the likeliest person, or -1
        ("probability", "f4"),  # that the image shows that person
        ("similarity", "f4"),  # its cosine to that person's other photos
        ("at_home", "f4"),  # probability that it shows the main person of its label
        ("rival", "i4"),  # the sub-center of the likeliest person besides that main one, or -1
        ("rival_probability", "f4"),
        ("nobody", "f4"),  # probability that it shows nobody who has a sub-center
        ("suspicion", "i1"),  # the index into REASONS of the rule that doubts it, or -1
    ]
)
LOOKALIKE = np.dtype([("a", "i4"), ("b", "i4"), ("probability", "f4")])  # two images that were in no sub-center
LIFE = np.dtype(
    [
        ("produced", "i4"),  # the round
        ("dropped", "i4"),  # the round, or -1
        ("image", "i4"),  # one that it had when produced
        ("images", "i4"),  # how many photos it had
    ]
)


@dataclass(frozen=True)
class Round:
    round: int
    subcenters: int
    people: int
    placed: int  # images


@dataclass(frozen=True)
class Fit:
    """The model as it ended, and how far it can be trusted."""

    model: Model
    separation: float
    weak: bool  # the teacher cannot be trusted with doubtful cases
    untested: bool  # because it was trained here, and too few photos were kept from it
    histograms: Histograms


@dataclass(frozen=True)
class Evidence:
    """Arrays over the N images are in the order of the input."""

    method: str
    given: np.ndarray  # N: the original label, dense from 0. The cleaner numbers them in an order of its own
    photo: np.ndarray  # N: the same number for the copies and frames under one label that count as one photo
    original: np.ndarray  # N: the image that stands for all copies of this picture, under any label
    placement: np.ndarray  # N, PLACEMENT
    graph: Graph  # the S unmerged sub-centers
    lives: np.ndarray  # LIFE: the S sub-centers, and then those that did not last
    lookalikes: np.ndarray  # LOOKALIKE
    rounds: list[Round]
    thresholds: dict[str, float]  # by name, for the summary
    fit: Fit | None = None  # the published rules fit no model
