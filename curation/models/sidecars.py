"""The preprocessing that is stated in a file beside a model. Nothing in such a file is passed over."""

import json
from pathlib import Path
from typing import Any

from curation.errors import CurationError
from curation.models.face import Preprocessing

FIELDS = {
    **dict.fromkeys(["colour", "color", "colour_space", "color_space"], "colour"),
    **dict.fromkeys(["size", "input_size"], "size"),
    **{"mean": "mean", "scale": "scale"},
}
# What else CVLface's model.yaml and config.json hold.
CVLFACE_KEYS = {"name", "output_dim", "start_from", "freeze", "yaml_path", "mask_ratio", "rpe_config"}
RULE = "The network is fed (pixel - mean) / scale, with pixels of 0 to 255"


def _number(key: str, value: Any) -> float:
    """One number, which may be repeated for each channel, or each side."""
    values = value if isinstance(value, list) else [value]
    if FIELDS[key] == "size" and len(values) == 3:
        values = values[1:] if values[0] == 3 else values[:2]
    try:
        (number,) = {float(str(each)) for each in values}
    except ValueError:
        raise ValueError(f"`{key}` must be one number, not {value!r}") from None
    return number


def _fields(content: Any) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise ValueError("it must have lines such as `colour: BGR`")
    stated: dict[str, Any] = {}
    for written, value in content.items():
        if (key := str(written).strip().lower().replace(" ", "_").replace("-", "_")) in CVLFACE_KEYS:
            continue
        if key not in FIELDS:
            raise ValueError(f"`{written}` is not known. Give colour, mean, scale or size, at the top level. {RULE}")
        if (field := FIELDS[key]) in stated:
            raise ValueError(f"{field} is given twice")
        stated[field] = str(value).strip().upper() if field == "colour" else _number(key, value)
    if stated.get("size", 0.5) % 1 == 0:
        stated["size"] = int(stated["size"])
    if 0 < Preprocessing(**stated).scale < 1:
        raise ValueError(
            f"a scale of {stated['scale']:g} would enlarge the pixels. {RULE}: 127.5 for both gives -1 to 1"
        )
    return stated


def read(file: Path) -> dict[str, Any]:
    """Fields of `Preprocessing`, from a YAML file or from the `conf` of CVLface's config.json."""
    from ruamel.yaml import YAML, YAMLError

    try:
        content = json.loads(file.read_bytes()).get("conf") if file.suffix == ".json" else YAML(typ="safe").load(file)
        return {} if content is None else _fields(content)
    except (OSError, ValueError, AttributeError, YAMLError) as error:
        raise CurationError(f"Cannot read the preprocessing in {file}: {error}.") from error
