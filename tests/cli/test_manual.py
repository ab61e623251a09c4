"""The commands and policies of the README and the task pages, run as they are printed."""

import os
import re
import shlex
import time
from datetime import date, timedelta

import pytest
from click.testing import CliRunner
from sklearn.datasets import load_iris

from retention_agent.cli.main import cli
from tests.site import REPOSITORY, Folder, Prefix, orders

SECTIONS = dict(
    re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", (REPOSITORY / "docs/tasks.md").read_text(), re.M | re.S)
)


def follow(text):
    """Save each named policy and run each command. Gives what the commands printed."""
    printed = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        if language == "yaml" and block.startswith("# "):
            with open(block.split()[1], "w") as file:
                file.write(block)
        elif language == "python":
            exec(block, {})
        for line in block.splitlines() if language == "sh" else ():
            command, _, target = line.partition(" > ")
            if command.startswith("retention-agent "):
                result = CliRunner().invoke(
                    cli, shlex.split(command, comments=True)[1:], catch_exceptions=False
                )
                assert result.exit_code == 0, f"{line}\n{result.output}"
                printed.append(result.stdout)
                if target:
                    with open(target.split()[0], "w") as file:
                        file.write(result.stdout)
    return printed


@pytest.fixture
def here(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Folder(tmp_path / "work")


def test_the_readme_from_a_folder_of_data_to_a_restore(here):
    here.write("data/orders.csv", orders(8000))
    original = here.read("data/orders.csv")
    printed = follow((REPOSITORY / "README.md").read_text())
    assert any("Reclaimed" in text for text in printed) and here.read("data/orders.csv") == original


@pytest.mark.slow
def test_iris(here):
    iris = load_iris(as_frame=True)
    here.write(
        "iris.csv", iris.data.assign(species=iris.target_names[iris.target]).to_csv(index=False).encode()
    )
    original, text = here.read("iris.csv"), SECTIONS["Try selectors on a small table"]
    assert "Reclaimed" in follow(text)[2]
    apply_one = text[text.index("```yaml") :]
    chosen, *others = re.findall(r"- (\{selector.*\})", apply_one)
    for step in others:
        assert "Reclaimed" in follow(apply_one.replace(chosen, step))[1]
    follow(SECTIONS["From Python"])
    assert len(others) == 3 and here.read("iris.csv") == original


@pytest.mark.slow
def test_the_lake(here, s3):
    lake, names = (
        Prefix(s3, "orders"),
        [f"dt={date.today() - timedelta(days)}/part-0.parquet" for days in (10, 100)],
    )
    for i, name in enumerate(names):
        lake.write(name, orders(6000, start=6000 * i))
    text = SECTIONS["Thin an S3 lake and keep 90 days untouched"]
    text = text.replace("source:\n", f"source:\n  endpoint_url: {s3.endpoint}\n")
    follow(text.replace("s3://lake", f"s3://{lake.bucket}").replace("s3://archive", f"s3://{s3.bucket()}"))
    assert [len(lake.table(name)) == 6000 for name in names] == [True, False]
    assert b"<svg" in here.read("lake.html")


@pytest.mark.slow
def test_several_targets(here):
    table = orders(300)
    price = table["distance"].to_numpy() + 3 * table["weight"].fill_null(10).to_numpy()
    here.write("orders/a.csv", table.append_column("price", [price]))
    _, plan = follow(SECTIONS["Thin a table that several teams predict from"])
    assert "Predicting late" in plan and "Predicting price" in plan


def test_a_full_disk_then_undoing_it_and_an_audit(here):
    here.write("data/readings.csv", b"id,value\n" + b"1,20.5\n2,20.6\n" * 50)
    here.write("data/app.log", b"started\n" * 100)
    for name in here.names():
        os.utime(name, (time.time() - 40 * 86_400,) * 2)
    original = here.read("data/readings.csv")
    text = SECTIONS["Free a nearly full disk of unlabelled files"]
    follow(text)
    assert Folder(here.path / "data").snapshot() == {"readings.csv": b"id,value\n1,20.5\n2,20.6\n"}
    status, _, count, *_ = follow(SECTIONS["Check a thinning, and undo it"])
    assert "2 of its 100 rows" in status and "100" in count
    assert here.read("data/readings.csv") == here.read("originals/readings.csv") == original
    follow(SECTIONS["Forget a customer, or bring one back"])
    assert here.read("data/readings.csv") == original.replace(b"2,20.6\n", b"")
    events, _ = follow(SECTIONS["Answer an audit"])
    assert all(word in events for word in ("app.log", "archived", "restored", "older_than"))


def test_every_link_in_the_manual_leads_somewhere():
    broken = []
    for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor and path.exists() else []
            anchors = {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}
            broken += (
                [] if path.exists() and anchor in {"", *anchors} else [f"{page.name}: {target}#{anchor}"]
            )
    assert broken == []
