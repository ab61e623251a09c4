"""The commands that help to write a policy: demo, init, compare, validate and schema."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import retention_agent
from retention_agent.cli.common import PATH, parsed_by, result_command
from retention_agent.runtime.progress import Progress

_TARGET_HELP = "The column that your models predict. Repeat it for more."


def _source_argument(function: Callable[..., Any]) -> Callable[..., Any]:
    for decorate in (
        click.option("--region", metavar="NAME", help="The bucket's region."),
        click.option("--profile", metavar="NAME", help="The AWS profile that holds the keys."),
        click.option("--endpoint-url", metavar="URL", help="The S3 server, when it is not AWS."),
        click.argument("source"),
    ):
        function = decorate(function)
    return function


@result_command
@click.argument("folder", metavar="[DIR]", type=PATH, default="retention-demo")
def demo(folder: Path, progress: Progress, **_: object) -> object:
    """Try it all on made-up data: plan, apply, report and restore."""
    from retention_agent.commands.demo import run_demo

    return run_demo(folder, progress)


@result_command
@click.option("--target", metavar="COL", multiple=True, help=_TARGET_HELP)
@_source_argument
def init(state: Path | None, **options: Any) -> object:
    """Look at a dataset and print a commented policy for it.

    SOURCE is a folder, one file or s3://bucket/prefix. Save the output anywhere. Without --target, the
    policy archives only exact duplicates and old logs, and suggests a target in a comment.
    """
    return retention_agent.init(**options)


def _parse_shares(values: tuple[str, ...]) -> list[float]:
    from retention_agent.policy.units import parse_share

    return [parse_share(share) for value in values for share in value.split(",")]


@result_command
@click.option("--target", metavar="COL", required=True, multiple=True, help=_TARGET_HELP)
@click.option(
    "--selector",
    "selectors",
    metavar="NAME",
    multiple=True,
    help="A method to try: its name, `auto`, or a step such as '{selector: enn, k: 5}'. Repeat it for more.",
)
@click.option(
    "--keep",
    metavar="SHARE",
    multiple=True,
    callback=parsed_by(_parse_shares),
    help="Have every method keep this share of the rows or columns, such as 10%. Repeat it for more.",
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
def compare(state: Path | None, **options: Any) -> object:
    """Compare methods of choosing what to keep, changing nothing.

    SOURCE is a folder, one file or s3://bucket/prefix. Each method is shown beside a random choice, and
    beside what plain recompression would save. The methods are fitted for the first target, and scored for
    each with the guard's model that predicts it best. Test and validation data is left out.
    """
    return retention_agent.compare(**options)


@result_command
@click.argument("policies", metavar="POLICY...", type=PATH, nargs=-1, required=True)
def validate(policies: tuple[Path, ...], **_: object) -> object:
    """Report every mistake in policies at once.

    Column names are checked too, where the source is a folder that can be read.
    """
    from retention_agent.commands.validate import validate_policies

    return validate_policies(policies)


@click.command()
def schema() -> None:
    """Print the JSON Schema of policies, for editors."""
    from retention_agent.commands.schema import policy_schema

    click.echo(json.dumps(policy_schema(), indent=1))
