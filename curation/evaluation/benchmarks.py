"""Score a model on the benchmark that a path holds."""

from pathlib import Path

from curation.errors import CurationError
from curation.evaluation import identification, ijb, packs, pairs
from curation.evaluation.crops import Embed
from curation.evaluation.roc import Scores
from curation.evaluation.settings import EvaluateSettings


def evaluate(embed: Embed, settings: EvaluateSettings) -> Scores:
    """`embed` takes RGB images and gives raw N x D features, as an `Embedder` does."""
    if not settings.pairs:
        raise CurationError("No benchmark is named: give --pairs, or set evaluate.pairs.")
    path = Path(settings.pairs).expanduser()
    if not path.exists():
        raise CurationError(f"There is no benchmark at {path}.")
    if path.is_dir():
        if (path / "meta").is_dir():
            return ijb.evaluate(embed, path)
        if {"probe", "gallery"} <= (folders := identification.find_folders(path)).keys():
            return identification.evaluate(embed, folders)
        raise CurationError(f"{path} is not a benchmark: it needs meta/ and loose_crop/, or probe/ and gallery/.")
    if path.suffix.lower() == ".bin":
        return packs.evaluate(embed, path)
    if not settings.images:
        raise CurationError(f"{path} lists images: name their folder with --images, or set evaluate.images.")
    return pairs.evaluate(embed, path, Path(settings.images).expanduser())
