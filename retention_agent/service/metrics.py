"""Prometheus metrics, computed at each scrape from what the service already knows."""

from collections.abc import Callable, Iterator
from datetime import datetime

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from retention_agent.service.policy_scheduler import PolicyScheduler
from retention_agent.service.record import OUTCOMES
from retention_agent.service.status_view import LoadedPolicies

_PREFIX = "retention_agent_"
_DESCRIPTIONS = {
    "hot_bytes": "The size of the source at the last run.",
    "reclaimed_bytes": "What the source would grow by had nothing been taken.",
    "archived_bytes": "The size of the archive in all tiers.",
    "loss_bound": "The highest loss of any guarded model and metric, for the target nearest to its limit.",
    "loss_budget": "That target's max_loss.",
    "loss_certified": "1 if loss_bound is a certified bound, 0 if it is extrapolated or an estimate.",
    "monthly_saving_dollars": "The estimated net saving.",
    "last_success_timestamp_seconds": "When a run last ended with nothing refused or failed.",
    "next_run_timestamp_seconds": "The first scheduled time that has not had its run.",
    "running": "1 during a run.",
    "files": "The files that the policy matched at the last index.",
    "index_failing": "1 if the last index failed.",
    "disk_used_ratio": "How full the source's filesystem is.",
    "disk_limit_ratio": "The policy's when.disk_above.",
    "refusals_total": "Runs that the guard or a limit refused.",
    "failures_total": "Runs that failed or crashed.",
    "indexes_total": "Refreshes of the catalog between runs.",
}


def _policy_values(scheduler: PolicyScheduler) -> dict[str, float | datetime | None]:
    """One policy's value for each metric in `_DESCRIPTIONS`, or None where it has none."""
    runner, when = scheduler.runner, scheduler.policy.when
    status, record = runner.status, runner.record
    return {
        "hot_bytes": status.hot_bytes if status else None,
        "reclaimed_bytes": status.reclaimed_bytes if status else None,
        "archived_bytes": status.archived_bytes if status else None,
        "loss_bound": status.loss_bound if status else None,
        "loss_budget": status.max_loss if status else None,
        "loss_certified": status.loss_kind == "certified" if status and status.loss_kind else None,
        "monthly_saving_dollars": status.saving.net if status else None,
        "last_success_timestamp_seconds": record.last_success,
        "next_run_timestamp_seconds": scheduler.next_run,
        "running": runner.running,
        "files": runner.file_count,
        "index_failing": runner.index_error is not None,
        "disk_used_ratio": scheduler.disk.used_ratio,
        "disk_limit_ratio": when.disk_above if when else None,
        "refusals_total": record.runs.get("refused", 0),
        "failures_total": record.runs.get("failed", 0),
        "indexes_total": runner.index_count,
    }


def _family(name: str, description: str, *labels: str) -> CounterMetricFamily | GaugeMetricFamily:
    """An empty counter if the name ends in `_total`, otherwise an empty gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(_PREFIX + name, description, labels=labels)


class MetricsCollector(Collector):
    def __init__(self, loaded: Callable[[], LoadedPolicies]) -> None:
        self._loaded = loaded

    def collect(self) -> Iterator[Metric]:
        loaded = self._loaded()
        families = {name: _family(name, text, "policy") for name, text in _DESCRIPTIONS.items()}
        runs = _family("runs_total", "Runs, by how they ended.", "policy", "outcome")
        last = _family("last_run_outcome", "1 for how the last run ended.", "policy", "outcome")
        tiers = _family("tier_bytes", "The size of the parts in a tier.", "policy", "tier", "storage_class")
        paused = _family("policy_paused", "1 while a policy file is broken or refused.", "file")
        for policy, scheduler in loaded.schedulers.items():
            for name, value in _policy_values(scheduler).items():
                if value is not None:
                    number = value.timestamp() if isinstance(value, datetime) else value
                    families[name].add_metric([policy], number)
            record, status = scheduler.runner.record, scheduler.runner.status
            for outcome in OUTCOMES:
                runs.add_metric([policy, outcome], record.runs.get(outcome, 0))
                last.add_metric([policy, outcome], record.last_outcome == outcome)
            for tier in status.tiers if status else ():
                tiers.add_metric([policy, tier.tier, tier.storage_class or ""], tier.bytes)
        for view in loaded.views():
            paused.add_metric([view.file], view.state == "paused")
        yield from (*families.values(), runs, last, tiers, paused)
