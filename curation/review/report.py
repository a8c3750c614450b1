"""The report: one HTML text with no script, to be read and sent around."""

from dataclasses import dataclass

import numpy as np

from curation.data.shards import Manifest
from curation.review import cards, pictures, templates
from curation.review.cards import Card
from curation.review.catalog import Catalog
from curation.review.overview import overview
from curation.schema import Action, Reason

MAX_BYTES = 19_000_000
RULE_BYTES = 40  # of the style sheet, around each picture
DECISIONS = {
    Action.MERGE: ("Merges", "Labels that were found to be one person, least sure first."),
    Action.SPLIT: ("Splits", "Second people found inside a label, least sure first."),
    Action.RELABEL: ("Moves", "Photos moved to another person, least sure first."),
    Action.DROP: ("Drops", "Photos left out of training, least sure first."),
}


@dataclass(frozen=True)
class Gallery:
    title: str
    about: str
    total: int
    cards: list[Card]


def galleries(catalog: Catalog) -> list[Gallery]:
    count = catalog.run.config.report.cards
    questions = [cards.question(catalog, row) for row in catalog.results.review.head(count).collect().to_dicts()]
    about = "Where an answer would gain most."
    made = [Gallery("Open questions", about, catalog.results.summary["questions"], questions)]
    undecided = catalog.shown & catalog.fates["reason"].ne_missing(Reason.OVERRIDE).to_numpy()
    for action, (title, about) in DECISIONS.items():
        rows = catalog.least_sure_first(np.flatnonzero(undecided & (catalog.fates["action"] == action).to_numpy()))
        if action in (Action.MERGE, Action.SPLIT):  # one for each group, by its surest photo
            group = catalog.given[rows].astype(np.int64) << 32 | catalog.person[rows]
            rows = rows[np.sort(len(rows) - 1 - np.unique(group[::-1], return_index=True)[1])]
        made.append(Gallery(title, about, len(rows), [cards.decision(catalog, row) for row in rows[:count]]))
    return made


def render(catalog: Catalog, images: Manifest | None) -> str:
    """`images` is where the pictures come from, if any are shown."""
    values = overview(catalog.results) | {"catalog": catalog, "galleries": (shown := galleries(catalog))}
    template = templates.environment().get_template("report.html")
    page = template.render(values, pictures={})
    rows = {photo.row for gallery in shown for card in gallery.cards for side in card.sides for photo in side.photos}
    if images is None:
        return page
    budget = MAX_BYTES - len(page.encode()) - RULE_BYTES * len(rows)
    return template.render(values, pictures=pictures.data_urls(images, rows, budget))
