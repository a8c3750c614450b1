"""The teachers that `--model` takes by name, each from its makers' own hub repository at one revision."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Teacher:
    network: str
    licence: str
    megabytes: int
    lfw_percent: float  # as its makers publish it
    repository: str
    revision: str
    file: str
    preprocessing: dict[str, Any] = field(default_factory=dict)  # where it is not the default

    @property
    def address(self) -> str:
        return f"hf://{self.repository}@{self.revision}/{self.file}"


_WEBFACE = "MIT; its training set is for research only"
TEACHERS = {
    "sface": Teacher(
        "MobileFaceNet",
        "Apache-2.0",
        39,
        99.40,
        "opencv/face_recognition_sface",
        "3d7082438a6e4551e840c9b2bb60b71e8da4b524",
        "face_recognition_sface_2021dec.onnx",
        {"mean": 0.0, "scale": 1.0},  # as OpenCV's FaceRecognizerSF feeds it
    ),
    "auraface": Teacher(
        "IR-100",
        "Apache-2.0",
        261,
        99.65,
        "fal/AuraFace-v1",
        "af6d057c9b0ec4071d4c49c80e3539258798b609",
        "glintr100.onnx",
    ),
    "adaface-ir18": Teacher(
        "IR-18",
        _WEBFACE,
        97,
        99.58,
        "minchul/cvlface_adaface_ir18_webface4m",
        "0dd53f188fa27968b0a1326970ebf4aeb37ce2ca",
        "model.safetensors",
    ),
    "adaface-ir101": Teacher(
        "IR-100",
        _WEBFACE,
        261,
        99.82,
        "minchul/cvlface_adaface_ir101_webface12m",
        "54f602a0737bd1ee4a4e7e9fd089a485f397fefd",
        "model.safetensors",
    ),
}


def named(spec: str | Path) -> Teacher | None:
    """The teacher that `spec` names. A file or folder of that name comes first."""
    return None if Path(spec).exists() else TEACHERS.get(str(spec).lower())


def preprocessing(path: Path) -> dict[str, Any]:
    """What is known here of a file in the hub's cache, which lies in a folder named by its revision."""
    found = (each for each in TEACHERS.values() if (each.revision, each.file) == (path.parent.name, path.name))
    return next((teacher.preprocessing for teacher in found), {})


def describe() -> str:
    rows = [("Name", "Network", "Size", "LFW", "From huggingface.co", "Licence")]
    rows += [
        (name, each.network, f"{each.megabytes} MB", f"{each.lfw_percent:.2f}%", each.repository, each.licence)
        for name, each in TEACHERS.items()
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return f"{table}\n\nGive a name as --model; it is downloaded once. The accuracy on LFW is as its makers publish it."
