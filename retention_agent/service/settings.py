"""The options of `serve`."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path


@dataclass(frozen=True)
class ServiceSettings:
    policies: Path
    state: Path
    host: str
    port: int
    jobs: int
    nice: int
    poll: timedelta
    notify_runs: bool
