"""Fills the package's HTML templates. Whatever goes into one stays text."""

import base64
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from tune.records.wording import count, duration

_ENVIRONMENT = Environment(
    loader=PackageLoader("tune", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters.update(
    base64=lambda content: base64.b64encode(content).decode(),
    counted=count,
    duration=duration,
    segment=lambda text: quote(text, safe=""),
)


def fill(template: str, /, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)
