"""Who was dropped: rates by group, so that a cleaner that thins out one of them is caught."""

from itertools import pairwise

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from curation import storage
from curation.errors import CurationError
from curation.runs.results import IMAGE_HASH, Results
from curation.schema import FILE_DIGEST, Action

MAX_GROUPS = 1000  # a text column with more values than this names images or people, not groups
MAX_NUMBERS = 12  # a numeric column with more values than this is cut into fifths
LABEL_SIZES = (1, 2, 5, 10, 30, 100, 300)
MIN_RATIO, MIN_SIGMAS, MIN_DROPPED = 1.25, 3.5, 5
_OWN = {"source", "key", "label", "image", "embedding", "norm", FILE_DIGEST}
_LABEL_HASH = pl.struct("source", "original_label").hash()


def drop_rates(results: Results, groups: pl.DataFrame | None = None) -> pl.DataFrame:
    """A row for each group of each attribute: `images`, `dropped`, their `rate`, that of the `others`, and `flagged`.

    The attributes are quality, label size, source, the input's extra columns and those of `groups`, which is matched on
    `key` or `original_label`, and on `source` if it has one. Unreadable images and removed people are not counted.
    """
    dropped = (pl.col("action") == str(Action.DROP)).alias("dropped")
    images = results.judged.select(
        IMAGE_HASH, dropped, "quality", pl.col("source").cast(pl.Categorical), label=_LABEL_HASH
    )
    fates = images.collect()
    sizes = fates.select(pl.len().over("label")).to_series().alias("label size")
    bounds = [f"{low}" + f" to {high - 1}" * (high > low + 1) for low, high in pairwise(LABEL_SIZES)]
    by_size = _bin(sizes, np.array(LABEL_SIZES[1:]), [*bounds, f"{LABEL_SIZES[-1]} or more"])
    columns = [(column, fates["dropped"]) for column in (fates["quality"], by_size, fates["source"].cast(pl.String))]
    carried = _input_columns(results)
    found = carried.select("image").join(fates.select("image", "dropped"), "image", how="left", maintain_order="left")
    columns += [(column, found["dropped"]) for column in carried.drop("image")]
    if groups is not None:
        names = [name for name in ("source", "key", "original_label") if name in groups.columns]
        groups = groups.with_columns(pl.col(names).cast(pl.String)) if names else groups
        if not {"key", "original_label"} & {*names} or groups.select(names).is_duplicated().any():
            raise CurationError("The groups need a column `key` or `original_label`, and one row for each.")
        given = results.judged.select(*names, dropped).join(groups.lazy(), names, how="left").drop(names).collect()
        columns += [(column, given["dropped"]) for column in given.drop("dropped")]
    return pl.concat([_rates(column, fate) for column, fate in columns])


def _input_columns(results: Results) -> pl.DataFrame:
    """The `image` hash, and those of the extra columns that ingest carried that can be groups."""
    unfit, tables = set(_OWN), [pl.DataFrame(schema={"image": pl.UInt64})]
    for location in results.run.manifest("ingest").locations:
        with storage.open_read(location, read_ahead=False) as file:
            shard = pq.ParquetFile(file)
            if names := [name for name in shard.schema_arrow.names if name not in unfit]:
                table = pl.DataFrame(shard.read(["source", "key", *names]))
                unfit |= {name for name in names if not _has_groups(table[name])}
                tables.append(table.select(IMAGE_HASH, *(table[name] for name in names if name not in unfit)))
    return pl.concat([table.drop(unfit - {"image"}, strict=False) for table in tables], how="diagonal_relaxed")


def _has_groups(column: pl.Series) -> bool:
    if column.dtype.is_nested() or column.dtype == pl.Binary:
        return False
    return column.dtype.is_numeric() or column.dtype.is_temporal() or column.n_unique() <= MAX_GROUPS


def _bin(column: pl.Series, edges: np.ndarray, names: list[str]) -> pl.Series:
    place = pl.Series(np.searchsorted(edges, column.to_numpy(), "right")).set(column.is_null(), None)
    return pl.Series(column.name, names, pl.Enum(names)).gather(place)


def _grouped(column: pl.Series) -> pl.Series:
    """The column's own values, or, for numbers and dates that have many, their fifths."""
    if (
        column.dtype == pl.String
        and (numbers := column.cast(pl.Float64, strict=False)).null_count() == column.null_count()
    ):
        column = numbers if column.n_unique() > MAX_GROUPS // 20 else column  # a CSV list gives its numbers as text
    column = column.fill_nan(None) if column.dtype.is_float() else column
    if not (column.dtype.is_numeric() or column.dtype.is_temporal()) or column.n_unique() <= MAX_NUMBERS:
        return column
    ordered = column.drop_nulls().sort()
    edges = ordered.gather([len(ordered) * fifth // 5 for fifth in range(1, 5)]).unique(maintain_order=True)
    texts = [f"{edge:.4g}" if isinstance(edge, float) else str(edge) for edge in edges]
    texts = texts if len(set(texts)) == len(texts) else [str(edge) for edge in edges]
    names = [f"below {texts[0]}", *(f"{low} to {high}" for low, high in pairwise(texts)), f"{texts[-1]} or more"]
    return _bin(column, edges.to_numpy(), names)


def _rates(column: pl.Series, dropped: pl.Series) -> pl.DataFrame:
    """A group is flagged when its rate is well above that of all the others, and by more than chance."""
    judged = dropped.is_not_null()
    table = pl.DataFrame({"group": _grouped(column.filter(judged)), "dropped": dropped.filter(judged)})
    counts = table.group_by("group").agg(images=pl.len().cast(pl.Int64), dropped=pl.sum("dropped").cast(pl.Int64))
    n, k = pl.col("images"), pl.col("dropped")
    others, pooled = (k.sum() - k) / (n.sum() - n), k.sum() / n.sum()
    sigma = (pooled * (1 - pooled) * (1 / n + 1 / (n.sum() - n))).sqrt()
    return (
        counts.head(len(counts) if 1 < len(counts) <= MAX_GROUPS else 0)
        .sort("group", nulls_last=True)
        .select(
            pl.lit(column.name).alias("attribute"),
            pl.col("group").cast(pl.String).fill_null("(none)"),
            n,
            k,
            rate=k / n,
            others=others,
            flagged=(k / n >= MIN_RATIO * others) & (k / n - others >= MIN_SIGMAS * sigma) & (k >= MIN_DROPPED),
        )
    )
