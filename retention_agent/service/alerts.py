"""Telling people, through apprise, when trouble starts and when it ends."""

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from retention_agent.errors import UsageError
from retention_agent.report.wording import printable
from retention_agent.service.logs import log, redact


def read_urls(file: Path) -> list[str]:
    try:
        lines = map(str.strip, file.read_text(encoding="utf-8-sig").splitlines())
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", "it is not UTF-8")
        raise UsageError(f"can't read the notification URLs in {file}: {cause}") from None
    return [line for line in lines if line and not line.startswith("#")]


class Alerts:
    def __init__(self, urls: Sequence[str]) -> None:
        self._troubles: dict[tuple[str, str], str] = {}
        self._sender = ThreadPoolExecutor(1, "alerts")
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

    def trouble(self, subject: str, topic: str, kind: str, text: str) -> None:
        """Trouble of the kind that was last told for this topic is not told again."""
        if self._troubles.get((subject, topic)) != kind:
            self._troubles[subject, topic] = kind
            self.tell(f"{subject}: {kind}", text, "failure")

    def all_clear(self, subject: str, topic: str, kind: str, text: str) -> None:
        if self._troubles.pop((subject, topic), None):
            self.tell(f"{subject}: {kind}", text, "success")

    def tell(self, title: str, text: str, level: str = "info") -> None:
        """A slow receiver holds up nothing."""
        if self._apprise:
            title = f"retention-agent on {socket.gethostname()}: {printable(title)}"
            self._sender.submit(self._send, title, printable(redact(text), keep="\n"), level)

    def _send(self, title: str, text: str, level: str) -> None:
        if not self._apprise.notify(body=text, title=title, notify_type=level, body_format="text"):
            log.warning("notification_failed", title=title)
