"""The cleaned images as a torch Dataset, read from the shards where they lie."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from curation.commands.selection import Filters, select
from curation.data.alignment import CROP_SIZE
from curation.data.images import decode
from curation.errors import CurationError
from curation.models.face import square_crop
from curation.runs.results import Results
from curation.training.shard_files import ShardFiles
from curation.training.sources import byte_ranges


def as_tensor(image: Image.Image) -> torch.Tensor:
    """3 x 112 x 112, RGB, from -1 to 1."""
    return torch.from_numpy(np.array(square_crop(image, CROP_SIZE))).permute(2, 0, 1) / 127.5 - 1


class Dataset(torch.utils.data.Dataset[tuple[Any, int]]):
    """The images and labels that `export` writes under the same filters. `transform` is given an RGB Pillow image.

    `classes` has each label's name, and `targets` each item's label. No file is held open, so workers may be forked
    or spawned.
    """

    def __init__(
        self,
        run: str | Path | Results,
        transform: Callable[[Image.Image], Any] | None = None,
        *,
        min_confidence: float = 0.0,
        copies: bool = True,
        min_images: int = 1,
    ) -> None:
        with (run if isinstance(run, Results) else Results(run)).run.whole() as opened:
            chosen = select(opened, Filters(min_confidence, copies, min_images))
        if chosen.manifest.kind != "images":
            raise CurationError(f"{opened.out} was cleaned from embeddings, not images: read `Results.embeddings`.")
        self.transform, self.targets = transform or as_tensor, chosen.labels
        self.classes: list[str] = chosen.identities.to_pylist()
        sizes = [shard.rows for shard in chosen.manifest.shards]
        self._files = ShardFiles(chosen.manifest)
        self._shards = np.repeat(np.arange(len(sizes)), sizes)[chosen.kept]
        self._ranges = byte_ranges(self._files, opened.store)[chosen.kept]

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, int]]:
        """A DataLoader's batch, whose images a remote store is asked for all at once."""
        items = np.asarray(indices, np.int64)
        images = map(decode, self._files.pieces(self._shards[items], self._ranges[items]))
        return list(zip(map(self.transform, images), self.targets[items].tolist(), strict=True))
