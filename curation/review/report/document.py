"""The report as one HTML text: figures rendered here, and galleries as data for the page's script."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

import jinja2

from curation import schema, storage
from curation.cleaning.decide.override_file import COLUMNS
from curation.data.shards import Manifest
from curation.review.report.cards import Card, label_card, make_card
from curation.review.report.overview import overview
from curation.review.report.pictures import thumbnails
from curation.review.report.selection import People, image_of, select, worst_labels
from curation.runs.results import Results

MAX_BYTES = 19_000_000
GALLERIES = {
    "questions": ("Open questions", "Where the result is most likely to be wrong, the likeliest first."),
    "sample": ("Spot check", "Changes drawn at random: the share that you accept estimates how many of all are right."),
    "merges": ("Merges", "Labels that were found to be one person, least sure first."),
    "splits": ("Splits", "Second people found inside a label, least sure first."),
    "relabels": ("Relabels", "Images moved to another person, least sure first."),
    "drops": ("Drops", "Images left out of training, least sure first."),
    "refused": ("Refused merges", "Groups that look alike and were kept apart, closest first."),
    "duplicates": ("Duplicates", "Copies of one photo, which count once as evidence."),
    "overrides": ("Overruled", "Images that earlier verdicts decided. A new answer replaces one about the same image."),
    "labels": ("Worst labels", "The labels with the most changes."),
}


def render(results: Results, images: Manifest | None, earlier: Sequence[dict[str, str]]) -> str:
    """`images` is where the pictures come from, if any are shown. `earlier` are the rows of the overrides file."""
    count = results.run.config.report.cards
    picked = select(results, count)
    people = People(results, (row for ranking in picked.values() for row in ranking.rows))
    cards = {name: [make_card(row, people) for row in ranking.rows] for name, ranking in picked.items()}
    picked["labels"] = worst_labels(results, max(1, count // 4))
    cards["labels"] = [label_card(label) for label in picked["labels"].rows]

    faces: dict[tuple[str, str], int] = {}
    galleries = [
        {"name": name, "title": title, "about": about, "total": picked[name].total}
        | {"cards": [_as_data(card, faces) for card in cards[name]]}
        for name, (title, about) in GALLERIES.items()
    ]
    columns = list(dict.fromkeys([*COLUMNS, *(name for row in earlier for name in row)]))
    data = {
        schema.VERSION_KEY: schema.FORMAT_VERSION,
        "galleries": galleries,
        "faces": list(faces),
        "namesSources": len(results.sources) > 1,
        "columns": columns,
        "earlier": [[row.get(name, "") for name in columns] for row in earlier],
    }
    figures = overview(results)
    data["id"] = storage.digest(data)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("curation.review.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"number": "{:,}".format, "share": "{:.1%}".format}
    template = environment.get_template("page.html")
    page = template.render(figures, data=data, pictures=[])
    if images is None:
        return page
    pictures = thumbnails(images, list(faces), MAX_BYTES - len(page.encode()))
    return template.render(figures, data=data, pictures=pictures)


def _as_data(card: Card, faces: dict[tuple[str, str], int]) -> dict[str, Any]:
    """The card with its faces by number, as `faces` numbers them, so that each picture is stored once."""
    return {
        "title": card.title,
        "evidence": card.evidence,
        "sides": [
            (caption, [faces.setdefault(image_of(row), len(faces)) for row in rows]) for caption, rows in card.sides
        ],
        "choices": list(map(astuple, card.choices)),
    }
