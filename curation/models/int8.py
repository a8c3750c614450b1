"""Whether a network may run in int8, going by a sample of the images that it is to embed."""

import copy
from collections.abc import Sequence

import numpy as np

from curation.models.backends.openvino import OpenVino
from curation.models.backends.openvino_graphs import Ranges
from curation.models.embedder import Embedder, NotFinite

# The squared distance by which a unit vector moves, over the variance of the sample's: on average, and at worst. For a
# face model the first is a cosine of 0.99, which is about the change that the mirror makes.
MEAN_LOSS, WORST_LOSS = 0.02, 0.08


def _units(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-30)


def calibrate(embed: Embedder, crops: Sequence[bytes]) -> Ranges | None:
    """Ranges from the first half of the crops, if under them the second half keeps its features. Otherwise None."""
    shown, held = crops[: len(crops) // 2], crops[len(crops) // 2 :]
    if not isinstance(embed.backend, OpenVino) or len(shown) < 2:
        return None
    try:
        if not (ranges := embed.backend.observe(np.stack(list(map(embed.pixels, shown))), embed.preprocessing)):
            return None
        rounded = copy.copy(embed)
        rounded.backend = OpenVino(embed.model, embed.settings, ranges)
        exact, quick = (_units(each.without_mirror()(held)) for each in (embed, rounded))
    except (NotFinite, RuntimeError):  # the second is OpenVINO's, for a graph that it cannot quantise
        return None
    moved, variance = np.square(quick - exact).sum(1), exact.var(0).sum()
    return ranges if moved.mean() < MEAN_LOSS * variance and moved.max() < WORST_LOSS * variance else None
