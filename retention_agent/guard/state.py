"""The guard's stored state between runs: counts, hashes and predictions, but no row's values."""

from __future__ import annotations

import io
import json
import zipfile
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retention_agent.errors import RetentionError
from retention_agent.features.values import stable_hash
from retention_agent.policy.model import Task

VERSION = 2
"""A ZIP of `memory.json` and `.npy` arrays. In version 1, `key_columns` are names, not their digests."""


@dataclass(frozen=True)
class Certificate:
    """The smallest share of rows that has passed with a bound that allowed for every row ever seen."""

    terms: str
    """A digest of the metric, models, budget and confidence."""
    kept: float
    bound: float


@dataclass(frozen=True)
class Attempt:
    """A plan that failed, and the data that it failed on."""

    policy: str
    """A digest of the policy's keys that bear on the guard."""
    rows: float
    sketch: list[int]
    """The smallest hashes of the rows (a bottom-k sketch), which tell whether they have been replaced."""
    refused: bool


@dataclass(frozen=True)
class GuardState:
    salt: int
    """Seeds the choice of the reserve. It is the policy's first `seed`."""
    hot: float = 0.0
    """The most rows that the source had once the last decision was carried out."""
    judged: float = 0.0
    """The rows that selectors have judged, in all runs."""
    forgotten: dict[str, float] = field(default_factory=dict)
    """The rows that selectors have taken, by the hash of their class."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Each column step's choice, by a digest of the step."""
    target: str | None = None
    task: Task | None = None
    question: str = ""
    """A digest of what the baseline predicts, and from what."""
    giveaways: list[str] = field(default_factory=list)
    """The columns that were found to reveal the target."""
    metric: str = ""
    spent: float | None = None
    """The latest bound on the selectors' total loss."""
    slopes: dict[str, float] = field(default_factory=dict)
    """For each model, what four times the rows added to the metric."""
    certificate: Certificate | None = None
    attempt: Attempt | None = None
    key_columns: list[str] = field(default_factory=list)
    """The columns whose hash finds a row in `arrays`."""
    classes: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    """`keys` of the measured rows, and for each model, by its position, the baseline's predictions."""

    @property
    def rows_forgotten(self) -> float:
        return sum(self.forgotten.values())

    def without_baseline(self) -> GuardState:
        return replace(self.without_losses(), key_columns=[], classes=[], models=[], arrays={})

    def without_losses(self) -> GuardState:
        return replace(self, certificate=None, spent=None, slopes={})

    def to_bytes(self) -> bytes:
        header = {"version": VERSION} | asdict(replace(self, arrays={}))
        del header["arrays"]
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            # A bare ZipInfo carries no time, so equal states are equal bytes.
            archive.writestr(zipfile.ZipInfo("memory.json"), json.dumps(header), zipfile.ZIP_DEFLATED)
            for name, array in self.arrays.items():
                saved = io.BytesIO()
                np.save(saved, array, allow_pickle=False)
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), saved.getvalue(), zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> GuardState:
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                header = json.loads(archive.read("memory.json"))
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                    for name in archive.namelist()
                    if name.endswith(".npy")
                }
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise RetentionError(
                f"the guard's record in the ledger is damaged ({error}); `repair` starts it afresh"
            ) from error
        if header.pop("version") > VERSION or header.keys() - {field.name for field in fields(cls)}:
            raise RetentionError("a later release wrote the guard's record in the ledger: upgrade this one")
        for key, kind in (("certificate", Certificate), ("attempt", Attempt)):
            header[key] = header.get(key) and kind(**header[key])
        return cls(**header, arrays=arrays)


def settings_digest(*settings: object) -> str:
    return stable_hash(json.dumps(settings, sort_keys=True, default=str))
