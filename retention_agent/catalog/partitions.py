"""Hive partitions: `key=value` folders as typed columns."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

import pyarrow as pa

from retention_agent.catalog.paths import parse_partitions

_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_PERIOD = re.compile(r"(\d{4})(?:-(\d\d))?")


def _typed(values: list[str | None]) -> pa.Array:
    text = pa.array(values, pa.string())
    if {value.lower() for value in values if value} <= {"true", "false"}:
        return text.cast(pa.bool_()) if any(values) else pa.nulls(len(values))
    # Neither `1e5` nor a number too long for an integer is meant as a float.
    decimal = all(re.fullmatch(r"-?\d{1,15}(\.\d+)?", value) for value in values if value)
    for dtype in _TYPES:
        if decimal or dtype != pa.float64():
            with suppress(pa.ArrowInvalid):
                return text.cast(dtype)
    return text


def partitions_of(paths: Iterable[str]) -> dict[str, dict[str, pa.Scalar]]:
    """By folder, the value of every partition. A partition has one type across the source."""
    written = {folder: parse_partitions(folder) for folder in {path.rpartition("/")[0] for path in paths}}
    names = sorted({name for values in written.values() for name in values})
    columns = {name: _typed([values.get(name) for values in written.values()]) for name in names}
    return {
        folder: {name: columns[name][i] for name in values}
        for i, (folder, values) in enumerate(written.items())
    }


def to_epoch_seconds(value: object) -> float | None:
    """Seconds since 1970 of a date or time. A year or a month counts by its end."""
    if isinstance(value, int | str):
        text = str(value)
        try:
            if period := _PERIOD.fullmatch(text):
                year, month = divmod(int(period[1]) * 12 + int(period[2] or 12), 12)
                return datetime(year, month + 1, 1, tzinfo=UTC).timestamp()
            value = datetime.fromisoformat(text)
        except ValueError:
            return None
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).timestamp()
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day, tzinfo=UTC).timestamp()
    return None
