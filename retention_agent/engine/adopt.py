"""Tying a ledger to a source or tier that has moved, and starting again after an archive was discarded."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

from retention_agent.catalog.inventory import no_plain_files
from retention_agent.catalog.listing import list_source
from retention_agent.catalog.workspace import Workspace
from retention_agent.datasets.base import Dataset
from retention_agent.datasets.opening import open_source
from retention_agent.engine.transaction import begin, recover
from retention_agent.errors import FileError, RetentionError, UsageError
from retention_agent.ledger import identity
from retention_agent.ledger.content import prefixes_of
from retention_agent.ledger.journal import Journal, new_run_id
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.places import has_files, same_place
from retention_agent.ledger.results import AdoptResult
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Place
from retention_agent.reconcile.reconciliation import reconcile

_RECENT = 20


def adopt(workspace: Workspace) -> AdoptResult:
    """Record the policy's source and tiers as the ledger's, or raise `UsageError` if they don't match it."""
    policy, journal = workspace.policy, workspace.journal
    workspace.source.check()
    if not journal.head():
        raise UsageError(
            f"{policy.where('tiers')}: there is no ledger in {journal.store.url} to adopt; name the place "
            f"that has the folder `{policy.name}`. If the archive is gone for good, run "
            f"{identity.adopt_command(policy, policy.name)}"
        )
    with journal.lock():
        state = workspace.read_ledger(any_source=True)
        former, here = state.source or policy.source.path, policy.ledger_place.path
        source_moved = not same_place(former, policy.source.path)
        original = None
        if not source_moved:
            original = _superseded_ledger(workspace, state)
        elif identity.moved_together(policy, journal, state):
            identity.check_source(policy, journal, state)
        else:
            _check_former_source(workspace, state, former)
        found, missing = _find_files(workspace, state, former if source_moved else None)
        moved = _find_parts(workspace, state)
        parts = sum(1 for _ in state.archived())
        result = AdoptResult(
            policy.name, "adopted", policy.source.path, here, None, former, found, missing, parts
        )
        ledger_moved = not any(
            same_place(here, path) for path in identity.former_ledger_paths(journal, state)
        )
        if not (source_moved or ledger_moved or moved):
            return replace(result, status="nothing_to_do")
        if recover(workspace, state):
            moved = _find_parts(workspace, state)
        transaction = begin(workspace, state, new_run_id(), "adopt")
        if moved:
            transaction.write("commit", moved=moved)
        transaction.tidy()
        transaction.end(status="adopted")
        if original:
            _forward(original, journal)
        workspace.read_ledger()
        return replace(result, run=transaction.run)


def _superseded_ledger(workspace: Workspace, state: LedgerState) -> Journal | None:
    """The same source's ledger that this one was copied from, if it is still there."""
    policy, journal = workspace.policy, workspace.journal
    if (copied := identity.original_ledger(policy, journal, state)) is None:
        return None
    path, original = copied
    if not identity.extends(journal, original):
        raise UsageError(
            f"{policy.where('tiers')}: the ledger in {path} has runs that its copy in {journal.store.url} "
            "lacks; copy the archive again, or name that place in the policy"
        )
    return original


def _forward(original: Journal, journal: Journal) -> None:
    """Copy the adoption to the old ledger, so that a policy that still names it is refused."""
    with suppress(RetentionError):
        for manifest in journal.manifests(range(original.head() + 1, journal.head() + 1)):
            original.append(manifest)


def _hot_files(state: LedgerState) -> list[Lineage]:
    """The files by which a source is recognised, the most recently changed last. Thinned ones say most."""
    files = [file for file in state.files.values() if file.content and not file.dismissed]
    return [file for file in files if file.takes and file.ids] or files


