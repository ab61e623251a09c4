"""Repairing the ledger after damage. No row is deleted."""

from dataclasses import dataclass, field, replace
from functools import partial

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile, no_plain_files, stored_layout
from retention_agent.engine.ledger_sync import renew_digests
from retention_agent.engine.orphan_parts import OrphanParts
from retention_agent.engine.transaction import Transaction
from retention_agent.engine.verify import manifest_problems
from retention_agent.ledger.due_moves import require_tiers_mounted
from retention_agent.ledger.health import check_part, stored_parts, unlisted_parts
from retention_agent.ledger.journal import SNAPSHOT
from retention_agent.ledger.lineage import Lineage, Part
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.results import LEDGER, Problem, RepairResult, Skip, skips_to_list
from retention_agent.ledger.state import LedgerState
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError

_BadParts = dict[Part | None, Problem]


@dataclass
class _RepairLog:
    mended: list[Skip] = field(default_factory=list)
    lost: list[Skip] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)


def repair(transaction: Transaction, catalog: Catalog, dry_run: bool) -> RepairResult:
    """Take in orphan parts, write off what is lost, and restate the ledger. Needs the lock, or `dry_run`."""
    context, recorded = transaction.context, transaction.state
    log, state = _RepairLog(), recorded.copy()
    ledger = context.policy.ledger_place.path
    require_tiers_mounted(context.tiers, (part for _, _, part in state.archived() if part.tier != ledger))
    unreadable = manifest_problems(transaction.ledger.journal, state)
    for number, problem in unreadable.items():
        if problem.part == SNAPSHOT:
            log.mended.append(Skip(LEDGER, f"{problem.cause}; it is written anew"))
        else:
            log.lost.append(Skip(LEDGER, f"{problem.cause}; `events` and `report` lack what it recorded"))
            state.written_off.add(number)
    orphans = _resolve_orphans(catalog, state, dry_run, log)
    bad = _find_bad_parts(context, transaction.pool, state, log)
    hot: list[SourceFile] = []
    if state.skipped or any(file.digests and file.digests.part in bad for file in state.files.values()):
        hot = catalog.inventory(state, no_plain_files, repairing=True).files
    if state.skipped:
        _drop_restored_takes({file.path: file for file in hot}, state, bad, log)
    state.files = {name: _repaired_lineage(file, bad, log) for name, file in state.files.items()}
    for name, part in (("reserve", state.reserve), ("baseline", state.baseline)):
        if part in bad:
            setattr(state, name, None)
            remedy = "the guard starts a new one from the rows that arrive next"
            log.lost.append(Skip(f"the {name}", f"{bad[part].cause}; {remedy}"))
    lists = map(skips_to_list, (log.mended, log.lost, log.skips))
    result = RepairResult(context.policy.name, transaction.run, "planned" if dry_run else "repaired", *lists)
    if not (log.mended or log.lost or state.skipped):
        result = replace(result, status="nothing_to_do")
    elif not dry_run:
        _commit_repair(transaction, state, orphans, hot)
    if not dry_run:
        transaction.ledger.folder.set_note(ledger=recorded.number)
        transaction.ledger.folder.save_problems(())
    return result


def _resolve_orphans(catalog: Catalog, state: LedgerState, dry_run: bool, log: _RepairLog) -> OrphanParts:
    """Resolve every part that no manifest names. One that can't be read is ignored from now on."""
    orphans, tiers = OrphanParts(catalog.context, catalog, state, thaw=not dry_run), catalog.context.tiers
    orphans.resolve({*unlisted_parts(tiers, state, anywhere=True), *filter(tiers.tier_with, state.ignored)})
    paths = {take.id: file.path for file in state.files.values() for take in file.takes}
    for take in orphans.taken_in:
        log.mended.append(Skip(paths[take.id], f"{take.description_with_run}: its part is taken in again"))
    for key in orphans.redundant:
        log.mended.append(Skip(key, "a spare copy of rows that are elsewhere; it is removed"))
    for key in orphans.undecided.keys() - state.ignored:
        cold = isinstance(orphans.undecided[key], ColdError)
        skip = Skip(key, f"no manifest names it: {orphans.undecided[key]}", cold)
        (log.skips if cold else log.lost).append(skip)
    state.ignored = {key for key, error in orphans.undecided.items() if not isinstance(error, ColdError)}
    return orphans


