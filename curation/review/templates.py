"""The templates that the app and the report share."""

from typing import Any

import jinja2

from curation.review import wording

OPTIONS: dict[str, Any] = {
    "loader": jinja2.PackageLoader("curation.review", "page"),
    "autoescape": True,
    "undefined": jinja2.StrictUndefined,
    "trim_blocks": True,
    "lstrip_blocks": True,
}
FILTERS: dict[str, Any] = {"number": "{:,}".format, "share": "{:.1%}".format, "plural": wording.plural}


def environment() -> jinja2.Environment:
    templates = jinja2.Environment(**OPTIONS)
    templates.filters |= FILTERS
    return templates
