"""The guard's stored state between runs: counts, hashes and predictions, but no row's values."""

from __future__ import annotations

import io
import json
import zipfile
from collections import defaultdict
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from retention_agent.errors import RetentionError
from retention_agent.features.values import stable_hash
from retention_agent.policy.model import Task

VERSION = 3
"""A ZIP of `memory.json` and `.npy` arrays. Versions 1 and 2 have one target, whose fields are at the top.
In version 1, `key_columns` are names, not their digests."""
_LATER_RELEASE = "a later release wrote the guard's record in the ledger: upgrade this one"
_Stored = TypeVar("_Stored", "TargetState", "GuardState")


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
class TargetState:
    task: Task | None = None
    question: str = ""
    """A digest of what the baseline predicts, and from what."""
    giveaways: list[str] = field(default_factory=list)
    """The columns that were found to reveal the target."""
    metric: str = ""
    spent: float | None = None
    """The latest bound on the selectors' total loss."""
    extrapolated: bool = False
    """Whether that bound rests on an estimate for rows that no model was trained on."""
    slopes: dict[str, float] = field(default_factory=dict)
    """For each model and metric, what four times the rows added to the score."""
    certificate: Certificate | None = None
    fair_shares: dict[str, float] = field(default_factory=dict)
    """The share that a fair sample at `max` keeps in every run, by the `terms` under which it was chosen."""
    key_columns: list[str] = field(default_factory=list)
    """The columns whose hash finds a row in `arrays`."""
    classes: list[str] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    """`keys` of the measured rows, and for each model, by its position, the baseline's predictions."""

    def without_baseline(self) -> TargetState:
        return replace(self.without_losses(), key_columns=[], classes=[], models=[], arrays={})

    def without_losses(self) -> TargetState:
        return replace(self, certificate=None, spent=None, extrapolated=False, slopes={}, fair_shares={})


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
    attempt: Attempt | None = None
    targets: dict[str, TargetState] = field(default_factory=dict)

    @property
    def rows_forgotten(self) -> float:
        return sum(self.forgotten.values())

    def of_target(self, column: str) -> TargetState:
        return self.targets.get(column, TargetState())

    def with_target(self, column: str, state: TargetState) -> GuardState:
        return replace(self, targets=self.targets | {column: state})

    def to_bytes(self) -> bytes:
        targets = {column: replace(state, arrays={}) for column, state in self.targets.items()}
        header = {"version": VERSION} | asdict(replace(self, targets=targets))
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            # A bare ZipInfo carries no time, so equal states are equal bytes.
            archive.writestr(zipfile.ZipInfo("memory.json"), json.dumps(header), zipfile.ZIP_DEFLATED)
            for position, state in enumerate(self.targets.values()):
                for name, array in state.arrays.items():
                    saved = io.BytesIO()
                    np.save(saved, array, allow_pickle=False)
                    archive.writestr(
                        zipfile.ZipInfo(f"{position}/{name}.npy"), saved.getvalue(), zipfile.ZIP_DEFLATED
                    )
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> GuardState:
        arrays: dict[str, dict[str, NDArray[Any]]] = defaultdict(dict)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                header = json.loads(archive.read("memory.json"))
                for member in (name for name in archive.namelist() if name.endswith(".npy")):
                    position, _, name = member.removesuffix(".npy").rpartition("/")
                    arrays[position or "0"][name] = np.load(
                        io.BytesIO(archive.read(member)), allow_pickle=False
                    )
        except (zipfile.BadZipFile, KeyError, ValueError) as error:
            raise RetentionError(
                f"the guard's record in the ledger is damaged ({error}); `repair` starts it afresh"
            ) from error
        if (version := header.pop("version")) > VERSION:
            raise RetentionError(_LATER_RELEASE)
        header = header if version >= 3 else _with_one_target(header)
        targets = {
            column: _build(TargetState, state | {"arrays": arrays[str(position)]})
            for position, (column, state) in enumerate(header["targets"].items())
        }
        return _build(cls, header | {"targets": targets})


def _with_one_target(header: dict[str, Any]) -> dict[str, Any]:
    """A header of version 1 or 2 in the shape of version 3."""
    names, column = {field.name for field in fields(TargetState)}, header.get("target")
    target = {key: value for key, value in header.items() if key in names}
    target["slopes"] = {
        f"{model} {header.get('metric')}": slope for model, slope in header.get("slopes", {}).items()
    }
    target["extrapolated"] = bool(header.get("forgotten"))  # these versions don't tell
    shared = {key: value for key, value in header.items() if key not in {*names, "target"}}
    return shared | {"targets": {column: target} if column else {}}


def _build(kind: type[_Stored], values: dict[str, Any]) -> _Stored:
    if values.keys() - {field.name for field in fields(kind)}:
        raise RetentionError(_LATER_RELEASE)
    nested: dict[str, Any] = {"certificate": Certificate, "attempt": Attempt}
    return kind(
        **{key: nested[key](**value) if value and key in nested else value for key, value in values.items()}
    )


def settings_digest(*settings: object) -> str:
    return stable_hash(json.dumps(settings, sort_keys=True, default=str))
