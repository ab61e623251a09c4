"""The `serve` command."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import click

from retention_agent.cli.common import PATH, parsed_by, print_error, state_option
from retention_agent.errors import RetentionError


def _parse_address(value: str) -> tuple[str, int]:
    host, colon, port = value.rpartition(":")
    if not (colon and port.isascii() and port.isdecimal() and int(port) < 2**16):
        raise ValueError("write HOST:PORT, as in 127.0.0.1:9847")
    return host.strip("[]") or "127.0.0.1", int(port)


def _parse_poll_interval(value: str) -> timedelta:
    from retention_agent.policy.units import parse_duration

    return max(parse_duration(value), timedelta(seconds=1))


@click.command(context_settings={"show_default": True, "auto_envvar_prefix": "RETENTION_AGENT"})
@click.argument("folder", metavar="POLICY_DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:9847",
    callback=parsed_by(_parse_address),
    help="The address of the HTTP server.",
)
@click.option("--jobs", type=click.IntRange(1), default=2, help="How many policies may work at once.")
@click.option("--nice", type=click.IntRange(0, 19), default=10, help="The niceness of runs and indexing.")
@click.option(
    "--poll",
    metavar="DURATION",
    default="15min",
    callback=parsed_by(_parse_poll_interval),
    help="How often sources that can't be watched are indexed.",
)
@click.option("--notify", metavar="URL", multiple=True, help="An apprise URL to notify of problems.")
@click.option("--notify-file", type=PATH, metavar="FILE", help="A file of such URLs, one a line.")
@click.option("--notify-runs", is_flag=True, help="Also notify of every run that changed something.")
@state_option
def serve(
    folder: Path,
    listen: tuple[str, int],
    jobs: int,
    nice: int,
    poll: timedelta,
    notify: tuple[str, ...],
    notify_file: Path | None,
    notify_runs: bool,
    state: Path | None,
) -> None:
    """Run a folder of policies on schedule, with metrics and reports.

    Each option can also be set in the environment, as in RETENTION_AGENT_NOTIFY.
    """
    from retention_agent.ledger.state_folder import state_root
    from retention_agent.service.daemon import Service
    from retention_agent.service.logs import configure_logging
    from retention_agent.service.notifications import Notifier, read_notification_urls
    from retention_agent.service.settings import ServiceSettings

    root = state_root(click.get_current_context().find_root().params.get("state") or state)
    # A read-only install has nowhere else to keep compiled code.
    os.environ.setdefault("NUMBA_CACHE_DIR", str(root / "compiled"))
    settings = ServiceSettings(Path(os.path.abspath(folder)), root, *listen, jobs, nice, poll, notify_runs)
    try:
        urls = [*notify, *(read_notification_urls(notify_file) if notify_file else ())]
        configure_logging(urls)
        service = Service(settings, Notifier(urls))
    except RetentionError as error:
        print_error(error, as_json=False)
        sys.exit(error.exit_code)
    service.serve()
    # A thread may be stuck on a dead mount or a slow receiver, and the workers end with this process.
    os._exit(0)
