"""IJB-B and IJB-C 1:1 template verification, in InsightFace's layout: `loose_crop/` and `meta/`."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image

from curation.arrays.components import components
from curation.data.alignment import align
from curation.errors import CurationError
from curation.evaluation.crops import Embed, embed_blocks, read_image
from curation.evaluation.roc import Scores
from curation.evaluation.verification import score_pairs

_COLUMNS: dict[str, list] = {
    "face_tid_mid": [("name", object), ("template", np.int64), ("media", np.int64)],
    "name_5pts_score": [("name", object), ("landmarks", np.float64, 10), ("score", np.float32)],
    "template_pair_label": [("templates", np.int64, 2), ("same", np.int8)],
}


def _table(folder: Path, kind: str) -> np.ndarray:
    files = [path for path in (folder / "meta").glob(f"*_{kind}.txt") if path.name[0] != "."]
    if len(files) != 1:
        raise CurationError(f"{folder / 'meta'} must hold one file named *_{kind}.txt, and holds {len(files)}.")
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):  # NumPy only warns of an empty file
            return np.loadtxt(files[0], np.dtype(_COLUMNS[kind]), encoding="utf-8-sig", ndmin=1)
    except (OSError, ValueError, UserWarning) as error:
        raise CurationError(f"Cannot read {files[0]}: {error}") from error


def evaluate(embed: Embed, folder: Path) -> Scores:
    """Raw features times the detector's score, averaged within each medium, then summed within each template."""
    faces, detections, listed = (_table(folder, kind) for kind in _COLUMNS)
    if not np.array_equal(faces["name"], detections["name"]):
        raise CurationError(f"{folder / 'meta'}: the template and landmark files must list the same images, in order.")
    if not (np.isin(listed["same"], (0, 1)).all() and np.isfinite(detections["score"]).all()):
        raise CurationError(f"{folder / 'meta'}: pair labels must be 0 or 1, and detector scores finite.")
    templates, owners = np.unique(faces["template"], return_inverse=True)
    pairs = np.searchsorted(templates, listed["templates"]).clip(max=len(templates) - 1).astype(np.int32)
    if len(unknown := listed["templates"][templates[pairs] != listed["templates"]]):
        raise CurationError(f"{folder / 'meta'}: a pair names template {unknown[0]}, which has no images.")
    paths = [folder / "loose_crop" / name for name in faces["name"]]
    if missing := [path for path in paths if not path.is_file()]:
        raise CurationError(f"{folder} lacks {len(missing)} of its {len(paths)} images, such as {missing[0]}.")
    _, media, frames = np.unique(
        np.column_stack([owners, faces["media"]]), axis=0, return_inverse=True, return_counts=True
    )
    weights = (detections["score"] / frames[media.ravel()]).astype(np.float32)

    def read(row: int) -> Image.Image:
        try:
            return align(read_image(paths[row]), detections["landmarks"][row])
        except ValueError as error:
            raise CurationError(f"Cannot align {paths[row]}: {error}") from error

    start = 0
    for features in embed_blocks(embed, range(len(faces)), read):
        if start == 0:
            sums = np.zeros((len(templates), features.shape[1]), np.float32)
        rows = slice(start, start + len(features))
        np.add.at(sums, owners[rows], features * weights[rows, None])
        start = rows.stop
    same = listed["same"] == 1
    return score_pairs(sums, pairs, same, components(len(templates), pairs[same]), nearest=True)
