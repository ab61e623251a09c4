"""The commands that erase rows, or correct the ledger after damage, deletions and moves."""

from typing import Any

import click

import retention_agent
from retention_agent.cli.common import policy_command


@policy_command
@click.option("--where", metavar="SQL", required=True, help="The condition that the rows to erase meet.")
@click.option("--dry-run", is_flag=True, help="Only count the rows that would be erased.")
def erase(**options: Any) -> object:
    """Delete rows for good from the source and the archive.

    The guard's test rows are covered too. It then searches again, and exits 0 only if none remains. While
    archive files are being retrieved from Glacier it exits 4. Run it again later.
    """
    return retention_agent.erase(**options)


@policy_command
@click.option("--dry-run", is_flag=True, help="Only say what would be repaired, and what is lost.")
def repair(**options: Any) -> object:
    """Repair the ledger after damage, so that runs can go on.

    It records the archive files that the ledger doesn't list, and says what is lost. It deletes no data.
    """
    return retention_agent.repair(**options)


@policy_command
@click.option("--file", metavar="GLOB", multiple=True, required=True, help="The files that are gone.")
def dismiss(**options: Any) -> object:
    """Confirm that files with archived data were deleted on purpose.

    Their data stays in the archive until it expires, and `restore --to` still writes it.
    """
    return retention_agent.dismiss(**options)


@policy_command
@click.option(
    "--discarded",
    metavar="NAME",
    help="The archive of the policy NAME is gone for good: treat the files that it changed as new data.",
)
def adopt(**options: Any) -> object:
    """Update the ledger after the source or the archive has moved.

    Change the path in the policy first. The source's files must be at the new path and no longer at the
    old one, and the archive files must be at the paths under `tiers`.
    """
    return retention_agent.adopt(**options)
