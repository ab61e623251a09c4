"""The HTML report stands alone, keeps names as text, and suits every kind of result."""

import re
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from retention_agent.ledger.impact import ClassScore, CurvePoint, Findings, Impact, ModelScore
from retention_agent.ledger.results import Bytes, Rows, RunResult, Skip, StepTotal, Totals
from retention_agent.report import charts
from retention_agent.report.html import render_html
from retention_agent.report.status import Report
from tests.site import orders

ODD = '<script>"=1+1`<img src=x>`'
IMPACT = Impact(  # as an earlier release stored it
    *("accuracy", "gbm", 0.9, 0.895, 0.008, "certified", 0.85),
    curve=(CurvePoint(1, 0.9, 0.9, 0), CurvePoint(0.1, 0.895, 0.85, 0.008), CurvePoint(0.01, 0.8, None, 0.1)),
    models=(ModelScore("gbm", True, 0.9, 0.895, 0.008, 0.25, 0.375),),
    classes=(ClassScore(ODD, 0.7, 0.5, 0.9, 0.9), ClassScore("b", 0.3, 0.5, None, None)),
    confusion_before=((1234, 5), (0, 0)),
    confusion_after=((1230, 9), (0, 0)),
)
RESULT = RunResult(
    *("p", "run", "applied", Rows(1000, 100), Bytes(10_000, 1000, 9000), (ODD,), IMPACT),
    skipped=(Skip(ODD + "\udcff", ODD, failed=True),),
    notes=(ODD,),
    files_changed=1,
    steps=(StepTotal("1:pca", 1, 0, (ODD,)),),
    findings=Findings({ODD: 1.0}, {ODD: 0.1} | {f"x{i}": 0.2 for i in range(200)}, ((1,),), ((2,),)),
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") and value[0] != "#"]

    def handle_data(self, data):
        self.text += data if self.lasttag != "style" else ""


def page(result):
    return Page(render_html(Report("p", ODD, result, Totals(1000, 9000, 900, files_thinned=1), ())))


def test_names_stay_text_and_nothing_is_fetched():
    found = page(RESULT)
    assert not found.tags & {"script", "img", "link"} and found.links == []
    for said in (ODD, "Reclaimed 9.0 kB", "chosen", "1,234", "0.250 → 0.375", "x199", "everything"):
        assert said in found.text


@pytest.mark.parametrize(
    ("result", "said"),
    [
        (None, "No run or plan yet"),
        (RESULT.refused("over the budget"), "Over the budget"),
        (replace(RESULT, status="planned"), "Nothing has been changed yet"),
        (replace(RESULT, impact=None, findings=Findings()), "Accuracy was not measured"),
        (
            replace(RESULT, impact=Impact("r2", "gbm", -0.5, -0.5, 0, "estimate", -1, "regression")),
            "R2 of the model gbm",
        ),
    ],
)
def test_every_kind_of_result(result, said):
    text = page(result).text
    assert said in text and not re.search(r"\b(None|nan|False)\b", text)


def test_the_curve_puts_the_chosen_point_where_it_belongs():
    curve = charts.curve(IMPACT, 10_000)
    worst, chosen, whole = curve.selected
    assert curve.chosen == chosen and chosen.x == pytest.approx((worst.x + whole.x) / 2, abs=0.1)
    assert charts.TOP <= whole.y < chosen.y < curve.floor < curve.random[0].y < worst.y <= charts.BOTTOM


def test_the_command_writes_the_page(site):
    site.hot.write("a.csv", orders(100))
    run = site.policy("id < 40")("run")["run"]
    site("restore")
    file = site.root / "pages/report.html"
    assert site("report", "--html", file)["html"] == str(file)
    text = Page(file.read_text("utf-8")).text
    assert run in text and "100 →\u00a060" in text and "restored" in text
