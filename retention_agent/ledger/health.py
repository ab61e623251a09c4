"""Finding damage to the ledger and the tiers without reading the whole archive."""

import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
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
    keys |= {key for key in state.unlisted - keys if tiers.tier_with(key)}
    running = f"parts/{state.unfinished.run}/" if state.unfinished else None
    keys -= state.needed_keys() | state.undeleted | state.released | state.ignored
    return sorted(key for key in keys if not (running and key.startswith(running)))


def unlisted_problems(keys: Collection[str]) -> list[Problem]:
    return [Problem("unlisted", LEDGER, f"no manifest names the part {key}", key) for key in keys]


def require_undamaged(journal: Journal, tiers: Tiers, state: LedgerState) -> None:
    """Raise if the ledger lacks some of its history, since it would take thinned files for new ones."""
    problems = [*journal.problems(state.skipped).values(), *unlisted_problems(unlisted_parts(tiers, state))]
    if problems or state.skipped:
        cause = problems[0].cause if problems else "it was read while some of its manifests were damaged"
        raise RetentionError(f"{journal.store.url}: {cause}. Nothing was changed; `repair` mends the ledger")


def ledger_problems(
    journal: Journal, tiers: Tiers, state: LedgerState, suspects: Collection[str] = ()
) -> list[Problem]:
    """The unlisted parts, and the unreadable manifests among the newest, the skipped and the `suspects`."""
    numbers = {*range(max(1, state.number - _RECENT_MANIFESTS), state.number + 1), *state.skipped}
    numbers |= {n for n in range(1, state.number + 1) if manifest_key(n) in suspects} if suspects else set()
    damaged = journal.problems(numbers - state.written_off).values()
    return [*damaged, *unlisted_problems(unlisted_parts(tiers, state))]


def problem_from_error(path: str, error: FileError, part: Part | None = None) -> Problem:
    key = part.key if part else None
    if isinstance(error, MissingError):
        return Problem("missing", path, str(error), key)
    return Problem("damaged" if isinstance(error, DamagedError) else "unreadable", path, str(error), key)


def check_part(tiers: Tiers, named: tuple[str, Part]) -> Problem | None:
    """Read a part, named with its file's path, and return its problem. Raises `ColdError` if it is cold."""
    path, part = named
    try:
        entry = tiers.store_of(part).stat(part.key)
        if entry and part.offset is None and entry.size != part.content.size:
            raise DamagedError(f"the part {part.key} in {part.tier} is damaged: its size differs")
        tiers.check(part)
    except ColdError:
        raise
    except FileError as error:
        return problem_from_error(path, error, part)
    return None


def stored_parts(state: LedgerState) -> list[tuple[str, Part]]:
    """Every part, reserve, baseline and digest file, each once, with the path or name that it belongs to."""
    archived = ((file.path, part) for file, _, part in state.archived())
    paths = {part: path for path, part in (*archived, *state.auxiliary())}
    return [(path, part) for part, path in paths.items()]


def quick_check(
    journal: Journal, tiers: Tiers, state: LedgerState, known: Collection[Problem]
) -> list[Problem]:
    """The problems that listings and a bounded read of the newest files show, and the `known` that remain."""
    suspects = {problem.part: problem for problem in known if problem.part}
    absent = set(range(1, state.number + 1)).difference(journal.numbers())
    problems = ledger_problems(journal, tiers, state, {*suspects, *map(manifest_key, absent)})
    parts = stored_parts(state)[::-1]
    if len(parts) <= _MAX_LISTED:
        folders = {part.key.partition("/")[0] for _, part in parts}
        present = {key for store in tiers.stores.values() for folder in folders for key in store.keys(folder)}
        for path, part in (named for named in parts if named[1].key not in present):
            cause = f"the part {part.key} is missing from {part.tier}"
            suspects[part.key] = Problem("missing", path, cause, part.key)
    small = [(path, part) for path, part in parts if part.content.size <= _MAX_BYTES]
    small.sort(key=lambda named: named[1].key not in suspects)
    sizes = accumulate(part.content.size for _, part in small[:_MAX_OBJECTS])
    checked = small[: len(list(takewhile(lambda total: total <= _MAX_BYTES, sizes)))]
    unchecked = {part.key for _, part in parts} - {part.key for _, part in checked}
    return [
        *problems,
        *check_warm_parts(tiers, checked),
        *(suspects[key] for key in unchecked if key in suspects),
    ]


def check_warm_parts(tiers: Tiers, parts: list[tuple[str, Part]]) -> Iterator[Problem]:
    """The problems of those parts that are not in cold storage."""
    with ThreadPoolExecutor(8) as threads:
        checks = [threads.submit(check_part, tiers, named) for named in parts]
    return filter(None, (check.result() for check in checks if not isinstance(check.exception(), ColdError)))
