"""Before a teacher embeds a set: stop if the set's own labels show that it is being fed wrongly."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from curation.data.shards import Manifest
from curation.errors import CurationError
from curation.models import locating
from curation.runtime import samples

if TYPE_CHECKING:
    from curation.models.embedder import Embedder
    from curation.models.face import Preprocessing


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

    files, label = samples.pairs(images, ROUNDS[-1])
    sidecar = next((file for file in locating.sidecars(model) if file.suffix != ".json"), model.with_suffix(".yaml"))
    return partial(_judge, files, label, model, sidecar)
