"""Score a model on the benchmark that a path holds."""

from pathlib import Path

from curation.errors import CurationError
from curation.evaluation import identification, ijb, packs, pairs, people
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
        return people.evaluate(embed, path)
    if path.suffix.lower() == ".bin":
        return packs.evaluate(embed, path)
    if not settings.images:
        advice = pairs.folder_advice([name for pair in pairs.read_pairs(path)[0] for name in pair.images], path)
        raise CurationError(f"{path} lists images: name their folder with --images, or set evaluate.images.{advice}")
    return pairs.evaluate(embed, path, Path(settings.images).expanduser())
