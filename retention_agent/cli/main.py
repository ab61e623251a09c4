"""The `retention-agent` command."""

import sys
from pathlib import Path

import click

from retention_agent.cli import looks, runs, serve
from retention_agent.cli.shell import state_option

_OWN_PROCESS = object()


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="retention-agent")
@state_option
@click.pass_context
def cli(context: click.Context, state: Path | None) -> None:
    """Archive or delete the data that teaches a model nothing, and measure what that costs in accuracy."""
    if context.obj is _OWN_PROCESS and context.invoked_subcommand not in (
        "validate",
        "status",
        "report",
        "serve",
    ):
        _keep_pandas_from_arrow()


def _keep_pandas_from_arrow() -> None:
    """Where pandas is installed, Arrow's first array imports it, which takes longer than a small run."""
    import pyarrow

    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        pyarrow.array([])
        del sys.modules["pandas"]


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
    cli(prog_name="retention-agent", obj=_OWN_PROCESS)
