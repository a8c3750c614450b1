"""A plain folder of people as a benchmark: every pair among their images."""

import posixpath
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np

from curation.data import joins, sidecars, splits
from curation.data.files import Source, is_hidden
from curation.data.formats.folder import first_sidecar, sidecar
from curation.data.records import PATH
from curation.data.settings import IngestSettings
from curation.data.tree import Layout, is_image
from curation.errors import CurationError
from curation.evaluation.crops import Embed, embed_all, read_image, warn_unless_crop
from curation.evaluation.roc import Scores
from curation.evaluation.verification import sample_identities, score_identities
from curation.progress import console


def _stated_labels(
    source: Source, files: list[str], names: list[str]
) -> tuple[str, Callable[[str], str | None]] | None:
    """Where a `metadata.csv` or each image's `.json` names the people, and the label of an image by that."""
    what, settings = "", IngestSettings()
    stated: dict[str, str] = {}
    for name in files:
        is_metadata = joins.is_metadata(name) and not is_hidden(name)
        if is_metadata and joins.lists_images(source.only(name), settings):
            origin, rows = joins.read(source.only(name), settings)
            if origin:
                what, start = origin.what, posixpath.dirname(name)
                stated |= {joins.stem(posixpath.join(start, row[PATH])): row["label"] for row in rows}
    if stated:
        return what, lambda name: stated.get(joins.stem(name))
    if field := sidecars.label_field(fields := first_sidecar(source, names), None):
        labels = {name: sidecars.as_text(sidecars.parse(sidecar(source, name)).get(field)) for name in names}
        return sidecars.origin(fields, field).what, labels.get
    return None


def evaluate(embed: Embed, folder: Path) -> Scores:
    """People are found as ingest finds them. Of a set with splits, only the test splits are scored."""
    source = Source.of_folder(str(folder))
    files = [file.name for file in source.walk()]
    names = list(filter(is_image, files))
    layout = Layout.of(Counter(map(posixpath.dirname, names)), None)
    what, label = _stated_labels(source, files, names) or (layout.origin.what, layout.label)
    names = [name for name in names if label(name)]
    names = [name for name in names if splits.is_test(layout.split(name))] or names
    labels = np.array(list(map(label, names)))
    if not 1 < len(set(labels)) < len(labels):
        raise CurationError(
            f"{folder} is not a benchmark: it needs a folder for each of two people or more, or meta/ and "
            "loose_crop/, or probe/ and gallery/."
        )
    console.print(f"{folder.name}: {len(set(labels)):,} people from {what}, such as {labels[0]}")
    rows = np.sort(sample_identities(labels))
    warn_unless_crop(folder / names[rows[0]])
    return score_identities(embed_all(embed, [folder / names[row] for row in rows], read_image), labels[rows])
