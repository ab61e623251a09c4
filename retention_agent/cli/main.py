"""The `retention-agent` command."""

import gc
import sys
from pathlib import Path

import click

from retention_agent.cli import insight, looks, runs, serve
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


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def _keep_pandas_from_arrow() -> None:
    """Where pandas is installed, Arrow's first array imports it, which takes longer than a small run."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    pyarrow.array([])
    sys.meta_path.remove(finder)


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
    looks.status,
    looks.report,
    insight.explain,
    insight.query,
    serve.serve,
    insight.schema,
):
    cli.add_command(_command)


def main() -> None:
    # Collecting garbage among freshly imported modules, and again at exit, is a fifth of a short command.
    gc.set_threshold(100_000)
    try:
        cli(prog_name="retention-agent", obj=_OWN_PROCESS)
    finally:
        gc.freeze()