def _check_former_source(workspace: Workspace, state: LedgerState, former: str) -> None:
    place = Place(path=former)
    if place.is_s3 and (recorded := identity.recorded_places(workspace.journal)):
        place, _ = recorded
    if files := _hot_files(state):
        in_use = has_files(place) and any(map(partial(_holds, open_source(place)), files))
    else:
        in_use = has_files(place) or os.path.isdir(former)
    if in_use:
        raise UsageError(
            f"{workspace.policy.where('source')}: the ledger's source {former} is still there. If this is "
            "another dataset or a copy, give its policy another `name`. If it has moved, remove or rename "
            "the old source first"
        )


def _holds(source: Dataset, file: Lineage) -> bool:
    """Whether the file in the lineage's place begins with what the ledger last saw."""
    size = file.content.size if file.content else 0
    with suppress(FileError):
        return file.content in prefixes_of(source.chunks(file.path, 0, size or None), [size])
    return False


def _find_files(workspace: Workspace, state: LedgerState, moved_from: str | None) -> tuple[int, int]:
    """How many hot files were found, and how many were not. A moved source must have half of them.

    Half of the most recent will do, since owners delete their old files over the years.
    """
    inventory = reconcile(workspace, state, no_plain_files).inventory
    present = [file.matched for file in inventory.files if file.matched]
    known = {name for file in present for name in (file.id, *file.formerly)}
    found = [file.id in known for file in _hot_files(state)]
    if moved_from and all(2 * sum(some) < len(some) for some in (found, found[-_RECENT:])):
        raise UsageError(
            f"{workspace.policy.where('source')}: only {sum(found)} of the ledger's {len(found)} files from "
            f"{moved_from} are in {workspace.policy.source.path}. Check the path, and that the move is "
            "complete. `restore --to DIR` writes what is archived without adopting it"
        )
    return len(present), len(inventory.detached)


def _find_parts(workspace: Workspace, state: LedgerState) -> dict[str, Part]:
    """By take, the parts that are in another tier than the ledger says. All must be somewhere."""
    tiers, moved = workspace.tiers, {}
    paths = {store.url: path for path, store in tiers.stores.items()}
    for _, take, part in state.archived():
        try:
            tier = paths[tiers.home(part).url]
        except FileError:
            raise UsageError(
                f"{workspace.policy.where('tiers')}: no tier has the part {part.key}, which was in "
                f"{part.tier}; finish copying the archive, or add the tier that has it"
            ) from None
        if tier != part.tier:
            moved[take.id] = replace(part, tier=tier)
    return moved


def discard(workspace: Workspace, name: str) -> AdoptResult:
    """Record that the archive of the policy `name` is gone, so that the files it thinned are new data.

    Raises `UsageError` if its ledger is seen to be still there.
    """
    policy, journal = workspace.policy, workspace.journal
    listing = list_source(workspace.source, policy)
    keys = listing["key"].filter(listing["selected"]).to_pylist()
    starts_again = name == policy.name and not journal.head()
    if not starts_again:
        workspace.read_ledger()
    marks = [mark for mark in workspace.foreign_marks(keys).values() if mark.policy == name]
    used = workspace.folder.used_ledgers().values() if starts_again else ()
    for path in sorted({*(mark.ledger for mark in marks), *filter(None, used)}):
        if identity.existing_journal(policy, path, name):
            raise UsageError(
                f"{path}: the ledger of `{name}` is still there. Restore its files with that policy, or if "
                f"its archive is not wanted, remove the folder `{name}` there first"
            )
    result = AdoptResult(policy.name, "nothing_to_do", policy.source.path, policy.ledger_place.path)
    if not (marks or starts_again):
        return result
    if starts_again:
        identity.check_not_renamed(policy)
        workspace.folder.forget_ledgers()
    workspace.check_ledger_place(create=True)
    with journal.lock():
        state = workspace.read_ledger()
        recover(workspace, state)
        transaction = begin(workspace, state, new_run_id(), "adopt")
        transaction.write("commit", discarded=tuple(sorted({mark.seed for mark in marks})))
        transaction.tidy()
        transaction.end(status="adopted")
        workspace.read_ledger()
    return replace(result, status="adopted", run=transaction.run, discarded=name, released_files=len(marks))
