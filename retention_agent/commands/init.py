"""A first policy for a dataset, with comments that say why it is as it is."""

import json
import math
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from retention_agent.commands.preview import (
    Preview,
    SourceKeys,
    preview_source,
    temporary_workspace,
    total_size,
)
from retention_agent.commands.profile import LOG_DAYS, DatasetProfile, profile_dataset
from retention_agent.formats.registry import SUFFIXES
from retention_agent.ledger.content import short_digest
from retention_agent.planner.summary import DEFAULT_MAX_FRACTION
from retention_agent.policy.model import Source, auto_step
from retention_agent.report.layout import group_by_reason
from retention_agent.report.results import Starter
from retention_agent.report.wording import abridged, plural, printable, size
from retention_agent.runtime.progress import Progress

Lines = Iterator[str]
_FILES_OPENED = 16
_WIDTH = 79
_LONGEST_NAME = 60
_FAIR_SAMPLE = "a fair sample of the rows, as small as the guard allows, and archive the rest."
_UNQUOTED_YAML = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_/][A-Za-z0-9_./=-]*")


def _yaml(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_yaml, value))}]"
    return value if _UNQUOTED_YAML.fullmatch(value) else printable(json.dumps(value, ensure_ascii=False))


def _comment(words: str, indent: str = "") -> Lines:
    mark = f"{indent}# "
    yield from textwrap.wrap(printable(words), _WIDTH, initial_indent=mark, subsequent_indent=mark)


def _archive_path(source: Source, name: str) -> str:
    """A path beside the source where that is possible, or else in the home folder."""
    if source.is_s3:
        bucket, _, prefix = source.path.removeprefix("s3://").strip("/").partition("/")
        if prefix:
            return f"s3://{bucket}/{PurePosixPath(prefix).with_name(f'{name}-archive')}"
    elif os.access(parent := Path(source.path).parent, os.W_OK):
        return str(parent / f"{name}-archive")
    return str(Path.home() / f"{name}-archive")


def _source_lines(source: Source, profile: DatasetProfile) -> Lines:
    yield "source:"
    for key in ("path", "endpoint_url", "profile", "region"):
        if value := getattr(source, key):
            yield f"  {key}: {_yaml(value)}"
    if profile.young:
        yield from _comment("These files are new. Make this 1h or more if programs still write here.", "  ")
    else:
        yield from _comment("Younger files are left alone.", "  ")
    yield f"  min_age: {'0s' if profile.young else '1h'}"
    if profile.time:
        yield from _comment(
            "To age files by their data, as with `min_age: 90d`, and not by their mtime:", "  "
        )
        yield f"  # time: {_yaml(profile.time)}"
    for name, doubt in profile.doubts[:5]:
        yield from _comment(f"Read as text for now. {name}: {doubt.message}", "  ")
    if profile.doubts:
        keys = {"date_order": "date_order: dmy", "decimal": 'decimal: ","'}
        needed = {doubt.csv_key for _, doubt in profile.doubts}
        settings = [setting for key, setting in keys.items() if key in needed]
        yield from [f"  # csv: {{{', '.join(settings)}}}"] if settings else []


def _target_lines(profile: DatasetProfile) -> Lines:
    if len(profile.targets) > 1:
        kinds = ", ".join(
            f"{name} ({task})" for name, task in zip(profile.targets, profile.tasks, strict=True)
        )
        yield from _comment(f"The columns that your models predict, each within its own limit: {kinds}.")
        yield f"target: {_yaml(profile.targets)}"
    elif profile.targets:
        yield from _comment(f"The column that your models predict ({profile.tasks[0]}).")
        yield f"target: {_yaml(profile.targets[0])}"
    elif profile.columns:
        # A wrong guess would keep the rows that matter for the wrong question, so none is made.
        others = (
            f" Other candidates: {abridged(profile.candidates[1:], 4)}." if profile.candidates[1:] else ""
        )
        yield from _comment(f"If models predict a column, name it, and far more can be archived.{others}")
        yield f"# target: {_yaml((profile.candidates or profile.columns[::-1])[0])}"
    if profile.row_keys:
        yield from _comment("Different in every row, so no model may use these as input.")
        yield f"ignore: {_yaml(profile.row_keys)}"
    if profile.targets and (unread := profile.unread):
        effect = (
            "so no rows are sampled until you decide. If your models don't use that data, list it in "
            "`ignore`. If they do, the guard can't tell what a row is worth: use rules"
            if unread.too_large
            else "so its figures don't cover models that use that data. If none does, list it in `ignore`"
        )
        yield from _comment(
            f"The guard can't read {abridged(unread.names, 8)} ({unread.share:.0%} of the bytes), {effect}."
        )


