"""The commands that erase rows, and that mend or move the archive."""

from pathlib import Path

import click

from retention_agent.cli.shell import Shell, policy_argument, reporting


@click.command()
@policy_argument
@click.option("--where", metavar="SQL", required=True, help="The condition that the rows meet, as in a rule.")
@click.option("--dry-run", is_flag=True, help="Only count the rows that would go.")
@reporting
def erase(shell: Shell, policy: Path, where: str, dry_run: bool) -> object:
    """Remove rows for good from the source, the archive and the reserve.

    It then searches again, and exits 0 only if none remains. While parts thaw it exits 4, and can be run
    again.
    """
    from retention_agent import api

    return api.erase(policy, where, dry_run=dry_run, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@click.option("--dry-run", is_flag=True, help="Only say what would be mended, and what is lost.")
@reporting
def repair(shell: Shell, policy: Path, dry_run: bool) -> object:
    """Mend the ledger after damage, so that runs go on.

    It takes in parts that no manifest names, and says what is lost. It deletes no data.
    """
    from retention_agent import api

    return api.repair(policy, dry_run=dry_run, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@click.option("--file", "files", metavar="GLOB", multiple=True, required=True, help="The detached files.")
@reporting
def dismiss(shell: Shell, policy: Path, files: tuple[str, ...]) -> object:
    """Acknowledge thinned files that their owner has deleted.

    Their parts stay until they expire, and `restore --to` still writes them.
    """
    from retention_agent import api

    return api.dismiss(policy, file=files, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@click.option(
    "--discarded",
    metavar="NAME",
    help="The archive of the policy NAME is gone for good: take the files that it thinned for new data.",
)
@reporting
def adopt(shell: Shell, policy: Path, discarded: str | None) -> object:
    """Tie a ledger to a source or first tier that has moved.

    Change the path in the policy first. The ledger's files must be in the new source and no longer in
    the old one, and its parts must be in the tiers.
    """
    from retention_agent import api

    return api.adopt(policy, discarded=discarded, state=shell.state, progress=shell.progress)
