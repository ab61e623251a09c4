"""The command that ties a ledger to a source or tier that has moved."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from retention_agent.cli.shell import Shell, policy_argument, reporting

if TYPE_CHECKING:
    from retention_agent.engine.adopt import AdoptResult
    from retention_agent.report.layout import Screen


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
    from retention_agent.engine import adopt as adoption
    from retention_agent.report.terminal import render

    render.register(adoption.AdoptResult, _show)
    with api.open_workspace(policy, shell.state, shell.progress) as workspace:
        return adoption.discard(workspace, discarded) if discarded else adoption.adopt(workspace)


def _show(result: AdoptResult) -> Screen:
    from retention_agent.report.layout import text
    from retention_agent.report.wording import plural

    if result.status == "nothing_to_do":
        yield text(f"{result.policy}: nothing to adopt", "bold")
        return
    yield text(f"{result.policy}: the ledger in {result.ledger} belongs to {result.source}", "bold green")
    if result.discarded:
        files = plural(result.released_files, "file")
        yield text(f"The archive of {result.discarded} is given up. Taken for new data from now on: {files}.")
    else:
        yield text(f"Found {plural(result.files, 'file')} and {plural(result.parts, 'part')}.")
    if result.detached:
        yield text(f"Changed or deleted by their owners: {plural(result.detached, 'file')}; see `verify`.")
