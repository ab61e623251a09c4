"""The commands that look at data: before there is a policy, and after it has run."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from retention_agent.cli.shell import Shell, policy_argument, reporting
from retention_agent.runtime.progress import silent

_ROWS_SHOWN = 100


def _source_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.option("--region", metavar="NAME", help="The bucket's region."),
        click.option("--profile", metavar="NAME", help="The AWS profile that holds the keys."),
        click.option("--endpoint-url", metavar="URL", help="The S3 server, when it is not AWS."),
        click.argument("source"),
    ):
        function = decorate(function)
    return function


@click.command()
@click.option("--target", metavar="COL", help="The column that your models predict.")
@_source_argument
@reporting
def init(shell: Shell, source: str, target: str | None, **s3: str | None) -> object:
    """Look at a dataset and print a commented policy for it.

    SOURCE is a folder, one file or s3://bucket/prefix. Save the output anywhere. Without --target, the
    policy forgets only exact repeats and old logs, and suggests a target in a comment.
    """
    from retention_agent import api

    return api.init(source, target, progress=shell.progress, **s3)


def _shares(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> list[float]:
    from retention_agent.policy.units import parse_share

    try:
        return [parse_share(value) for listed in values for value in listed.split(",")]
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--target", metavar="COL", required=True, help="The column that your models predict.")
@click.option(
    "--selector",
    "selectors",
    metavar="NAME",
    multiple=True,
    help="A selector to try, `auto`, or a step such as '{selector: enn, k: 5}'. Repeat it for more.",
)
@click.option(
    "--keep",
    metavar="SHARE",
    multiple=True,
    callback=_shares,
    help="Have every selector keep this share of its rows or columns, such as 10%. Repeat it for more.",
)
@click.option("--ignore", metavar="COL", multiple=True, help="A column that no model may use as input.")
@click.option(
    "--sample",
    metavar="ROWS",
    type=click.IntRange(100),
    default=50_000,
    show_default=True,
    help="The most rows to work on.",
)
@_source_argument
@reporting
def compare(shell: Shell, source: str, target: str, **options: Any) -> object:
    """Try selectors beside random sampling, changing nothing.

    SOURCE is a folder, one file or s3://bucket/prefix. It also shows what plain recompression would save.
    """
    from retention_agent import api

    return api.compare(source, target, progress=shell.progress, **options)


@click.command()
@policy_argument
@click.option("--file", "files", metavar="GLOB", multiple=True, help="Only these files of the source.")
@reporting
def explain(shell: Shell, policy: Path, files: tuple[str, ...]) -> object:
    """Say why data was kept or forgotten, with examples.

    It covers all runs so far, and the latest saved plan if that is not yet applied.
    """
    from retention_agent import api

    return api.explain(policy, file=files, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@click.argument("sql")
@click.option("--csv", "as_csv", is_flag=True, help="Write all rows as CSV. Gaps go to standard error.")
@click.option("--thaw", is_flag=True, help="Ask for parts in cold storage to be made readable.")
@reporting
def query(shell: Shell, policy: Path, sql: str, as_csv: bool, thaw: bool) -> object:
    """Run read-only SQL over hot and archived data.

    The views are `hot`, `forgotten`, `everything`, `files` and `events`. Whatever they lack is named
    below the result, and the exit code is 4 if something could not be read.
    """
    from retention_agent import api
    from retention_agent.report.wording import printable

    as_json = click.get_current_context().params["as_json"]
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json")
    if not as_csv:
        most = None if as_json else _ROWS_SHOWN
        return api.query(policy, sql, most_rows=most, thaw=thaw, state=shell.state, progress=shell.progress)
    progress = silent if sys.stdout.isatty() else shell.progress
    try:
        result = api.query(policy, sql, csv=sys.stdout, thaw=thaw, state=shell.state, progress=progress)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants. An orderly exit would write again.
        os._exit(141)
    for gap in result.gaps:
        click.echo(printable(f"Missing from the answer: {gap.path}: {gap.reason}"), err=True)
    sys.exit(result.exit_code)


@click.command()
def schema() -> None:
    """Print the JSON Schema of policies, for editors."""
    from retention_agent.commands.schema import policy_schema

    click.echo(json.dumps(policy_schema(), indent=1))
