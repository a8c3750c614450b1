"""Drawn faces for the demo and the tests. They show nobody, and they are far easier than photographs."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

SIZE = 112
_OVERSAMPLE = 2  # drawn large and reduced, for smooth edges

Colour = tuple[int, ...]


@dataclass(frozen=True)
class Person:
    """What stays the same in every picture of one person. Lengths are in pixels of the 112 x 112 crop."""

    skin: Colour
    hair: Colour
    eyes: Colour
    lips: Colour
    shirt: Colour
    frames: Colour | None
    beard: bool
    face_width: float
    chin: float
    hair_length: float
    fringe: float
    parting: float
    eye_gap: float
    eye_size: float
    brow_weight: float
    nose_width: float
    mouth_width: float


def invent(rng: np.random.Generator) -> Person:
    def colour(low: Colour = (10, 10, 10), high: Colour = (245, 245, 245)) -> Colour:
        return tuple(int(value) for value in rng.integers(low, high))

    tone = rng.uniform(0.4, 1.0) * np.array([250, 205, 175]) + rng.normal(0, 9, 3)
    return Person(
        skin=tuple(int(value) for value in tone.clip(0, 255)),
        hair=colour(),
        eyes=colour(),
        lips=colour((90, 10, 20), (245, 130, 170)),
        shirt=colour(),
        frames=colour() if rng.random() < 0.5 else None,
        beard=bool(rng.random() < 0.35),
        face_width=rng.uniform(29, 42),
        chin=rng.uniform(94, 106),
        hair_length=rng.uniform(45, 112),
        fringe=rng.uniform(18, 38),
        parting=rng.uniform(-25, 25),
        eye_gap=rng.uniform(13, 20),
        eye_size=rng.uniform(4.5, 8),
        brow_weight=rng.uniform(1, 5),
        nose_width=rng.uniform(3, 10),
        mouth_width=rng.uniform(9, 19),
    )


def looks(people: list[Person]) -> np.ndarray:
    """A unit vector for each, by which those with like skin and hair are alike."""
    colours = np.array([[*person.skin, *person.hair] for person in people], float)
    colours -= colours.mean(0)
    return colours / np.linalg.norm(colours, axis=1, keepdims=True)


def placeholder() -> Image.Image:
    """The grey outline that a site shows where it has no photo."""
    canvas = Image.new("RGB", (SIZE, SIZE), (230, 230, 230))
    for outline in ((36, 20, 76, 66), (14, 72, 98, 150)):
        ImageDraw.Draw(canvas).ellipse(outline, (150, 150, 150))
    return canvas


def failed_crop(rng: np.random.Generator) -> Image.Image:
    """A corner of somebody's photo: background, and perhaps some hair."""
    left = int(rng.choice([0, SIZE - SIZE // 6]))
    return photograph(invent(rng), rng).crop((left, 0, left + SIZE // 6, SIZE // 6)).resize((SIZE, SIZE))


def next_frame(photo: Image.Image, rng: np.random.Generator) -> Image.Image:
    """The same photo a moment later."""
    shift = tuple(rng.normal(0, 0.7, 2))
    return photo.rotate(rng.normal(0, 1), Image.Resampling.BILINEAR, translate=shift, fillcolor=photo.getpixel((0, 0)))


def photograph(person: Person, rng: np.random.Generator) -> Image.Image:
    """One picture, with its own pose, expression, background, light, focus and grain."""
    background = tuple(int(value) for value in rng.uniform(70, 190) + rng.normal(0, 14, 3))
    canvas = Image.new("RGB", (SIZE * _OVERSAMPLE,) * 2, background)
    _draw(ImageDraw.Draw(canvas), person, turn=rng.normal(0, 2), smile=rng.uniform(0, 1), gaze=rng.normal(0, 1))
    shift = tuple(rng.normal(0, 1.5 * _OVERSAMPLE, 2))
    tilted = canvas.rotate(rng.normal(0, 4), Image.Resampling.BILINEAR, translate=shift, fillcolor=background)
    pixels = np.asarray(tilted.reduce(_OVERSAMPLE).filter(ImageFilter.GaussianBlur(rng.uniform(0, 1.1))))
    light = rng.normal(1, 0.06) + rng.normal(0, 0.08) * np.linspace(-1, 1, SIZE)[None, :, None]
    return Image.fromarray((pixels * light + rng.normal(0, 3, (SIZE, SIZE, 1))).clip(0, 255).astype(np.uint8))


def _draw(pen: ImageDraw.ImageDraw, person: Person, turn: float, smile: float, gaze: float) -> None:
    def box(x: float, y: float, half_width: float, half_height: float) -> list[float]:
        """Around a point, with x measured from the middle of the picture."""
        corners = (SIZE / 2 + x - half_width, y - half_height, SIZE / 2 + x + half_width, y + half_height)
        return [value * _OVERSAMPLE for value in corners]

    shade = tuple(int(value * 0.72) for value in person.skin)
    width, middle, height = person.face_width, (12 + person.chin) / 2, (person.chin - 12) / 2
    hair = box(0, (2 + person.hair_length) / 2, width + 8, (person.hair_length - 2) / 2)
    pen.rounded_rectangle(hair, 20 * _OVERSAMPLE, person.hair)
    pen.ellipse(box(0, 122, 62, 28), person.shirt)
    pen.ellipse(box(0, middle, width, height), person.skin)
    if person.beard:
        pen.chord(box(0, middle, width, height), 22, 158, person.hair)
    pen.ellipse(box(person.parting / 3, person.fringe / 2 + 3, width - 2, person.fringe / 2 - 2), person.hair)
    pen.ellipse(box(person.parting * 0.8, person.fringe - 6, 14, 8), person.hair)
    for x in (turn - person.eye_gap, turn + person.eye_gap):
        size = person.eye_size
        pen.ellipse(box(x, 52, size * 1.3, size * (0.85 - 0.2 * smile)), (245, 245, 240))
        pen.ellipse(box(x + gaze, 52, size * 0.7, size * 0.65), person.eyes)
        pen.ellipse(box(x + gaze, 52, size * 0.25, size * 0.25), (10, 10, 10))
        pen.rectangle(box(x, 48 - size - 2 * smile, size * 1.3, person.brow_weight / 2), person.hair)
        if person.frames:
            pen.ellipse(box(x, 52, 12.5, 10.5), outline=person.frames, width=3 * _OVERSAMPLE)
    pen.ellipse(box(1.5 * turn, 69, person.nose_width, 4.5), shade)
    pen.ellipse(box(turn, 85, person.mouth_width + 2 * smile, 4 + 2 * smile), person.lips)
    pen.ellipse(box(turn, 84.5, person.mouth_width * 0.7, 0.4 + 2 * smile), (245, 245, 240))
