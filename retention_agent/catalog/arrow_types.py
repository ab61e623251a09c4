"""Questions about Arrow types. A dictionary counts as the type of its values."""

import pyarrow as pa


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_text(kind: pa.DataType) -> bool:
    return _decoded(kind) in (pa.string(), pa.large_string(), pa.string_view())


def has_nanoseconds(kind: pa.DataType) -> bool:
    """Whether the type, or one nested in it, is a time or a duration in nanoseconds."""
    kind = _decoded(kind)
    nested = (kind.field(at).type for at in range(kind.num_fields))
    return getattr(kind, "unit", None) == "ns" or any(map(has_nanoseconds, nested))
