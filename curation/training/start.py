"""The network that a training run starts from."""

import torch

from curation.models import backbones, loading, locating
from curation.models.face import FaceModel
from curation.training.settings import TrainSettings


def starting_model(settings: TrainSettings) -> tuple[FaceModel, str]:
    """The model, and a name that differs whenever it does."""
    if settings.start_from:
        path = locating.locate(settings.start_from)
        return loading.load_trainable(path), f"{path.name} ({locating.digest(path)})"
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        return backbones.build(settings.backbone, settings.image_size, settings.dimension), settings.backbone
