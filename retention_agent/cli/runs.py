"""The commands that plan, change and check data."""

from pathlib import Path

import click

from retention_agent.cli.shell import PATH, Shell, policy_argument, reporting


@click.command()
@policy_argument
@reporting
def index(shell: Shell, policy: Path) -> object:
    """Bring the catalog up to date.

    Only new and changed files are opened. `plan` and `run` do this by themselves.
    """
    from retention_agent import api

    return api.index(policy, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@reporting
def plan(shell: Shell, policy: Path) -> object:
    """Decide and save what to forget, changing nothing."""
    from retention_agent import api

    return api.plan(policy, state=shell.state, progress=shell.progress).result


@click.command()
@policy_argument
@click.option("--plan", "plan_id", metavar="ID", help="The plan to carry out. Default: the latest.")
@reporting
def apply(shell: Shell, policy: Path, plan_id: str | None) -> object:
    """Carry out a saved plan, exactly and once.

    It is refused if the policy or the ledger has changed since it was made.
    """
    from retention_agent import api

    return api.apply(policy, plan_id, state=shell.state, progress=shell.progress)


@click.command()
@policy_argument
@reporting
def run(shell: Shell, policy: Path) -> object:
    """Plan and apply, with the tier moves and expiries that are due."""
    from retention_agent import api

    return api.run(policy, state=shell.state, progress=shell.progress)


def _check_hold(context: click.Context, parameter: click.Parameter, value: str | None) -> str | None:
    from retention_agent.policy.units import parse_duration

    try:
        return value if value in (None, "forever") or parse_duration(value) is not None else None
    except ValueError as error:
        raise click.BadParameter(f"{error}, or `forever`") from None


@click.command()
@policy_argument
@click.option("--run", "run_id", metavar="ID", help="Undo only this run, and later ones that depend on it.")
@click.option("--file", "files", metavar="GLOB", multiple=True, help="Only these files of the source.")
@click.option("--where", metavar="SQL", help="Only the rows that meet this condition.")
@click.option(
    "--to", type=PATH, metavar="DIR", help="Write the complete originals here, and change nothing else."
)
@click.option(
    "--hold",
    metavar="30d|forever",
    callback=_check_hold,
    help="How long runs leave restored files alone. Default: 30d.",
)
@click.option("--dry-run", is_flag=True, help="Only say what would be restored.")
@reporting
def restore(
    shell: Shell,
    policy: Path,
    run_id: str | None,
    files: tuple[str, ...],
    where: str | None,
    to: Path | None,
    hold: str | None,
    dry_run: bool,
) -> object:
    """Put forgotten data back.

    While parts thaw in Glacier it exits 4, and can be run again.
    """
    from retention_agent import api

    return api.restore(
        policy,
        run=run_id,
        file=files,
        where=where,
        to=to,
        hold=hold,
        dry_run=dry_run,
        state=shell.state,
        progress=shell.progress,
    )


@click.command()
@policy_argument
@reporting
def verify(shell: Shell, policy: Path) -> object:
    """Check that everything archived can be restored."""
    from retention_agent import api

    return api.verify(policy, state=shell.state, progress=shell.progress)
