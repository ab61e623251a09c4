"""The `retention-agent` command."""

import gc
import os
from pathlib import Path

import click

from retention_agent.cli import insight, looks, runs, serve, upkeep
from retention_agent.cli.shell import state_option
from retention_agent.runtime.process_tuning import keep_pandas_from_arrow, tune_process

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
    if context.obj is not _OWN_PROCESS:
        return
    if context.invoked_subcommand == "validate":
        # A selector's module imports NumPy, which would start a thread for each core.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
    elif context.invoked_subcommand not in ("status", "report", "serve"):
        keep_pandas_from_arrow()


for _command in (
    looks.demo,
    insight.init,
    insight.compare,
    looks.validate,
    runs.index,
    runs.plan,
    runs.apply,
    runs.run,
    runs.restore,
    runs.verify,
    upkeep.erase,
    upkeep.repair,
    upkeep.dismiss,
    upkeep.adopt,
    looks.status,
    looks.report,
    insight.explain,
    insight.query,
    serve.serve,
    insight.schema,
):
    cli.add_command(_command)


def main() -> None:
    tune_process()
    try:
        cli(prog_name="retention-agent", obj=_OWN_PROCESS)
    finally:
        gc.freeze()
