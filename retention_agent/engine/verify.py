"""Checking that everything archived can be restored. It reads every byte, and changes none."""

from functools import partial

from retention_agent.catalog.inventory import SourceFile, no_plain_files, take_inventory
from retention_agent.catalog.workspace import Job, Workspace
from retention_agent.errors import FileError
from retention_agent.ledger.content import content_of
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.results import Problem, VerifyResult
from retention_agent.ledger.state import State
from retention_agent.ledger.tiers import DamagedError
from retention_agent.stores.base import ColdError, MissingError

_DETACHED = (
    "its owner has rewritten or deleted it, or it is damaged; `restore --to DIR` gives its archived rows"
)


def _check_part(job: Job, task: tuple[str, Part]) -> None:
    _, part = task
    entry = job.tiers.home(part).stat(part.key)
    if entry and part.offset is None and entry.size != part.content.size:
        raise DamagedError(f"the part {part.key} in {part.tier} is damaged: its size differs")
    job.tiers.check(part)


def _check_hot(job: Job, file: SourceFile) -> None:
    """The catalog trusts a file's times, which decay of the disk does not change."""
    expected = file.lineage.content
    if expected and content_of(job.source.chunks(file.path, 0, expected.size)) != expected:
        raise DamagedError("the hot file is damaged: its checksum differs although its times do not")


def _problem(path: str, error: FileError, part: Part | None = None) -> Problem:
    key = part.key if part else None
    if isinstance(error, MissingError):
        return Problem("missing", path, str(error), key)
    return Problem("damaged" if isinstance(error, DamagedError) else "unreadable", path, str(error), key)


def verify(workspace: Workspace, state: State) -> VerifyResult:
    inventory = take_inventory(workspace, state, no_plain_files)
    problems = [Problem("detached", file.path, _DETACHED) for file in inventory.detached if file.archived]
    for lineage, cause in inventory.unreadable.items():
        if state.files[lineage].archived:
            problems.append(Problem("unreadable", state.files[lineage].path, cause))
    hot = [file for file in inventory.files if file.lineage.archived]
    for file, error in workspace.pool.map("Checking files", partial(_check_hot, workspace.job), hot):
        problems += [_problem(file.path, error)] if error else []

    # A killed run's swap may have happened, and then only its `prepare` names the parts.
    files = {**state.files, **{file.lineage.id: file.lineage for file in inventory.files if file.matched}}
    parts = [(file.path, take.part) for file in files.values() for take in file.takes if take.part]
    own = [
        (name, part)
        for name, part in (("the reserve", state.reserve), ("the baseline", state.baseline))
        if part
    ]
    cold = 0
    for (path, part), error in workspace.pool.map(
        "Checking parts", partial(_check_part, workspace.job), parts + own
    ):
        if isinstance(error, ColdError):
            cold += 1
        elif error:
            problems.append(_problem(path, error, part))
    notes = [f"{cold} parts are in cold storage and were checked for presence only."] if cold else []
    if state.unfinished:
        notes.append(f"Run {state.unfinished.run} is under way or was interrupted; the next run finishes it.")
    return VerifyResult(
        policy=workspace.policy.name,
        status="failed" if problems else "ok",
        manifests=state.number,
        files=sum(bool(file.archived) for file in files.values()),
        parts=len(parts),
        bytes=sum(part.content.size for _, part in parts),
        problems=tuple(problems),
        notes=tuple(notes),
    )
