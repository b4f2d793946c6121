"""The report's page: one HTML file with its pictures inside and no script."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from typing import Any

import jinja2
from matplotlib.figure import Figure

from sbridge.reporting.pictures import png
from sbridge.reporting.tables import Table


@dataclass
class Section:
    title: str
    text: str = ""
    figure: Figure | None = None
    tables: Sequence[Table] = ()
    seconds: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def picture(self) -> str:
        return "" if self.figure is None else base64.b64encode(png(self.figure)).decode()


def render(
    name: str,
    subtitle: str,
    facts: Mapping[str, Any],
    sections: Sequence[Section],
    settings: Mapping[str, Any],
) -> str:
    """Every value is escaped, so users' names and labels stay text."""
    source = files("sbridge.reporting").joinpath("report.html").read_text("utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    return template.render(
        name=name, subtitle=subtitle, facts=facts, sections=sections, settings=settings
    )
