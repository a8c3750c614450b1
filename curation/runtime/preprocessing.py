"""Before a teacher embeds a set: stop if the set's own labels show that it is being fed wrongly."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
import xxhash

from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models import locating

if TYPE_CHECKING:
    from curation.models.embedder import Embedder
    from curation.models.face import Preprocessing

FIRST_ROWS = 50_000  # the pairs come from these, so that only a few shards are read


def _pairs(images: Manifest, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of images that share a label, P x 2, and their labels. No label has two before all have one."""
    tables = images.take(np.arange(min(images.rows, FIRST_ROWS)), ["source", "label", "key"])
    rows = pl.concat(map(pl.DataFrame, tables)).with_row_index("row")
    rows = rows.with_columns(
        draw=pl.Series([xxhash.xxh3_64_intdigest(key.encode()) for key in rows["key"]], dtype=pl.UInt64)
    )
    rows = rows.with_columns(label=pl.struct("source", "label").rank("dense")).sort("draw", "row")
    pairs = (
        rows.with_columns(turn=pl.int_range(pl.len()).over("label") // 2)
        .group_by("label", "turn", maintain_order=True)
        .agg("row", pl.col("draw").last())
        .filter(pl.col("row").list.len() == 2)
        .sort("turn", pl.col("draw") % (1 << 32), "label")  # the high bits are ordered already, and favour large labels
        .head(count)
    )
    return np.array(pairs["row"].to_list(), np.int64).reshape(-1, 2), pairs["label"].to_numpy()


def _words(preprocessing: "Preprocessing") -> str:
    return f"colour: {preprocessing.colour}, mean: {preprocessing.mean:g}, scale: {preprocessing.scale:g}"


def _judge(files: list[bytes], label: np.ndarray, model: Path, sidecar: Path, embed: "Embedder") -> None:
    from curation.models import trial

    def features(preprocessing: "Preprocessing", pairs: slice) -> np.ndarray:
        crops = files[2 * pairs.start : 2 * pairs.stop]
        return embed.without_mirror(preprocessing)(crops).reshape(-1, 2, embed.dimension)

    if found := trial.better(features, embed.preprocessing, label):
        best, result = found
        raise CurationError(
            f"{model} is fed with {_words(embed.preprocessing)}, but another colour order or pixel range separates "
            f"your labels clearly better: {result.matches} pairs of one person stand {result.other:.1f} standard "
            f"deviations from other people's, against {result.stated:.1f}. Write this line into {sidecar}:\n\n"
            f"  {{{_words(best)}}}\n\nTo go on as it is, set extract.check_preprocessing=false."
        )


def check(images: Manifest, model: Path) -> Callable[["Embedder"], None]:
    """A job for whichever process holds the model. It carries its images, and raises what the user must know."""
    from curation.models.trial import ROUNDS

    pairs, label = _pairs(images, ROUNDS[-1])
    rows = np.sort(pairs, None)
    files = [file for table in images.take(rows, ["image"]) for file in table["image"].to_pylist()]
    sidecar = next((file for file in locating.sidecars(model) if file.suffix != ".json"), model.with_suffix(".yaml"))
    return partial(_judge, [files[place] for place in np.searchsorted(rows, pairs.ravel())], label, model, sidecar)
