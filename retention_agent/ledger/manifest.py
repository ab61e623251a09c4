"""The ledger's numbered records. A run is `begin`, any number of `prepare` and `commit`, then `end`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from blake3 import blake3

from retention_agent.errors import RetentionError
from retention_agent.ledger.codec import decode, encode
from retention_agent.ledger.lineage import Lineage, Part, Take
from retention_agent.ledger.results import RestoreResult, RunResult, Totals
from retention_agent.stores.base import Entry, Staged

VERSION = 1
_SEAL = b',"checksum":"'


@dataclass(frozen=True)
class Change:
    """The next state of one file."""

    file: Lineage
    """Without its takes."""
    added: tuple[Take, ...] = ()
    restored: tuple[str, ...] = ()
    """The ids of the takes that are put back."""
    scrubbed: dict[str, Part] = field(default_factory=dict)
    """By take: a copy of an earlier part without the rows that this change deletes."""
    staged: Staged | None = None
    removes: Entry | None = None
    """The file to remove, when it is taken whole."""


@dataclass(frozen=True)
class Manifest:
    version: int
    number: int
    phase: Literal["begin", "prepare", "commit", "end"]
    run: str
    operation: Literal["apply", "restore"]
    time: datetime
    user: str

    policy: str | None = None
    """begin: the policy's text."""
    source: str | None = None

    changes: tuple[Change, ...] = ()
    """prepare: changes that wait for their swap. commit: changes that need none."""
    swapped: tuple[str, ...] = ()
    """commit: the lineages of the last `prepare` whose swap happened. The others are void."""
    moved: dict[str, Part] = field(default_factory=dict)
    """commit: by take, where its part is now."""
    expired: tuple[str, ...] = ()
    """commit: the takes whose part is deleted for its age."""
    reserve: Part | None = None
    baseline: Part | None = None

    result: RunResult | None = None
    """end: absent when a later command cleaned up after this run."""
    restore: RestoreResult | None = None
    totals: Totals | None = None


def seal(manifest: Manifest) -> bytes:
    """JSON whose last key is the checksum of all the bytes before it."""
    body = encode(manifest)[:-1]
    return body + _SEAL + blake3(body).hexdigest().encode() + b'"}\n'


def unseal(data: bytes, where: str) -> Manifest:
    body, _, checksum = data.rpartition(_SEAL)
    if checksum[:64] != blake3(body).hexdigest().encode():
        raise RetentionError(f"{where}: this manifest is damaged; put it back from a backup of the tier")
    if not body.startswith(b'{"version":%d,' % VERSION):
        raise RetentionError(f"{where}: written by a newer release of retention-agent; upgrade to read it")
    return decode(Manifest, body + b"}")
