"""Prometheus metrics, worked out at each scrape from what the service already knows."""

from collections.abc import Callable, Iterator
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from retention_agent.service.policy_scheduler import Duty
from retention_agent.service.record import OUTCOMES
from retention_agent.service.status_view import Board

PREFIX = "retention_agent_"
_Value = Callable[[Duty], float | datetime | None]


def _status(name: str) -> _Value:
    return lambda duty: getattr(duty.runner.status, name, None)


def _runs(outcome: str) -> _Value:
    return lambda duty: duty.runner.record.runs.get(outcome, 0)


_BY_POLICY: dict[str, tuple[str, _Value]] = {
    "hot_bytes": ("The size of the source at the last run.", _status("hot_bytes")),
    "reclaimed_bytes": ("What the source would grow by had nothing been taken.", _status("reclaimed_bytes")),
    "archived_bytes": ("The size of the archive in all tiers.", _status("archived_bytes")),
    "loss_bound": ("The upper bound on the loss of the metric, over all runs.", _status("loss_bound")),
    "loss_budget": ("The policy's guard.max_loss.", _status("max_loss")),
    "monthly_saving_dollars": (
        "The estimated net saving.",
        lambda duty: duty.runner.status.saving.net if duty.runner.status else None,
    ),
    "last_success_timestamp_seconds": (
        "When a run last ended with nothing refused or failed.",
        lambda duty: duty.runner.record.last_success,
    ),
    "next_run_timestamp_seconds": ("The first scheduled time still owed a run.", lambda duty: duty.owed),
    "running": ("1 during a run.", lambda duty: duty.runner.running),
    "files": ("The files that the policy matched at the last index.", lambda duty: duty.runner.files),
    "index_failing": ("1 if the last index failed.", lambda duty: duty.runner.index_error is not None),
    "disk_used_ratio": ("How full the source's filesystem is.", lambda duty: duty.fullness),
    "disk_limit_ratio": (
        "The policy's when.disk_above.",
        lambda duty: duty.policy.when.disk_above if duty.policy.when else None,
    ),
    "refusals_total": ("Runs that the guard or a limit refused.", _runs("refused")),
    "failures_total": ("Runs that failed or crashed.", _runs("failed")),
    "indexes_total": ("Refreshes of the catalog between runs.", lambda duty: duty.runner.indexes),
}


def _family(name: str, meaning: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(PREFIX + name, meaning, labels=labels)


class Metrics(Collector):
    def __init__(self, board: Callable[[], Board]) -> None:
        self._board = board

    def collect(self) -> Iterator[Metric]:
        board = self._board()
        for name, (meaning, value_of) in _BY_POLICY.items():
            family = _family(name, meaning, "policy")
            for policy, duty in board.duties.items():
                if (value := value_of(duty)) is not None:
                    family.add_metric([policy], value.timestamp() if isinstance(value, datetime) else value)
            yield family
        runs = _family("runs_total", "Runs, by how they ended.", "policy", "outcome")
        last = _family("last_run_outcome", "1 for how the last run ended.", "policy", "outcome")
        tiers = _family("tier_bytes", "The size of the parts in a tier.", "policy", "tier", "storage_class")
        paused = _family("policy_paused", "1 while a policy file is broken or refused.", "file")
        for policy, duty in board.duties.items():
            record, status = duty.runner.record, duty.runner.status
            for outcome in OUTCOMES:
                runs.add_metric([policy, outcome], record.runs.get(outcome, 0))
                last.add_metric([policy, outcome], record.last_outcome == outcome)
            for tier in status.tiers if status else ():
                tiers.add_metric([policy, tier.tier, tier.storage_class or ""], tier.bytes)
        for entry in board.entries():
            paused.add_metric([entry.file], entry.state == "paused")
        yield from (runs, last, tiers, paused)
