"""The Parquet format. A rewrite copies values as they are stored, and keeps the schema and metadata."""
