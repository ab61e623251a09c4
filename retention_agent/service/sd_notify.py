"""Sends the service's state to systemd, as sd_notify(3) specifies."""

import os
import socket
from contextlib import suppress


def notify_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, abstract)


def watchdog_interval(longest: float) -> float:
    """The seconds between watchdog messages: `longest`, or half of `WatchdogSec` if that is less."""
    limit = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
    return min(longest, limit / 2) if limit else longest
