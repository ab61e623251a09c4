"""A first policy for a dataset, with comments that say why it is as it is."""

import json
import math
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from retention_agent.commands.preview import Preview, bytes_of, preview_source, trial_workspace
from retention_agent.commands.profile import LOG_DAYS, DatasetProfile, profile_dataset
from retention_agent.formats.registry import SUFFIXES
from retention_agent.ledger.content import short_digest
from retention_agent.planner.summary import DEFAULT_MAX_FRACTION
from retention_agent.policy.model import Source, auto_step
from retention_agent.report.layout import Screen, by_reason, verbatim
from retention_agent.report.terminal import render
from retention_agent.report.wording import plural, printable, size, some
from retention_agent.runtime.progress import Progress

Lines = Iterator[str]
_FILES_OPENED = 16
_WIDTH = 79
_LONGEST_NAME = 60
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)$)[A-Za-z_/][A-Za-z0-9_./=-]*")


@dataclass(frozen=True)
class Starter:
    name: str
    target: str | None
    suggested_targets: tuple[str, ...]
    policy: str
    """The YAML."""

    exit_code = 0


def _yaml(value: str | Sequence[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_yaml, value))}]"
    return value if _PLAIN.fullmatch(value) else printable(json.dumps(value, ensure_ascii=False))


def _comment(words: str, indent: str = "") -> Lines:
    mark = f"{indent}# "
    yield from textwrap.wrap(printable(words), _WIDTH, initial_indent=mark, subsequent_indent=mark)


def _tier(source: Source, name: str) -> str:
    """Beside the source, where that is possible."""
    if source.is_s3:
        bucket, _, prefix = source.path.removeprefix("s3://").strip("/").partition("/")
        if prefix:
            return f"s3://{bucket}/{PurePosixPath(prefix).with_name(f'{name}-archive')}"
    elif os.access(parent := Path(source.path).parent, os.W_OK):
        return str(parent / f"{name}-archive")
    return str(Path.home() / f"{name}-archive")


def _source(source: Source, traits: DatasetProfile) -> Lines:
    yield "source:"
    for key in ("path", "endpoint_url", "profile", "region"):
        if value := getattr(source, key):
            yield f"  {key}: {_yaml(value)}"
    if traits.young:
        yield from _comment("These files are new. Make this 1h or more if programs still write here.", "  ")
    else:
        yield from _comment("Younger files are left alone.", "  ")
    yield f"  min_age: {'0s' if traits.young else '1h'}"
    if traits.time:
        yield from _comment(
            "To age files by their data, as with `min_age: 90d`, and not by their mtime:", "  "
        )
        yield f"  # time: {_yaml(traits.time)}"
    for name, doubt in traits.doubts[:5]:
        yield from _comment(f"Read as text for now. {name}: {doubt.message}", "  ")
    if traits.doubts:
        keys = {"date_order": "date_order: dmy", "decimal": 'decimal: ","'}
        needed = {doubt.csv_key for _, doubt in traits.doubts}
        settings = [setting for key, setting in keys.items() if key in needed]
        yield from [f"  # csv: {{{', '.join(settings)}}}"] if settings else []


def _learning(traits: DatasetProfile) -> Lines:
    if traits.target:
        yield from _comment(f"The column that your models predict ({traits.task}).")
        yield f"target: {_yaml(traits.target)}"
    elif traits.columns:
        # A wrong guess would keep the rows that matter for the wrong question, so none is made.
        others = f" Other candidates: {some(traits.candidates[1:], 4)}." if traits.candidates[1:] else ""
        yield from _comment(f"If models predict a column, name it, and far more can be forgotten.{others}")
        yield f"# target: {_yaml((traits.candidates or traits.columns[::-1])[0])}"
    if traits.identifiers:
        yield from _comment("Identifiers and free text: no model may use them as input.")
        yield f"ignore: {_yaml(traits.identifiers)}"


def _auto_step(has_target: bool) -> str:
    """What `forget: auto` stands for, as an item of a YAML list."""
    keys = ", ".join(f"{key}: {value}" for key, value in auto_step(has_target).items())
    return f"- {{{keys}}}"


