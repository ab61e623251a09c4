"""Checks of a policy that involve more than one key, or something outside the file."""

import codecs
import os
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from retention_agent.policy.mistakes import suggest_name
from retention_agent.policy.model import Place, Policy

PATTERN_KEYS = ("include", "exclude", "files")
Issues = Iterator[tuple[str, str]]


def place_contains(outer: Place, inner: Place, below: str = "") -> bool:
    """Whether `inner` is `outer`, or its folder `below`, or lies in it."""
    if outer.is_s3 != inner.is_s3 or (outer.is_s3 and outer.endpoint_url != inner.endpoint_url):
        return False
    real: Callable[[str], str] = str if outer.is_s3 else os.path.realpath
    return f"{real(inner.path)}/".startswith(real(os.path.join(outer.path, below)).rstrip("/") + "/")


def check_policy(policy: Policy, written: set[str], model_names: Callable[[], list[str]]) -> Issues:
    """Each mistake's dotted key and cause. `written` has the top-level keys that the file sets."""
    yield from _check_places(policy)
    yield from _check_tiers(policy, written)
    yield from _check_target_and_guard(policy, written, model_names)
    yield from _check_schedule(policy)
    yield from _check_patterns(policy)
    if policy.source.csv.encoding:
        try:
            codecs.lookup(policy.source.csv.encoding)
        except LookupError:
            yield "source.csv.encoding", "unknown encoding; try utf-8, cp1252, latin-1 or utf-16"


def _check_places(policy: Policy) -> Issues:
    places: dict[str, Place] = {"source": policy.source}
    places |= {f"tiers.{i}": tier for i, tier in enumerate(policy.tiers)}
    places |= {"ledger": policy.ledger} if policy.ledger else {}
    for key, place in places.items():
        if "://" in place.path and not (place.is_s3 and urlsplit(place.path).netloc):
            yield f"{key}.path", "should be a folder or s3://bucket/prefix"
        if place.endpoint_url and not place.endpoint_url.startswith(("http://", "https://")):
            yield f"{key}.endpoint_url", "should start with https:// or http://"
        for name in ("endpoint_url", "path") if place.is_s3 else ("endpoint_url",):
            if "@" in (getattr(place, name) or "").partition("://")[2].partition("/")[0]:
                yield f"{key}.{name}", "holds a secret; put keys in an AWS profile or the environment"
        same_path = next(other for other in places.values() if other.path == place.path)
        if same_path is not policy.source and same_path.endpoint_url != place.endpoint_url:
            yield f"{key}.path", "is also used on another server; give each server's place its own prefix"
        if key != "source" and place_contains(policy.source, place):
            yield f"{key}.path", "is inside the source, so nothing would be reclaimed; choose another place"
        elif key != "source" and place_contains(place, policy.source, policy.name):
            yield f"{key}.path", f"its folder `{policy.name}` would hold the source; choose another place"


def _check_patterns(policy: Policy) -> Issues:
    sections = {"source": policy.source, "protect": policy.protect}
    rules = {f"forget.{i}": step for i, step in enumerate(policy.forget) if step.is_rule}
    for name, section in {**sections, **rules}.items():
        for key in PATTERN_KEYS:
            if any(pattern.startswith(("/", "../", "s3://")) for pattern in getattr(section, key, ())):
                cause = "has a path outside the source; write it relative to the source, as in audit/**"
                yield f"{name}.{key}", cause


def _check_tiers(policy: Policy, written: set[str]) -> Issues:
    if not policy.tiers and policy.action == "archive":
        if "action" not in written or "action" in policy.model_fields_set:
            yield "tiers", "`action: archive` needs a tier, such as `tiers: [{path: /mnt/cold}]`"
    elif not policy.tiers and not policy.ledger and "tiers" not in written:
        yield "ledger", "is required when there is no tier: the record of what was deleted needs a home"
    earlier = timedelta(0)
    for i, tier in enumerate(policy.tiers):
        if tier.storage_class and not tier.is_s3:
            yield f"tiers.{i}.storage_class", "applies only to an s3:// tier"
        if i == 0 and tier.after:
            yield "tiers.0.after", "the first tier takes parts at once; use `source.min_age` to wait"
        elif i and (tier.after is None or tier.after < earlier):
            cause = "every later tier needs `after`, no shorter than that of the tier before"
            yield f"tiers.{i}.after", cause
        earlier = tier.after or earlier


def _check_target_and_guard(
    policy: Policy, written: set[str], model_names: Callable[[], list[str]]
) -> Issues:
    for i, step in enumerate(policy.forget):
        if "target" not in written and step.needs_target():
            yield f"forget.{i}", f"`{step.selector}` needs `target`, the column that users predict"
        elif "target" not in written and getattr(step, "fraction", None) == "max":
            yield f"forget.{i}.fraction", "`max` needs `target`, since the guard decides how much goes"
    columns = [target.column.lower() for target in policy.target]
    if set(columns) & {name.lower() for name in policy.ignore}:
        yield "ignore", "lists the target, which is never an input; take it out"
    if len(set(columns)) < len(columns):
        yield "target", "names a column twice"
    if "task" in written and "target" not in written:
        yield "task", "needs `target`"
    guard = policy.guard
    if guard.split.time and guard.split.group:
        yield "guard.split", "takes `time` or `group`, not both"
    for position, target in enumerate(policy.target):
        task = target.task or policy.task
        for key, metric in policy.unfit_metrics(position, task) if task else ():
            yield key, f"`{metric}` does not measure {task}"
    for name in guard.models if "models" in guard.model_fields_set else ():
        if name not in model_names():
            yield "guard.models", f"unknown model `{name}`; {suggest_name(name, model_names())}"


def _check_schedule(policy: Policy) -> Issues:
    try:
        ZoneInfo(policy.timezone)
    except (KeyError, ValueError, OSError):
        yield "timezone", f"unknown time zone; {suggest_name(policy.timezone, sorted(available_timezones()))}"
    if policy.schedule is not None:
        from cronsim import CronSim, CronSimError

        try:
            next(CronSim(policy.schedule, datetime(2000, 1, 1)))
        except (CronSimError, StopIteration) as error:
            cause = f'not a cron expression ({error or "never fires"}); "0 3 * * 0" is Sunday at 03:00'
            yield "schedule", cause
    if policy.when and policy.when.until is not None and policy.when.until >= policy.when.disk_above:
        yield "when.until", "should be below `disk_above`"
