"""What a part says about itself, so that it can be taken in again without its manifest.

A Parquet part has its label in its footer. A whole file is stored as it was, so the labels of a batch
of them are in one file of their own.
"""

from dataclasses import dataclass, replace

from pyroaring import BitMap

from retention_agent.ledger.lineage import Digests, Lineage, Take
from retention_agent.ledger.manifest import VERSION

WHOLE_FILES = "whole-files"


@dataclass(frozen=True)
class PartLabel:
    file: Lineage
    """As the take left it."""
    take: Take
    digests: Digests | None = None


@dataclass(frozen=True)
class PartLabeler:
    version: int
    seed: str
    source: str
    """With `seed`, it tells whose ledger they belong to."""
    labels: tuple[PartLabel, ...]


def labels_of(seed: str, source: str, takes: list[tuple[Lineage, Take]]) -> PartLabeler:
    return PartLabeler(VERSION, seed, source, tuple(_label(file, take) for file, take in takes))


def _label(file: Lineage, take: Take) -> PartLabel:
    """Deleted rows have no part to speak for them. A part's own `__row_id` says which rows it has."""
    deleted = (other.rows for other in file.takes if other.kind == "rows" and not other.part)
    if take.kind != "file" and len(take.steps) == 1 and not take.origin:
        take = replace(take, steps=dict.fromkeys(take.steps, BitMap()), part=None)
    return PartLabel(replace(file.bare(), absent=file.absent.union(*deleted)), take, file.digests)
