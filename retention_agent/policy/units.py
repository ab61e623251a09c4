"""Durations, sizes and shares as people write them."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import BeforeValidator, WithJsonSchema

_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365.25 * 86_400}
_BYTES = {"b": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([A-Za-z]+)\s*")
_MAX_SECONDS = 1000 * _SECONDS["y"]


def _amount(value: object, units: dict[str, float] | dict[str, int]) -> float | None:
    match = _AMOUNT.fullmatch(value) if isinstance(value, str) else None
    if match is None or match[2].lower() not in units:
        return None
    return float(match[1]) * units[match[2].lower()]


def parse_duration(value: object) -> timedelta:
    """`90d` as a timedelta. A year is 365.25 days, so `7y` is never short by its leap days."""
    if isinstance(value, timedelta):
        return value
    seconds = _amount(value, _SECONDS)
    if seconds is None:
        raise ValueError(
            f"{value!r} is not a duration: write a number and one of s, min, h, d, w, y, as in 90d "
            "(`m` could be minutes or months)"
        )
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{value!r} is longer than the limit of 1000y")
    return timedelta(seconds=seconds)


def parse_size(value: object) -> int:
    """`2GB` or `512MiB` in bytes. A whole number is bytes."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 0:
        return value
    size = _amount(value, _BYTES)
    if size is None:
        raise ValueError(f"{value!r} is not a size: write a number and a unit, as in 500MB, 2GB or 1TiB")
    return int(size)


def parse_share(value: object) -> float:
    """`0.25` or `25%` as a number from 0 to 1."""
    text = str(value).strip()
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise ValueError(f"{value!r} is not a share: write a number from 0 to 1, or a percentage such as 25%")
    return share


def _parse_fraction(value: object) -> float | str:
    return "max" if value == "max" else parse_share(value)


def _parse_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _json_schema(title: str, *types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), "title": title})


Duration = Annotated[timedelta, BeforeValidator(parse_duration), _json_schema("duration", "string")]
Size = Annotated[int, BeforeValidator(parse_size), _json_schema("size", "string", "integer")]
Share = Annotated[float, BeforeValidator(parse_share), _json_schema("share", "number", "string")]
Fraction = Annotated[
    float | str, BeforeValidator(_parse_fraction), _json_schema("share or max", "number", "string")
]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(_parse_list),
    WithJsonSchema({"type": ["array", "string"], "items": {"type": "string"}, "title": "list"}),
]
