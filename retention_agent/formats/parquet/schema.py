"""A file's schema, and the view of it in which Arrow reads values exactly as they are stored.

Arrow's own types lose things: INT96 overflows, a decimal changes its width, an interval or a
geometry its annotation. The stored view has no annotations, so nothing is converted. What is
written from it has the same leaves and levels, and the real schema goes back into the footer.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

from retention_agent.formats.parquet import thrift
from retention_agent.formats.parquet.spec import Converted, Logical, Physical, Repetition, SchemaElement
from retention_agent.formats.parquet.thrift import Struct

_STRUCTURE = (
    SchemaElement.TYPE,
    SchemaElement.LENGTH,
    SchemaElement.REPETITION,
    SchemaElement.NAME,
    SchemaElement.CHILDREN,
)
_MAX_DECIMAL_BYTES = 32


@dataclass(frozen=True)
class Leaf:
    path: tuple[str, ...]
    encoded_path: bytes
    physical: int
    stored: Struct
    """Its element in the stored view."""
    comparable: bool
    """Whether the stored view sorts as the real type does, so that its statistics are right."""
    flat: bool
    """Whether it is a top-level column with one value a row."""
    annotated: bool
    """Whether it has a logical or converted type, other than that of a column of NULLs."""
    opaque: bool
    """Whether it is an interval, a geometry or a geography, which Arrow reads as bare bytes."""

    @property
    def width(self) -> int:
        """About how many bytes a value takes in memory, apart from a string's own."""
        return max(8, self.stored.get(SchemaElement.LENGTH, 0)) if self.physical != Physical.BYTES else 4


@dataclass(frozen=True, eq=False)
class Schema:
    encoded: bytes
    stored: bytes
    root: Struct
    columns: dict[str, list[Struct]]
    """The elements of each top-level column."""
    leaves: tuple[Leaf, ...]
    repeats_a_name: bool

    def nullable(self, name: str) -> bool:
        return bool(self.columns[name][0].get(SchemaElement.REPETITION) == Repetition.OPTIONAL)

    def leaf_numbers(self, names: Collection[str]) -> list[int]:
        wanted = set(names)
        return [number for number, leaf in enumerate(self.leaves) if leaf.path[0] in wanted]


@lru_cache(maxsize=16)
def parse_schema(encoded: bytes) -> Schema:
    """Decode a footer's list of schema elements."""
    root, *elements = thrift.decode_list(encoded)[0]
    rest = iter(elements)
    columns: dict[str, list[Struct]] = {}
    leaves: list[Leaf] = []
    stored = [_structure(root)]
    for top in rest:
        columns[top[SchemaElement.NAME].decode()] = members = []
        for path, element in _walk(top, rest, ()):
            members.append(element)
            if element.get(SchemaElement.CHILDREN) or SchemaElement.TYPE not in element:
                stored.append(_structure(element))
            else:
                leaves.append(_leaf(path, element))
                stored.append(leaves[-1].stored)
    repeats = len(columns) < root.get(SchemaElement.CHILDREN, 0)
    return Schema(encoded, thrift.encode_list(stored), root, columns, tuple(leaves), repeats)


@lru_cache(maxsize=16)
def project_schema(schema: Schema, keep: tuple[str, ...], add: str | None = None) -> Schema:
    """The schema with only these columns, and then a required int64 column called `add`."""
    elements = [element for name in keep for element in schema.columns[name]]
    if add is not None:
        required = {SchemaElement.TYPE: Physical.INT64, SchemaElement.REPETITION: Repetition.REQUIRED}
        elements.append(required | {SchemaElement.NAME: add.encode()})
    root = schema.root | {SchemaElement.CHILDREN: len(keep) + (add is not None)}
    return parse_schema(thrift.encode_list([root, *elements]))


def _walk(
    element: Struct, rest: Iterator[Struct], parents: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Struct]]:
    path = (*parents, element[SchemaElement.NAME].decode())
    yield path, element
    for _, child in zip(range(element.get(SchemaElement.CHILDREN, 0)), rest, strict=False):
        yield from _walk(child, rest, path)


def _structure(element: Struct) -> Struct:
    return {key: element[key] for key in _STRUCTURE if key in element}


def _leaf(path: tuple[str, ...], element: Struct) -> Leaf:
    converted = element.get(SchemaElement.CONVERTED, -1)
    logical = thrift.decode(element.get(SchemaElement.LOGICAL, b"\0"), {Logical.INTEGER: {}})[0]
    order = _sort_annotation(element, converted, logical)
    stored = _structure(element) | (order or {})
    if element[SchemaElement.TYPE] == Physical.INT96:
        # Both are twelve plain bytes on a page.
        stored |= {SchemaElement.TYPE: Physical.FIXED, SchemaElement.LENGTH: 12}
    flat = len(path) == 1 and element.get(SchemaElement.REPETITION) != Repetition.REPEATED
    encoded_path = thrift.encode_list([name.encode() for name in path], thrift.BINARY)
    annotated = Logical.NULL not in logical if logical else converted >= 0
    opaque = converted == Converted.INTERVAL or Logical.GEOMETRY in logical or Logical.GEOGRAPHY in logical
    return Leaf(
        path, encoded_path, element[SchemaElement.TYPE], stored, order is not None, flat, annotated, opaque
    )


def _sort_annotation(element: Struct, converted: int, logical: Struct) -> Struct | None:
    """The annotation, lossless in Arrow, under which stored values sort rightly. None if there is none."""
    physical = element[SchemaElement.TYPE]
    if (
        physical == Physical.INT96
        or converted == Converted.INTERVAL
        or max(logical, default=0) > Logical.FLOAT16
    ):
        return None
    if Logical.FLOAT16 in logical:
        return {SchemaElement.LOGICAL: element[SchemaElement.LOGICAL]}
    signed = logical.get(Logical.INTEGER, {}).get(Logical.SIGNED, True)
    if not signed or Converted.UINT_8 <= converted <= Converted.UINT_64:
        return {
            SchemaElement.CONVERTED: Converted.UINT_64 if physical == Physical.INT64 else Converted.UINT_32
        }
    if physical >= Physical.BYTES and (converted == Converted.DECIMAL or Logical.DECIMAL in logical):
        if physical == Physical.BYTES or element[SchemaElement.LENGTH] > _MAX_DECIMAL_BYTES:
            return None
        # Arrow derives the width from the precision, so claim the most that this width holds.
        digits = int((8 * element[SchemaElement.LENGTH] - 1) * math.log10(2))
        return {
            SchemaElement.CONVERTED: Converted.DECIMAL,
            SchemaElement.PRECISION: digits,
            SchemaElement.SCALE: 0,
        }
    return {}
