"""The commands that show what a policy has done: status, report, explain and query."""

import os
import sys
from pathlib import Path
from typing import Any

import click

import retention_agent
from retention_agent.cli.common import PATH, file_option, policy_command, result_command
from retention_agent.report.wording import printable
from retention_agent.runtime.progress import Progress, no_progress

_ROWS_SHOWN = 100


@result_command
@click.argument("policy", type=PATH, required=False)
@click.option(
    "--path", metavar="PATH", help="Say what was removed from this file or folder, and where it is."
)
@click.option("--endpoint-url", metavar="URL", help="For --path: the S3 server, when it is not AWS.")
@click.option("--profile", metavar="NAME", help="For --path: the AWS profile that holds the keys.")
@click.option("--region", metavar="NAME", help="For --path: the bucket's region.")
def status(
    policy: Path | None, path: str | None, state: Path | None, progress: Progress, **s3: str | None
) -> object:
    """Show what policies have archived, or what a file or folder is missing.

    It gives sizes, runs, and the accuracy lost so far. Without POLICY it covers every policy that has been
    used with the state folder. `--path` needs neither: it reads the marks on thinned files.
    """
    from retention_agent import api

    if path is not None:
        return api.file_status(path, policy, state=state, **s3)
    return api.status(policy, state=state) if policy else api.statuses(state=state)


@policy_command
@click.option("--run", metavar="ID", help="The run or plan to show. Default: the latest.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write the report as one page with charts.")
def report(progress: Progress, **options: Any) -> object:
    """Show a run's results and the policy's history."""
    from retention_agent import api

    return api.report(**options)


@policy_command
@file_option
def explain(**options: Any) -> object:
    """Say why data was kept, archived or deleted, with examples.

    It covers all runs so far, and the latest saved plan if that is not yet applied.
    """
    return retention_agent.explain(**options)


@policy_command
@click.argument("sql")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Write all rows as CSV, and list missing data on standard error."
)
@click.option("--parquet", metavar="FILE", help="Write all rows to this Parquet file, with their types.")
@click.option("--thaw", is_flag=True, help="Ask for archive files in Glacier to be made readable.")
def query(as_csv: bool, progress: Progress, **options: Any) -> object:
    """Run read-only SQL over the source and the archive.

    The views are `hot` (rows in the source), `forgotten` (archived rows), `everything` (both), `files` and
    `events`. Missing data is listed below the result, and the exit code is 4 if something could not be read.
    If the SQL names `_weight`, `hot` has that column: how many original rows each row stands for.
    """
    as_json = click.get_current_context().params["as_json"]
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json")
    if as_csv and options["parquet"] is not None:
        raise click.UsageError("choose --csv or --parquet")
    if not as_csv:
        return retention_agent.query(most_rows=None if as_json else _ROWS_SHOWN, progress=progress, **options)
    progress = no_progress if sys.stdout.isatty() else progress
    try:
        result = retention_agent.query(csv=sys.stdout, progress=progress, **options)
    except BrokenPipeError:
        # The reader, such as `head`, has all that it wants. An orderly exit would write again.
        os._exit(141)
    for gap in result.gaps:
        click.echo(printable(f"Missing from the answer: {gap.path}: {gap.reason}"), err=True)
    sys.exit(result.exit_code)
