"""The `retention-agent` command."""

import gc
import os
from pathlib import Path

import click

from retention_agent.cli import archiving, authoring, inspection, maintenance, serve
from retention_agent.cli.common import state_option
from retention_agent.runtime.process_tuning import hide_pandas_from_arrow

_OWN_PROCESS = object()
"""Marks a call from `main`, where process-wide settings affect no host program."""


class _UnsortedGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_UnsortedGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="retention-agent")
@state_option
@click.pass_context
def cli(context: click.Context, state: Path | None) -> None:
    """Archive or delete the data that teaches a model nothing, and measure what that costs in accuracy."""
    if context.obj is not _OWN_PROCESS:
        return
    if context.invoked_subcommand == "validate":
        # A selector's module imports NumPy, which would start a thread for each core.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    elif context.invoked_subcommand not in ("status", "report", "serve"):
        hide_pandas_from_arrow()


for _command in (
    authoring.demo,
    authoring.init,
    authoring.compare,
    authoring.validate,
    archiving.index,
    archiving.plan,
    archiving.apply,
    archiving.run,
    archiving.restore,
    archiving.verify,
    maintenance.erase,
    maintenance.repair,
    maintenance.dismiss,
    maintenance.adopt,
    inspection.status,
    inspection.report,
    inspection.explain,
    inspection.query,
    serve.serve,
    authoring.schema,
):
    cli.add_command(_command)


def main() -> None:
    try:
        cli(prog_name="retention-agent", obj=_OWN_PROCESS)
    finally:
        gc.freeze()
