"""The field numbers and constants of parquet.thrift that this package uses."""

from retention_agent.formats.parquet.thrift import BINARY, BOOL, I16, I32, I64, LIST, STRUCT, field

MAGIC = b"PAR1"


class FileMetaData:
    VERSION = field(1, I32)
    SCHEMA = field(2, LIST)
    ROWS = field(3, I64)
    GROUPS = field(4, LIST)
    METADATA = field(5, LIST)
    CREATED_BY = field(6, BINARY)
    COLUMN_ORDERS = field(7, LIST)
    ENCRYPTION = field(8, STRUCT)


class KeyValue:
    KEY = field(1, BINARY)
    VALUE = field(2, BINARY)


class SchemaElement:
    TYPE = field(1, I32)
    LENGTH = field(2, I32)
    REPETITION = field(3, I32)
    NAME = field(4, BINARY)
    CHILDREN = field(5, I32)
    CONVERTED = field(6, I32)
    SCALE = field(7, I32)
    PRECISION = field(8, I32)
    LOGICAL = field(10, STRUCT)


class RowGroup:
    CHUNKS = field(1, LIST)
    BYTES = field(2, I64)
    ROWS = field(3, I64)
    SORTING = field(4, LIST)
    OFFSET = field(5, I64)
    ORDINAL = field(7, I16)


class SortingColumn:
    LEAF = field(1, I32)
    DESCENDING = field(2, BOOL)
    NULLS_FIRST = field(3, BOOL)


class ColumnChunk:
    FILE = field(1, BINARY)
    OFFSET = field(2, I64)
    META = field(3, STRUCT)
    OFFSET_INDEX = field(4, I64)
    OFFSET_INDEX_LENGTH = field(5, I32)
    COLUMN_INDEX = field(6, I64)
    COLUMN_INDEX_LENGTH = field(7, I32)


class ColumnMetaData:
    TYPE = field(1, I32)
    ENCODINGS = field(2, LIST)
    PATH = field(3, LIST)
    CODEC = field(4, I32)
    VALUES = field(5, I64)
    BYTES = field(6, I64)
    COMPRESSED = field(7, I64)
    METADATA = field(8, LIST)
    DATA_PAGE = field(9, I64)
    DICTIONARY_PAGE = field(11, I64)
    STATISTICS = field(12, STRUCT)
    BLOOM = field(14, I64)
    BLOOM_LENGTH = field(15, I32)
    SIZES = field(16, STRUCT)


class Statistics:
    OLD_MAX = field(1, BINARY)
    OLD_MIN = field(2, BINARY)
    NULLS = field(3, I64)
    MAX = field(5, BINARY)
    MIN = field(6, BINARY)


class SizeStatistics:
    DECODED = field(1, I64)


class OffsetIndex:
    PAGES = field(1, LIST)
    PAGE_OFFSET = field(1, I64)


class PageHeader:
    TYPE = field(1, I32)
    COMPRESSED = field(3, I32)
    CHECKSUM = field(4, I32)
    DATA_HEADER = field(5, STRUCT)
    DATA_V2_HEADER = field(8, STRUCT)
    VALUES = field(1, I32)
    ENCODING = field(2, I32)
    V2_ENCODING = field(4, I32)
    """These three are fields of the data headers."""
    DATA, DICTIONARY, DATA_V2 = 0, 2, 3


class Physical:
    BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTES, FIXED = range(8)


class Repetition:
    REQUIRED, OPTIONAL, REPEATED = range(3)


class Converted:
    DECIMAL, UINT_8, UINT_32, UINT_64, INTERVAL = 5, 11, 13, 14, 21


class Logical:
    DECIMAL = field(5, STRUCT)
    INTEGER = field(10, STRUCT)
    NULL = field(11, STRUCT)
    FLOAT16 = field(15, STRUCT)
    GEOMETRY = field(17, STRUCT)
    GEOGRAPHY = field(18, STRUCT)
    SIGNED = field(2, BOOL)


PLAIN_DICTIONARY, RLE_DICTIONARY = 2, 8
DICTIONARY_ENCODINGS = (PLAIN_DICTIONARY, RLE_DICTIONARY)
ENCODINGS = {
    5: "DELTA_BINARY_PACKED",
    6: "DELTA_LENGTH_BYTE_ARRAY",
    7: "DELTA_BYTE_ARRAY",
    9: "BYTE_STREAM_SPLIT",
}
CODECS = {0: "NONE", 1: "SNAPPY", 2: "GZIP", 4: "BROTLI", 6: "ZSTD", 7: "LZ4"}
"""The writable codecs by pyarrow's names, in which LZ4 is LZ4_RAW. LZO and Hadoop's LZ4 are not."""
