"""What happened to an image or a label, and on what evidence."""

import difflib
from collections.abc import Iterator

import polars as pl

from curation.errors import CurationError
from curation.review.wording import Row, done, percent, plural, why
from curation.runs.results import Results
from curation.schema import Action, Reason

LISTED = 8  # lines of one kind
MIN_DOUBT = 0.01


def explain(results: Results, name: str) -> str:
    """`name` is a key, an original label or the name of a new one. Whatever bears it, in any source, is explained."""
    images = results.label_map.filter(pl.col("key") == name).collect()
    labels = results.identities.filter(pl.col("original_label") == name).collect()
    parts = [_image(results, row) for row in images.iter_rows(named=True)]
    parts += [_label(results, row) for row in labels.iter_rows(named=True)]
    text = "\n\n".join("\n".join(lines) for lines in parts) or "\n".join(_members(results, name))
    if not text:
        raise CurationError(f"{results.run.out} has no image or label {name!r}.{_suggestion(results, name)}")
    return text


def _suggestion(results: Results, name: str) -> str:
    labels = results.identities.select("original_label").collect().to_series()
    keys = results.label_map.filter(pl.col("key").str.contains(name, literal=True)).head(1).select("key").collect()
    spelt = {label.lower(): label for label in labels}
    close = [spelt[match] for match in difflib.get_close_matches(name.lower(), spelt, 1, 0.8)] + keys["key"].to_list()
    return f" Did you mean {close[0]!r}?" if close else ""


def _image(results: Results, row: Row) -> Iterator[str]:
    yield f"Image {row['key']} in {row['source']}"
    yield f"  {done(row)}: {why(row)}."
    this = (pl.col("source") == row["source"]) & (pl.col("key") == row["key"])
    for detail in results.rejects.filter(this).collect()["detail"]:
        yield f"  Cause: {detail}."
    if row["quality"] is None:
        return
    if row["reason"] != Reason.OVERRIDE and row["confidence"] is not None:
        yield f"  The cleaner is {percent(row['confidence'])} sure of this."
    if row["similarity"] is not None:
        yield f"  Its cosine to the sub-center that fits it best is {row['similarity']:.2f}{_usual(results, row)}."
    if row["action"] == Action.DROP and row["counterpart"]:
        yield f"  The nearest other person is {row['counterpart']}."
    lower = results.judged.select((pl.col("quality") < row["quality"]).mean()).collect().item()
    yield f"  Its quality (feature norm) is {row['quality']:.1f}, above that of {lower:.0%} of the images."
    if row["duplicate_of"]:
        yield f"  It is the same photo as {row['duplicate_of']} in {row['duplicate_source']}."
    if row["subcenter"] is not None:
        yield from _links(
            results, (pl.col("subcenter") == row["subcenter"]) | (pl.col("other_subcenter") == row["subcenter"])
        )
    yield from _questions(results, this)


def _usual(results: Results, row: Row) -> str:
    kept = results.judged.filter(_under(row), pl.col("action") == str(Action.KEEP))
    usual = kept.select(pl.col("similarity").median()).collect().item()
    return "" if usual is None else f"; the median of its label's kept images is {usual:.2f}"


def _under(row: Row) -> pl.Expr:
    return (pl.col("source") == row["source"]) & (pl.col("original_label") == row["original_label"])


def _label(results: Results, label: Row) -> Iterator[str]:
    yield f"Label {label['original_label']} in {label['source']}: {plural(label['images'], 'image')}"
    if label["N"]:
        yield (
            f"  People found in it: {label['N']} (N); with two images or more: {label['K']} (K); "
            f"of those, also under another label: {label['C']} (C)."
        )
    fates = results.label_map.filter(_under(label)).with_columns(
        pl.when(pl.col("action") != str(Action.KEEP)).then("reason")
    )
    fates = fates.group_by("original_label", "action", "identity", "reason").agg(pl.len(), pl.col("key").min())
    lines = [
        f"{done(fate)}: {plural(fate['len'], 'image')}"
        + (f", such as {fate['key']}: {why(fate)}." if fate["reason"] else ".")
        for fate in fates.sort(-pl.col("len").cast(pl.Int64), "key").collect().iter_rows(named=True)
    ]
    yield from _listed(lines, len(lines))
    other = (pl.col("other_source") == label["source"]) & (pl.col("other_label") == label["original_label"])
    yield from _links(results, _under(label) | other)
    yield from _questions(results, _under(label) | other)
    if label["identity"]:
        yield from _members(results, label["identity"])


def _members(results: Results, identity: str) -> Iterator[str]:
    members = results.label_map.filter(pl.col("identity") == identity).group_by("source", "original_label", "label")
    counts = members.len().sort("len", "source", "original_label", descending=[True, False, False]).collect()
    if len(counts):
        yield f"New label {identity} (number {counts['label'][0]}): {plural(int(counts['len'].sum()), 'image')}"
        lines = [f"{count:,} from {name} in {source}." for source, name, _, count in counts.head(LISTED).iter_rows()]
        yield from _listed(lines, len(counts))


def _links(results: Results, about: pl.Expr) -> Iterator[str]:
    """Joins and refused joins, those that cross labels first."""
    links = results.events.filter(about, pl.col("key").is_not_null(), pl.col("other_key").is_not_null())
    ranked = links.sort(pl.col("original_label") == pl.col("other_label"), -pl.col("score"), "key").collect()
    lines = [
        f"The sub-centers of {link['key']} and {link['other_key']} were "
        f"{'joined' if link['event'] == 'merge' else 'kept apart'}: cosine {link['cosine']:.2f}"
        + (f", {percent(link['score'])} likely one person." if link["score"] is not None else ".")
        for link in ranked.head(LISTED).iter_rows(named=True)
    ]
    return _listed(lines, len(ranked))


def _questions(results: Results, about: pl.Expr) -> Iterator[str]:
    questions = results.review.filter(about, pl.col("confidence") >= MIN_DOUBT).collect()
    lines = [
        f"Open question {row['rank']}: "
        + (f"are {row['key']} and {row['other_key']} one person?" if row["other_key"] else f"does {row['key']} belong?")
        + f" The result is wrong with probability {percent(row['confidence'])}."
        for row in questions.head(LISTED).iter_rows(named=True)
    ]
    return _listed(lines, len(questions))


def _listed(lines: list[str], total: int) -> Iterator[str]:
    yield from (f"  {line}" for line in lines[:LISTED])
    if total > LISTED:
        yield f"  ... and {total - LISTED:,} more like these."
