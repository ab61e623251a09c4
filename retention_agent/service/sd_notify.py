"""Telling systemd how the service is doing: one datagram, as sd_notify(3) specifies."""

import os
import socket
from contextlib import suppress


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            abstract = "\0" + address[1:] if address.startswith("@") else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, abstract)


def watchdog_period(longest: float) -> float:
    """The seconds between signs of life: at most half of `WatchdogSec`."""
    limit = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
    return min(longest, limit / 2) if limit else longest
