"""Why a text file's column is read as text although it looks like numbers or dates."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator


class DoubtCause(Enum):
    """A cause, with its message and the key under `source.csv` that resolves it, if one does.

    The lower-case names are stored in ledgers and parts, so a new one needs a new version of both.
    """

    DECIMAL_MARK = "its numbers fit both a decimal point and a decimal comma: set {key}", "decimal"
    DATE_ORDER = "its dates fit both day first and month first: set {key}", "date_order"
    SHORT_YEARS = "its years have two digits: set {key} to read them as 1969 to 2068", "date_order"
    JSON_STRINGS = "its numbers are JSON strings, or have more digits than 64 bits hold", None
    UNIT_SIGN = "its numbers carry a currency or percent sign", None
    MIXED_ZONES = "only some of its times have an offset from UTC", None
    LONG_INTEGERS = "it mixes fractions with integers that a 64-bit float would round", None
    ODD_VALUE = (
        "row {row} holds a value that is not of the same type as the rest, or that has leading zeros or "
        "more digits than the type holds",
        None,
    )

    def __init__(self, message: str, csv_key: str | None) -> None:
        self.message, self.csv_key = message, csv_key


# What ledger versions 1 and 2, and text parts of version 1, stored in place of a code. Never reword these.
_OLD_SENTENCES = {
    "its numbers fit both a decimal point and a decimal comma: set source.csv.decimal": "decimal_mark",
    "its dates fit both day first and month first: set source.csv.date_order": "date_order",
    "its years have two digits: set source.csv.date_order to read them as 1969 to 2068": "short_years",
    "its numbers are JSON strings, or have more digits than 64 bits hold": "json_strings",
    "its numbers carry a currency or percent sign": "unit_sign",
    "only some of its times have an offset from UTC": "mixed_zones",
    "it mixes fractions with integers that a 64-bit float would round": "long_integers",
}
_OLD_ODD_VALUE = re.compile(
    r"row (\d+) holds a value that is not of the same type as the rest, or that has leading zeros or "
    "more digits than the type holds"
)


@dataclass(frozen=True)
class Doubt:
    cause: DoubtCause
    row: int | None = None
    """For `ODD_VALUE`, the row that holds it, counted from 1."""

    @property
    def csv_key(self) -> str | None:
        """The key under `source.csv` that resolves the doubt, or None if no key can."""
        return self.cause.csv_key

    @property
    def message(self) -> str:
        return self.cause.message.format(key=f"source.csv.{self.csv_key}", row=self.row)

    def encode(self) -> str:
        """The stored form, such as `date_order` or `odd_value:12`."""
        return self.cause.name.lower() + ("" if self.row is None else f":{self.row}")

    @classmethod
    def decode(cls, stored: str) -> "Doubt":
        """Read the stored form of any version. Raises `ValueError` for one that this release lacks."""
        if old := _OLD_ODD_VALUE.fullmatch(stored):
            return cls(DoubtCause.ODD_VALUE, int(old[1]))
        code, _, row = _OLD_SENTENCES.get(stored, stored).partition(":")
        if code.upper() not in DoubtCause.__members__:
            raise ValueError(f"unknown cause {code!r}")
        return cls(DoubtCause[code.upper()], int(row) if row else None)


StoredDoubt = Annotated[Doubt, PlainValidator(Doubt.decode), PlainSerializer(Doubt.encode, return_type=str)]
