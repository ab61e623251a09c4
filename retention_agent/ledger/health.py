"""Finding damage to the ledger and the tiers without reading the whole archive."""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate, takewhile

from retention_agent.errors import FileError, RetentionError
from retention_agent.ledger.journal import Journal, manifest_key
from retention_agent.ledger.lineage import Part
from retention_agent.ledger.results import LEDGER, Problem
from retention_agent.ledger.state import LedgerState
from retention_agent.ledger.tiers import DamagedError, Tiers
from retention_agent.stores.base import ColdError, MissingError

_PART = re.compile(r"parts/[^/]+/(pack|[0-9a-f]{16})\.[0-9a-f]{8}\.")
_RECENT_MANIFESTS = 50
_MAX_OBJECTS, _MAX_BYTES = 100, 16_000_000
_MAX_LISTED = 20_000


def unlisted_parts(tiers: Tiers, state: LedgerState, *, anywhere: bool = False) -> list[str]:
    """The keys of parts that no manifest names. By default, only those from the ledger's last run on."""
    stores = tiers.stores.values() if anywhere else [tiers.stores[tiers.first]]
    after = "" if anywhere else f"parts/{state.last_run[:15]}"
    keys = {key for store in stores for key in store.keys("parts", after) if _PART.match(key)}
    keys |= {key for key in state.unlisted - keys if any(store.stat(key) for store in tiers.stores.values())}
    running = f"parts/{state.unfinished.run}/" if state.unfinished else None
    keys -= state.needed_keys() | state.undeleted | state.released | state.ignored
    return sorted(key for key in keys if not (running and key.startswith(running)))


def still_ignored(tiers: Tiers, state: LedgerState) -> list[str]:
    return [key for key in sorted(state.ignored) if any(store.stat(key) for store in tiers.stores.values())]


def unlisted_problems(keys: Collection[str]) -> list[Problem]:
    return [Problem("unlisted", LEDGER, f"no manifest names the part {key}", key) for key in keys]


def require_sound(journal: Journal, tiers: Tiers, state: LedgerState) -> None:
    """A ledger that lacks some of its history would take thinned files for new ones."""
    problems = [*journal.problems(state.skipped).values(), *unlisted_problems(unlisted_parts(tiers, state))]
    if problems or state.skipped:
        cause = problems[0].cause if problems else "it was read while some of its manifests were damaged"
        raise RetentionError(f"{journal.store.url}: {cause}. Nothing was changed; `repair` mends the ledger")


def ledger_problems(
    journal: Journal, tiers: Tiers, state: LedgerState, suspects: Collection[str] = ()
) -> list[Problem]:
    """Those of the newest manifests, of any that were passed over, and of those whose keys are suspected."""
    numbers = {*range(max(1, state.number - _RECENT_MANIFESTS), state.number + 1), *state.skipped}
    numbers |= {n for n in range(1, state.number + 1) if manifest_key(n) in suspects} if suspects else set()
    damaged = journal.problems(numbers - state.written_off).values()
    return [*damaged, *unlisted_problems(unlisted_parts(tiers, state))]


def problem_with(path: str, error: FileError, part: Part | None = None) -> Problem:
    key = part.key if part else None
    if isinstance(error, MissingError):
        return Problem("missing", path, str(error), key)
    return Problem("damaged" if isinstance(error, DamagedError) else "unreadable", path, str(error), key)


def check_part(tiers: Tiers, named: tuple[str, Part]) -> Problem | None:
    """Raises `ColdError` for a part that is there but can't be read now."""
    path, part = named
    try:
        entry = tiers.home(part).stat(part.key)
        if entry and part.offset is None and entry.size != part.content.size:
            raise DamagedError(f"the part {part.key} in {part.tier} is damaged: its size differs")
        tiers.check(part)
    except ColdError:
        raise
    except FileError as error:
        return problem_with(path, error, part)
    return None


def stored_parts(state: LedgerState) -> list[tuple[str, Part]]:
    """Every part and record, each once, with what it belongs to."""
    archived = ((file.path, part) for file, _, part in state.archived())
    return [
        (path, part) for part, path in {part: path for path, part in (*archived, *state.auxiliary())}.items()
    ]


def quick_check(
    journal: Journal, tiers: Tiers, state: LedgerState, known: Collection[Problem]
) -> list[Problem]:
    """What listings and a bounded read of the newest files show, and which `known` problems still stand."""
    suspects = {problem.part: problem for problem in known if problem.part}
    absent = set(range(1, state.number + 1)).difference(journal.numbers())
    problems = ledger_problems(journal, tiers, state, {*suspects, *map(manifest_key, absent)})
    parts = stored_parts(state)[::-1]
    if len(parts) <= _MAX_LISTED:
        folders = {part.key.partition("/")[0] for _, part in parts}
        present = {key for store in tiers.stores.values() for folder in folders for key in store.keys(folder)}
        for path, part in (named for named in parts if named[1].key not in present):
            suspects[part.key] = Problem(
                "missing", path, f"the part {part.key} is missing from {part.tier}", part.key
            )
    small = sorted(
        (named for named in parts if named[1].content.size <= _MAX_BYTES),
        key=lambda named: named[1].key not in suspects,
    )
    sizes = accumulate(part.content.size for _, part in small[:_MAX_OBJECTS])
    checked = small[: len(list(takewhile(lambda total: total <= _MAX_BYTES, sizes)))]
    unchecked = {part.key for _, part in parts} - {part.key for _, part in checked}
    return [*problems, *check_warm(tiers, checked), *(suspects[key] for key in unchecked if key in suspects)]


def check_warm(tiers: Tiers, parts: list[tuple[str, Part]]) -> Iterator[Problem]:
    with ThreadPoolExecutor(8) as threads:
        checks = [threads.submit(partial(check_part, tiers), named) for named in parts]
    return filter(None, (check.result() for check in checks if not isinstance(check.exception(), ColdError)))
