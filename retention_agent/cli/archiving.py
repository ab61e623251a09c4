"""The commands that move data to the archive and back: index, plan, apply, run, restore and verify."""

from typing import Any

import click

import retention_agent
from retention_agent.cli.common import PATH, file_option, parsed_by, policy_command


@policy_command
def index(**options: Any) -> object:
    """Update the index of the source's files.

    Only new and changed files are opened. `plan` and `run` do this by themselves.
    """
    return retention_agent.index(**options)


@policy_command
def plan(**options: Any) -> object:
    """Work out and save what to archive or delete, changing nothing."""
    return retention_agent.plan(**options).result


@policy_command
@click.option("--plan", metavar="ID", help="The plan to carry out. Default: the latest.")
def apply(**options: Any) -> object:
    """Carry out a saved plan, exactly and once.

    It is refused if the policy or the ledger has changed since it was made.
    """
    return retention_agent.apply(**options)


@policy_command
def run(**options: Any) -> object:
    """Plan and apply in one go.

    Like `apply`, it also moves and deletes the archive files that are due under `tiers` and `delete_after`.
    """
    return retention_agent.run(**options)


def _check_hold(value: str | None) -> str | None:
    from retention_agent.policy.units import parse_duration

    if value not in (None, "forever"):
        parse_duration(value)
    return value


@policy_command
@click.option("--run", metavar="ID", help="Undo only this run, and later ones that depend on it.")
@file_option
@click.option("--where", metavar="SQL", help="Only the rows that meet this condition.")
@click.option(
    "--to", type=PATH, metavar="DIR", help="Write the complete originals here, and change nothing else."
)
@click.option(
    "--hold",
    metavar="30d|forever",
    callback=parsed_by(_check_hold, hint=", or `forever`"),
    help="How long runs leave restored files alone. Default: 30d.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be restored.")
def restore(**options: Any) -> object:
    """Put archived data back in the source.

    While archive files are being retrieved from Glacier it exits 4. Run it again later.
    """
    return retention_agent.restore(**options)


@policy_command
def verify(**options: Any) -> object:
    """Check that everything archived can be restored."""
    return retention_agent.verify(**options)
