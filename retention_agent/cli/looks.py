"""The commands that look at policies and their history."""

from pathlib import Path

import click

from retention_agent.cli.shell import PATH, Shell, policy_argument, reporting


@click.command()
@click.argument("policies", metavar="POLICY...", type=PATH, nargs=-1, required=True)
@reporting
def validate(shell: Shell, policies: tuple[Path, ...]) -> object:
    """Report every mistake in policies at once.

    Column names are checked too, where the source is a folder that can be read.
    """
    from retention_agent.commands.validate import validate_policies

    return validate_policies(policies)


@click.command()
@click.argument("policy", type=PATH, required=False)
@click.option("--path", "path", metavar="FILE", help="Say whether this file was thinned, and how to undo it.")
@reporting
def status(shell: Shell, policy: Path | None, path: str | None) -> object:
    """Show where policies stand, or whether a file was thinned.

    It gives bytes, runs and the loss budget. Without POLICY it covers every policy that has been used
    with the state folder.
    """
    from retention_agent import api

    if path is not None:
        return api.file_status(path, policy, state=shell.state)
    return api.status(policy, state=shell.state) if policy else api.statuses(state=shell.state)


@click.command()
@policy_argument
@click.option("--run", "run_id", metavar="ID", help="The run or plan to show. Default: the latest.")
@click.option("--html", type=PATH, metavar="FILE", help="Also write the report as one page with charts.")
@reporting
def report(shell: Shell, policy: Path, run_id: str | None, html: Path | None) -> object:
    """Show a run's results and the policy's history."""
    from retention_agent import api

    return api.report(policy, run=run_id, html=html, state=shell.state)


@click.command()
@click.argument("folder", metavar="[DIR]", type=PATH, default="retention-demo")
@reporting
def demo(shell: Shell, folder: Path) -> object:
    """Try it all on made-up data: plan, apply, report and restore."""
    from retention_agent.commands.demo import run_demo

    return run_demo(folder, shell.progress)
