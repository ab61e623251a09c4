"""The ledger's numbered records. A run is `begin`, any number of `prepare` and `commit`, then `end`."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeVar

from blake3 import blake3

from retention_agent.datasets.base import Staged
from retention_agent.errors import RetentionError
from retention_agent.ledger.codec import decode, encode
from retention_agent.ledger.lineage import Digests, Lineage, Part, Take
from retention_agent.ledger.results import RestoreResult, RunResult, Totals
from retention_agent.ledger.tiers import DamagedError
from retention_agent.stores.base import Entry

VERSION = 3
Operation = Literal["apply", "restore", "erase", "repair", "adopt", "dismiss"]
Sealed = TypeVar("Sealed")
_SEAL = b',"checksum":"'


@dataclass(frozen=True)
class Change:
    """The next state of one file."""

    file: Lineage
    """The lineage afterwards, without its takes."""
    added: tuple[Take, ...] = ()
    """The new takes."""
    restored: tuple[str, ...] = ()
    """The ids of the takes that are put back."""
    scrubbed: dict[str, Part] = field(default_factory=dict)
    """By take: a copy of an earlier part without the rows that this change deletes."""
    staged: Staged | None = None
    """The new hot file, which waits for its swap."""
    removes: Entry | None = None
    """The file to remove, when it is taken whole."""
    takes: tuple[Take, ...] | None = None
    """Replaces the earlier takes, before `restored`, `scrubbed` and `added` have their effect."""
    digests: Digests | None = None
    """Replaces the earlier digests."""

    @classmethod
    def restating(cls, file: Lineage) -> "Change":
        """The change that sets a lineage, with its takes and digests, to exactly this one."""
        return cls(file.without_takes(), takes=file.takes, digests=file.digests)


@dataclass(frozen=True)
class Manifest:
    """One record of the ledger. The docstring of each optional field names the phase that has it."""

    version: int
    number: int
    phase: Literal["begin", "prepare", "commit", "end"]
    run: str
    operation: Operation
    time: datetime
    user: str

    policy: str | None = None
    """begin: the policy's text."""
    source: str | None = None
    ledger: str | None = None
    """begin: the paths of the source and of the ledger's place."""

    unlisted: tuple[str, ...] = ()
    """begin, and a repair's commit: the keys of parts that no manifest names."""

    changes: tuple[Change, ...] = ()
    """prepare: changes that wait for their swap. commit: changes that need none."""
    swapped: tuple[str, ...] = ()
    """commit: the lineages of the last `prepare` whose swap happened. The others are void."""
    moved: dict[str, Part] = field(default_factory=dict)
    """commit: by take, where its part is now."""
    expired: tuple[str, ...] = ()
    """commit: the takes whose part is deleted for its age."""
    reserve: Part | None = None
    """commit: the new reserve, which releases the old one."""
    baseline: Part | None = None
    """commit: the new baseline, which releases the old one."""
    copying: tuple[str, ...] = ()
    """commit: the takes whose parts are about to be moved. The run stages nothing after this."""
    written_off: tuple[int, ...] | None = None
    """A repair's commit, which states every lineage in full: the manifests that can't be read."""
    ignored: tuple[str, ...] = ()
    """A repair's commit: the unlisted keys that it could not read, and that are to stop no run."""
    redacted: bool = False
    """commit: no earlier manifest spells out a key of a JSON Lines file any more."""
    discarded: tuple[str, ...] = ()
    """commit: the seeds of ledgers that are gone for good, whose marks on files no longer count."""

    result: RunResult | None = None
    """end: absent when a later command cleaned up after this run."""
    restore: RestoreResult | None = None
    status: str | None = None
    """end: the outcome of any other operation."""
    totals: Totals | None = None
    undeleted: tuple[str, ...] = ()
    """end: the released keys that storage refused to remove."""


def seal(record: object) -> bytes:
    """A record as JSON whose first key is `version`, and whose last is the checksum of all before it."""
    body = encode(record)[:-1]
    return body + _SEAL + blake3(body).hexdigest().encode() + b'"}\n'


def unseal(kind: type[Sealed], data: bytes, where: str) -> Sealed:
    """Check and parse what `seal` wrote, in any version up to this one. An unknown key is refused."""
    body, _, checksum = data.rpartition(_SEAL)
    version = re.match(rb'{"version":(\d+),', body)
    if not version or checksum != blake3(body).hexdigest().encode() + b'"}\n':
        raise DamagedError("its checksum differs")
    if int(version[1]) <= VERSION:
        with suppress(ValueError):
            return decode(kind, body + b"}")
    raise RetentionError(f"{where}: written by a newer release of retention-agent; upgrade to read it")
