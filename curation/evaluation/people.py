"""A plain folder of people as a benchmark: every pair among their images."""

import posixpath
from collections import Counter
from pathlib import Path

import numpy as np

from curation.data import splits
from curation.data.files import Source
from curation.data.tree import Layout, is_image
from curation.errors import CurationError
from curation.evaluation.crops import Embed, embed_all, read_image, warn_unless_crop
from curation.evaluation.roc import Scores
from curation.evaluation.verification import sample_identities, score_identities
from curation.progress import console


def evaluate(embed: Embed, folder: Path) -> Scores:
    """People are found as ingest finds them. Of a set with splits, only the test splits are scored."""
    names = [file.name for file in Source.of_folder(str(folder)).walk() if is_image(file.name)]
    layout = Layout.of(Counter(map(posixpath.dirname, names)), None)
    names = [name for name in names if layout.label(name)]
    names = [name for name in names if splits.is_test(layout.split(name))] or names
    labels = np.array(list(map(layout.label, names)))
    if not 1 < len(set(labels)) < len(labels):
        raise CurationError(
            f"{folder} is not a benchmark: it needs a folder for each of two people or more, or meta/ and "
            "loose_crop/, or probe/ and gallery/."
        )
    console.print(f"{folder.name}: {len(set(labels)):,} people from {layout.origin.what}, such as {labels[0]}")
    rows = np.sort(sample_identities(labels))
    warn_unless_crop(folder / names[rows[0]])
    return score_identities(embed_all(embed, [folder / names[row] for row in rows], read_image), labels[rows])