def _auto_step(has_target: bool) -> str:
    """What `forget: auto` stands for, as an item of a YAML list."""
    keys = ", ".join(f"{key}: {value}" for key, value in auto_step(has_target).items())
    return f"- {{{keys}}}"


def _step_lines(profile: DatasetProfile, tables: bool) -> Lines:
    has_age_rule = bool(profile.logs) or not tables
    if not has_age_rule:
        start = "Keep" if profile.targets else "Archive exact duplicates only. With a target: keep"
        yield from _comment(f"{start} {_FAIR_SAMPLE}")
        yield "forget: auto"
    else:
        include = f", include: {_yaml(profile.logs)}" if profile.logs else ""
        yield "forget:"
        yield from _comment(
            f"Archive whole files. Those this old hold {profile.old_share:.0%} of the bytes now.", "  "
        )
        yield f"  - {{selector: files, older_than: {LOG_DAYS}d{include}}}"
    if has_age_rule and tables:
        balanced = _auto_step(has_target=True)
        if not profile.targets:
            yield from ("  # Archive exact duplicates of a row.", f"  {_auto_step(has_target=False)}")
        yield from _comment(f"{'Keep' if profile.targets else 'With a target: keep'} {_FAIR_SAMPLE}", "  ")
        yield f"  {balanced}" if profile.targets else f"  # {balanced}"
    if profile.targets:
        yield "guard:"
        yield from _comment(
            "What a tree model and a linear one may lose in accuracy and AUC (R2 for numbers), in "
            "total over all runs.",
            "  ",
        )
        yield "  max_loss: 1%"
    share = profile.old_share + (0 if profile.targets else profile.duplicate_share)
    if share > 0.8 * DEFAULT_MAX_FRACTION or (profile.targets and share > 0.05):
        yield from _comment(f"A run may remove this share of the bytes. At least {share:.0%} would go.")
        limit = 100 if profile.targets else min(100, 10 * math.ceil(10 * share + 1))
        yield f"limits: {{max_fraction: {limit}%}}"


def _policy_lines(name: str, source: Source, preview: Preview, profile: DatasetProfile) -> Lines:
    tables, rows = len(preview.tables), sum(draft.file.rows for draft in preview.drafts)
    contents = f"{plural(len(preview.listing), 'file')}, {size(total_size(preview.listing))}"
    if profile.columns:
        opened = (
            "" if len(preview.drafts) == tables else f" in the {plural(len(preview.drafts), 'table')} read"
        )
        contents += f", with {plural(rows, 'row')} and {plural(len(profile.columns), 'column')}{opened}"
    yield from _comment(f"For {contents}.")
    yield "# Save this, and `retention-agent plan FILE` shows what it would do."
    if profile.others and (tables or profile.logs):
        yield from _comment(f"Left alone as neither tables nor logs: {plural(profile.others, 'file')}.")
    if profile.evaluation:
        yield from _comment(f"Test or validation rows, which stay: in {abridged(profile.evaluation, 3)}.")
    for skip in group_by_reason(preview.skips)[:5]:
        yield from _comment(f"Will be skipped: {skip.path}: {skip.reason}.")
    yield from ("version: 1", f"name: {_yaml(name)}")
    yield from _source_lines(source, profile)
    yield from _target_lines(profile)
    yield from _step_lines(profile, bool(tables))
    cheaper = "a cheaper `storage_class`" if source.is_s3 else "another disk, or s3://bucket/prefix"
    yield from _comment(f"The archive, which `restore` reads. To save space or money, use {cheaper}.")
    yield from ("tiers:", f"  - path: {_yaml(_archive_path(source, name))}")
    yield '# schedule: "0 3 * * 0"  # for `serve`: Sundays at 03:00'


def _policy_name(source: Source) -> str:
    """The source's own name, without a table's suffix. A long one ends in a digest, to stay distinct."""
    stem = PurePosixPath(source.path).name
    suffix = next((suffix for suffix in SUFFIXES if stem.lower().endswith(suffix)), "")
    name = re.sub(r"[^\w-]+", "-", stem[: len(stem) - len(suffix)]).strip("-") or "data"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 7]}-{short_digest(name)[:6]}"


def write_starter(source_keys: SourceKeys, target: str | Sequence[str] | None, progress: Progress) -> Starter:
    with temporary_workspace(source_keys, progress, target=target or None) as workspace:
        preview = preview_source(workspace.context, workspace.pool, _FILES_OPENED)
        profile = profile_dataset(workspace.context, workspace.pool, preview)
    source = workspace.policy.source
    name = _policy_name(source)
    policy = "".join(f"{line}\n" for line in _policy_lines(name, source, preview, profile))
    suggested = () if profile.targets else profile.candidates[:5]
    return Starter(name, next(iter(profile.targets), None), suggested, policy, profile.targets)
