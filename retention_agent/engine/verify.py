"""Checking that everything archived can be restored. It reads every byte, and changes none."""

from functools import partial

from retention_agent.catalog.catalog import Catalog
from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.inventory import SourceFile, no_plain_files
from retention_agent.errors import FileError
from retention_agent.ledger.access import Ledger
from retention_agent.ledger.content import content_of
from retention_agent.ledger.health import check_part, problem_from_error, unlisted_parts, unlisted_problems
from retention_agent.ledger.journal import SNAPSHOT, Journal
from retention_agent.ledger.results import LEDGER, Problem, VerifyResult
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import DamagedError
from retention_agent.reconcile.reconciliation import reconcile
from retention_agent.runtime.pool import Pool
from retention_agent.stores.base import ColdError

_DETACHED = (
    "its rows are no longer in the source, or it is damaged; `restore --to DIR` gives its archived rows, "
    "and `dismiss` acknowledges it"
)


def _check_hot(context: TaskContext, file: SourceFile) -> None:
    """Compare a hot file's checksum. The catalog trusts its times, which disk decay does not change."""
    expected = file.lineage.content
    if expected and content_of(context.source.chunks(file.path, 0, expected.size)) != expected:
        raise DamagedError("the hot file is damaged: its checksum differs although its times do not")


def manifest_problems(journal: Journal, state: LedgerState) -> dict[int, Problem]:
    """By number, every manifest that can't be read. Number 0 stands for a damaged snapshot."""
    problems = journal.problems(set(range(1, state.number + 1)) - state.written_off)
    try:
        snapshot = journal.snapshot()
        if snapshot and not problems:
            replayed = LedgerState()
            for manifest in journal.manifests(range(1, snapshot.number + 1)):
                replayed.apply_manifest(manifest)
            if replayed.files != snapshot.files:
                raise DamagedError("it differs from the manifests")
    except DamagedError as error:
        problems[0] = Problem("damaged", LEDGER, f"the snapshot {SNAPSHOT} is damaged: {error}", SNAPSHOT)
    return problems


def verify(context: TaskContext, pool: Pool, catalog: Catalog, ledger: Ledger) -> VerifyResult:
    """Check the manifests, the thinned hot files and every part, and save the problems for `status`."""
    recorded = ledger.read()
    problems = list(manifest_problems(ledger.journal, recorded).values())
    problems += unlisted_problems(unlisted_parts(context.tiers, recorded, anywhere=True))
    found = reconcile(catalog, recorded, no_plain_files)
    state, inventory = found.state, found.inventory
    detached = (file for file in inventory.detached if file.archived and not file.dismissed)
    problems += [Problem("detached", file.path, _DETACHED) for file in detached]
    for lineage, cause in inventory.unreadable.items():
        if state.files[lineage].archived:
            problems.append(Problem("unreadable", state.files[lineage].path, cause))
    hot = [file for file in inventory.files if file.lineage.archived]
    for file, error in pool.map("Checking files", partial(_check_hot, context), hot):
        problems += [problem_from_error(file.path, error)] if error else []

    # A killed run's swap may have happened, and then only its `prepare` names the parts.
    files = {**state.files, **{file.lineage.id: file.lineage for file in inventory.files if file.matched}}
    parts = {take.part: file.path for file in files.values() for take in file.takes if take.part}
    cold, named = 0, [*((path, part) for part, path in parts.items()), *recorded.auxiliary()]
    for (path, part), answer in pool.map("Checking parts", partial(check_part, context.tiers), named):
        if isinstance(answer, ColdError):
            cold += 1
        elif answer:
            problems.append(
                problem_from_error(path, answer, part) if isinstance(answer, FileError) else answer
            )
    notes = [f"{cold} parts are in cold storage and were checked for presence only."] if cold else []
    if lost := sum(take.fate == "lost" for file in files.values() for take in file.takes):
        notes.append(f"A repair has given up {lost} parts as lost; `restore --dry-run` names the gaps.")
    if unplaced := sum(any(f.dismissed or take.overwritten for take in f.archived) for f in files.values()):
        notes += [
            f"{unplaced} files have archived data with no place in the source; `restore --to` writes it."
        ]
    if state.unfinished:
        notes.append(f"Run {state.unfinished.run} is under way or was interrupted; the next run finishes it.")
    ledger.folder.save_problems(tuple(problems))
    return VerifyResult(
        policy=context.policy.name,
        status="failed" if problems else "ok",
        manifests=state.number,
        files=sum(bool(file.archived) for file in files.values()),
        parts=len(parts),
        bytes=sum(part.content.size for part in parts),
        problems=tuple(problems),
        notes=tuple(notes),
    )
