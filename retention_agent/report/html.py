"""A report as one page that needs no network and no script."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from retention_agent.report import charts, wording
from retention_agent.report.history import Report
from retention_agent.report.layout import by_reason, sentence


def _shown(value: object) -> object:
    """Control characters in a name could reorder the text around it, or fail to encode."""
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(message: str) -> Markup:
    """The agent's messages put keys in backticks."""
    pieces = enumerate(re.split(r"`([^`]*)`", wording.printable(message)))
    return Markup().join(Markup("<code>%s</code>") % piece if i % 2 else piece for i, piece in pieces)


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    words = (wording.size, wording.plural, wording.points, wording.moment, wording.dollars, sentence)
    environment.filters |= {word.__name__: word for word in words}
    environment.filters |= {"number": "{:,}".format, "percent": "{:.1%}".format, "prose": _prose}
    environment.globals |= {"charts": charts, "wording": wording, "by_reason": by_reason}
    return environment.get_template("report.html.jinja")


def render_html(report: Report) -> str:
    return _template().render(report=report, result=report.result, totals=report.totals)


def write_html(report: Report, file: Path) -> Report:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(render_html(report), encoding="utf-8")
    return replace(report, html=str(file))
