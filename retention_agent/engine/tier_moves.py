"""Moving parts down the tiers. A copy is read back before the ledger names it, and only then turns cold."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from retention_agent.catalog.context import TaskContext
from retention_agent.engine.part_writer import work_folder
from retention_agent.engine.transaction import Transaction, in_batches
from retention_agent.errors import FileError
from retention_agent.ledger.due_moves import due_moves, parts_in_stale_packs, require_tiers_mounted
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.results import Skip
from retention_agent.ledger.tiers import DamagedError, new_key
from retention_agent.policy.model import Tier
from retention_agent.stores.base import ColdError, MissingError

_MAX_PACKED_BYTES = 4_000_000
"""Below this size a part is packed with others, where the storage class bills a minimum for each object."""


@dataclass(frozen=True)
class _PartToMove:
    path: str
    lineage: str
    take: str
    kind: str
    part: Part

    @property
    def suffix(self) -> str:
        if self.kind != "file":
            return f"{self.kind}.parquet"
        # Short and ASCII, so that it fits a tar header.
        endings = re.search(r"(\.\w{1,11}){1,2}\Z", self.path, re.ASCII)
        return "file" + (endings[0] if endings else "")


_Group = tuple[Tier, list[_PartToMove]]
"""The parts that go into one object, and its tier."""
_Moved = dict[str, Part | FileError]
"""By take: where its part is now, or why it stays."""


def _pack(
    context: TaskContext, members: list[_PartToMove], draft: Path, work: Path
) -> dict[str, int | FileError]:
    """Write the parts to a tar file. Returns by take its offset, or the error if its part is bad."""
    offsets: dict[str, int | FileError] = {}
    with tarfile.open(draft, "w", format=tarfile.USTAR_FORMAT) as pack:
        for member in members:
            try:
                context.tiers.copy(member.part, work / "member")
            except (DamagedError, MissingError) as error:
                offsets[member.take] = error.with_traceback(None)
                continue
            info = tarfile.TarInfo(f"{member.lineage}.{member.take[:8]}.{member.suffix}")
            info.size = member.part.content.size
            offsets[member.take] = pack.offset + tarfile.BLOCKSIZE
            with (work / "member").open("rb") as stream:
                pack.addfile(info, stream)
    return offsets


def _move_packed(context: TaskContext, run: str, tier: str, members: list[_PartToMove]) -> _Moved:
    key = new_key(run, "pack", "tar")
    with work_folder(context) as work:
        draft = context.tiers.stores[tier].staging_path(key, run, work)
        offsets = _pack(context, members, draft, work)
        if count := sum(isinstance(offset, int) for offset in offsets.values()):
            context.tiers.put(tier, key, draft)
    moved: _Moved = {}
    for member in members:
        if isinstance(offset := offsets[member.take], FileError):
            moved[member.take] = offset
        else:
            moved[member.take] = part = Part(tier, key, member.part.content, None, offset, count)
            context.tiers.check(part)
    return moved


def _move_alone(context: TaskContext, run: str, tier: str, member: _PartToMove) -> Part:
    if member.part.tier == tier and member.part.offset is None:
        context.tiers.check(member.part)
        return member.part
    key = new_key(run, member.lineage, member.suffix)
    with work_folder(context) as work:
        draft = context.tiers.stores[tier].staging_path(key, run, work)
        context.tiers.copy(member.part, draft)
        return context.tiers.put(tier, key, draft)


def _move_group(context: TaskContext, run: str, group: _Group) -> _Moved:
    """Copy a group to its tier, check it there, and only then set its storage class."""
    tier, members = group
    try:
        if len(members) > 1:
            moved = _move_packed(context, run, tier.path, members)
        else:
            moved = {members[0].take: _move_alone(context, run, tier.path, members[0])}
    except ColdError:
        context.tiers.require_thawed([member.part for member in members])
        raise
    parts = {take: part for take, part in moved.items() if isinstance(part, Part)}
    if tier.storage_class:
        for key in {part.key for part in parts.values()}:
            context.tiers.stores[tier.path].set_class(key, tier.storage_class)
    return moved | {take: replace(part, storage_class=tier.storage_class) for take, part in parts.items()}


def _group_moves(transaction: Transaction, moves: dict[str, int]) -> list[_Group]:
    """Group the moves by target object. Where parts expire, only those of one run share a pack."""
    policy = transaction.context.policy
    groups: list[_Group] = []
    small: dict[tuple[int, str], list[_PartToMove]] = defaultdict(list)
    for file, take, part in transaction.state.archived():
        if (position := moves.get(take.id)) is not None:
            member, tier = _PartToMove(file.path, file.id, take.id, take.kind, part), policy.tiers[position]
            if part.content.size < _MAX_PACKED_BYTES and tier.storage_class not in (None, "STANDARD"):
                small[position, "" if policy.delete_after is None else take.run].append(member)
            else:
                groups.append((tier, [member]))
    for (position, _), members in small.items():
        batches = in_batches(members, lambda member: member.part.content.size)
        groups += [(policy.tiers[position], batch) for batch in batches]
    return groups


def repack(transaction: Transaction, keys: Collection[str] | None = None) -> list[Skip]:
    """Rewrite the packs that hold obsolete parts, or those of them among `keys`. Returns the failures."""
    state, skips = transaction.state, list[Skip]()
    stale = {take for take, key in parts_in_stale_packs(state).items() if keys is None or key in keys}
    due = due_moves(transaction.context.policy, state, datetime.now(UTC)) if stale else {}
    move_parts(transaction, {take: tier for take, tier in due.items() if take in stale}, skips)
    return skips


def move_parts(transaction: Transaction, moves: dict[str, int], skips: list[Skip]) -> list[int]:
    """Move parts to the tiers at these positions, by take. Returns the sizes of those that moved."""
    groups = _group_moves(transaction, moves)
    targets = {tier.path for tier, _ in groups}
    there = [part for _, _, part in transaction.state.archived() if part.tier in targets]
    require_tiers_mounted(transaction.context.tiers, there)
    for path in targets - {part.tier for part in there}:
        transaction.context.tiers.stores[path].check(create=True)
    if groups:
        transaction.write("commit", copying=tuple(member.take for _, members in groups for member in members))
    task = partial(_move_group, transaction.context, transaction.run)
    answers, sizes = transaction.pool.map("Moving parts", task, groups), []
    for batch in in_batches(answers, lambda answer: sum(member.part.content.size for member in answer[0][1])):
        moved: dict[str, Part] = {}
        for (_, members), answer in batch:
            for member in members:
                part = answer if isinstance(answer, FileError) else answer[member.take]
                if isinstance(part, ColdError):
                    skips.append(Skip(member.path, "its part is thawing; a later run moves it"))
                elif isinstance(part, FileError):
                    skips.append(Skip(member.path, f"its part was not moved: {part}", failed=True))
                else:
                    moved[member.take] = part
        if moved:
            transaction.write("commit", moved=moved)
            sizes += [part.content.size for part in moved.values()]
    return sizes
