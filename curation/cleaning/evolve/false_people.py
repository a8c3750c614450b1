"""Groups of photos that resemble each other without being a person: failed crops, masks, profiles."""

import numpy as np

from curation.arrays.grouping import best_of, cells, lookup, totals
from curation.arrays.vectors import take, unit
from curation.cleaning.constants import EPSILON, HOME_SHARE, MIN_CROWDING_SPREAD, ODD_SIGMAS
from curation.cleaning.evolve.roster import Roster
from curation.cleaning.evolve.suspects import genuine_shares, likeness
from curation.cleaning.model.posterior import Model
from curation.cleaning.model.scores import score, standardised


def false_people(roster: Roster, model: Model, sigma: np.ndarray) -> np.ndarray:
    """Whether each person of the roster is none. `sigma` is that of each photo.

    Many labels alone never condemn a group, since a real person can be under any number of names. It must also be
    unlike the usual person, or its photos must resemble the people whose labels they have.
    """
    people, who = len(roster.person), roster.who
    scattered = _scattered(roster, model)
    if not scattered.any():
        return scattered
    guests = np.flatnonzero(lookup(scattered, who, False) & ~roster.homes.at_home)
    share, _ = genuine_shares(likeness(roster, guests, sigma[guests], model), who[guests], people, model)
    like_their_hosts = share * totals(who[guests], people) > (1 - HOME_SHARE) * totals(who, people)
    return scattered & (like_their_hosts | _odd(roster, ~scattered & (roster.side.size > 2), model))


def _scattered(roster: Roster, model: Model) -> np.ndarray:
    """Far fewer of its photos are in labels of its own than the set's rate of wrong labels can explain."""
    people, usual = len(roster.person), 1 - model.labels.wrong
    person, label, count = cells(roster.who, roster.photos.label)
    main = roster.homes.main[label]
    own = totals(person, people, count * ((main == person) | (2 * count > roster.label_photos[label])))
    own = np.maximum(own, lookup(count, best_of(person, count, people), 0))
    photos = totals(roster.who, people)
    share = (own / np.maximum(photos, 1)).clip(EPSILON, 1 - EPSILON)
    # Chernoff's bound on the binomial tail.
    surprise = photos * (share * np.log(share / usual) + (1 - share) * np.log((1 - share) / (1 - usual)))
    return (share < HOME_SHARE * usual) & (surprise > np.log(len(roster.people) + 1))


def _odd(roster: Roster, usual: np.ndarray, model: Model) -> np.ndarray:
    """Its photos are too alike or too unlike, poor, or in a part of the space that is unusually crowded or empty."""
    if not usual.any():
        return usual
    tightness = standardised(score(roster.tightness), usual, model.scores.genuine_spread / 2)
    quality = standardised(roster.side.quality, usual, 0.5)
    # A large group pulls the set's mean towards itself, which lowers its scores to everyone. Its crowd lies about two
    # sigmas above that level.
    centers = unit(roster.sums)
    level = (centers @ take(centers, np.flatnonzero(usual)).mean(0)).cpu().numpy()
    crowding = standardised(np.log(np.maximum(roster.side.sigma - level / 2, EPSILON)), usual, MIN_CROWDING_SPREAD)
    return tightness**2 + np.minimum(quality, 0) ** 2 + crowding**2 > ODD_SIGMAS**2
