"""The `retention-agent` command."""

from pathlib import Path

import click

from retention_agent.cli import looks, runs, serve
from retention_agent.cli.shell import state_option


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="retention-agent")
@state_option
def cli(state: Path | None) -> None:
    """Archive or delete the data that teaches a model nothing, and measure what that costs in accuracy."""


for _command in (
    looks.demo,
    looks.validate,
    runs.index,
    runs.plan,
    runs.apply,
    runs.run,
    runs.restore,
    runs.verify,
    looks.status,
    looks.report,
    serve.serve,
):
    cli.add_command(_command)


def main() -> None:
    cli(prog_name="retention-agent")
