"""The `.json` beside an image, whose fields may name the person."""

import json
from functools import lru_cache
from typing import Any

from curation.data import splits
from curation.data.columns import Geometry, Header
from curation.data.records import Origin, Record


def parse(text: str | bytes) -> dict[str, Any]:
    """No fields, if it is not a JSON object."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def label_field(fields: dict[str, Any], chosen: str | None) -> str | None:
    return Header(list(fields)).find("person", chosen)


def origin(fields: dict[str, Any], field: str | None) -> Origin:
    change = f"Set ingest.label_column to the .json field that names the person: {', '.join(fields)}."
    return Origin(f"the .json field `{field or 'label'}`", change)


def record(fields: dict[str, Any], field: str | None) -> Record:
    """The label, and the landmarks, box and split if there are any."""
    geometry, split = _roles(tuple(fields))
    found = {"label": as_text(fields.get(field or "")), **geometry.of(fields)}
    return found | {splits.COLUMN: as_text(fields[split])} if split else found


@lru_cache(16)
def _roles(names: tuple[str, ...]) -> tuple[Geometry, str | None]:
    return Header(names).geometry(), Header(names).find(splits.COLUMN)


def as_text(value: Any) -> str | None:
    if isinstance(value, float):
        return None if value != value else f"{value:.0f}" if value.is_integer() else str(value)
    return None if value is None else str(value).encode(errors="backslashreplace").decode()
