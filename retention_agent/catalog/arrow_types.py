"""A test of Arrow types."""

import pyarrow as pa

from retention_agent.formats.arrow_types import is_string, plain_type


def is_text(dtype: pa.DataType) -> bool:
    return is_string(plain_type(dtype))
