"""Finding a policy's ledger, and checking that it belongs to the policy's source."""

import os
import shlex
from contextlib import suppress

from ruamel.yaml import YAML, YAMLError

from retention_agent.errors import RetentionError
from retention_agent.ledger.journal import Journal
from retention_agent.ledger.manifest import Manifest
from retention_agent.ledger.places import archive_places, place_at, relative_paths, same_place
from retention_agent.ledger.state import LedgerState
from retention_agent.policy.model import Place, Policy
from retention_agent.stores.base import StoreError
from retention_agent.stores.opening import open_store

_MAX_POLICIES_CHECKED = 200


def adopt_command(policy: Policy, discarded: str | None = None) -> str:
    """The command line of `adopt`, in backticks, for a message."""
    options = ("--discarded", discarded) if discarded else ()
    return f"`{shlex.join(('retention-agent', 'adopt', str(policy.file), *options))}`"


def journal_at(policy: Policy, place: Place, name: str | None = None) -> Journal:
    return Journal(policy.model_copy(update={"ledger": place, "name": name or policy.name}))


def existing_journal(policy: Policy, path: str, name: str | None = None) -> Journal | None:
    """The ledger at a recorded path, if it can be reached and has manifests."""
    with suppress(RetentionError):
        if (place := place_at(path, policy)) and (journal := journal_at(policy, place, name)).head():
            return journal
    return None


def extends(journal: Journal, earlier: Journal) -> bool:
    """Whether a ledger has the last manifest of another, and so its whole history."""
    last = next(earlier.newest_first(), None)
    return last is not None and journal.read(last.number) == last


def find_ledger(policy: Policy) -> Place | None:
    """The place of the policy that has its ledger, or the longer of two copies. Raises if they diverge."""
    found: list[tuple[int, Place]] = []
    failures = []
    for place in archive_places(policy):
        try:
            found += [(head, place)] if (head := journal_at(policy, place).head()) else []
        except StoreError as error:
            failures.append(error)
    if failures and not found:
        raise failures[0]
    if not found:
        return None
    _, best = max(found, key=lambda pair: pair[0])
    for _, place in found:
        if place is not best and not extends(journal_at(policy, best), journal_at(policy, place)):
            raise policy.error(
                "tiers",
                f"{best.path} and {place.path} hold two different histories of "
                f"the policy `{policy.name}`. List only the place that has this source's ledger. If both "
                "have thinned this source, restore the later history first",
            )
    return best


def recorded_places(journal: Journal) -> tuple[Place, Place] | None:
    """The source and the ledger's place as the policy of the last run spelt them."""
    text = next((manifest.policy for manifest in journal.newest_first() if manifest.policy), "")
    with suppress(YAMLError, LookupError, TypeError, ValueError):
        values = YAML(typ="safe", pure=True).load(text)
        return _parse_place(values["source"]), _parse_place(values.get("ledger") or values["tiers"][0])
    return None


def _parse_place(written: str | dict[str, object]) -> Place:
    keys = {"path": written} if isinstance(written, str) else written
    return Place.model_validate({name: keys[name] for name in Place.model_fields if name in keys})


def former_ledger_paths(journal: Journal, state: LedgerState) -> set[str]:
    """Where the ledger was at its last run. Format 1 does not say, but its policy or its parts do."""
    if state.ledger or not state.source:
        return {state.ledger} if state.ledger else set()
    if written := recorded_places(journal):
        source, ledger = written
        if ledger.is_s3 or os.path.isabs(ledger.path):
            return {ledger.path.rstrip("/")}
        if not source.is_s3 and not source.path.startswith(("/", "~", "..")) and ledger.path[0] != "~":
            return {os.path.normpath(os.path.join(state.source, os.path.relpath(ledger.path, source.path)))}
    return {part.tier for _, _, part in state.archived()}


def original_ledger(policy: Policy, journal: Journal, state: LedgerState) -> tuple[str, Journal] | None:
    """The ledger that this one was copied from, with its path, if that is still there."""
    former = former_ledger_paths(journal, state)
    if any(same_place(path, policy.ledger_place.path) for path in former):
        return None
    for path in sorted(former):
        original = existing_journal(policy, path)
        if original and isinstance(first := original.read(1), Manifest) and first.run == state.seed:
            return path, original
    return None


def moved_together(policy: Policy, journal: Journal, state: LedgerState) -> bool:
    """Whether the ledger has moved, and the source's path relative to it has stayed the same."""
    here, former = policy.ledger_place.path, former_ledger_paths(journal, state)
    old_paths = {relative for path in former for relative in relative_paths(state.source or "", path)}
    stayed = any(same_place(path, here) for path in former)
    return not stayed and not old_paths.isdisjoint(relative_paths(policy.source.path, here))


def check_source(policy: Policy, journal: Journal, state: LedgerState) -> None:
    """Raise `UsageError` unless the ledger is that of the policy's source, and alone has its parts."""
    if state.source is None:
        return
    same_source = same_place(state.source, policy.source.path)
    if not same_source and not moved_together(policy, journal, state):
        raise policy.error(
            "source",
            f"the ledger in {journal.store.url} belongs to the source "
            f"{state.source}, not to {policy.source.path}. If this is another dataset, give its policy "
            f"another `name`. If the source has moved, run {adopt_command(policy)}",
        )
    if (copied := original_ledger(policy, journal, state)) is None:
        return
    path, original = copied
    if not same_source:
        _check_tiers_unshared(policy, state, path)
    elif not (any(same_place(path, p.path) for p in archive_places(policy)) and extends(journal, original)):
        raise policy.error(
            "tiers",
            f"the ledger in {journal.store.url} is a copy of the one in {path}, "
            f"and a source can have only one. Name {path} in the policy, or if the archive has moved "
            f"from there, run {adopt_command(policy)}",
        )


def _check_tiers_unshared(policy: Policy, state: LedgerState, original: str) -> None:
    parts = (*(part for _, _, part in state.archived()), *(part for _, part in state.auxiliary()))
    for tier in sorted({part.tier for part in parts}):
        if any(same_place(tier, place.path) for place in archive_places(policy)):
            raise policy.error(
                "tiers",
                f"this ledger is a copy of the one in {original}, which uses the "
                f"same parts in {tier}. Copy that tier too and name the copy in the policy, or remove the "
                "original ledger if it is no longer in use",
            )


def check_not_renamed(policy: Policy) -> None:
    """Raise `UsageError` if the source has a ledger under another name, lest its files be thinned twice."""
    for place in archive_places(policy):
        for name in _folders(place)[:_MAX_POLICIES_CHECKED]:
            if (source := _last_source(policy, place, name)) and same_place(source, policy.source.path):
                raise policy.error(
                    "name",
                    f"the policy `{name}` already keeps a ledger for this source in "
                    f"{place.path}; use that name, or rename its folder in every tier. A second policy for "
                    "other files of the source needs another tier",
                )


def _folders(place: Place) -> list[str]:
    with suppress(StoreError):
        return open_store(place).folders()
    return []


def _last_source(policy: Policy, place: Place, name: str) -> str | None:
    with suppress(RetentionError):
        return next((m.source for m in journal_at(policy, place, name).newest_first() if m.source), None)
    return None
