"""Reads the rows of archive parts, and narrows and remaps the takes that own them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyroaring import BitMap

from retention_agent.catalog.context import TaskContext
from retention_agent.catalog.partitions import partitions_of
from retention_agent.errors import FileError
from retention_agent.formats import rowset
from retention_agent.formats.base import ROW_ID, Layout, MappedPart
from retention_agent.formats.idmap import IdMap, identity_map
from retention_agent.formats.mapped.remap import read_mapped
from retention_agent.formats.registry import get_format
from retention_agent.ledger.lineage import Lineage, Origin, Take

_NO_LAYOUT = "it could not be read as a table when it was archived"


def part_format(file: Lineage, take: Take) -> str:
    if take.origin:
        return take.origin.format
    if file.layout is None:
        raise FileError(_NO_LAYOUT)
    return file.layout.format


def part_layout(part: Path) -> tuple[Layout, tuple[str, ...]]:
    """The layout of the file that a part was cut from, and the columns taken, read from the part alone."""
    from retention_agent.formats.text.parts import read_text_part_metadata

    with suppress(FileError):
        metadata = read_text_part_metadata(part)
        return metadata.layout, metadata.columns
    first = next(get_format("parquet").read_part(part), None)
    return Layout("parquet", ()), tuple(first.schema.names[1:] if first else ())


def take_id_map(take: Take) -> IdMap:
    """The map from the ids in a take's part to those of its lineage."""
    return IdMap(take.origin.ids, take.rows, take.origin.order) if take.origin else identity_map(take.rows)


def remap_take(file: Lineage, take: Take, ids: IdMap) -> Take:
    """The take for those of its rows that `ids` maps, under their new ids. Its pool keeps the old ones."""
    own = take_id_map(take).compose(ids)
    origin = Origin(
        take.origin.path if take.origin else file.path, part_format(file, take), own.source, own.order
    )
    steps = {label: ids.image(rows) for label, rows in take.steps.items()}
    return replace(_with_steps(take, steps), origin=origin)


def narrow_take(file: Lineage, take: Take, rows: BitMap) -> Take:
    """The take for some of its rows. Its part still holds the others, until it is trimmed."""
    if take.origin:
        return remap_take(file, take, identity_map(take.rows & rows))
    return _with_steps(take, {label: ids & rows for label, ids in take.steps.items()})


def _with_steps(take: Take, steps: dict[str, BitMap]) -> Take:
    narrowed = replace(take, steps={label: rows for label, rows in steps.items() if rows})
    if len(narrowed.rows) == len(take.rows):
        return narrowed
    freed = take.freed * len(narrowed.rows) // len(take.rows)
    pool = take.pool - (take.rows - narrowed.rows)
    return replace(narrowed, freed=freed, shared=take.part is not None, pool=pool)


def trim_part(file: Lineage, take: Take, path: Path, out: Path, *, deleted: bool) -> None:
    """Copy the part at `path` to `out` with only the take's rows. `deleted`: some others were deleted."""
    others = BitMap(range(2**32)) - take_id_map(take).source
    get_format(part_format(file, take)).scrub_part(path, others, out, deleted=deleted)


def mapped_part(file: Lineage, take: Take, path: Path) -> MappedPart:
    """A take's part as a `MappedPart`. Partitions that its file's folder has lost become constants."""
    assert take.kind != "file"
    paths = (take.origin.path if take.origin else file.path, file.path)
    then, now = (partitions_of(paths)[one.rpartition("/")[0]] for one in paths)
    constants = {name: value for name, value in then.items() if name not in now and take.kind == "rows"}
    return MappedPart(take.kind, path, part_format(file, take), take_id_map(take), constants)


def read_take(
    context: TaskContext, file: Lineage, take: Take, *, thaw: bool = True
) -> Iterator[pa.RecordBatch]:
    """The rows or cells in a take's part, with `ROW_ID`. With `thaw`, a cold part is asked to thaw."""
    if take.part is None:
        raise FileError(_NO_LAYOUT)
    file_format = get_format(part_format(file, take))
    if thaw:
        context.tiers.require_thawed([take.part])
    with context.tiers.fetch(take.part, context.scratch) as path:
        if take.origin or take.shared:
            yield from read_mapped(mapped_part(file, take, path))
        elif take.kind != "file":
            yield from file_format.read_part(path)
        else:
            layout = file_format.survey(path, file.path, context.policy.source.csv, file.layout).layout
            position = 0
            for batch in file_format.read(path, layout):
                yield batch.append_column(ROW_ID, pa.array(rowset.ids_at(take.rows, position, len(batch))))
                position += len(batch)