def _steps(traits: DatasetProfile, tables: bool) -> Lines:
    ruled = bool(traits.logs) or not tables
    if not ruled:
        said = "Exact repeats only. With a target: the" if not traits.target else "The"
        yield from _comment(f"{said} rows that teach a model nothing, as far as the guard allows.")
        yield "forget: auto"
    else:
        include = f", include: {_yaml(traits.logs)}" if traits.logs else ""
        yield "forget:"
        yield from _comment(
            f"Whole files. Those this old hold {traits.old_share:.0%} of the bytes now.", "  "
        )
        yield f"  - {{selector: files, older_than: {LOG_DAYS}d{include}}}"
    if ruled and tables:
        coreset = _auto_step(has_target=True)
        if not traits.target:
            yield from ("  # Rows that repeat another exactly.", f"  {_auto_step(has_target=False)}")
        yield f"  # {'The' if traits.target else 'With a target: the'} rows that teach a model nothing."
        yield f"  {coreset}" if traits.target else f"  # {coreset}"
    if traits.target:
        yield from ("guard:", "  max_loss: 1%  # of accuracy, or of R2, in total over all runs")
    share = traits.old_share + (0 if traits.target else traits.repeat_share)
    if share > 0.8 * DEFAULT_MAX_FRACTION or (traits.target and share > 0.05):
        yield from _comment(f"A run is refused above this share of the bytes. At least {share:.0%} would go.")
        limit = 100 if traits.target else min(100, 10 * math.ceil(10 * share + 1))
        yield f"limits: {{max_fraction: {limit}%}}"


def _policy(name: str, source: Source, seen: Preview, traits: DatasetProfile) -> Lines:
    tables, rows = len(seen.tables), sum(draft.file.rows for draft in seen.drafts)
    found = f"{plural(len(seen.listing), 'file')}, {size(bytes_of(seen.listing))}"
    if traits.columns:
        opened = "" if len(seen.drafts) == tables else f" in the {plural(len(seen.drafts), 'table')} read"
        found += f", with {plural(rows, 'row')} and {plural(len(traits.columns), 'column')}{opened}"
    yield from _comment(f"For {found}.")
    yield "# Save this, and `retention-agent plan FILE` shows what it would do."
    if traits.others and (tables or traits.logs):
        yield from _comment(f"Left alone as neither tables nor logs: {plural(traits.others, 'file')}.")
    for skip in by_reason(seen.skips)[:5]:
        yield from _comment(f"Will be skipped: {skip.path}: {skip.reason}.")
    yield from ("version: 1", f"name: {_yaml(name)}")
    yield from _source(source, traits)
    yield from _learning(traits)
    yield from _steps(traits, bool(tables))
    cheaper = "a colder `storage_class`" if source.is_s3 else "another disk, or s3://bucket/prefix"
    yield from _comment(f"`restore` brings data back from here. To save space or money, use {cheaper}.")
    yield from ("tiers:", f"  - path: {_yaml(_tier(source, name))}")
    yield '# schedule: "0 3 * * 0"  # for `serve`: Sundays at 03:00'


def _name(source: Source) -> str:
    """The source's own name, without a table's suffix. A long one ends in a digest, to stay distinct."""
    stem = PurePosixPath(source.path).name
    suffix = next((suffix for suffix in SUFFIXES if stem.lower().endswith(suffix)), "")
    name = re.sub(r"[^\w-]+", "-", stem[: len(stem) - len(suffix)]).strip("-") or "data"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 7]}-{short_digest(name)[:6]}"


def write_starter(place: Mapping[str, str], target: str | None, progress: Progress) -> Starter:
    with trial_workspace(place, progress, target=target) as workspace:
        seen, source = (
            preview_source(workspace.context, workspace.pool, _FILES_OPENED),
            workspace.policy.source,
        )
        traits = profile_dataset(workspace.context, workspace.pool, seen)
    name = _name(source)
    policy = "".join(f"{line}\n" for line in _policy(name, source, seen, traits))
    return Starter(name, traits.target, () if traits.target else traits.candidates[:5], policy)


@render.register
def _show(starter: Starter) -> Screen:
    yield verbatim(starter.policy.removesuffix("\n"))
