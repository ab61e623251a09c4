"""Structured logs on standard error, with no secret in them."""

import logging
import os
import re
import sys
from collections.abc import Iterable

import structlog
from structlog.typing import EventDict, Processor

from retention_agent.report.wording import printable

log = structlog.get_logger("retention_agent")

_SECRET_NAME = re.compile(r"SECRET|TOKEN|PASSWORD|PASSWD|_KEY(_ID)?$")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s]+@")
_MIN_SECRET_LENGTH = 8
_secrets: list[str] = []


def redact(text: str) -> str:
    """Replace known secrets and URL credentials with `***`. A server's error or a crash can quote them."""
    for secret in _secrets:
        text = text.replace(secret, "***")
    return _USER_IN_URL.sub("***@", text)


def sanitize(text: str) -> str:
    """The text without secrets, and with no control character but line breaks."""
    return printable(redact(text), keep="\n")


def _sanitize_event(logger: object, level: str, event: EventDict) -> EventDict:
    return {key: sanitize(value) if isinstance(value, str) else value for key, value in event.items()}


def configure_logging(secrets: Iterable[str]) -> None:
    """Log JSON lines, or text on a terminal, hiding `secrets` and the values of secret-looking variables."""
    found = {*secrets, *(value for name, value in os.environ.items() if _SECRET_NAME.search(name))}
    _secrets[:] = sorted((text for text in found if len(text) >= _MIN_SECRET_LENGTH), key=len, reverse=True)
    renderer: Processor = (
        structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.add_log_level,
                structlog.processors.TimeStamper("iso"),
                structlog.processors.format_exc_info,
                _sanitize_event,
                renderer,
            ]
        )
    )
    structlog.configure(
        processors=[structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("retention_agent").setLevel(logging.INFO)
    # It warns each time that a job comes due while it is already queued, which is normal here.
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    # Their warnings quote addresses, and a webhook's address is its secret.
    for name in ("apprise", "urllib3"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
