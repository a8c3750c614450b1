"""Closed-set rank-k identification: TinyFace, or any folders of probes, gallery and distractors."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from curation.errors import CurationError
from curation.evaluation.crops import IMAGE_SUFFIXES, Embed, embed_all, embed_blocks, read_image
from curation.evaluation.roc import Scores, Tally, groups_of, resample, with_interval
from curation.evaluation.verification import BLOCK_VALUES, unit

RANKS = (1, 5, 20)
_ROLES = {
    "probe": ("probe", "probes"),
    "gallery": ("gallery", "gallery_match"),
    "distractors": ("distractor", "distractors", "gallery_distractor"),
}


def score_ranks(
    probes: np.ndarray,
    probe_people: np.ndarray,
    gallery: np.ndarray,
    gallery_people: np.ndarray,
    distractors: Iterable[np.ndarray] = (),
) -> Scores:
    """A probe's rank is one plus the number of other people's images that score as high as its best match, or higher.

    Every probe's person is in the gallery. `distractors` gives blocks of features, and only one is held at a time.
    The ROC is that of probes against the gallery, without the distractors.
    """
    probes, gallery = unit(probes), unit(gallery)
    people = np.unique(np.concatenate([probe_people, gallery_people]), return_inverse=True)[1]
    probe_ids, gallery_ids = np.split(people, [len(probes)])
    probe_groups, gallery_groups = np.split(groups_of(people), [len(probes)])
    blocks = np.array_split(np.arange(len(probes)), len(probes) * len(gallery) // BLOCK_VALUES + 1)

    best, ranks = np.empty(len(probes), np.float32), np.ones(len(probes), np.int64)
    genuine, genuine_groups = [], []
    for rows in blocks:
        scores, same = probes[rows] @ gallery.T, probe_ids[rows, None] == gallery_ids
        best[rows] = np.where(same, scores, -np.inf).max(1)
        ranks[rows] += ((scores >= best[rows, None]) & ~same).sum(1)
        genuine.append(scores[same])
        genuine_groups.append(gallery_groups[np.nonzero(same)[1]])
    tally = Tally(
        np.concatenate(genuine), np.concatenate(genuine_groups), max(probe_groups.max(), gallery_groups.max()) + 1
    )
    for rows in blocks:
        first, second = np.nonzero(probe_ids[rows, None] != gallery_ids)
        tally.add_impostors(
            (probes[rows] @ gallery.T)[first, second], probe_groups[rows[first]], gallery_groups[second]
        )
    strangers = 0
    for features in distractors:
        ranks += (probes @ unit(features).T >= best[:, None]).sum(1)
        strangers += len(features)

    metrics = {
        "accuracy": float((ranks == 1).mean()),
        "probes": len(probes),
        "gallery": len(gallery),
        "distractors": strangers,
        "bootstrap_by": "person",
    }
    groups = groups_of(probe_ids)
    draws = resample(groups.max() + 1)
    replicates = {}
    for rank in RANKS:
        name = f"rank_{rank}"
        replicates[name] = draws @ np.bincount(groups, ranks <= rank) / (draws @ np.bincount(groups))
        metrics |= with_interval(name, (ranks <= rank).mean(), replicates[name])
    return Scores(metrics, tally.scores().roc, replicates)


def find_folders(root: Path) -> dict[str, Path]:
    """The subfolders of `root`, or of its `Testing_Set`, by role."""
    folders = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    if "testing_set" in folders:
        return find_folders(folders["testing_set"])
    return {role: folders[name] for role, names in _ROLES.items() for name in names if name in folders}


def _images(folder: Path) -> list[Path]:
    paths = (path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in paths if not any(part[0] == "." for part in path.relative_to(folder).parts))


def _labelled(folder: Path) -> tuple[list[Path], np.ndarray]:
    paths = _images(folder)
    if not paths:
        raise CurationError(f"{folder} holds no images.")
    return paths, np.array([_person(path.relative_to(folder)) for path in paths])


def _person(path: Path) -> str:
    """The subfolder; with none, the number before the name's first `_`, or else the text before its last."""
    if len(path.parts) > 1:
        return path.parts[0]
    number = path.stem.partition("_")[0]
    return number if number.isdigit() else path.stem.rsplit("_", 1)[0]


def evaluate(embed: Embed, folders: dict[str, Path]) -> Scores:
    (probes, probe_people), (gallery, gallery_people) = _labelled(folders["probe"]), _labelled(folders["gallery"])
    if len(absent := np.setdiff1d(probe_people, gallery_people)):
        raise CurationError(f"{folders['gallery']} has no image of {len(absent)} probed people, such as {absent[0]}.")
    if len(set(gallery_people)) < 2:
        raise CurationError(f"{folders['gallery']} must hold at least two people.")
    distractors = embed_blocks(embed, _images(folders["distractors"]), read_image) if "distractors" in folders else ()
    return score_ranks(
        embed_all(embed, probes, read_image),
        probe_people,
        embed_all(embed, gallery, read_image),
        gallery_people,
        distractors,
    )
