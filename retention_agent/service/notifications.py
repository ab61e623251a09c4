"""Sends a notification through apprise when a problem starts and when it ends."""

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from retention_agent.errors import UsageError
from retention_agent.report.wording import printable
from retention_agent.service.logs import log, sanitize

Topic = Literal["policy", "index", "run", "disk"]


def read_notification_urls(file: Path) -> list[str]:
    """The lines of a `--notify-file`, without blank ones and comments."""
    try:
        lines = map(str.strip, file.read_text(encoding="utf-8-sig").splitlines())
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise UsageError(f"can't read the notification URLs in {file}: {cause}") from None
    return [line for line in lines if line and not line.startswith("#")]


class Notifier:
    def __init__(self, urls: Sequence[str]) -> None:
        self._active_alerts: dict[tuple[str, Topic], str] = {}
        self._sender = ThreadPoolExecutor(1, "notifications")
        self._apprise: Any = None
        if urls:
            from apprise import Apprise

            self._apprise = Apprise()
        for number, url in enumerate(urls, start=1):
            if not self._apprise.add(url):
                raise UsageError(
                    f"notification URL number {number} is not one that apprise knows; "
                    "it is not shown, as it may hold a secret. Try it with `apprise --dry-run URL`"
                )

    def alert(self, subject: str, topic: Topic, title: str, body: str) -> None:
        """Notify of a problem, unless the same alert is already active for this subject and topic."""
        if self._active_alerts.get((subject, topic)) != title:
            self._active_alerts[subject, topic] = title
            self.send(f"{subject}: {title}", body, "failure")

    def resolve(self, subject: str, topic: Topic, title: str, body: str) -> None:
        """Notify that a problem has ended, if an alert is active for this subject and topic."""
        if self._active_alerts.pop((subject, topic), None):
            self.send(f"{subject}: {title}", body, "success")

    def send(self, title: str, body: str, level: str = "info") -> None:
        """Send a message in the background, so that a slow receiver delays nothing."""
        if self._apprise:
            title = f"retention-agent on {socket.gethostname()}: {printable(title)}"
            self._sender.submit(self._deliver, title, sanitize(body), level)

    def _deliver(self, title: str, body: str, level: str) -> None:
        if not self._apprise.notify(body=body, title=title, notify_type=level, body_format="text"):
            log.warning("notification_failed", title=title)
