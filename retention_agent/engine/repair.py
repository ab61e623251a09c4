"""Mending the ledger after damage. No data is deleted."""

from dataclasses import dataclass, field, replace
from functools import partial

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import no_plain_files, stored_lineage
from retention_agent.engine.ledger_sync import renew_digests
from retention_agent.engine.orphan_parts import OrphanParts
from retention_agent.engine.transaction import Transaction
from retention_agent.engine.verify import check_stored, manifest_problems
from retention_agent.ledger.due_moves import require_present
from retention_agent.ledger.health import still_ignored, stored_parts, unlisted_parts
from retention_agent.ledger.journal import SNAPSHOT
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.manifest import Change
from retention_agent.ledger.results import LEDGER, Problem, RepairResult, Skip, listed
from retention_agent.ledger.state import LedgerState
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError


@dataclass
class _Log:
    mended: list[Skip] = field(default_factory=list)
    lost: list[Skip] = field(default_factory=list)
    skips: list[Skip] = field(default_factory=list)


def repair(transaction: Transaction, catalog: Catalog, dry_run: bool) -> RepairResult:
    """Unless it is a dry run, the caller holds the lock."""
    context, recorded = transaction.context, transaction.state
    log, state = _Log(), recorded.copy()
    require_present(
        context.tiers,
        (part for _, _, part in state.archived() if part.tier != context.policy.ledger_place.path),
    )
    unreadable = manifest_problems(transaction.ledger.journal, state)
    for number, problem in unreadable.items():
        if problem.part == SNAPSHOT:
            log.mended.append(Skip(LEDGER, f"{problem.cause}; it is written anew"))
        else:
            log.lost.append(Skip(LEDGER, f"{problem.cause}; `events` and `report` lack what it recorded"))
            state.written_off.add(number)
    unlisted = _take_in(context, catalog, state, dry_run, log)
    bad = _check(context, transaction.pool, state, log)
    if state.skipped:
        _drop_restored(catalog, state, bad, log)
    if any(file.digests and file.digests.part in bad for file in state.files.values()):
        _follow_renames(catalog, state)
    state.files = {name: _mended(file, bad, log) for name, file in state.files.items()}
    for name, part in (("reserve", state.reserve), ("baseline", state.baseline)):
        if part in bad:
            setattr(state, name, None)
            log.lost.append(
                Skip(
                    f"the {name}",
                    f"{bad[part].cause}; the guard starts a new one from the rows that arrive next",
                )
            )
    lists = map(listed, (log.mended, log.lost, log.skips))
    result = RepairResult(context.policy.name, transaction.run, "planned" if dry_run else "repaired", *lists)
    if not (log.mended or log.lost or state.skipped):
        result = replace(result, status="nothing_to_do")
    elif not dry_run:
        _record(transaction, state, unlisted.spare, unlisted.left.keys() - state.ignored)
    if not dry_run:
        transaction.ledger.folder.remember(ledger=recorded.number)
        transaction.ledger.folder.save_problems(())
    return result


def _take_in(
    context: TaskContext, catalog: Catalog, state: LedgerState, dry_run: bool, log: _Log
) -> OrphanParts:
    """Account for every part that no manifest names. One that can't be read is ignored from now on."""
    unlisted, tiers = OrphanParts(context, catalog, state, thaw=not dry_run), context.tiers
    unlisted.account_for({*unlisted_parts(tiers, state, anywhere=True), *still_ignored(tiers, state)})
    paths = {take.id: file.path for file in state.files.values() for take in file.takes}
    for take in unlisted.taken_in:
        log.mended.append(Skip(paths[take.id], f"{_what(take)}: its part is taken in again"))
    for key in unlisted.spare:
        log.mended.append(Skip(key, "a spare copy of rows that are elsewhere; it is removed"))
    for key in unlisted.left.keys() - state.ignored:
        cold = isinstance(unlisted.left[key], ColdError)
        (log.skips if cold else log.lost).append(
            Skip(key, f"no manifest names it: {unlisted.left[key]}", cold)
        )
    state.ignored = {key for key, error in unlisted.left.items() if not isinstance(error, ColdError)}
    return unlisted


def _what(take: Take) -> str:
    return f"{take.description} of run {take.run}"


def _check(context: TaskContext, pool: Pool, state: LedgerState, log: _Log) -> dict[Part | None, Problem]:
    """The parts that are damaged or missing. A part that can't be looked at now is not given up."""
    lost = [(file.path, take.lost) for file in state.files.values() for take in file.takes if take.lost]
    task, bad = partial(check_stored, context), dict[Part | None, Problem]()
    answers = list(pool.map("Checking parts", task, stored_parts(state) + lost))
    # A tier that has moved is known by its old path. One that has left the policy can't be looked in.
    reached = {
        *context.tiers.stores,
        state.ledger,
        *(part.tier for (_, part), found in answers if not found),
    }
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


def _drop_restored(catalog: Catalog, state: LedgerState, bad: dict[Part | None, Problem], log: _Log) -> None:
    """A lost manifest may have recorded a restore. Then its parts are gone, and the file has their rows."""
    hot = {file.path: file for file in catalog.inventory(state, no_plain_files, repairing=True).files}
    for file in list(state.files.values()):
        there = hot.get(file.path)
        takes = tuple(take for take in file.takes if take.part not in bad or bad[take.part].kind != "missing")
        back = replace(file, takes=takes)
        if takes != file.takes and there and there.record and there.rows == len(back.ids):
            state.files[file.id] = replace(
                back, content=there.record.content, layout=stored_lineage(there.layout), digests=None
            )
            log.mended.append(Skip(file.path, "it has been restored, which the ledger did not show"))


def _follow_renames(catalog: Catalog, state: LedgerState) -> None:
    """Row digests are taken at the path that the ledger has."""
    for file in catalog.inventory(state, no_plain_files, repairing=True).files:
        if file.matched and (known := state.files.get(file.matched.id)):
            state.files[known.id] = replace(known, path=file.path)


def _mended(file: Lineage, bad: dict[Part | None, Problem], log: _Log) -> Lineage:
    takes = []
    for take in file.takes:
        if take.part in bad:
            log.lost.append(Skip(file.path, f"{_what(take)}: {bad[take.part].cause}"))
            take = replace(take, part=None, lost=take.part)
        elif take.lost and take.lost not in bad:
            log.mended.append(
                Skip(
                    file.path,
                    f"{_what(take)}: its part is intact again. Repeat any `erase` made while it was lost",
                )
            )
            take = replace(take, part=take.lost, lost=None)
        takes.append(take)
    if file.digests and file.digests.part in bad:
        log.mended.append(Skip(file.path, "its row digests are taken anew, unless the file was rewritten"))
        file = replace(file, digests=None)
    return replace(file, takes=tuple(takes))


def _record(transaction: Transaction, state: LedgerState, spare: set[str], waiting: set[str]) -> None:
    """One commit states all that is known, so that a replay needs nothing from before it."""
    recorded = transaction.state
    records = {part.key for _, part in recorded.auxiliary()}
    transaction.begin()
    transaction.write(
        "commit",
        changes=tuple(map(Change.restating, state.files.values())),
        reserve=state.reserve,
        baseline=state.baseline,
        unlisted=tuple(sorted(waiting)),
        ignored=tuple(sorted(state.ignored)),
        written_off=tuple(sorted(state.written_off | state.skipped)),
    )
    records -= {part.key for _, part in transaction.state.auxiliary()}
    renew_digests(transaction, list(recorded.files))
    transaction.tidy({*spare, *records})
    transaction.end(status="repaired")
