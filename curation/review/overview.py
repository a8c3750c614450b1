"""The figures of a run, shaped for the template."""

from typing import Any

import polars as pl

from curation.review.dropped import drop_rates
from curation.runs.results import Results

GROUPS_SHOWN, ATTRIBUTES_SHOWN = 12, 30
NOISE = {
    "misfiled": "Filed under another person",
    "outliers": "Strangers and unclear faces",
    "junk": "Placeholders and failed crops",
    "second_person": "A second person in a label",
    "second_label": "One person under two labels",
}
ACTIONS = {
    "keep": "Kept as they were",
    "relabel": "Moved to another person",
    "split": "Split off as new people",
    "merge": "Merged into another label",
    "drop": "Dropped",
}
REASONS = {
    "duplicate": "copies kept",
    "override": "decided by your verdicts",
    "removed": "removed on request",
    "forgotten": "erased on request",
    "unreadable": "could not be read",
    "no_face": "had no face",
}
GOOD_NOISE_LEFT = 0.01


def headline(results: Results) -> dict[str, Any]:
    """What is said first, in plain words. A teacher that has seen the labels is too sure of them to be called good."""
    summary, self_trained = results.summary, (results.run.path("teacher") / "model.onnx").exists()
    teacher, is_good = summary["teacher"], not self_trained and (summary.get("noise_left") or 0) < GOOD_NOISE_LEFT
    return {
        "summary": summary,
        "trust": teacher and ("poor" if teacher["weak"] else "good" if is_good else "fair"),
        "noise": [(NOISE.get(kind, kind), share) for kind, share in summary["noise"].items() if kind != "total"],
        "actions": [(ACTIONS[action], count) for action, count in summary["actions"].items()],
        "reasons": [(REASONS[reason], count) for reason, count in summary["reasons"].items() if reason in REASONS],
        "self_trained": self_trained,
        "flagged": [],
    }


def overview(results: Results) -> dict[str, Any]:
    summary = results.summary
    rates = drop_rates(results).with_row_index()
    prominent = rates.sort("flagged", "images", "index", descending=[True, True, False])
    attributes = [
        (name, rows.head(GROUPS_SHOWN).sort("index").to_dicts(), len(rows))
        for (name,), rows in prominent.group_by("attribute", maintain_order=True)
    ][:ATTRIBUTES_SHOWN]
    return headline(results) | {
        "scores": _scores(summary),
        "makeup": _makeup(results),
        "attributes": sorted(attributes, key=lambda attribute: attribute[1][0]["index"]),
        "flagged": prominent.filter("flagged").to_dicts(),
    }


def _scores(summary: dict[str, Any]) -> dict[str, Any] | None:
    """The two histograms of cosines as SVG outlines in a unit square, over the range that holds any pair."""
    if not (scores := summary["scores"]):
        return None
    edges, series = scores["edges"], {name: scores[name] for name in ("different_labels", "same_label")}
    used = [bin_ for bin_, counts in enumerate(zip(*series.values(), strict=True)) if any(counts)]
    if not used:
        return None
    low = min(edges[used[0]], 0)

    def across(cosine: float) -> float:
        return round((cosine - low) / (1 - low), 4)

    def outline(counts: list[int]) -> str:
        steps = (f"V{1 - counts[n] / max(*counts, 1):.3f}H{across(edges[n + 1])}" for n in range(used[0], len(counts)))
        return f"M{across(edges[used[0]])},1{''.join(steps)}V1Z"

    cosines = {name.removesuffix("_cosine"): x for name, x in summary["thresholds"].items() if name.endswith("_cosine")}
    return {
        "outlines": {name: outline(counts) for name, counts in series.items()},
        "ticks": [(tick / 5, across(tick / 5)) for tick in range(-5, 6) if tick / 5 >= low],
        "thresholds": [(name, cosine, across(cosine)) for name, cosine in cosines.items()],
    }


def _makeup(results: Results) -> list[dict[str, Any]]:
    """Labels by N|K^C, with K cut off at 2 and C at 1. Labels in which nobody is left are not counted."""
    kinds = {"K": pl.col("K").clip(0, 2), "strays": pl.col("N") > pl.col("K"), "C": pl.col("C").clip(0, 1)}
    table = (
        results.identities.filter(pl.col("N") > 0)
        .with_columns(**kinds)
        .group_by(*kinds)
        .agg(pl.sum("images"), labels=pl.len())
    )
    return table.sort("labels", *kinds, descending=True).collect().to_dicts()
