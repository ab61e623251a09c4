"""A report as one page that needs no network and no script."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from retention_agent.report import charts, impact, wording
from retention_agent.report.layout import group_by_reason
from retention_agent.report.status import Report


def _escape_controls(value: object) -> object:
    """Escape control characters, which could reorder the text around a name or fail to encode."""
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _with_code_tags(message: str) -> Markup:
    """A message as HTML, with what it has in backticks as code."""
    pieces = enumerate(re.split(r"`([^`]*)`", wording.printable(message)))
    return Markup().join(Markup("<code>%s</code>") % piece if i % 2 else piece for i, piece in pieces)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    formatters = (
        wording.size,
        wording.plural,
        wording.points,
        wording.moment,
        wording.dollars,
        wording.sentence,
    )
    environment.filters |= {formatter.__name__: formatter for formatter in formatters}
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "prose": _with_code_tags}
    environment.globals |= {
        "charts": charts,
        "figures": impact,
        "wording": wording,
        "group_by_reason": group_by_reason,
    }
    return environment.get_template("report.html.jinja")


def render_html(report: Report) -> str:
    return _template().render(report=report, result=report.result, totals=report.totals)


def write_html(report: Report, file: Path) -> Report:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(render_html(report), encoding="utf-8")
    return replace(report, html=str(file))
