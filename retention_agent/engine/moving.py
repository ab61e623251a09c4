"""Moving parts down the tiers. A copy is read back before the ledger names it, and only then turns cold."""

import tarfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from retention_agent.catalog.workspace import Job
from retention_agent.engine.batches import in_batches
from retention_agent.engine.staging import work_folder
from retention_agent.engine.transaction import Transaction
from retention_agent.errors import FileError
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.results import Skip
from retention_agent.ledger.tiers import new_key
from retention_agent.policy.model import Tier

_SMALL = 4_000_000
"""Below this size a part is packed with others, where the storage class bills a minimum for each object."""


@dataclass(frozen=True)
class _Member:
    file: Lineage
    take: Take
    part: Part

    @property
    def suffix(self) -> str:
        if self.take.kind == "file":
            return "file" + "".join(PurePosixPath(self.file.path).suffixes)[-24:]
        return f"{self.take.kind}.parquet"


def _pack(job: Job, members: list[_Member], draft: Path, work: Path) -> list[int]:
    offsets = []
    with tarfile.open(draft, "w", format=tarfile.USTAR_FORMAT) as pack:
        for member in members:
            job.tiers.copy(member.part, work / "member")
            info = tarfile.TarInfo(f"{member.file.id}.{member.take.id[:8]}.{member.suffix}")
            info.size = member.part.content.size
            offsets.append(pack.offset + tarfile.BLOCKSIZE)
            with (work / "member").open("rb") as stream:
                pack.addfile(info, stream)
    return offsets


def _move(job: Job, run: str, task: tuple[Tier, list[_Member]]) -> dict[str, Part]:
    tier, members = task
    tiers, store, first = job.tiers, job.tiers.stores[tier.path], members[0]
    tiers.warm([member.part for member in members])
    if len(members) == 1 and first.part.tier == tier.path and first.part.offset is None:
        tiers.check(first.part)
        parts = {first.take.id: first.part}
    else:
        key = new_key(run, first.file.id, first.suffix) if len(members) == 1 else new_key(run, "pack", "tar")
        with work_folder(job) as work:
            draft = store.staging_path(key, run, work)
            if len(members) == 1:
                tiers.copy(first.part, draft)
                parts = {first.take.id: tiers.put(tier.path, key, draft)}
            else:
                offsets = _pack(job, members, draft, work)
                tiers.put(tier.path, key, draft)
                parts = {
                    member.take.id: Part(
                        tier.path, key, member.part.content, offset=offset, packed_with=len(members)
                    )
                    for member, offset in zip(members, offsets, strict=True)
                }
                for part in parts.values():
                    tiers.check(part)
    if tier.storage_class:
        store.set_class(parts[first.take.id].key, tier.storage_class)
    return {take: replace(part, storage_class=tier.storage_class) for take, part in parts.items()}


def _loads(transaction: Transaction, moves: dict[str, int]) -> list[tuple[Tier, list[_Member]]]:
    """What goes into each object. Only parts of one run share a pack, since they also expire together."""
    tiers = transaction.workspace.policy.tiers
    loads: list[tuple[Tier, list[_Member]]] = []
    small: dict[tuple[int, str], list[_Member]] = defaultdict(list)
    for file, take, part in transaction.state.archived():
        if (position := moves.get(take.id)) is not None:
            member = _Member(replace(file, takes=()), replace(take, steps={}), part)
            if part.content.size < _SMALL and tiers[position].storage_class not in (None, "STANDARD"):
                small[position, take.run].append(member)
            else:
                loads.append((tiers[position], [member]))
    for (position, _), members in small.items():
        loads += [(tiers[position], batch) for batch in in_batches(members, lambda m: m.part.content.size)]
    return loads


def move_parts(transaction: Transaction, moves: dict[str, int], skips: list[Skip]) -> list[int]:
    """Gives the size of each part that moved."""
    workspace, loads = transaction.workspace, _loads(transaction, moves)
    in_use = {part.tier for _, _, part in transaction.state.archived()}
    for path in {tier.path for tier, _ in loads}:
        workspace.tiers.stores[path].check(create=path not in in_use)
    answers = workspace.pool.map("Moving parts", partial(_move, workspace.job, transaction.run), loads)
    sizes = []
    for batch in in_batches(answers, lambda answer: sum(member.part.content.size for member in answer[0][1])):
        moved: dict[str, Part] = {}
        for (_, members), parts in batch:
            if isinstance(parts, FileError):
                skips += [
                    Skip(member.file.path, f"its part was not moved: {parts}", failed=True)
                    for member in members
                ]
            else:
                moved |= parts
        if moved:
            transaction.write("commit", moved=moved)
            sizes += [part.content.size for part in moved.values()]
    return sizes
