"""The `multigraph` selector and its anchor graphs."""
