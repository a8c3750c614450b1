"""Everything that a run has learnt, in one safetensors file that is the same for any number of workers."""

import json
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from curation import schema, storage
from curation.errors import CurationError
from curation.heads.centers import Centers
from curation.heads.evolution import Images

NOTES_KEY = "curation.checkpoint"


@dataclass
class Position:
    """How far a run has come, and its logs."""

    step: int = 0
    epoch: int = 0
    batch: int = 0  # within the epoch
    next_id: int = 0  # of a sub-center
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])  # steps, loss and cosine since the last point
    curves: list[dict[str, float]] = field(default_factory=list)
    events: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Checkpoint:
    network: dict[str, Tensor]
    velocity: dict[str, Tensor]  # the network's momentum, by parameter name
    head: dict[str, Tensor]  # all but the centers
    centers: Centers
    images: Images
    position: Position
    origin: dict[str, Any]  # the settings, and the name of the label map
    evolver: dict[str, Tensor] = field(default_factory=dict)  # of the evolving head, once it has started

    def save(self, location: storage.Location) -> None:
        from safetensors.torch import save

        parts = {"network": self.network, "velocity": self.velocity, "head": self.head, "evolver": self.evolver}
        parts |= {"centers": vars(self.centers), "images": vars(self.images)}
        tensors = {
            f"{part}/{name}": tensor.detach().cpu().contiguous()
            for part, members in parts.items()
            for name, tensor in members.items()
        }
        notes = {schema.VERSION_KEY: schema.FORMAT_VERSION, "position": vars(self.position), "origin": self.origin}
        with storage.atomic_write(location) as file:
            file.write(save(tensors, {NOTES_KEY: json.dumps(notes)}))

    @classmethod
    def load(cls, location: storage.Location) -> "Checkpoint":
        from safetensors import SafetensorError
        from safetensors.torch import load

        try:
            with storage.open_read(location) as file:
                content = file.read()
            tensors = load(content)
            # The library gives the metadata only of a local file. It is in the JSON that follows the 8-byte length.
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
            notes = json.loads(metadata[NOTES_KEY])
            schema.check_version(notes[schema.VERSION_KEY], location)
        except (OSError, SafetensorError, KeyError, ValueError) as error:
            raise CurationError(
                f"Cannot read the checkpoint {location} ({error}): delete it to start again."
            ) from error

        def part(prefix: str) -> dict[str, Tensor]:
            return {name.partition("/")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{prefix}/")}

        centers, images, position = Centers(**part("centers")), Images(**part("images")), Position(**notes["position"])
        network, velocity, head, evolver = map(part, ("network", "velocity", "head", "evolver"))
        return cls(network, velocity, head, centers, images, position, notes["origin"], evolver)
