"""Tying a ledger to a source or tier that has moved, and starting again after an archive was discarded."""

import os
from contextlib import suppress
from dataclasses import replace

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import no_plain_files
from retention_agent.catalog.listing import list_source
from retention_agent.datasets.opening import open_source
from retention_agent.engine.recovery import recover
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError, RetentionError, UsageError
from retention_agent.ledger import identity
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.content import file_starts_with
from retention_agent.ledger.journal import Journal, new_run_id
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.marks import foreign_marks
from retention_agent.ledger.places import has_files, same_place
from retention_agent.ledger.results import AdoptResult
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Place, Policy
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.runtime.pool import Pool

_RECENT_FILES = 20


def adopt(context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger) -> AdoptResult:
    """Record the policy's source and tiers as the ledger's, or raise `UsageError` if they don't match it."""
    policy, journal = context.policy, ledger.journal
    context.source.check()
    if not journal.head():
        raise policy.error(
            "tiers",
            f"there is no ledger in {journal.store.url} to adopt; name the place "
            f"that has the folder `{policy.name}`. If the archive is gone for good, run "
            f"{identity.adopt_command(policy, policy.name)}",
        )
    with journal.lock():
        state = ledger.read(any_source=True)
        source, here = policy.source.path, policy.ledger_place.path
        former, original = state.source or source, None
        source_moved = not same_place(former, source)
        if not source_moved:
            original = _superseded_ledger(policy, journal, state)
        elif identity.moved_together(policy, journal, state):
            identity.check_source(policy, journal, state)
        else:
            _check_former_source(policy, journal, state, former)
        found, missing = _count_hot_files(policy, catalog, state, former if source_moved else None)
        moved = _find_moved_parts(context, state)
        parts = sum(1 for _ in state.archived())
        result = AdoptResult(policy.name, "adopted", source, here, None, former, found, missing, parts)
        ledger_moved = not any(same_place(here, old) for old in identity.former_ledger_paths(journal, state))
        if not (source_moved or ledger_moved or moved):
            return replace(result, status="nothing_to_do")
        if recover(context, pool, catalog, ledger, state):
            moved = _find_moved_parts(context, state)
        transaction = Transaction(context, pool, ledger, state, new_run_id(), "adopt")
        _record_adoption(transaction, **({"moved": moved} if moved else {}))
        if original:
            _copy_adoption(original, journal)
        ledger.read()
        return replace(result, run=transaction.run)


def _record_adoption(transaction: Transaction, **facts: object) -> None:
    transaction.begin()
    transaction.commit((), **facts)
    transaction.clean_up()
    transaction.end(status="adopted")


def _superseded_ledger(policy: Policy, journal: Journal, state: LedgerState) -> Journal | None:
    """The ledger that this one was copied from, if it is still there. Raises if that has later runs."""
    if (copied := identity.original_ledger(policy, journal, state)) is None:
        return None
    path, original = copied
    if not identity.extends(journal, original):
        raise policy.error(
            "tiers",
            f"the ledger in {path} has runs that its copy in {journal.store.url} "
            "lacks; copy the archive again, or name that place in the policy",
        )
    return original


def _copy_adoption(original: Journal, journal: Journal) -> None:
    """Copy the adoption to the old ledger, so that a policy that still names it is refused."""
    with suppress(RetentionError):
        for manifest in journal.manifests(range(original.head() + 1, journal.head() + 1)):
            original.append(manifest)


def _hot_files(state: LedgerState) -> list[Lineage]:
    """The files that identify the source, the latest changed last: the thinned ones, if there are any."""
    files = [file for file in state.files.values() if file.content and not file.dismissed]
    return [file for file in files if file.takes and file.ids] or files


def _check_former_source(policy: Policy, journal: Journal, state: LedgerState, former: str) -> None:
    """Raise `UsageError` if the ledger's recorded source still has its files."""
    place = Place(path=former)
    if place.is_s3 and (recorded := identity.recorded_places(journal)):
        place, _ = recorded
    if files := _hot_files(state):
        source = open_source(place) if has_files(place) else None
        in_use = source is not None and any(file_starts_with(source, f.path, f.content) for f in files)
    else:
        in_use = has_files(place) or os.path.isdir(former)
    if in_use:
        raise policy.error(
            "source",
            f"the ledger's source {former} is still there. If this is "
            "another dataset or a copy, give its policy another `name`. If it has moved, remove or rename "
            "the old source first",
        )


def _count_hot_files(
    policy: Policy, catalog: Catalog, state: LedgerState, moved_from: str | None
) -> tuple[int, int]:
    """Count the hot files that are found and those that are not. Raises unless a moved source has half.

    Half of the most recent will do, since owners delete their old files over the years.
    """
    inventory = reconcile(catalog, state, no_plain_files).inventory
    present = [file.matched for file in inventory.files if file.matched]
    known = {name for file in present for name in (file.id, *file.formerly)}
    found = [file.id in known for file in _hot_files(state)]
    if moved_from and all(2 * sum(some) < len(some) for some in (found, found[-_RECENT_FILES:])):
        raise policy.error(
            "source",
            f"only {sum(found)} of the ledger's {len(found)} files from "
            f"{moved_from} are in {policy.source.path}. Check the path, and that the move is "
            "complete. `restore --to DIR` writes what is archived without adopting it",
        )
    return len(present), len(inventory.detached)


def _find_moved_parts(context: TaskContext, state: LedgerState) -> dict[str, Part]:
    """By take, the parts that are in another tier than the ledger says. Raises if one is in none."""
    tiers, moved = context.tiers, {}
    paths = {store.url: path for path, store in tiers.stores.items()}
    for _, take, part in state.archived():
        try:
            tier = paths[tiers.store_of(part).url]
        except FileError:
            raise context.policy.error(
                "tiers",
                f"no tier has the part {part.key}, which was in "
                f"{part.tier}; finish copying the archive, or add the tier that has it",
            ) from None
        if tier != part.tier:
            moved[take.id] = replace(part, tier=tier)
    return moved


def discard_archive(
    context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger, name: str
) -> AdoptResult:
    """Record that the archive of the policy `name` is gone, so that the files it thinned are new data.

    Raises `UsageError` if its ledger is seen to be still there.
    """
    policy, journal = context.policy, ledger.journal
    listing = list_source(context.source, policy)
    keys = listing["key"].filter(listing["selected"]).to_pylist()
    starts_again = name == policy.name and not journal.head()
    state = LedgerState() if starts_again else ledger.read()
    marks = [m for m in foreign_marks(context.source, policy, state, keys).values() if m.policy == name]
    used = ledger.folder.used_ledgers().values() if starts_again else ()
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
        ledger.folder.forget_ledgers()
    ledger.check_place(create=True)
    with journal.lock():
        state = ledger.read()
        recover(context, pool, catalog, ledger, state)
        transaction = Transaction(context, pool, ledger, state, new_run_id(), "adopt")
        _record_adoption(transaction, discarded=tuple(sorted({mark.seed for mark in marks})))
        ledger.read()
    return replace(result, status="adopted", run=transaction.run, discarded=name, released_files=len(marks))
