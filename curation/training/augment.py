"""Random changes to one training image."""

import math

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from curation.models.face import CROP_SIZE

_FILTERS = tuple(Image.Resampling)
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def keep_patch(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """A patch of 0.2 to 1 of the area, left where it is, on black."""
    area, aspect = random.uniform(0.2, 1), (4 / 3) ** random.uniform(-1, 1)
    width, height = (min(image.width, round(image.width * math.sqrt(area * side))) for side in (aspect, 1 / aspect))
    left, top = (int(random.integers(image.width - side + 1)) for side in (width, height))
    result = Image.new("RGB", image.size)
    result.paste(image.crop((left, top, left + width, top + height)), (left, top))
    return result


def lower_resolution(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Down to 0.2 to 1 of the side and up again, each way by a random filter."""
    side = max(1, int(image.width * random.uniform(0.2, 1)))
    down, up = (_FILTERS[index] for index in random.integers(len(_FILTERS), size=2))
    return image.resize((side, side), down).resize(image.size, up)


def jitter_colours(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Brightness, contrast and saturation times 0.5 to 1.5, in a random order."""
    for index in random.permutation(len(_ENHANCERS)):
        image = _ENHANCERS[index](image).enhance(random.uniform(0.5, 1.5))
    return image


def blur(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Gaussian, with the deviation that OpenCV gives a kernel of 3 to 11 pixels on a standard crop."""
    radius = int(random.integers(1, 6))
    return image.filter(ImageFilter.GaussianBlur((0.3 * radius + 0.5) * image.width / CROP_SIZE))


def occlude(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """5 to 15 black blocks of a 7 x 7 grid."""
    grid = random.permutation(49).reshape(7, 7) < random.integers(5, 16)
    mask = Image.fromarray(grid).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(Image.new("RGB", image.size), image, mask)


# name: (the changes, and the chance of each)
RECIPES = {"adaface": ((keep_patch, lower_resolution, jitter_colours), 0.2), "url": ((blur, occlude), 0.3)}


def augment(image: Image.Image, kind: str, random: np.random.Generator) -> tuple[Image.Image, tuple[bool, bool]]:
    """The new image, and URL's two variations: whether it was blurred, and whether it was occluded."""
    changes, chance = RECIPES.get(kind, ((), 0))
    drawn = [change for change in changes if random.random() < chance]
    for change in drawn:
        image = change(image, random)
    if kind != "none" and random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image, (blur in drawn, occlude in drawn)
