"""A mistaken policy gets every error at once, with file and line."""

import codecs

import pytest

from retention_agent import load_policy
from tests.site import orders

GOOD = """\
version: 1
name: test
source: {path: hot, min_age: 0s}
forget:
  - {selector: where, sql: "city = 'Zürich'"}
tiers: [{path: cold}]
"""


def mistakes(site, text, command="validate"):
    site.policy_file.write_text(text)
    found = site(command, code=2)["mistakes"]
    assert all(mistake["file"] == str(site.policy_file) for mistake in found)
    return [(mistake["line"], mistake["key"], mistake["cause"]) for mistake in found]


def test_every_mistake_comes_at_once(site):
    site.hot.write("a.csv", orders())
    found = mistakes(
        site,
        """\
version: 1
name: test
source:
  path: hot
  min_age: 90
target: laet
forget:
  - {selector: ennn}
  - {selector: pca, fracton: 0.2}
  - {selector: where, sql: "distanse > 5"}
gaurd: {max_loss: 0.01}
action: archiv
name: again
tiers: [{path: hot/cold}]
schedule: every sunday
""",
    )
    expected = [
        (5, "source.min_age", "not a duration"),
        (6, "target", "did you mean `late`"),
        (8, "forget.0.selector", "did you mean `enn`"),
        (9, "forget.1.fracton", "did you mean `fraction`"),
        (10, "forget.2.sql", "did you mean `distance`"),
        (11, "gaurd", "did you mean `guard`"),
        (12, "action", "did you mean `archive`"),
        (13, "name", "repeats the key on line 2"),
        (14, "tiers.0.path", "inside the source"),
        (15, "schedule", "not a cron expression"),
    ]
    assert [entry[:2] for entry in found] == [entry[:2] for entry in expected]
    assert all(words in cause for (_, _, cause), (_, _, words) in zip(found, expected, strict=True))
    assert f"{site.policy_file}:5: source.min_age" in site.command("validate").err


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ("tiers: [{path: cold}]", "", "tiers", "needs a tier"),
        ("tiers: [{path: cold}]", "action: delete", "ledger", "required"),
        ("{path: cold}", "{path: cold}, {path: colder}", "tiers.1.after", "needs `after`"),
        ("{path: cold}", "{path: cold, storage_class: GLACIER}", "tiers.0.storage_class", "s3://"),
        ("{path: cold}", "{path: 'gs://cold'}", "tiers.0.path", "s3://bucket/prefix"),
        (
            "{path: cold}",
            "{path: 's3://c', endpoint_url: 'http://me:pw@localhost'}",
            "tiers.0.endpoint_url",
            "secret",
        ),
        ("name: test", "name: test\nprotect: {files: [/elsewhere/**]}", "protect.files", "relative"),
        ("0s", "6m", "source.min_age", "minutes or months"),
        ("version: 1", "version: 2", "version", "write 1"),
        ("name: test", "name: ../up", "name", "letters"),
        ("name: test", "", "name", "required"),
        ("name: test", "name: test\ntimezone: Europe/Pariss", "timezone", "Europe/Paris`"),
        ("name: test", "name: test\nguard: {models: [gmb]}", "guard.models", "`gbm`"),
        ("name: test", "name: test\nprotect: {rows: 'a ='}", "protect.rows", "not a SQL condition"),
        ("name: test", "name: test\nlimits: {max_fraction: 50}", "limits.max_fraction", "percentage"),
        ("  - {sel", "\t- {sel", "", "spaces, not tabs"),
        ("""  - {selector: where, sql: "city = 'Zürich'"}""", "  []", "forget", "list of steps"),
        ("""where, sql: "city = 'Zürich'\"""", "enn", "forget.0", "needs `target`"),
        ("""where, sql: "city = 'Zürich'\"""", "files", "forget.0", "every file"),
        ("'Zürich'", "(SELECT content FROM read_text('a'))", "forget.0.sql", "subquery"),
        ("'Zürich'", "'a'; COPY (SELECT 1) TO 'b'", "forget.0.sql", "not a SQL condition"),
        ("'Zürich'", "'a') OR (true", "forget.0.sql", "not a SQL condition"),
        ("'Zürich'", "'a' OR random() < 0.5", "forget.0.sql", "other rows on every run"),
        ("'Zürich'", "\u2018Oslo\u2019", "forget.0.sql", "curly quotes"),
    ],
)
def test_each_mistake_is_named_once(site, old, new, key, words):
    [(_, found, cause)] = mistakes(site, GOOD.replace(old, new))
    assert found == key and words in cause


@pytest.mark.parametrize("sql", ["distanse > 5", "distance", "city > 5 + day", "max(id) > 5", "nosuch(id)"])
def test_a_condition_that_does_not_fit_the_data_is_a_policy_mistake(site, sql):
    site.hot.write("a.csv", orders())
    [(line, key, _)] = mistakes(site, GOOD.replace("city = 'Zürich'", sql), "run")
    assert (line, key, len(site.hot.table("a.csv"))) == (5, "forget.0.sql", 200)


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.encode("utf-16"),
        GOOD.replace("\n", "\r\n").encode(),
        GOOD.replace("\n", "\r").encode(),
        f"---\n\n{GOOD}\n\n...".encode(),
        GOOD.replace("\n", "  \n\n").encode(),
        "# Café\n".encode("cp1252") + GOOD.encode(),
        f"{GOOD}protect:\n  files:\nignore:\n".replace(": 1", ': "1"').encode(),
    ],
)
def test_a_policy_means_the_same_however_it_was_saved(site, saved):
    site.policy_file.write_bytes(GOOD.encode())
    clean = load_policy(site.policy_file).model_dump()
    site.policy_file.write_bytes(saved)
    assert load_policy(site.policy_file).model_dump() == clean


def test_a_value_in_an_unknown_encoding_is_never_guessed(site):
    site.policy_file.write_bytes(GOOD.encode("cp1252"))
    assert "save the policy as UTF-8" in site("validate", code=2)["error"]


def test_a_document_that_expands_without_end_is_refused(site):
    levels = "".join(f"l{i}: &l{i} [{', '.join([f'*l{i - 1}'] * 9)}]\n" for i in range(1, 12))
    assert "at most 100,000 values" in mistakes(site, f"l0: &l0 x\n{levels}")[0][2]
