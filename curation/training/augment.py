"""Random changes to one training image."""

import math

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

from curation.models.face import CROP_SIZE

_FILTERS = tuple(Image.Resampling)
_ENHANCERS = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)


def _place(image: Image.Image, width: int, height: int, random: np.random.Generator) -> tuple[int, int, int, int]:
    """A box of this size, anywhere in the image."""
    left, top = (int(random.integers(image.width - side + 1)) for side in (width, height))
    return left, top, left + width, top + height


def keep_patch(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """A patch of 0.2 to 1 of the area, left where it is, on black."""
    area, aspect = random.uniform(0.2, 1), (4 / 3) ** random.uniform(-1, 1)
    width, height = (min(image.width, round(image.width * math.sqrt(area * side))) for side in (aspect, 1 / aspect))
    box = _place(image, width, height, random)
    result = Image.new("RGB", image.size)
    result.paste(image.crop(box), box)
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


def misalign(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """Scaled by up to 8%, turned by up to 0.08 radians and shifted by up to 3.5% of the side."""
    scale, angle, middle = random.uniform(0.92, 1.08), random.uniform(-0.08, 0.08), image.width / 2
    cos, sin = scale * math.cos(angle), scale * math.sin(angle)
    x, y = middle + random.uniform(-0.035, 0.035, 2) * image.width
    matrix = (cos, sin, x - (cos + sin) * middle, -sin, cos, y - (cos - sin) * middle)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def cover(image: Image.Image, random: np.random.Generator) -> Image.Image:
    """A box of any colour, with 0.2 to 0.5 of each side."""
    width, height = (int(image.width * share) for share in random.uniform(0.2, 0.5, 2))
    box = _place(image, width, height, random)
    result = image.copy()
    result.paste(tuple(random.integers(256, size=3).tolist()), box)
    return result


_ADAFACE = {keep_patch: 0.2, lower_resolution: 0.2, jitter_colours: 0.2}
RECIPES = {  # the chance of each change
    "adaface": _ADAFACE,
    "mild": {misalign: 0.5, cover: 0.3, jitter_colours: 0.3},
    "strong": {misalign: 1, cover: 0.5, **_ADAFACE},
    "url": {blur: 0.3, occlude: 0.3},
}


def augment(image: Image.Image, kind: str, random: np.random.Generator) -> tuple[Image.Image, tuple[bool, bool]]:
    """The new image, and URL's two variations: whether it was blurred, and whether it was occluded."""
    drawn = [change for change, chance in RECIPES.get(kind, {}).items() if random.random() < chance]
    for change in drawn:
        image = change(image, random)
    if kind != "none" and random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image, (blur in drawn, occlude in drawn)