def _find_bad_parts(context: TaskContext, pool: Pool, state: LedgerState, log: _RepairLog) -> _BadParts:
    """The parts that are damaged or missing. A part that can't be looked at now is not given up."""
    lost = [(file.path, take.lost) for file in state.files.values() for take in file.takes if take.lost]
    task, bad = partial(check_part, context.tiers), _BadParts()
    answers = list(pool.map("Checking parts", task, stored_parts(state) + lost))
    # A tier that has moved is known by its old path. One that has left the policy can't be looked in.
    reached = {*context.tiers.stores, state.ledger, *(part.tier for (_, part), found in answers if not found)}
    for (path, part), found in answers:
        if isinstance(found, Problem):
            if found.kind == "unreadable" or (found.kind == "missing" and part.tier not in reached):
                log.skips.append(Skip(path, found.cause, failed=True))
                bad |= {part: found} if (path, part) in lost else {}
            else:
                bad[part] = found
        elif found and (path, part) in lost:
            bad[part] = Problem("unreadable", path, str(found), part.key)
    return bad


def _drop_restored_takes(
    hot: dict[str, SourceFile], state: LedgerState, bad: _BadParts, log: _RepairLog
) -> None:
    """Drop the takes that a lost manifest restored: their parts are missing and the file has their rows."""
    for file in list(state.files.values()):
        there = hot.get(file.path)
        takes = tuple(take for take in file.takes if take.part not in bad or bad[take.part].kind != "missing")
        back = replace(file, takes=takes)
        if takes != file.takes and there and there.record and there.rows == len(back.ids):
            content, layout = there.record.content, stored_layout(there.layout)
            state.files[file.id] = replace(back, content=content, layout=layout, digests=None)
            log.mended.append(Skip(file.path, "it has been restored, which the ledger did not show"))


def _repaired_lineage(file: Lineage, bad: _BadParts, log: _RepairLog) -> Lineage:
    """The lineage with its bad parts marked as lost, and its lost parts that are intact again put back."""
    takes = []
    for take in file.takes:
        if take.part in bad:
            log.lost.append(Skip(file.path, f"{take.description_with_run}: {bad[take.part].cause}"))
            take = replace(take, part=None, lost=take.part)
        elif take.lost and take.lost not in bad:
            note = "its part is intact again. Repeat any `erase` made while it was lost"
            log.mended.append(Skip(file.path, f"{take.description_with_run}: {note}"))
            take = replace(take, part=take.lost, lost=None)
        takes.append(take)
    if file.digests and file.digests.part in bad:
        log.mended.append(Skip(file.path, "its row digests are taken anew, unless the file was rewritten"))
        file = replace(file, digests=None)
    return replace(file, takes=tuple(takes))


def _commit_repair(
    transaction: Transaction, state: LedgerState, orphans: OrphanParts, hot: list[SourceFile]
) -> None:
    """Restate everything in one commit, so that a replay needs no earlier manifest, and end the run."""
    recorded = transaction.state
    records = {part.key for _, part in recorded.auxiliary()}
    transaction.begin()
    transaction.write(
        "commit",
        changes=tuple(map(Change.restating, state.files.values())),
        reserve=state.reserve,
        baseline=state.baseline,
        unlisted=tuple(sorted(orphans.undecided.keys() - state.ignored)),
        ignored=tuple(sorted(state.ignored)),
        written_off=tuple(sorted(state.written_off | state.skipped)),
    )
    records -= {part.key for _, part in transaction.state.auxiliary()}
    renew_digests(transaction, list(recorded.files), {f.matched.id: f.path for f in hot if f.matched})
    transaction.clean_up({*orphans.redundant, *records})
    transaction.end(status="repaired")
